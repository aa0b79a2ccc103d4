"""What `declare` was told about one function, and the checks that follow for its calls."""

from __future__ import annotations

import ctypes
import functools
import re

from pyrtmod.cabi.parse.prototype import GivenTypes, parse_prototype
from pyrtmod.cabi.types import FunctionPointer, Pointer, Signature, promoted
from pyrtmod.cabi.types.base import FUNCTION_POINTER, RECORDS, CType, fields_of
from pyrtmod.cabi.types.numbers import CString
from pyrtmod.errors import ARGUMENT_ERRORS, in_context, plural, require_flags, warn
from pyrtmod.function import Function
from pyrtmod.resources.handle import Handle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from pyrtmod.cabi.scope import Scope
    from pyrtmod.cabi.types.pointers import Memory

    Converter = Callable[[int, CType, Any], None]

# No notation tells strncmp's limit from write's length, but C's naming convention does.
_STOPS_AT_NUL = r"(?i)(str|stp|wcs|wcp|mbs)n|^_*mbr?(len|to)|wcswidth"
_OPTIONS = "_pack_", "_align_", "_layout_", "_members_", "__not_by_value__", "__holds_pointers__"
_SIMPLE = {
    ctype._type_: ctype
    for name, ctype in vars(ctypes).items()
    if name.startswith("c_") and isinstance(getattr(ctype, "_type_", None), str)
}


class Declaration:
    def __init__(
        self,
        scope: Scope,
        prototype: str | Signature,
        types: Mapping[str, Any] | None = None,
        release: str | None = None,
        errno: bool = False,
        default_name: str = "",
    ) -> None:
        """`prototype` may be just the name of a function that the scope declares.

        With a `default_name`, which is for a function at an address, it need have no name.
        """
        given = GivenTypes(types)
        if isinstance(prototype, Signature):
            name, symbol, signature, self.doc = "", "", prototype, prototype.name
        elif isinstance(prototype, str) and scope.declares_function(prototype):
            name, (symbol, signature, self.doc) = prototype, scope.function(prototype)
        else:
            name, symbol, signature = parse_prototype(prototype, scope, given, not default_name)
            self.doc = prototype.strip()
        require_flags("declare", errno=errno)
        self.name = name = name or default_name
        self.symbol = symbol or name
        self.signature = signature
        self.prototype = prototype
        self.types = given.used
        self.release = release
        self.errno = bool(errno)
        self.result = signature.result.type
        self.parameters = [parameter.type for parameter in signature.parameters]
        shown = (f"{p.name}: {p.spelling}" if p.name else p.spelling for p in signature.parameters)
        self.labels = [f"{name}() argument {i} ({text})" for i, text in enumerate(shown, 1)]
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
            is_ours = isinstance(value, (Handle, Function, CString))
            if is_ours or not hasattr(value, "_as_parameter_"):
                raise
        return self._convert(position, value._as_parameter_, convert)

    def record(self, by_layout: bool = False) -> tuple[Any, ...]:
        """As plain data. Pickles store this, so its format is fixed, unless it is `by_layout`."""

        types = {name: _flatten(type, by_layout) for name, type in self.types.items()}
        return self.prototype, types, self.release, self.errno

    @classmethod
    def from_record(cls, scope: Scope, record: tuple[Any, ...]) -> Declaration:

        prototype, types, *options = record
        return cls(scope, prototype, {name: _rebuild(t) for name, t in types.items()}, *options)


def _warn_of_uncounted_text(function: str, callback: Signature) -> None:
    for position, length in callback.uncounted_text.items():
        text, size = callback.parameters[position], callback.parameters[length].name
        if isinstance(text.type, Pointer) and not text.type.typed:
            spelling = f"{text.type.target_name} {text.name or 'data'}[{size}]"
            warn(
                f"{function}(): argument {position + 1} of its callback is read up to a NUL. If "
                f"{size} is its length, declare it as `{spelling}`; if not, rename {size}"
            )


def require_lengths(declaration: Declaration, values: Sequence[Any], memories: Mapping[int, Memory]) -> None:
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
        if pointer.const and pointer.is_text:
            owner = memory.owner.obj if isinstance(memory.owner, memoryview) else memory.owner
            is_whole = isinstance(owner, (bytes, bytearray)) and len(owner) == memory.size
            has_hidden_nul = is_whole and pointer.element_size == 1
            if has_hidden_nul and count == available + 1:
                continue
            letter = pointer.target.ctype
            if has_hidden_nul or not all((letter * available).from_address(memory.address)):
                if re.search(_STOPS_AT_NUL, declaration.name):
                    continue
                advice = f"; if C stops at the NUL, declare it as {pointer}"
        room = plural(available, "byte" if pointer.element_size == 1 else "element")
        raise ValueError(
            f"{declaration.label(position)}: the length is given as {count}, but there is only room for {room}{advice}"
        )


def _flatten(ctype: Any, by_layout: bool) -> Any:
    """A ctypes class as plain data, since most of them do not pickle.

    Structures travel as references to their classes, or `by_layout` where those are absent.
    """
    if not isinstance(ctype, type):
        return ctype
    details: Any = ctype
    inner = functools.partial(_flatten, by_layout=by_layout)
    if issubclass(ctype, ctypes._SimpleCData):
        return "simple", details._type_
    if issubclass(ctype, ctypes.Array):
        return "array", inner(details._type_), details._length_
    if issubclass(ctype, ctypes._Pointer):
        # Only its size matters to a layout, and it may point back to the structure that holds it.
        is_opaque = by_layout and issubclass(details._type_, RECORDS)
        return ("simple", "P") if is_opaque else ("pointer", inner(details._type_))
    if issubclass(ctype, FUNCTION_POINTER):
        return "function", *map(inner, (details._restype_, *details._argtypes_))
    if not by_layout or not issubclass(ctype, RECORDS):
        return ctype
    options = {key: getattr(ctype, key) for key in _OPTIONS if hasattr(ctype, key)}
    if fields := fields_of(ctype):
        options["_fields_"] = fields
    return "layout", ctype.__name__, issubclass(ctype, ctypes.Union), _with_classes(inner, options)


def _rebuild(record: Any) -> Any:
    if not isinstance(record, tuple):
        return record
    kind, *parts = record
    if kind == "simple":
        return _SIMPLE[parts[0]]
    if kind == "array":
        return _rebuild(parts[0]) * parts[1]
    if kind == "pointer":
        return ctypes.POINTER(_rebuild(parts[0]))
    if kind == "function":
        return ctypes.CFUNCTYPE(*map(_rebuild, parts))
    name, is_union, options = parts
    base = ctypes.Union if is_union else ctypes.Structure
    return type(name, (base,), _with_classes(_rebuild, options))


def _with_classes(convert: Callable[[Any], Any], options: dict[str, Any]) -> dict[str, Any]:
    return options | {
        key: [(first, convert(ctype), *rest) for first, ctype, *rest in options[key]]
        for key in options.keys() & {"_fields_", "_members_"}
    }
