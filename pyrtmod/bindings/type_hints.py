"""The part of a module of bindings that type checkers and editors read."""

from __future__ import annotations

import ctypes
import inspect
import keyword
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from pyrtmod.cabi.macros import forwarded_types
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.namespace import Variable, usable_names
from pyrtmod.cabi.types import Array, CType, Pointer, Record
from pyrtmod.cabi.types.base import RECORDS
from pyrtmod.cabi.types.numbers import Character
from pyrtmod.function import Function

# What the text of an annotation refers to, besides `Buffer` from typing_extensions.
_MODULES = ("ctypes", "os", "typing", "pyrtmod")
_BUILTINS = ("bool", "bytes", "complex", "float", "int", "object", "str", "type")
_OUR_NAME = re.compile(rf"(?<![\w.@])({'|'.join((*_MODULES, *_BUILTINS))}|Buffer)\b")
_ANY = "@typing.Any"
# A structure does not derive from ctypes.Structure here, since that lets any field name pass.
_PRELUDE = """\
@_Read = @typing.TypeVar("@_Read")
@_Written = @typing.TypeVar("@_Written")
class @_Field(@typing.Generic[@_Read, @_Written]):
    offset: @int
    size: @int
    @@typing.overload
    def __get__(self, instance: None, owner: @object) -> @_Field[@_Read, @_Written]: ...
    @@typing.overload
    def __get__(self, instance: @_ctypes._CData, owner: @object) -> @_Read: ...
    def __get__(self, instance: @object, owner: @object) -> @typing.Any: ...
    def __set__(self, instance: @object, value: @_Written) -> None: ...
class @_Record(@_ctypes._CData, metaclass=@_ctypes._PyCStructType): ...
__pyrtmod__: @pyrtmod.Module
"""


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
    """Nothing from a header gets in but valid names.

    A header may have a function called `bytes` or a field called `typing`. So our own names are
    written as `@bytes`, and each gets a free spelling once all of C's are known.
    """

    def __init__(self, module: CModule) -> None:
        self._module = module
        self._classes: list[Any] = []  # each is written as @ and its position here
        self._taken: set[str] = set()

    def lines(self) -> list[str]:
        named = {n: value for n, value in usable_names(self._module).items() if _is_writable(n)}
        self._taken.update(named)
        declared = [self._declaration(name, value) for name, value in named.items()]
        classes = [line for cls in self._classes for line in self._class(cls)]  # the list grows
        modules = ["_ctypes", *_MODULES]
        spellings = {}
        for name in (*modules, "Buffer", *_BUILTINS, "_Read", "_Written", "_Field", "_Record"):
            spellings[name] = self._reference(name)
        for position, cls in enumerate(self._classes):
            name = cls.__name__.lstrip("_")
            spellings[str(position)] = self._reference(f"_{name if _is_writable(name) else 'record'}")

        def imported(name: str) -> str:
            return name if spellings[name] == name else f"{name} as {spellings[name]}"

        imports = [f"import {imported(name)}" for name in modules]
        imports += [f"from builtins import {imported(n)}" for n in _BUILTINS if spellings[n] != n]
        imports.append(f"from typing_extensions import {imported('Buffer')}")
        text = "\n".join([*imports, "", _PRELUDE, *classes, "", *declared])
        return re.sub(r"@(\w+)", lambda found: spellings[found[1]], text).split("\n")

    def _reference(self, name: str) -> str:
        spelling = _free(name, self._taken)
        self._taken.add(spelling)
        return spelling

    def _declaration(self, name: str, value: Any) -> str:
        if isinstance(value, Variable):
            type, hint = value.export.type, self._read_hint(value.export.type)
            takes_more = isinstance(type, (Pointer, Array, Record)) and not value.export.const
            return f"{name}: {hint} | {_ANY}" if takes_more else f"{name}: {hint}"
        if inspect.isclass(value):
            alias = self._class_hint(value)
            return f"{name}: @typing.TypeAlias = {alias}" if alias else f"{name}: @type[{_ANY}]"
        if isinstance(value, Function):
            signature = value.declaration.signature
            types = [parameter.type for parameter in signature.parameters]
            names = signature.python_names()
            return self._function(name, names, signature.variadic, types, signature.result.type)
        if inspect.isfunction(value):
            scope = self._module.scope
            macro = scope.definitions.macros[value.__name__]
            names = macro.parameters or ()
            forwarded = forwarded_types(value.__name__, len(names) - macro.is_variadic, scope)
            return self._function(name, names, macro.is_variadic, *forwarded)
        if value is None:
            return f"{name}: None"
        kinds = (k for k in (int, float, complex, bytes, str) if isinstance(value, k))
        return f"{name}: {next((f'@{kind.__name__}' for kind in kinds), _ANY)}"

    def _function(
        self, name: str, names: Iterable[str], variadic: bool, types: Sequence[CType | None], result: CType | None
    ) -> str:
        """C's parameters have no keywords, so their names are only for reading."""
        hints: dict[str, str] = {}
        for given, type in zip(names, types, strict=False):
            hints[_free(given if _is_writable(given) else "argument", hints)] = self._hint(type)
        parts = [f"{parameter}: {hint}" for parameter, hint in hints.items()]
        if parts:
            parts.append("/")
        if variadic:
            parts.append(f"*{_free('args', hints)}: @object")
        return f"def {name}({', '.join(parts)}) -> {self._hint(result, result=True)}: ..."

    def _class(self, cls: Any) -> Iterator[str]:
        yield f"class {self._name_of(cls)}(@_Record):"
        members = getattr(cls, "__members__", {})
        types = {name: field.access.type for name, field in members.items() if _is_writable(name)}
        self._taken.update(types)
        written = {name: self._write_hint(type) for name, type in types.items()}
        for name, type in types.items():
            yield f"    {name}: @_Field[{self._read_hint(type)}, {written[name]}]"
        parts = [_free("self", types), "/"]
        if [field.name for field in getattr(cls, "__positional__", ())] != list(types):
            parts.append(f"*{_free('values', types)}: @object")
        parts += [f"{name}: {hint} = ..." for name, hint in written.items()]
        if any(not _is_writable(name) for name in members):
            parts.append(f"**{_free('others', types)}: @object")
        yield f"    def __init__({', '.join(parts)}) -> None: ..."

    def _name_of(self, cls: Any) -> str:
        if cls not in self._classes:
            self._classes.append(cls)
        return f"@{self._classes.index(cls)}"

    def _hint(self, type: CType | None, result: bool = False) -> str:
        if type is None:
            return _ANY
        hint = type.annotation(result, lambda record: self._name_of(record.as_ctypes()))
        if not result and isinstance(type, Pointer) and isinstance(type.target, Record):
            hint += f" | ctypes.Array[{self._name_of(type.target.as_ctypes())}]"
        return _OUR_NAME.sub(r"@\1", hint)

    def _read_hint(self, type: CType) -> str:
        if not isinstance(type, Array):
            return self._hint(type, result=True)
        if not type.length:
            return _ANY
        if isinstance(type.element, Character):
            return f"@{type.element.text_type}"
        is_record = isinstance(type.element, Record)
        return f"@ctypes.Array[{self._hint(type.element) if is_record else _ANY}]"

    def _write_hint(self, type: CType) -> str:
        if isinstance(type, Array):
            return "@typing.Sized"
        if isinstance(type, Record):
            return f"{self._hint(type)} | @typing.Sequence[@object] | @typing.Mapping[@str, @object]"
        # A field takes text even if it is not const.
        return self._hint(type.as_const() if isinstance(type, Pointer) else type)

    def _class_hint(self, cls: Any) -> str | None:
        """None for a class that has no name in Python."""
        if issubclass(cls, RECORDS):
            is_ours = hasattr(cls, "__layout__") or not hasattr(cls, "_fields_")  # or opaque
            return self._name_of(cls) if is_ours else None
        if issubclass(cls, ctypes._Pointer):
            return f"@ctypes._Pointer[{self._class_hint(cls._type_) or _ANY}]"
        name = cls.__name__
        return f"@ctypes.{name}" if getattr(ctypes, name, None) is cls else None
