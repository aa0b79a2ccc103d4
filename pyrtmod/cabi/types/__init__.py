"""One class for each kind of C type."""

from __future__ import annotations

from pyrtmod.cabi.types.aggregates import Array, Record
from pyrtmod.cabi.types.base import VOID, CType, Void
from pyrtmod.cabi.types.functions import FunctionPointer, Parameter, Signature
from pyrtmod.cabi.types.numbers import Bool, Char, Enum, Float, Integer, WideChar
from pyrtmod.cabi.types.pointers import DLPACK_STRUCTS, Pointer, TensorPointer

__all__ = [
    "VOID", "Array", "Bool", "CType", "Char", "Enum", "Float", "FunctionPointer", "Integer",
    "Parameter", "Pointer", "Record", "Signature", "TensorPointer", "Void", "WideChar",
]  # fmt: skip


def pointer_to(target: CType, const: bool = False, length: int = 0) -> Pointer:
    if isinstance(target, Array):  # T x[2][3] is six elements in a row
        return pointer_to(target.element, const, length * target.length)
    if isinstance(target, Signature):
        return FunctionPointer(target, const, length)
    is_tensor = target.ctype is None and target.name in DLPACK_STRUCTS
    return (TensorPointer if is_tensor else Pointer)(target, const, length)


def decayed(type: CType, const: bool = False) -> CType:
    """What is passed for `type`: for an array, a pointer to its first element."""
    return pointer_to(type, const, 1) if isinstance(type, Array) else type
