"""What `declare` was told about one function, and the checks that follow for its calls."""

from __future__ import annotations

import ctypes
import os
import re
from typing import Any

from pyrtmod.arrays.exchange import plain_scalar
from pyrtmod.cabi.parse.prototype import GivenTypes, parse_prototype, split_prototypes
from pyrtmod.cabi.types import FunctionPointer, Pointer, Signature
from pyrtmod.cabi.types.aggregates import Record
from pyrtmod.cabi.types.base import FUNCTION_POINTER, RECORDS, REFERENCE, VOID, CType, letter_of
from pyrtmod.cabi.types.functions import NativeFunction, Parameter
from pyrtmod.cabi.types.numbers import Char, Character, CString, Float, Integer
from pyrtmod.errors import ARGUMENT_ERRORS, in_context, plural, require_flags, warn
from pyrtmod.function import Function
from pyrtmod.resources.handles import Handle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from pyrtmod.cabi.scope import Scope
    from pyrtmod.cabi.types import CType
    from pyrtmod.cabi.types.pointers import Memory

    Converter = Callable[[int, CType, Any], None]

_OURS = Handle, Function, CString


class Declaration:
    def __init__(
        self,
        scope: Scope,
        prototype: str,
        types: Mapping[str, Any] | None = None,
        release: str | None = None,
        errno: bool = False,
        needs_name: bool = True,
    ) -> None:
        """`prototype` may be just the name of a function that the scope declares."""
        given = GivenTypes(types)
        if isinstance(prototype, str) and scope.declares_function(prototype):
            found = scope.function(prototype)
            name, symbol, signature, doc = prototype, found.symbol, found.type, found.source.shown
            assert isinstance(signature, Signature)
        else:
            name, symbol, signature = parse_prototype(prototype, scope, given, needs_name)
            doc = prototype.strip()
        self._describe(name or "function", signature, prototype, release, errno, symbol)
        self.doc, self.types = doc, given.used

    @classmethod
    def of(
        cls,
        name: str,
        signature: Signature,
        doc: str,
        release: str | None = None,
        errno: bool = False,
        symbol: str | None = None,
    ) -> Declaration:
        """For a signature that is parsed already. `symbol` is the exported name, if it differs."""
        self = cls.__new__(cls)
        self._describe(name, signature, doc, release, errno, symbol)
        self.doc, self.types = doc, {}
        if reason := signature.why_not_callable():
            raise ValueError(f"{name}() cannot be called: {reason}")
        return self

    def _describe(
        self,
        name: str,
        signature: Signature,
        prototype: str,
        release: str | None,
        errno: bool,
        symbol: str | None,
    ) -> None:
        require_flags("declare", errno=errno)
        self.name = name
        self.symbol = symbol or name
        self.signature = signature
        self.prototype = prototype
        self.release = release
        self.errno = bool(errno)
        self.result = signature.result.type
        self.parameters = [parameter.type for parameter in signature.parameters]
        shown = (f"{p.name}: {p.spelling}" if p.name else p.spelling for p in signature.parameters)
        self.labels = [f"{self.name}() argument {i} ({text})" for i, text in enumerate(shown, 1)]
        if release is not None and not (isinstance(release, str) and release.isidentifier()):
            raise TypeError(f"declare(): release must be a function's name, not {release!r}")
        if release and not isinstance(self.result, Pointer):
            result = signature.result.spelling
            raise TypeError(f"release= needs a pointer result, and {self.name} returns {result}")
        for type in self.parameters:
            if isinstance(type, FunctionPointer):
                _warn_of_uncounted_text(name, type.target)

    def require_count(self, values: Sequence[Any]) -> None:
        count, variadic = len(self.parameters), self.signature.variadic
        if len(values) < count or (len(values) > count and not variadic):
            expected = ("at least " if variadic else "") + plural(count, "argument")
            raise TypeError(f"{self.name}() takes {expected}, not {len(values)}")

    def label(self, position: int) -> str:
        """What errors call an argument."""
        if position < len(self.labels):
            return self.labels[position]
        return f"{self.name}() argument {position + 1}"

    def convert_each(self, values: Sequence[Any], convert: Converter) -> list[Any]:
        """Give `convert` each argument. Returns the values that it took."""
        taken: list[Any] = []
        try:
            for position, value in enumerate(values):
                taken.append(self._convert(position, value, convert))
        except ARGUMENT_ERRORS as error:
            raise in_context(error, self.label(len(taken))) from None
        return taken

    def _convert(self, position: int, value: Any, convert: Converter) -> Any:
        try:
            if position < len(self.parameters):
                convert(position, self.parameters[position], value)
            else:
                convert(position, *promoted(value))
            return value
        except TypeError:
            # Ours have that for ctypes' sake, and it would get them past the check of their type.
            if isinstance(value, _OURS) or not hasattr(value, "_as_parameter_"):
                raise
        return self._convert(position, value._as_parameter_, convert)

    def record(self, by_layout: bool = False) -> tuple[Any, ...]:
        """As plain data. Pickles store this, so its format is fixed."""

        types = {name: flatten(type, by_layout) for name, type in self.types.items()}
        return self.prototype, types, self.release, self.errno

    @classmethod
    def from_record(cls, scope: Scope, record: tuple[Any, ...]) -> Declaration:

        prototype, types, release, errno = record
        return cls(
            scope, prototype, {name: rebuild(t) for name, t in types.items()}, release, errno
        )


def _warn_of_uncounted_text(function: str, callback: Signature) -> None:
    for position, length in callback.uncounted_text.items():
        text, size = callback.parameters[position], callback.parameters[length].name
        if isinstance(text.type, Pointer) and not text.type.typed:
            spelling = f"{text.type.target_name} {text.name or 'data'}[{size}]"
            warn(
                f"{function}(): argument {position + 1} of its callback is read up to a NUL. If "
                f"{size} is its length, declare it as `{spelling}`; if not, rename {size}"
            )


def declarations_in(scope: Scope, text: str) -> list[Declaration]:
    return [Declaration(scope, prototype) for prototype in split_prototypes(text)]


_INT = Integer("int", ctypes.c_int)
_WORD = Integer("intptr_t", ctypes.c_ssize_t)
_UNSIGNED_WORD = Integer("uintptr_t", ctypes.c_size_t)
_DOUBLE = Float("double", ctypes.c_double)
_TEXT = Pointer(Char(), const=True)
_MEMORY, _WRITABLE_MEMORY = Pointer(VOID, const=True), Pointer(VOID)
_PROMOTED: dict[str | None, CType] = {
    **dict.fromkeys("?bBhHi", _INT),
    **dict.fromkeys("fd", _DOUBLE),
    "I": Integer("unsigned int", ctypes.c_uint),
    "l": Integer("long", ctypes.c_long),
    "L": Integer("unsigned long", ctypes.c_ulong),
    "q": Integer("long long", ctypes.c_longlong),
    "Q": Integer("unsigned long long", ctypes.c_ulonglong),
    "g": Float("long double", ctypes.c_longdouble),
}


def promoted(value: Any) -> tuple[CType, Any]:
    """The type that `value` is passed as, and the value that this type takes."""
    value = plain_scalar(value)
    if isinstance(value, int):
        return _UNSIGNED_WORD if value > _WORD.high else _WORD, value
    if isinstance(value, float):
        return _DOUBLE, value
    if isinstance(value, (str, os.PathLike)) and not isinstance(value, CString):
        return _TEXT, value
    if isinstance(value, ctypes._SimpleCData):
        letter = letter_of(type(value))
        if letter in ("c", "u"):
            return _INT, ord(value.value)
        if letter in _PROMOTED:
            return _PROMOTED[letter], value.value
    if isinstance(value, RECORDS):
        record = Record(type(value).__name__, type(value))
        if reason := record.why_not_passable():
            raise TypeError(reason)
        return record, value
    if isinstance(value, FUNCTION_POINTER):
        count = len(getattr(value, "_argtypes_", None) or ())
        unknown = Signature(Parameter(VOID), [Parameter(_MEMORY)] * count)
        return FunctionPointer(getattr(value, "signature", unknown)), value
    if callable(value) and not isinstance(value, NativeFunction):
        raise TypeError(
            "nothing says what this callback takes; give it its C type, as in "
            "mod.type('int (*)(void *)')(function)"
        )
    may_be_written = isinstance(value, (ctypes.Array, ctypes._Pointer, REFERENCE))
    return _WRITABLE_MEMORY if may_be_written else _MEMORY, value


# No notation tells strncmp's limit from write's length, but C's naming convention does.
_STOPS_AT_NUL = r"(?i)(str|stp|wcs|wcp|mbs)n|^_*mbr?(len|to)|wcswidth"


def require_lengths(
    declaration: Declaration, values: Sequence[Any], memories: Mapping[int, Memory]
) -> None:
    """Refuse a call whose counts go beyond the `memories` of its pointers, by position."""
    for position, parameter in enumerate(declaration.signature.parameters):
        pointer, memory = parameter.type, memories.get(position)
        if not parameter.counted_by or memory is None or memory.room is None:
            continue
        assert isinstance(pointer, Pointer)
        count = declaration.signature.count_for(position, values)
        available = memory.room // (pointer.element_size or 1)
        if count * pointer.element_size <= memory.room:
            continue
        advice = ""
        if pointer.const and isinstance(pointer.target, Character):
            has_hidden_nul = pointer.element_size == 1 and _is_followed_by_nul(memory)
            if has_hidden_nul and count == available + 1:
                continue
            if has_hidden_nul or _holds_nul(pointer.target, memory.address, available):
                if re.search(_STOPS_AT_NUL, declaration.name):
                    continue
                advice = f"; if C stops at the NUL, declare it as {pointer}"
        room = plural(available, "byte" if pointer.element_size == 1 else "element")
        raise ValueError(
            f"{declaration.label(position)}: the length is given as {count}, but there is only "
            f"room for {room}{advice}"
        )


def _is_followed_by_nul(memory: Memory) -> bool:
    owner = memory.owner.obj if isinstance(memory.owner, memoryview) else memory.owner
    return isinstance(owner, (bytes, bytearray)) and len(owner) == memory.size


def _holds_nul(character: Character, address: int, count: int) -> bool:
    return not all((character.ctype * count).from_address(address))


_OPTIONS = "_pack_", "_align_", "_layout_", "__not_by_value__", "__holds_pointers__"
_SIMPLE = {
    ctype._type_: ctype
    for name, ctype in vars(ctypes).items()
    if name.startswith("c_") and isinstance(getattr(ctype, "_type_", None), str)
}


def flatten(ctype: Any, by_layout: bool) -> Any:
    """Structures travel as references to their classes, or `by_layout` where those are absent."""
    if not isinstance(ctype, type):
        return ctype
    details: Any = ctype
    if issubclass(ctype, ctypes._SimpleCData):
        return "simple", details._type_
    if issubclass(ctype, ctypes.Array):
        return "array", flatten(details._type_, by_layout), details._length_
    if issubclass(ctype, ctypes._Pointer):
        # Only its size matters to a layout, and it may point back to the structure that holds it.
        is_opaque = by_layout and issubclass(details._type_, (ctypes.Structure, ctypes.Union))
        return ("simple", "P") if is_opaque else ("pointer", flatten(details._type_, by_layout))
    if issubclass(ctype, FUNCTION_POINTER):
        return "function", *(
            flatten(t, by_layout) for t in (details._restype_, *details._argtypes_)
        )
    if not by_layout or not issubclass(ctype, (ctypes.Structure, ctypes.Union)):
        return ctype
    fields = [
        (name, flatten(type, by_layout), *bits)
        for base in reversed(ctype.__mro__)
        for name, type, *bits in vars(base).get("_fields_", ())
    ]
    options = {key: getattr(ctype, key) for key in _OPTIONS if hasattr(ctype, key)}
    if hasattr(ctype, "_members_"):
        members = [
            (start, flatten(type, by_layout), bits) for start, type, bits in details._members_
        ]
        options["_members_"] = members
    return "layout", ctype.__name__, issubclass(ctype, ctypes.Union), options, fields


def rebuild(record: Any) -> Any:
    if not isinstance(record, tuple):
        return record
    kind, *parts = record
    if kind == "simple":
        return _SIMPLE[parts[0]]
    if kind == "array":
        return rebuild(parts[0]) * parts[1]
    if kind == "pointer":
        return ctypes.POINTER(rebuild(parts[0]))
    if kind == "function":
        return ctypes.CFUNCTYPE(*map(rebuild, parts))
    name, is_union, options, fields = parts
    if "_members_" in options:
        members = [(start, rebuild(type), bits) for start, type, bits in options["_members_"]]
        options = {**options, "_members_": members}
    if fields:
        options = {**options, "_fields_": [(n, rebuild(t), *bits) for n, t, *bits in fields]}
    return type(name, (ctypes.Union if is_union else ctypes.Structure,), options)
