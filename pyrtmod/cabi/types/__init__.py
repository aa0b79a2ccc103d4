"""One class for each kind of C type."""

from __future__ import annotations

from pyrtmod.cabi.types.aggregates import Array, Record
from pyrtmod.cabi.types.base import VOID, CType, Unsupported, Void
from pyrtmod.cabi.types.functions import FunctionPointer
from pyrtmod.cabi.types.numbers import (
    Bool,
    Char,
    Complex,
    Enum,
    Float,
    Integer,
    PairedFloat,
    WideChar,
)
from pyrtmod.cabi.types.pointers import DLPACK_STRUCTS, Pointer
from pyrtmod.cabi.types.signatures import Parameter, Signature
from pyrtmod.cabi.types.tensors import TensorPointer

__all__ = [
    "VOID", "Array", "Bool", "CType", "Char", "Complex", "Enum", "Float", "FunctionPointer",
    "Integer", "Parameter", "Pointer", "Record", "Signature", "TensorPointer", "Unsupported",
    "Void", "WideChar",
]  # fmt: skip


def pointer_to(target: CType, const: bool = False, length: int = 0, typed: bool = False) -> Pointer:
    """A `typed` pointer comes from a header, and is held to its type as C would hold it."""
    if isinstance(target, Array):  # T x[2][3] is six elements in a row
        element = target.element
        if isinstance(element, Float) and target.length == 2:
            element = PairedFloat(element)
        pointer = pointer_to(element, const, length * target.length, typed)
        if not pointer.length:
            pointer.row *= target.length or 1
        return pointer
    if isinstance(target, Signature):
        return FunctionPointer(target, const, length, typed)
    is_tensor = target.name in DLPACK_STRUCTS and (typed or target.ctype is None)
    return (TensorPointer if is_tensor else Pointer)(target, const, length, typed)


def decayed(type: CType, const: bool = False, typed: bool = False) -> CType:
    """What is passed for `type`: for an array, a pointer to its first element."""
    return pointer_to(type, const, 1, typed) if isinstance(type, Array) else type
