"""What ctypes classes point to."""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.types.base import FUNCTION_POINTER, element_of, letter_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

REFERENCE: Any = type(ctypes.byref(ctypes.c_int()))
CTYPES_DATA: Any = ctypes.Array.__mro__[1]


class Code:
    """What a ctypes function points to, for which ctypes has no class."""


def depth_of(ctype: Any) -> int:
    if pointee := pointee_class(ctype):
        return 1 + depth_of(element_of(pointee))
    return 1 if letter_of(ctype) == "P" else 0


def spelling_of(ctype: Any) -> str:
    if pointee := pointee_class(ctype):
        return f"{spelling_of(pointee)} *".replace("* *", "**")
    return "void *" if letter_of(ctype) == "P" else str(ctype.__name__)


def pointee_class(ctype: Any) -> Any:
    """What a ctypes class points to; None for c_void_p, and for what is no pointer."""
    if issubclass(ctype, ctypes._Pointer):
        return ctype._type_
    if issubclass(ctype, FUNCTION_POINTER):
        return Code
    return {"z": ctypes.c_char, "Z": ctypes.c_wchar}.get(letter_of(ctype) or "")


def room_at(address: int, value: Any) -> int | None:
    """The bytes from `address` in a ctypes object to the end of the array that it is part of.

    None for one element that was laid over other memory, since that may go on.
    """
    while isinstance(value._b_base_, ctypes.Array):
        value = value._b_base_
    is_member = isinstance(value._b_base_, (ctypes.Structure, ctypes.Union))
    if value._b_needsfree_ or is_member or isinstance(value, ctypes.Array):
        return ctypes.addressof(value) + ctypes.sizeof(value) - address
    return None
