"""Converting integers, characters, bit-fields, floating-point and complex numbers."""

from __future__ import annotations

import ctypes
import functools
import sys

from pyrtmod.arrays.dtypes import plain_scalar
from pyrtmod.cabi.ffi.by_value import ByValue, recast
from pyrtmod.cabi.ffi.conversion import Conversion, Shortcut
from pyrtmod.cabi.ffi.ctypes_types import POINTERS, class_of_number
from pyrtmod.cabi.types.machine import FOLLOWS_ARM_ABI, MACHINE, POINTER_SIZE
from pyrtmod.cabi.types.records import Placed
from pyrtmod.cabi.types.scalars import Bool, Char, Character, Complex, Enum, Float, Integer, Number, WideChar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.cabi.ffi.conversion import ConversionOf
    from pyrtmod.dso.library import LibraryHandle

_SMALL = (1 << 30) - 1  # CPython compares ints up to here much faster
_FLOAT_MAX = 3.4028234663852886e38
_INFINITIES = (float("inf"), float("-inf"))
_OTHER_ORDER = "__ctype_be__" if sys.byteorder == "little" else "__ctype_le__"


class NumberConversion(Conversion):
    """Values of the class `usual` from `low` to `high` need no further check."""

    type: Number
    reading = "{raw}"
    usual: Any
    low: float
    high: float

    def __init__(self, type: Number, conversion_of: ConversionOf) -> None:
        super().__init__(type, conversion_of)
        self.raw_class = class_of_number(type)

    @property
    def cls(self) -> Any:
        return self.raw_class

    @property
    def storage(self) -> Any:
        return self.raw_class

    def placed(self, library_handle: LibraryHandle | None, is_field: bool, is_swapped: bool = False) -> Conversion:
        if not is_swapped or self.type.size == 1:
            return self
        if not hasattr(self.raw_class, _OTHER_ORDER) or isinstance(self.type, WideChar):
            raise ValueError(f"a {self.type} cannot be stored in the other byte order")
        swapped: Conversion = self.variant(raw_class=getattr(self.raw_class, _OTHER_ORDER))
        return swapped

    def load(self, holder: Any, offset: int) -> Any:
        return self.raw_class.from_address(ctypes.addressof(holder) + offset).value

    def store(self, holder: Any, offset: int, value: Any) -> None:
        self.raw_class.from_address(ctypes.addressof(holder) + offset).value = self.check(value)

    def shown(self, holder: Any, offset: int) -> str:
        return repr(self.load(holder, offset))


class IntegerConversion(NumberConversion):
    type: Integer
    usual = int
    low: int
    high: int

    def __init__(self, type: Integer, conversion_of: ConversionOf) -> None:
        super().__init__(type, conversion_of)
        self.low, self.high = type.low, type.high
        # Where the sign is the compiler's choice, a program should not have to know it.
        is_open_enum = isinstance(type, Enum) and not type.is_defined
        if isinstance(type, Char) or is_open_enum or (isinstance(type, WideChar) and FOLLOWS_ARM_ABI):
            self.low, self.high = -(1 << 8 * type.size - 1), (1 << 8 * type.size) - 1

    @property
    def element_class(self) -> Any:
        if isinstance(self.type, Character):
            return ctypes.c_char if self.type.is_byte else ctypes.c_wchar
        return self.raw_class

    def check(self, value: Any) -> int:
        number = value if type(value) is int else as_integer(value, self.type)
        if not self.low <= number <= self.high:
            raise out_of_range(number, self.type.name, self.low, self.high)
        return number

    def shortcut(self, value: Any) -> Shortcut | None:
        if not isinstance(value, int):
            return super().shortcut(value)
        condition = f"{self.low} <= {{value}} <= {self.high}"
        if self.high > _SMALL:
            condition = f"({{value}} >= {max(self.low, -_SMALL)} and {{value}} <= {_SMALL} or {condition})"
        if self.type.size == ctypes.sizeof(ctypes.c_int):  # which is what ctypes makes of an int
            return Shortcut(condition)
        # A word is passed as a pointer is, and ctypes makes that in a third of the time.
        cls = ctypes.c_void_p if self.type.size == POINTER_SIZE else self.raw_class
        return Shortcut(condition, "{convert}({value})", convert=cls.from_param)


def as_integer(value: Any, type: Integer) -> int:
    plain = _unwrapped(value)
    if isinstance(type, Character) and isinstance(plain, (bytes, str)):
        text = plain.encode() if isinstance(plain, str) and type.is_byte else plain
        if len(text) != 1:
            raise ValueError(f"expected one {type}, not {len(text)}")
        return ord(text)
    if not hasattr(plain, "__index__"):
        raise TypeError(f"expected an int, not {value.__class__.__name__}")
    number: int = plain.__index__()
    return number


def out_of_range(number: int, type_name: str, low: int, high: int) -> OverflowError:
    shown = number if number.bit_length() < 256 else "the value"
    return OverflowError(f"{shown} is out of range for {type_name} ({low} to {high})")


class BitFieldConversion(Conversion):
    """It is reached from the byte in which it starts."""

    type: Integer

    def __init__(self, placed: Placed, conversion_of: ConversionOf) -> None:
        super().__init__(placed.member.type, conversion_of)
        self._bits = bits = placed.member.bits or 0
        self._mask = (1 << bits) - 1
        self._low = -(1 << bits - 1) if self.type.is_signed else 0
        self._high = self._low + self._mask
        before = placed.bit_offset % 8
        self._size = (before + bits + 7) // 8
        # In big-endian order, bits are counted from the most significant one.
        is_big = (sys.byteorder == "big") != placed.is_swapped
        self._order: Any = "big" if is_big else "little"
        self._shift = 8 * self._size - before - bits if is_big else before

    @property
    def storage(self) -> Any:
        return ctypes.c_char * self._size

    def check(self, value: Any) -> int:
        number = as_integer(value, self.type)
        if not self._low <= number <= self._high:
            raise out_of_range(number, f"{self.type}:{self._bits}", self._low, self._high)
        return number

    def load(self, holder: Any, offset: int) -> int:
        memory = self.storage.from_address(ctypes.addressof(holder) + offset)
        number = int.from_bytes(memory.raw, self._order) >> self._shift & self._mask
        if isinstance(self.type, Bool):
            return bool(number)
        return number - (1 << self._bits) if number > self._high else number

    def store(self, holder: Any, offset: int, value: Any) -> None:
        number, memory = self.check(value), self.storage.from_address(ctypes.addressof(holder) + offset)
        others = int.from_bytes(memory.raw, self._order) & ~(self._mask << self._shift)
        memory.raw = (others | (number & self._mask) << self._shift).to_bytes(self._size, self._order)

    def shown(self, holder: Any, offset: int) -> str:
        return repr(self.load(holder, offset))


class FloatConversion(NumberConversion):
    usual = float

    def __init__(self, type: Float, conversion_of: ConversionOf) -> None:
        super().__init__(type, conversion_of)
        self.high = _FLOAT_MAX if type.size == 4 else sys.float_info.max
        self.low = -self.high

    def check(self, value: Any) -> float:
        plain = _unwrapped(value)
        if not hasattr(plain, "__float__") or getattr(plain, "ndim", None):
            raise TypeError(f"expected a number, not {type(value).__name__}")
        number = float(plain)
        if abs(number) > self.high and number not in _INFINITIES and self.raw_class(number).value in _INFINITIES:
            raise OverflowError(f"{number} is out of range for {self.type}")
        return number

    def shortcut(self, value: Any) -> Shortcut | None:
        if not isinstance(value, (int, float)):
            return super().shortcut(value)
        always_fits = isinstance(value, float) and self.type.size > 4
        condition = "" if always_fits else f"{self.low} <= {{value}} <= {self.high}"
        return Shortcut(condition, "{convert}({value})", convert=self.raw_class.from_param)


class ComplexConversion(ByValue):
    """Its class is a structure of the two parts, which is how most processors pass it."""

    type: Complex

    def __init__(self, type: Complex, conversion_of: ConversionOf) -> None:
        super().__init__(type, conversion_of)
        self._part = conversion_of(type.part)

    @property
    def cls(self) -> Any:
        return _pair_of(self._part.raw_class, self.type.part)

    def why_not_passable(self) -> str | None:
        if MACHINE == "aarch64" or (MACHINE in ("x86_64", "windows") and self.type.part.basic != "long double"):
            return None
        return f"ctypes can pass a {self.type} only through a pointer on this platform"

    def check(self, value: Any) -> complex:
        number = value if isinstance(value, self.cls) else _unwrapped(value)
        if not isinstance(number, (complex, self.cls)):
            number = self._part.check(number)
        return complex(self._part.check(number.real), self._part.check(number.imag))

    def to_c(self, value: Any) -> Any:
        number = self.check(value)
        return recast(self.cls(number.real, number.imag), self.stand_in)

    def from_c(self, raw: Any, library_handle: LibraryHandle | None = None) -> complex:
        return self.check(recast(raw, self.cls))

    def placed(self, library_handle: LibraryHandle | None, is_field: bool, is_swapped: bool = False) -> Conversion:
        return self.variant(_part=self._part.placed(None, is_field, True)) if is_swapped else self

    def load(self, holder: Any, offset: int) -> complex:
        return self.check(self.cls.from_address(ctypes.addressof(holder) + offset))

    def store(self, holder: Any, offset: int, value: Any) -> None:
        number, pair = self.check(value), self.cls.from_address(ctypes.addressof(holder) + offset)
        pair.real, pair.imag = number.real, number.imag

    def shown(self, holder: Any, offset: int) -> str:
        return repr(self.load(holder, offset))


@functools.cache
def _pair_of(cls: Any, part: Float) -> Any:
    members = {"_fields_": [("real", cls), ("imag", cls)], "__c_type__": Complex(part)}
    return type(f"{cls.__name__}_complex", (ctypes.Structure,), members)


def _unwrapped(value: Any) -> Any:
    """Python's own number for one of ctypes or NumPy."""
    if type(value) in (int, float):
        return value
    is_number = isinstance(value, ctypes._SimpleCData) and not isinstance(value, (*POINTERS, ctypes.py_object))
    return value.value if is_number else plain_scalar(value)
