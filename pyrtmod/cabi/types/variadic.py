"""The types of the arguments that stand for `...`, which follow from their values."""

from __future__ import annotations

import ctypes
import os

from pyrtmod.arrays.exchange import plain_scalar
from pyrtmod.cabi.types.aggregates import Record
from pyrtmod.cabi.types.base import FUNCTION_POINTER, VOID, CType, letter_of
from pyrtmod.cabi.types.functions import FunctionPointer, NativeFunction
from pyrtmod.cabi.types.members import RECORDS
from pyrtmod.cabi.types.numbers import Char, Float, Integer
from pyrtmod.cabi.types.pointer_classes import REFERENCE
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.signatures import Parameter, Signature
from pyrtmod.cabi.types.text import CString

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_INT = Integer("int", ctypes.c_int)
_WORD = Integer("intptr_t", ctypes.c_ssize_t)
_UNSIGNED_WORD = Integer("uintptr_t", ctypes.c_size_t)
_DOUBLE = Float("double", ctypes.c_double)
_TEXT = Pointer(Char(), const=True)
_MEMORY, _WRITABLE_MEMORY = Pointer(VOID, const=True), Pointer(VOID)
_PROMOTED: dict[str | None, CType] = {
    **dict.fromkeys("?bBhHi", _INT),
    **dict.fromkeys("fd", _DOUBLE),
    "I": Integer("unsigned int", ctypes.c_uint),
    "l": Integer("long", ctypes.c_long),
    "L": Integer("unsigned long", ctypes.c_ulong),
    "q": Integer("long long", ctypes.c_longlong),
    "Q": Integer("unsigned long long", ctypes.c_ulonglong),
    "g": Float("long double", ctypes.c_longdouble),
}


def promoted(value: Any) -> tuple[CType, Any]:
    """The type that `value` is passed as, and the value that this type takes."""
    value = plain_scalar(value)
    if isinstance(value, int):
        return _UNSIGNED_WORD if value > _WORD.high else _WORD, value
    if isinstance(value, float):
        return _DOUBLE, value
    if isinstance(value, (str, os.PathLike)) and not isinstance(value, CString):
        return _TEXT, value
    if isinstance(value, ctypes._SimpleCData):
        letter = letter_of(type(value))
        if letter in ("c", "u"):
            return _INT, ord(value.value)
        if letter in _PROMOTED:
            return _PROMOTED[letter], value.value
    if isinstance(value, RECORDS):
        record = Record(type(value).__name__, type(value))
        if reason := record.why_not_passable():
            raise TypeError(reason)
        return record, value
    if isinstance(value, FUNCTION_POINTER):
        count = len(getattr(value, "_argtypes_", None) or ())
        unknown = Signature(Parameter(VOID), [Parameter(_MEMORY)] * count)
        return FunctionPointer(getattr(value, "signature", unknown)), value
    if callable(value) and not isinstance(value, NativeFunction):
        raise TypeError(
            "nothing says what this callback takes; give it its C type, as in "
            "mod.type('int (*)(void *)')(function)"
        )
    may_be_written = isinstance(value, (ctypes.Array, ctypes._Pointer, REFERENCE))
    return _WRITABLE_MEMORY if may_be_written else _MEMORY, value
