"""A C function's signature as Python shows it, for `help` and `inspect.signature`."""

from __future__ import annotations

import inspect
import keyword

from pyrtmod.cabi.ffi.lengths import text_result_is_pointer
from pyrtmod.cabi.ffi.lists import takes_lists
from pyrtmod.cabi.ffi.targets import takes_any_memory
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Bool, Character, Complex, Float, Integer


def python_names(signature: Signature) -> list[str]:
    """The parameters' names, and one for the rest, made distinct and valid in Python."""
    names: list[str] = []
    given = [parameter.name.lstrip("_") for parameter in signature.parameters]
    for position, name in enumerate([*given, "args"] if signature.variadic else given, 1):
        name = name if name.isidentifier() else f"arg{position}"
        while keyword.iskeyword(name) or name in names:
            name += "_"
        names.append(name)
    return names


def python_signature(signature: Signature) -> inspect.Signature:
    names, make = python_names(signature), inspect.Parameter
    parameters = [
        make(name, make.POSITIONAL_ONLY, annotation=_taken(parameter.type))
        for name, parameter in zip(names, signature.parameters, strict=False)
    ]
    if signature.variadic:
        parameters.append(make(names[-1], make.VAR_POSITIONAL))
    return inspect.Signature(parameters, return_annotation=_returned(signature))


def _of_value(type: CType) -> str:
    if isinstance(type, Record):
        return type.short_name
    hints = ((Bool, "bool"), (Integer, "int"), (Float, "float"), (Complex, "complex"))
    return next((hint for kind, hint in hints if isinstance(type, kind)), "None" if type is VOID else "typing.Any")


def _pointer_to(target: CType) -> str:
    return f"ctypes._Pointer[{target.short_name if isinstance(target, Record) else 'typing.Any'}]"


def _taken(type: CType) -> str:
    if not isinstance(type, Pointer):
        return "int | bytes | str" if isinstance(type, Character) else _of_value(type)
    target = type.target
    if target.is_function:
        return "typing.Callable[..., typing.Any] | int | None"
    hints = [target.short_name if isinstance(target, Record) else "Buffer", _pointer_to(target), "pyrtmod.Handle"]
    if type.const and (type.is_text or target.is_byte):
        hints.insert(0, "str")
    elif takes_lists(type):
        hints.insert(0, "list")
    return " | ".join([*hints, "int", "None"])


def _returned(signature: Signature) -> str:
    type = signature.result.type
    if not isinstance(type, Pointer):
        return _of_value(type)
    if type.target.is_function:
        return "typing.Callable[..., typing.Any] | None"
    if type.is_text and not text_result_is_pointer(signature):
        return "bytes | None" if type.target.is_byte else "str | None"
    return "int | None" if takes_any_memory(type.target) else f"{_pointer_to(type.target)} | None"
