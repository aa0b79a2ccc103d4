"""The part of a module of bindings that type checkers and editors read.

Nothing from a header gets in but valid names, and tags as literals. A header may have a function called `bytes` or a
field called `typing`. So our own names are written as `@bytes`, and each gets a free spelling once C's are known.
"""

from __future__ import annotations

import ctypes
import inspect
import keyword
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from pyrtmod.bindings.forwarding import forwarded_types
from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.ctypes_types import type_of_class
from pyrtmod.cabi.ffi.function import CFunction
from pyrtmod.cabi.ffi.hints import python_names
from pyrtmod.cabi.ffi.lengths import text_result_is_pointer
from pyrtmod.cabi.ffi.lists import takes_lists
from pyrtmod.cabi.ffi.pointers import TensorPointerConversion
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.namespace import Variable, usable_names
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.pointers import Array, Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Bool, Character, Complex, Float, Integer

_MODULES = ("_ctypes", "ctypes", "os", "typing", "pyrtmod")
_BUILTINS = ("bool", "bytes", "complex", "float", "int", "list", "object", "property", "slice", "str", "tuple", "type")
_EXTENSIONS = ("Buffer", "Self")
_ANY = "@typing.Any"
_CALLABLE = f"@typing.Callable[..., {_ANY}]"
_ITEMS = f"@list[{_ANY}] | @tuple[@object, ...]"
_FIELDS = f"{_ITEMS} | @typing.Mapping[@str, @object]"
# A structure does not derive from ctypes.Structure here, since that lets any field name pass. A parameter asks for
# `_Is` or `_To` of a tag and not for a class, so that it also takes the same C type from another module of bindings.
_PRELUDE = """\
@_Read = @typing.TypeVar("@_Read")
@_Written = @typing.TypeVar("@_Written")
@_Of = @typing.TypeVar("@_Of", covariant=True)
@_Data = @typing.TypeVar("@_Data", bound=@_ctypes._CData)
class @_Field(@typing.Generic[@_Read, @_Written]):
    offset: @int
    size: @int
    @@typing.overload
    def __get__(self, instance: None, owner: @object) -> @_Field[@_Read, @_Written]: ...
    @@typing.overload
    def __get__(self, instance: @_ctypes._CData, owner: @object) -> @_Read: ...
    def __get__(self, instance: @object, owner: @object) -> @typing.Any: ...
    def __set__(self, instance: @object, value: @_Written) -> None: ...
class @_Is(@typing.Protocol[@_Of]):
    @@property
    def __c_tag__(self) -> @_Of: ...
class @_To(@typing.Protocol[@_Of]):
    @@property
    def _type_(self) -> @type[@_Of]: ...
class @_Record(@_ctypes._CData, @typing.Generic[@_Of], metaclass=@_ctypes._PyCStructType):
    @@property
    def __c_tag__(self) -> @_Of: ...
class @_Pointer(@ctypes._Pointer[@_Data]):
    def __int__(self) -> @int: ...
    def __eq__(self, other: @object) -> @bool: ...
    def __hash__(self) -> @int: ...
    def __lt__(self, other: @ctypes._Pointer[@typing.Any]) -> @bool: ...
    def __le__(self, other: @ctypes._Pointer[@typing.Any]) -> @bool: ...
    def __add__(self, count: @int) -> @Self: ...
    def __radd__(self, count: @int) -> @Self: ...
    @@typing.overload
    def __sub__(self, other: @int) -> @Self: ...
    @@typing.overload
    def __sub__(self, other: @ctypes._Pointer[@typing.Any]) -> @int: ...
    def __sub__(self, other: @object) -> @typing.Any: ...
    @@typing.overload  # type: ignore[override, unused-ignore]
    def __getitem__(self, key: @int) -> @typing.Any: ...
    @@typing.overload
    def __getitem__(self, key: @slice) -> @typing.Any: ...
    def __getitem__(self, key: @object) -> @typing.Any: ...
    def __setitem__(self, key: @int | @slice, value: @typing.Any) -> None: ...
class @_Text(@_Pointer[@typing.Any]):
    def __bytes__(self) -> @bytes: ...
    def decode(self, encoding: @str = ..., errors: @str = ...) -> @str: ...
@_Address: @typing.TypeAlias = @ctypes._CArgObject | @ctypes.c_void_p | @pyrtmod.Handle | @int | None
__pyrtmod__: @pyrtmod.Module
"""
_OWN_NAMES = re.findall(r"^(?:class )?@(_\w+)", _PRELUDE, re.MULTILINE)


def _is_writable(name: str) -> bool:
    """Whether Python source can spell it, and means just that name by it."""
    is_special = keyword.iskeyword(name) or name.startswith("__") or name == "TYPE_CHECKING"
    return name.isidentifier() and not is_special and unicodedata.is_normalized("NFKC", name)


def _free(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


class TypeHints:
    """A record is written as @ and its position in `_records`. With a suffix, that names what goes with it:

    `_fields` is a class of its fields, `_p` that of a pointer to it, and `_like` the same C type from any module.
    """

    def __init__(self, module: CModule) -> None:
        self._module = module
        self._records: list[Record] = []
        self._taken: set[str] = set()

    def lines(self) -> list[str]:
        named = {n: value for n, value in usable_names(self._module).items() if _is_writable(n)}
        self._taken.update(named)
        declared = [self._declaration(name, value) for name, value in named.items()]
        classes = [line for record in self._records for line in self._classes(record)]  # the list grows
        spellings = {name: self._spelling_for(name) for name in (*_MODULES, *_EXTENSIONS, *_BUILTINS, *_OWN_NAMES)}
        for position, record in enumerate(self._records):
            name = record.short_name.lstrip("_")
            for suffix in ("", "_fields", "_p", "_like"):
                spellings[f"{position}{suffix}"] = self._spelling_for(
                    f"_{name if _is_writable(name) else 'record'}{suffix}"
                )

        def imported(name: str) -> str:
            return name if spellings[name] == name else f"{name} as {spellings[name]}"

        imports = [f"import {imported(name)}" for name in _MODULES]
        imports += [f"from builtins import {imported(name)}" for name in _BUILTINS if spellings[name] != name]
        imports.append(f"from typing_extensions import {', '.join(map(imported, _EXTENSIONS))}")
        text = "\n".join([*imports, "", _PRELUDE, *classes, "", *declared])
        return re.sub(r"@(\w+)", lambda found: spellings[found[1]], text).split("\n")

    def _spelling_for(self, name: str) -> str:
        spelling = _free(name, self._taken)
        self._taken.add(spelling)
        return spelling

    def _name_of(self, record: Record) -> str:
        if record not in self._records:
            self._records.append(record)
        return f"@{self._records.index(record)}"

    # Declarations

    def _declaration(self, name: str, value: Any) -> str:
        if isinstance(value, Variable):
            if value.compute and (isinstance(value.type, Array) or getattr(value.type, "is_text", False)):
                return f"{name}: {_ANY}"  # text or a pointer, as the macro has it
            type, hint = value.type, self._read(value.type)
            takes_more = isinstance(type, (Pointer, Array, Record)) and not value.is_const
            return f"{name}: {hint} | {_ANY}" if takes_more else f"{name}: {hint}"
        if inspect.isclass(value):
            alias = self._class(value)
            return f"{name}: @typing.TypeAlias = {alias}" if alias else f"{name}: @type[{_ANY}]"
        scope = self._module.scope
        if isinstance(value, CFunction) and value.__name__ in (*self._module.usable_names(), scope.real_name(name)):
            signature = value.declaration.signature
            types = [parameter.type for parameter in signature.parameters]
            return self._function(name, python_names(signature), signature.variadic, types, signature)
        macro = scope.definitions.macros.get(getattr(value, "__name__", "")) if callable(value) else None
        if macro and macro.parameters is not None:
            forwarded = forwarded_types(value.__name__, len(macro.parameters) - macro.is_variadic, scope)
            return self._function(name, macro.parameters, macro.is_variadic, *forwarded)
        if value is None:
            return f"{name}: None"
        kinds = (k for k in (int, float, complex, bytes, str) if isinstance(value, k))
        return f"{name}: {next((f'@{kind.__name__}' for kind in kinds), _ANY)}"

    def _function(
        self, name: str, names: Iterable[str], variadic: bool, types: Sequence[CType | None], called: Signature | None
    ) -> str:
        """C's parameters have no keywords, so their names are only for reading."""
        hints: dict[str, str] = {}
        for given, type in zip(names, types, strict=False):
            hints[_free(given if _is_writable(given) else "argument", hints)] = self._taken_for(type) if type else _ANY
        parts = [f"{parameter}: {hint}" for parameter, hint in hints.items()]
        if parts:
            parts.append("/")
        if variadic:
            parts.append(f"*{_free('args', hints)}: @object")
        result = self._read(called.result.type, text_result_is_pointer(called)) if called else _ANY
        return f"def {name}({', '.join(parts)}) -> {result}: ..."

    def _classes(self, record: Record) -> Iterator[str]:
        own, layout = self._name_of(record), record.layout
        members = {placed.member.name: placed.member.type for placed in layout.named()} if layout else {}
        types = {name: type for name, type in members.items() if _is_writable(name)}
        self._taken.update(types)
        written = {name: self._written(type) for name, type in types.items()}
        fields = {name: f"    {name}: @_Field[{self._read(t, True)}, {written[name]}]" for name, t in types.items()}
        shared = [line for name, line in fields.items() if name != "contents"]  # which a pointer has of its own
        tag, base = f"@typing.Literal[{record.short_name!a}]", f"{own}_fields, " if shared else ""
        if shared:
            yield from (f"class {own}_fields:", *shared)
        yield f"class {own}({base}@_Record[{tag}]):"
        yield from (line for line in fields.values() if line not in shared)
        parts = [_free("self", types), "/"]
        positional = [p.member.name for p in layout.members if p.member.name or p.member.is_anonymous] if layout else []
        if positional != list(types):
            parts.append(f"*{_free('values', types)}: @object")
        parts += [f"{name}: {hint} = ..." for name, hint in written.items()]
        if len(types) < len(members):
            parts.append(f"**{_free('others', types)}: @object")
        yield f"    def __init__({', '.join(parts)}) -> None: ..."
        yield f"class {own}_p({base}@_Pointer[{own}]): ..."
        yield f"{own}_like: @typing.TypeAlias = @_Is[{tag}]"

    def _class(self, cls: Any) -> str | None:
        """None for a class that has no name in Python."""
        if cls in vars(ctypes).values():
            return f"@ctypes.{cls.__name__}"
        type = type_of_class(cls)
        if isinstance(type, Record):
            return self._name_of(type)
        return self._pointer_to(type.target) if issubclass(cls, ctypes._Pointer) and isinstance(type, Pointer) else None

    # What Python gets for a type, and what it may give

    def _read(self, type: CType, text_is_pointer: bool = False) -> str:
        if isinstance(type, Record):
            return self._name_of(type)
        if isinstance(type, Array):
            if not type.length:
                return _ANY
            if isinstance(type.element, Character):
                return "@bytes" if type.element.is_byte else "@str"
            return f"@ctypes.Array[{self._name_of(type.element) if isinstance(type.element, Record) else _ANY}]"
        if not isinstance(type, Pointer):
            return _of_number(type)
        if type.target.is_function:
            return f"{_CALLABLE} | None"
        if type.is_text and not text_is_pointer:
            return "@bytes | None" if type.target.is_byte else "@str | None"
        return f"{self._pointer_to(type.target) if conversion_of(type).pointer_class else '@int'} | None"

    def _pointer_to(self, target: CType) -> str:
        if isinstance(target, Record):
            return f"{self._name_of(target)}_p"
        return "@_Text" if isinstance(target, Character) or target.is_byte else f"@_Pointer[{_ANY}]"

    def _taken_for(self, type: CType) -> str:
        if isinstance(type, Record):
            return f"{self._name_of(type)}_like | {_FIELDS}"
        if not isinstance(type, Pointer):
            return "@int | @bytes | @str" if isinstance(type, Character) else _of_number(type, is_taken=True)
        target = type.target
        if target.is_function:
            return f"{_CALLABLE} | @int | @ctypes.c_void_p | None"
        if isinstance(conversion_of(type), TensorPointerConversion):
            return _ANY
        if isinstance(target, Record):
            like = f"{self._name_of(target)}_like"
            return f"{like} | @_To[{like}] | {f'{_FIELDS} | ' if takes_lists(type) else ''}@_Address"
        hints = ["@Buffer", "@pyrtmod.Tensor", f"@ctypes._Pointer[{_ANY}]", "@_Address"]
        if takes_lists(type):
            hints.insert(0, _ITEMS)
        if type.const and (type.is_text or target.is_byte):
            hints.insert(0, "@str | @os.PathLike[@str]")
        if target is VOID:
            hints.insert(0, _CALLABLE)  # a C function is an address
        return " | ".join(hints)

    def _written(self, type: CType) -> str:
        if isinstance(type, Array):
            return "@typing.Sized"
        takes_text = isinstance(type, Pointer) and (type.is_text or type.target.is_byte)  # even if it is not const
        return f"@str | {self._taken_for(type)}" if takes_text else self._taken_for(type)


def _of_number(type: CType, is_taken: bool = False) -> str:
    if isinstance(type, Bool) and not is_taken:
        return "@bool"
    hints = ((Integer, "@int"), (Float, "@float"), (Complex, "@complex"))
    return next((hint for kind, hint in hints if isinstance(type, kind)), "None" if type is VOID else _ANY)
