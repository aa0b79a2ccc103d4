"""Which memory a pointer may point to: that of a ctypes type, of an array's dtype, or of a buffer's format."""

from __future__ import annotations

import ctypes

from pyrtmod.arrays.dtypes import BOOL, COMPLEX, FLOAT, INT, UINT
from pyrtmod.cabi.ffi.ctypes_types import UsersRecord
from pyrtmod.cabi.types.base import VOID, CType, Unsupported
from pyrtmod.cabi.types.compatibility import are_compatible, have_same_name
from pyrtmod.cabi.types.pointers import Array, Pointer, innermost
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Bool, Complex, Enum, Float, Integer, WideChar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.arrays.dtypes import DataType


def takes_any_memory(target: CType) -> bool:
    """As `void` does, and what Python has no values of."""
    element = innermost(target)
    return element is VOID or isinstance(element, Unsupported) or (isinstance(element, Integer) and element.size > 8)


def _readings_of(target: CType) -> list[CType]:
    """The elements that it may be made of. FFTW and others spell a complex number `double[2]`."""
    row = target
    while isinstance(row, Array) and isinstance(row.element, Array):
        row = row.element
    if isinstance(row, Array) and row.length == 2 and isinstance(row.element, Float):
        return [row.element, Complex(row.element)]
    return [innermost(target)]


def _has_either_sign(type: CType) -> bool:
    """C code uses signed and unsigned bytes interchangeably, and the others' sign is the compiler's choice."""
    return type.is_byte or isinstance(type, (Enum, WideChar))


def accepts_type(target: CType, given: CType) -> bool:
    return takes_any_memory(target) or any(_is_alike(own, innermost(given)) for own in _readings_of(target))


def _is_alike(own: CType, given: CType) -> bool:
    if isinstance(own, Pointer):
        return isinstance(given, Pointer) and (given.target is VOID or accepts_type(own.target, given.target))
    if isinstance(own, Record):
        return isinstance(given, Record) and is_same_record(own, given)
    if isinstance(own, Integer) and isinstance(given, Integer) and _has_either_sign(own):
        return own.size == given.size and not isinstance(given, Bool)
    return given.is_function if own.is_function else are_compatible(own, given)


def is_same_record(own: Record, given: Record) -> bool:
    """A class that the user wrote stands for the structure of its name and size."""
    if isinstance(own, UsersRecord) and isinstance(given, UsersRecord) and issubclass(given.cls, own.cls):
        return True
    if not (isinstance(own, UsersRecord) or isinstance(given, UsersRecord)):
        return are_compatible(own, given)
    return have_same_name(own, given) and (not (own.layout and given.layout) or own.size == given.size)


def accepts_dtype(target: CType, dtype: DataType) -> bool:
    return takes_any_memory(target) or any(
        dtype.code in _dtype_codes(own) and dtype.lanes == 1 and dtype.itemsize == own.size
        for own in _readings_of(target)
    )


def _dtype_codes(type: CType) -> tuple[int, ...]:
    if isinstance(type, Bool):
        return (BOOL,)
    if isinstance(type, Pointer) or _has_either_sign(type):
        return INT, UINT
    if isinstance(type, Integer):
        return (INT if type.is_signed else UINT,)
    return (FLOAT,) if isinstance(type, Float) else (COMPLEX,) if isinstance(type, Complex) else ()


def accepts_buffer(target: CType, view: memoryview, record_class: Any) -> bool:
    """Whether it fits although it may have no dtype, as records, text and long doubles have not."""
    letters = view.format.lstrip("@=<")
    if takes_any_memory(target):
        return letters != "O"
    element = innermost(target)
    if element.is_byte:
        return letters in ("b", "B", "c") or letters.endswith("s")
    if isinstance(element, Record):
        if view.itemsize != ctypes.sizeof(record_class) or letters[0] != "T":
            return False
        own = memoryview(record_class()).format  # just "B" where ctypes cannot describe it
        return own == "B" or _bare_format(own) == _bare_format(letters)
    return any(view.itemsize == own.size and letters in _odd_formats(own) for own in _readings_of(target))


def _odd_formats(type: CType) -> tuple[str, ...]:
    formats = {Float: ("g",), Complex: ("Zg", "G"), Pointer: ("P",), WideChar: ("u", "w", "1w")}
    return formats.get(type.__class__, ())


def _bare_format(format: str) -> str:
    """A record's format without names and padding, in the spelling that NumPy and ctypes share."""
    import re

    bare = re.sub(r"\((\d+)\)c", r"\1s", re.sub(r":[^:]*:|[@=<]|\d*x", "", format))
    long = "qQ" if ctypes.sizeof(ctypes.c_long) == 8 else "iI"
    return bare.translate(str.maketrans("lLP", long + "Q"))
