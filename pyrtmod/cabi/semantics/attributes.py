"""What attributes say of a type or a call. Each that can change either is honoured or refused here."""

from __future__ import annotations

import sys

from pyrtmod.cabi.parse.declarations import arguments_of
from pyrtmod.cabi.types.base import CType, Unsupported
from pyrtmod.cabi.types.functions import Parameter, Signature
from pyrtmod.cabi.types.machine import IS_WINDOWS, IS_X86, POINTER_SIZE
from pyrtmod.cabi.types.pointers import Array, Pointer
from pyrtmod.cabi.types.scalars import Float, Integer, vector_of
from pyrtmod.cabi.types.standard import DOUBLE, FLOAT, integer_of_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.cabi.parse.syntax import Attributes

    IntegerOf = Callable[[Sequence[str]], int]  # the value of an argument

_INTEGER_MODES = {
    "QI": 1, "byte": 1, "HI": 2, "SI": 4, "DI": 8,
    **dict.fromkeys(("word", "pointer", "unwind_word"), POINTER_SIZE),
}  # fmt: skip
_FLOAT_MODES = {"SF": FLOAT, "DF": DOUBLE}
_REFUSED_ON_TYPES = frozenset(
    """
    address_space arm_sve_vector_bits copy ext_vector_type hardbool matrix_type
    neon_polyvector_type neon_vector_type ptr32 randomize_layout
    """.split()
)
_FOREIGN_CONVENTIONS = frozenset(
    """
    interrupt overloadable pass_dynamic_object_size pass_object_size pcs preserve_none regcall
    swiftasynccall swiftcall vectorcall
    """.split()
)
if IS_X86 and POINTER_SIZE == 4:
    _FOREIGN_CONVENTIONS |= {"fastcall", "regparm", "sseregparm", "stdcall", "thiscall"}
elif IS_X86:
    _FOREIGN_CONVENTIONS |= {"sysv_abi" if IS_WINDOWS else "ms_abi"}


def refused_attribute(attributes: Attributes) -> str | None:
    """Why a type that has them cannot be used."""
    return next((f"the attribute {name} is not supported" for name, _ in attributes if name in _REFUSED_ON_TYPES), None)


def base_with(type: CType, attributes: Attributes, integer_of: IntegerOf) -> CType:
    """What the attributes of a declaration make of the type in its specifiers."""
    for name, arguments in attributes:
        if name == "mode" and arguments:
            type = _in_mode(type, "".join(arguments[0]).strip("_"))
        elif name == "vector_size" and arguments:
            type = vector_of(type, integer_of(arguments[0]))
    return type


def _in_mode(type: CType, mode: str) -> CType:
    if isinstance(type, Integer) and mode in _INTEGER_MODES:
        return integer_of_size(_INTEGER_MODES[mode], type.is_signed)
    if isinstance(type, Float) and mode in _FLOAT_MODES:
        return _FLOAT_MODES[mode]
    size = 16 if mode == "TI" else None
    return Unsupported(f"{type} in mode {mode}", f"the mode {mode} is not supported", size)


def declared_with(type: CType, attributes: Attributes, integer_of: IntegerOf) -> CType:
    """What they make of the declared type. Those of a call also hold through a pointer to the function."""
    if problem := refused_attribute(attributes):
        return type.but(convention=problem) if isinstance(type, Signature) else Unsupported(type.name, problem)
    if isinstance(type, Signature):
        changes = _about_calls(type, attributes, integer_of)
        return type.but(**changes) if changes else type
    if isinstance(type, Pointer) and (target := declared_with(type.target, attributes, integer_of)) is not type.target:
        return Pointer(target, type.const)
    if isinstance(type, Array) and (element := declared_with(type.element, attributes, integer_of)) is not type.element:
        return Array(element, type.length)
    return type


def _about_calls(signature: Signature, attributes: Attributes, integer_of: IntegerOf) -> dict[str, Any]:
    """As gcc does, it passes over an attribute that names no parameter of the right kind."""
    parameters = list(signature.parameters)

    def positions(arguments: list[Sequence[str]], kind: type) -> list[int]:
        numbers = (integer_of(argument) - 1 for argument in arguments)
        return [n for n in numbers if 0 <= n < len(parameters) and isinstance(parameters[n].type, kind)]

    changes: dict[str, Any] = {}
    for name, arguments in attributes:
        if name in _FOREIGN_CONVENTIONS:
            changes["convention"] = name
        elif name in ("noreturn", "Noreturn"):
            changes["noreturn"] = True
        elif name == "nonnull":
            every = [n for n, parameter in enumerate(parameters) if isinstance(parameter.type, Pointer)]
            named = positions(arguments, Pointer) if arguments else every
            changes["nonnull"] = frozenset((*changes.get("nonnull", signature.nonnull), *named))
        elif name == "alloc_size" and len(factors := positions(arguments, Integer)) == len(arguments):
            changes["alloc_size"] = tuple(factors)
        elif name == "sentinel" and signature.variadic:
            changes["sentinel"] = integer_of(arguments[0]) if arguments else 0
        elif name == "format" and len(arguments) == 3 and signature.variadic and integer_of(arguments[2]):
            for position in positions(arguments[1:2], Pointer):
                changes["format"] = "".join(arguments[0]).strip("_").removeprefix("gnu_"), position
        elif name == "access" and len(arguments) == 3 and "none" not in "".join(arguments[0]):
            for position, count in zip(
                positions(arguments[1:2], Pointer), positions(arguments[2:], Integer), strict=False
            ):
                parameters[position] = _counted(parameters[position], count)
                changes["parameters"] = parameters
    return changes


def _counted(buffer: Parameter, count: int) -> Parameter:
    counted = Parameter(buffer.type, buffer.name, counted_by=[count], is_written_as_array=buffer.is_written_as_array)
    counted.spelling = buffer.spelling
    return counted


def label_in(attributes: Attributes) -> str:
    """The assembler's name for a function or a variable, if `__asm__("name")` gives one."""
    for arguments in reversed(arguments_of(attributes, "asm")):
        return "".join(token.strip('"') for part in arguments for token in part)
    return ""


def byte_order_in(attributes: Attributes) -> str:
    """That of a structure's numbers."""
    for arguments in reversed(arguments_of(attributes, "scalar_storage_order")):
        order = "".join(token.strip('"') for part in arguments for token in part)
        if order not in ("big-endian", "little-endian"):
            raise ValueError(f"scalar_storage_order cannot be {order!r}")
        return order.removesuffix("-endian")
    return sys.byteorder
