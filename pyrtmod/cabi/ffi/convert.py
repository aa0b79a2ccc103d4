"""The one way between Python's values and C's: for arguments, results, fields, variables and callbacks.

`conversion_of(type)` gives the rules for a type. `conversion.py` says what they can be asked.
"""

from __future__ import annotations

from pyrtmod.cabi.ffi.arrays import array_of
from pyrtmod.cabi.ffi.conversion import Conversion, VoidConversion
from pyrtmod.cabi.ffi.ctypes_types import UsersRecord
from pyrtmod.cabi.ffi.function_pointers import FunctionPointerConversion
from pyrtmod.cabi.ffi.numbers import ComplexConversion, FloatConversion, IntegerConversion
from pyrtmod.cabi.ffi.pointers import PointerConversion, TensorPointerConversion
from pyrtmod.cabi.ffi.signatures import SignatureConversion
from pyrtmod.cabi.ffi.structs import RecordConversion
from pyrtmod.cabi.types.base import CType, Void
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.pointers import Array, Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Complex, Float, Integer
from pyrtmod.cabi.types.standard import DLPACK_STRUCTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BY_KIND: dict[type, Any] = {
    Integer: IntegerConversion, Float: FloatConversion, Complex: ComplexConversion, Record: RecordConversion,
    Signature: SignatureConversion, Void: VoidConversion,
}  # fmt: skip


def conversion_of(type: CType) -> Any:
    """Pointers to one target share theirs, and so have one class."""
    return type.derived.get("conversion") or type.derived.setdefault("conversion", _new_conversion(type))


def _new_conversion(type: CType) -> Conversion:
    if isinstance(type, Pointer):
        shared, key = conversion_of(type.target).derived, ("pointer", type.const)
        pointer: Conversion = shared.get(key) or shared.setdefault(key, _pointer_kind(type.target)(type, conversion_of))
        return pointer
    if isinstance(type, Array):
        return array_of(conversion_of(type.element), type.length)
    if isinstance(type, Integer) and type.why_not_passable():
        return Conversion(type, conversion_of)
    kind = next((conversion for kind, conversion in _BY_KIND.items() if isinstance(type, kind)), Conversion)
    return kind(type, conversion_of)


def _pointer_kind(target: CType) -> Any:
    if target.is_function:
        return FunctionPointerConversion
    is_tensor = (
        isinstance(target, Record) and target.short_name in DLPACK_STRUCTS and not isinstance(target, UsersRecord)
    )
    return TensorPointerConversion if is_tensor else PointerConversion


def class_of(type: CType, spelling: str, may_be_opaque: bool = False) -> Any:
    """The ctypes class that a user gets for a type. Raises ValueError if there is none."""
    if isinstance(type, Record) and type.layout is None and (type.problem or not may_be_opaque):
        raise ValueError(type.problem or f"the layout of {spelling} is not known, so only a pointer to it can be made")
    try:
        cls = conversion_of(Pointer(type) if type.is_function else type).cls
    except OverflowError as error:
        raise ValueError(f"{spelling} has no ctypes class: {error}") from None
    if cls is None:
        element = type.element if isinstance(type, Array) else type
        raise ValueError(f"{spelling} has no ctypes class: {element.why_not_passable() or 'it holds nothing'}")
    return cls
