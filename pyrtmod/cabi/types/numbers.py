"""Integers, characters and floating-point numbers."""

from __future__ import annotations

import ctypes
import functools
import math
import struct

from pyrtmod.arrays.dtypes import BOOL, COMPLEX, FLOAT, INT, UINT, dtype_of_format
from pyrtmod.arrays.exchange import plain_scalar
from pyrtmod.cabi.types.base import CType, letter_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_SMALL = (1 << 30) - 1  # CPython compares ints up to here much faster
_FLOAT_MAX = 3.4028234663852886e38


class Number(CType):
    ctypes_letters: tuple[str, ...]  # of the ctypes classes that hold it, at the same size

    def accepts_ctypes(self, given: Any) -> bool:
        is_alike = letter_of(given) in self.ctypes_letters
        return is_alike and ctypes.sizeof(given) == ctypes.sizeof(self.ctype)

    def fast_formats(self) -> tuple[str, ...]:
        dtypes = {f: dtype_of_format(f, struct.calcsize(f)) for f in "dfBblLiIqQhH?"}
        return tuple(format for format, dtype in dtypes.items() if self.accepts_dtype(dtype))


class Float(Number):
    dtype_codes, ctypes_letters, buffer_letters = (FLOAT,), ("f", "d", "g"), "g"

    def check(self, value: Any) -> float:
        plain = _unwrapped(value)
        if not hasattr(plain, "__float__") or getattr(plain, "ndim", None):
            raise TypeError(f"expected a number, not {type(value).__name__}")
        number = float(plain)
        if math.isinf(self.ctype(number).value) and not math.isinf(number):
            raise OverflowError(f"{number} is out of range for {self.name}")
        return number

    def fast_step(self, name: str) -> tuple[str, str, str]:
        condition = f"type({name}) is float"
        if self.ctype is ctypes.c_float:
            condition += f" and {-_FLOAT_MAX} <= {name} <= {_FLOAT_MAX}"
        return "", condition, f"as_{name}({name})"


class Complex(CType):
    dtype_codes = (COMPLEX,)

    def __init__(self, name: str, part: Float) -> None:
        super().__init__(name, _pair_of(part.ctype))
        self.part = part

    def why_not_passable(self) -> str | None:
        return "complex numbers can only be passed through a pointer"


@functools.cache
def _pair_of(part: Any) -> Any:
    fields = [("real", part), ("imag", part)]
    return type(f"{part.__name__}_complex", (ctypes.Structure,), {"_fields_": fields})


class Integer(Number):
    def __init__(self, name: str, ctype: Any) -> None:
        super().__init__(name, ctype)
        bits, is_signed = 8 * ctypes.sizeof(ctype), ctype(-1).value < 0
        self.low = -(1 << bits - 1) if is_signed else 0
        self.high = self.low + (1 << bits) - 1
        self.is_byte = bits == 8
        if self.is_byte:  # C code uses signed and unsigned bytes interchangeably
            self.dtype_codes, self.ctypes_letters = (INT, UINT), ("b", "B", "c")
        else:
            self.dtype_codes = (INT if is_signed else UINT,)
            self.ctypes_letters = tuple("hilq" if is_signed else "HILQ")

    def check(self, value: Any) -> int:
        plain = self.as_code(_unwrapped(value))
        if not hasattr(plain, "__index__"):
            raise TypeError(f"expected an int, not {type(value).__name__}")
        integer: int = plain.__index__()
        low, high = self.low, self.high
        if not low <= integer <= high:
            shown = integer if integer.bit_length() < 256 else "the value"
            raise OverflowError(f"{shown} is out of range for {self.name} ({low} to {high})")
        return integer

    def as_code(self, value: Any) -> Any:
        """The number of a character, for the types that take one."""
        return value

    def fast_step(self, name: str) -> tuple[str, str, str]:
        in_range = f"{self.low} <= {name} <= {self.high}"
        if self.high > _SMALL:
            in_range = f"({name} >= {max(self.low, -_SMALL)} and {name} <= {_SMALL} or {in_range})"
        argument = name if self.ctype is ctypes.c_int else f"as_{name}({name})"
        return "", f"type({name}) is int and {in_range}", argument

    def fast_converter(self) -> Any:
        # A word is passed as a pointer is, and ctypes makes that in a third of the time.
        is_word = ctypes.sizeof(self.ctype) == struct.calcsize("P")
        return (ctypes.c_void_p if is_word else self.ctype).from_param

    def accepts_buffer(self, letters: str, itemsize: int) -> bool:
        if self.is_byte:
            return letters in self.ctypes_letters or letters.endswith("s")
        return super().accepts_buffer(letters, itemsize)


class Enum(Integer):
    """`ctype` is the compiler's underlying type, if that is known."""

    def __init__(
        self, name: str, enumerators: Mapping[str, int] | None = None, ctype: Any = None
    ) -> None:
        super().__init__(name, ctype or ctypes.c_int)
        if ctype is None:  # it is unsigned if none of its enumerators is negative
            self.high = ctypes.c_uint(-1).value
        self.enumerators = enumerators or {}


class Bool(Integer):
    def __init__(self, name: str) -> None:
        super().__init__(name, ctypes.c_bool)
        self.high, self.is_byte = 1, False
        self.dtype_codes, self.ctypes_letters = (BOOL,), ("?",)

    def fast_step(self, name: str) -> tuple[str, str, str]:
        return "", f"type({name}) is bool", f"as_{name}({name})"


class Char(Integer):
    def __init__(self) -> None:
        super().__init__("char", ctypes.c_byte)
        self.high = 255  # it is signed on some processors and unsigned on others

    def as_code(self, value: Any) -> Any:
        return _code_of(value.encode() if isinstance(value, str) else value, self.name)

    def pointer_ctype(self, writable_text: bool) -> Any:
        return ctypes.POINTER(ctypes.c_char) if writable_text else ctypes.c_char_p

    def text_buffer(self, text: str) -> ctypes.Array[Any]:
        return ctypes.create_string_buffer(_without_nul(text).encode("utf-8", "surrogateescape"))


class WideChar(Integer):
    def __init__(self) -> None:
        is_wide = ctypes.sizeof(ctypes.c_wchar) == 4
        super().__init__("wchar_t", ctypes.c_int32 if is_wide else ctypes.c_uint16)
        self.dtype_codes, self.ctypes_letters, self.buffer_letters = (INT, UINT), ("u",), "uw"

    def as_code(self, value: Any) -> Any:
        return _code_of(value, self.name)

    def pointer_ctype(self, writable_text: bool) -> Any:
        return ctypes.POINTER(ctypes.c_wchar) if writable_text else ctypes.c_wchar_p

    def text_buffer(self, text: str) -> ctypes.Array[Any]:
        return ctypes.create_unicode_buffer(_without_nul(text))

    def fast_formats(self) -> tuple[str, ...]:
        return ()  # its usual argument is a str


def _unwrapped(value: Any) -> Any:
    """Python's own number for one of ctypes or NumPy."""
    if type(value) in (int, float):
        return value
    is_number = isinstance(value, ctypes._SimpleCData) and value._type_ not in "PzZO"  # type: ignore[attr-defined]
    return value.value if is_number else plain_scalar(value)


def _code_of(value: Any, type_name: str) -> Any:
    if not isinstance(value, (bytes, str)):
        return value
    if len(value) != 1:
        raise ValueError(f"expected one {type_name}, not {len(value)}")
    return ord(value)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("a NUL character would end the C string early; pass bytes if it is meant")
    return text
