"""The C type of an argument for `...`: the one that a format asks for, or else that of its value."""

from __future__ import annotations

import ctypes
import os
import sys

from pyrtmod.arrays.dtypes import plain_scalar
from pyrtmod.cabi.ffi.contracts import is_getter, takes_values
from pyrtmod.cabi.ffi.ctypes_types import BY_REFERENCE, FUNCTION_POINTER, POINTERS, RECORDS, VOID_POINTER, type_of_class
from pyrtmod.cabi.ffi.numbers import as_integer
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.scalars import Character, Float, Integer
from pyrtmod.cabi.types.standard import CHAR, DOUBLE, INT, INTEGERS, LONG_DOUBLE, integer_of_size
from pyrtmod.function import Function

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.cabi.ffi.formats import Expected

_TEXT, _MEMORY = Pointer(CHAR, const=True), Pointer(VOID, const=True)


def promoted(value: Any) -> tuple[CType, Any]:
    """The type that `value` is passed as where nothing says, and the value that this type takes."""
    value = plain_scalar(value)
    if isinstance(value, int):
        return INTEGERS["uintptr_t" if value > sys.maxsize else "intptr_t"], value
    if isinstance(value, float):
        return DOUBLE, value
    if isinstance(value, (str, os.PathLike)) and not hasattr(value, "_as_parameter_"):
        return _TEXT, value
    if isinstance(value, RECORDS):
        return type_of_class(type(value)), value
    if isinstance(value, ctypes._SimpleCData):
        own = type_of_class(type(value))
        if isinstance(own, Integer):
            return INT if own.size < INT.size or isinstance(own, Character) else own, as_integer(value, own)
        if isinstance(own, Float):
            return LONG_DOUBLE if own is LONG_DOUBLE else DOUBLE, value.value
    if callable(value) and not isinstance(value, (FUNCTION_POINTER, Function)):
        raise TypeError(
            "nothing says what this callback takes; give it its C type, as in mod.type('int (*)(void *)')(function)"
        )
    may_be_written = isinstance(value, (ctypes.Array, ctypes._Pointer, BY_REFERENCE))
    return VOID_POINTER if may_be_written else _MEMORY, value


def refuse_variable_to_fill(function: str, value: Any, is_alone: bool) -> None:
    """A ctypes number or pointer is passed by value, which crashes a `function` that is to fill it.

    That is likely of one that still holds zero, and of a number that `is_alone` in a getter's `...`.
    """
    if not isinstance(value, (ctypes._SimpleCData, ctypes._Pointer)) or takes_values(function):
        return
    is_unset = not value and type_of_class(type(value)) is not LONG_DOUBLE  # which no Python number can stand for
    if is_unset or (is_alone and is_getter(function) and not isinstance(value, POINTERS)):
        plain = None if isinstance(value, POINTERS) else value.value
        raise TypeError(
            f"nothing says whether C reads this {type(value).__name__} or fills it; "
            f"pass ctypes.byref() of it to have it filled, or else {plain!r}"
        )


def as_expected(expected: Expected, value: Any) -> tuple[CType, Any]:
    """The type that a format's directive takes `value` as, and the value that this type takes."""
    type = expected.type
    if isinstance(type, Character):  # %c reads an int
        return INT, as_integer(value, type)
    if isinstance(type, Integer):
        number = as_integer(value, type)
        # gcc too lets %d have an unsigned int, if that is its type.
        has_either_sign = expected.either_sign or isinstance(value, ctypes._SimpleCData)
        return integer_of_size(type.size, False) if has_either_sign and number > type.high else type, number
    if isinstance(type, Pointer) and type.target is not VOID and isinstance(plain_scalar(value), int):
        raise TypeError("expected a pointer, not int; if that is an address, pass ctypes.c_void_p() of it")
    if isinstance(type, Pointer) and expected.length and value is None:
        raise ValueError("C would write to NULL")
    return type, value


def with_other_sign(type: CType) -> CType:
    """For a pointer to an integer."""
    assert isinstance(type, Pointer) and isinstance(type.target, Integer)
    return Pointer(integer_of_size(type.target.size, not type.target.is_signed))
