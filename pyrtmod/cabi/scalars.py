"""Check a Python value against a C type that is passed by value."""

from __future__ import annotations

import ctypes
import math

from pyrtmod.arrays.exchange import plain_scalar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.cabi.ctype import CType


def checked_scalar(expected: CType, value: Any) -> Any:
    """`value` as an int, a float or a structure that fits. ctypes alone would wrap silently."""
    given = type(value).__name__
    if expected.kind == "struct":
        if not isinstance(value, expected.ctype):
            raise TypeError(f"expected a {expected.ctype.__name__}, not {given}")
        return value
    if type(value) not in (int, float):
        is_number = isinstance(value, ctypes._SimpleCData) and value._type_ not in "PzZO"  # type: ignore[attr-defined]
        value = value.value if is_number else plain_scalar(value)
    if expected.kind == "float":
        if not hasattr(value, "__float__") or getattr(value, "ndim", None):
            raise TypeError(f"expected a number, not {given}")
        number = float(value)
        if math.isinf(expected.ctype(number).value) and not math.isinf(number):
            raise OverflowError(f"{number} is out of range for {expected.name}")
        return number
    if expected.kind in ("char", "wchar") and isinstance(value, (bytes, str)):
        text = value.encode() if expected.kind == "char" and isinstance(value, str) else value
        if len(text) != 1:
            raise ValueError(f"expected one {expected.name}, not {len(text)}")
        value = ord(text)
    if not hasattr(value, "__index__"):
        raise TypeError(f"expected an int, not {given}")
    integer = value.__index__()
    low, high = expected.limits()
    if not low <= integer <= high:
        shown = integer if integer.bit_length() < 256 else "the value"
        raise OverflowError(f"{shown} is out of range for {expected.name} ({low} to {high})")
    return integer
