"""One class for each kind of C type, and the type of a standard name, a class or a value."""

from __future__ import annotations

import ctypes
import os
import sys

from pyrtmod.arrays.dtypes import plain_scalar
from pyrtmod.cabi.types.aggregates import Array, Record, require_c_layout
from pyrtmod.cabi.types.base import (
    FUNCTION_POINTER,
    RECORDS,
    REFERENCE,
    VOID,
    CType,
    Unsupported,
    Void,
    letter_of,
    parameters_of,
)
from pyrtmod.cabi.types.functions import FunctionPointer, NativeFunction, Parameter, Signature
from pyrtmod.cabi.types.numbers import Bool, Char, Complex, CString, Enum, Float, Integer, PairedFloat, WideChar
from pyrtmod.cabi.types.pointers import DLPACK_STRUCTS, Pointer, TensorPointer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


__all__ = [
    "VOID", "Array", "Bool", "CString", "CType", "Char", "Complex", "Enum", "Float",
    "FunctionPointer", "Integer", "Parameter", "Pointer", "Record", "Signature", "TensorPointer",
    "Unsupported", "Void", "WideChar",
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


def _integers() -> dict[str, Any]:
    signed = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}
    unsigned = {1: ctypes.c_uint8, 2: ctypes.c_uint16, 4: ctypes.c_uint32, 8: ctypes.c_uint64}
    table: dict[str, Any] = {
        "signed char": ctypes.c_byte, "unsigned char": ctypes.c_ubyte,
        "short": ctypes.c_short, "unsigned short": ctypes.c_ushort,
        "int": ctypes.c_int, "unsigned int": ctypes.c_uint,
        "long": ctypes.c_long, "unsigned long": ctypes.c_ulong,
        "long long": ctypes.c_longlong, "unsigned long long": ctypes.c_ulonglong,
        "size_t": ctypes.c_size_t, "uintptr_t": ctypes.c_size_t, "ssize_t": ctypes.c_ssize_t,
        "intptr_t": ctypes.c_ssize_t, "ptrdiff_t": ctypes.c_ssize_t,
        "intmax_t": ctypes.c_int64, "uintmax_t": ctypes.c_uint64,
        "char16_t": ctypes.c_uint16, "char32_t": ctypes.c_uint32,
    }  # fmt: skip
    is_glibc = hasattr(ctypes.pythonapi, "gnu_get_libc_version")
    for size in signed:
        # How wide a "fast" type is, the C library decides.
        fast = max(size, ctypes.sizeof(ctypes.c_long)) if is_glibc and size > 1 else size
        for family, actual in (("int", size), ("int_least", size), ("int_fast", fast)):
            if family != "int_fast" or is_glibc or size != 2:
                table[f"{family}{8 * size}_t"] = signed[actual]
                table[f"u{family}{8 * size}_t"] = unsigned[actual]
    if ctypes.sizeof(ctypes.c_long) == 8:  # every 64-bit POSIX system agrees on these
        table.update(off_t=signed[8], time_t=signed[8], pid_t=signed[4])
        table.update(uid_t=unsigned[4], gid_t=unsigned[4])
    return table


STANDARD_TYPES = {
    type.name: type
    for type in (
        *(VOID, Bool("bool"), Bool("_Bool"), Char(), WideChar()),
        Float("float", ctypes.c_float),
        Float("double", ctypes.c_double),
        Float("long double", ctypes.c_longdouble),
        *(Integer(name, ctype) for name, ctype in _integers().items()),
        *map(Record, ("FILE", *DLPACK_STRUCTS)),
    )
}


_CHAR, _WIDE_CHAR = STANDARD_TYPES["char"], STANDARD_TYPES["wchar_t"]
_BY_LETTER = {
    type.ctype._type_: type
    for type in reversed(STANDARD_TYPES.values())
    if type.ctype and type not in (_CHAR, _WIDE_CHAR)
}
_BY_LETTER.update(c=_CHAR, u=_WIDE_CHAR, P=pointer_to(VOID))
_BY_LETTER.update(z=pointer_to(_CHAR, const=True), Z=pointer_to(_WIDE_CHAR, const=True))
_MEMORY = pointer_to(VOID, const=True)
_PROMOTED: dict[str | None, str] = {
    **dict.fromkeys("?bBhHi", "int"), "I": "unsigned int", "l": "long", "L": "unsigned long",
    "q": "long long", "Q": "unsigned long long", "f": "double", "d": "double", "g": "long double",
}  # fmt: skip


def from_ctypes(ctype: Any) -> CType:
    """`ctype` has passed `has_c_type`, or is None for a function's missing result."""
    if ctype is None:
        return VOID
    if issubclass(ctype, RECORDS):
        require_c_layout(ctype)
        return Record(ctype.__name__, ctype if hasattr(ctype, "_fields_") else None)
    if issubclass(ctype, ctypes._Pointer):
        return pointer_to(from_ctypes(ctype._type_))
    if issubclass(ctype, ctypes.Array):
        element = from_ctypes(ctype._type_)  # with rows, no length is demanded of an argument
        return Array(element, 0 if isinstance(element, Array) else ctype._length_)
    if issubclass(ctype, FUNCTION_POINTER):
        parts = ctype._restype_, *parameters_of(ctype)
        result, *parameters = (Parameter(decayed(from_ctypes(part))) for part in parts)
        return pointer_to(Signature(result, parameters))
    return _BY_LETTER[ctype._type_]


def promoted(value: Any) -> tuple[CType, Any]:
    """The type that an argument for `...` is passed as, and the value that this type takes."""
    value = plain_scalar(value)
    if isinstance(value, int):
        return STANDARD_TYPES["uintptr_t" if value > sys.maxsize else "intptr_t"], value
    if isinstance(value, float):
        return STANDARD_TYPES["double"], value
    if isinstance(value, (str, os.PathLike)) and not isinstance(value, CString):
        return _BY_LETTER["z"], value
    if isinstance(value, ctypes._SimpleCData):
        letter = letter_of(type(value))
        if letter in ("c", "u"):
            return STANDARD_TYPES["int"], ord(value.value)
        if letter in _PROMOTED:
            return STANDARD_TYPES[_PROMOTED[letter]], value.value
    if isinstance(value, RECORDS):
        record = Record(type(value).__name__, type(value))
        if reason := record.why_not_passable():
            raise TypeError(reason)
        return record, value
    if isinstance(value, FUNCTION_POINTER):
        unknown = Signature(Parameter(VOID), [Parameter(_MEMORY)] * len(parameters_of(value)))
        return FunctionPointer(getattr(value, "signature", unknown)), value
    if callable(value) and not isinstance(value, NativeFunction):
        raise TypeError(
            "nothing says what this callback takes; give it its C type, as in mod.type('int (*)(void *)')(function)"
        )
    may_be_written = isinstance(value, (ctypes.Array, ctypes._Pointer, REFERENCE))
    return _BY_LETTER["P"] if may_be_written else _MEMORY, value
