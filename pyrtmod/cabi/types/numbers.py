"""Numbers, characters, and the C strings that are made of those."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import struct
import sys

from pyrtmod.arrays.dtypes import BOOL, COMPLEX, FLOAT, INT, UINT, dtype_of_format, plain_scalar
from pyrtmod.cabi.types.aggregates import Composite
from pyrtmod.cabi.types.base import IS_ARM, MACHINE, CType, letter_of
from pyrtmod.process.c_api import python_api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from pyrtmod.arrays.dtypes import DataType
    from pyrtmod.cabi.calls import Arguments
    from pyrtmod.dso.library import LibraryHandle


_SMALL = (1 << 30) - 1  # CPython compares ints up to here much faster
_FLOAT_MAX = 3.4028234663852886e38
_IS_CHAR_UNSIGNED = IS_ARM or MACHINE.startswith(("ppc", "s390", "riscv"))
_BYTES_PER_COPY_SWEPT = 256  # so that sweeping costs about what copying did
_utf8_of = python_api("PyUnicode_AsUTF8AndSize", ctypes.c_void_p, ctypes.py_object, ctypes.POINTER(ctypes.c_ssize_t))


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
    hint = "float"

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


class Complex(Composite):
    """Its `ctype` is a structure of the two parts, which is how most processors pass it."""

    dtype_codes = (COMPLEX,)
    hint = "complex"

    def __init__(self, name: str, part: Float) -> None:
        super().__init__(name, _pair_of(part.ctype))
        self.part = part

    def why_not_passable(self) -> str | None:
        is_long = self.part.name == "long double" or ctypes.sizeof(self.part.ctype) > 8
        if MACHINE == "aarch64" or (MACHINE in ("x86_64", "windows") and not is_long):
            return None
        return f"ctypes can pass a {self.name} only through a pointer on this platform"

    def check(self, value: Any) -> complex:
        if isinstance(value, self.ctype):
            return complex(value.real, value.imag)
        plain = _unwrapped(value)
        number = plain if isinstance(plain, complex) else self.part.check(plain)
        return complex(self.part.check(number.real), self.part.check(number.imag))

    def to_c(self, value: Any, call: Arguments) -> Any:
        number = self.check(value)
        return self.stand_in.from_buffer(self.ctype(number.real, number.imag))

    def from_c(self, raw: Any, library_handle: LibraryHandle | None = None) -> complex:
        return self.check(super().from_c(raw))

    def accepts_ctypes(self, given: Any) -> bool:
        return issubclass(given, self.ctype) or letter_of(given) == self.part.ctype._type_.upper()

    def accepts_buffer(self, letters: str, itemsize: int) -> bool:
        return letters == "Zg" and itemsize == ctypes.sizeof(self.ctype)


class PairedFloat(Float):
    """An element of `double[2]`, which is how FFTW and others spell a complex number."""

    def __init__(self, part: Float) -> None:
        super().__init__(part.name, part.ctype)
        self._pair = Complex(f"{part} _Complex", part)

    def accepts_ctypes(self, given: Any) -> bool:
        return super().accepts_ctypes(given) or self._pair.accepts_ctypes(given)

    def accepts_dtype(self, dtype: DataType) -> bool:
        return super().accepts_dtype(dtype) or self._pair.accepts_dtype(dtype)

    def accepts_buffer(self, letters: str, itemsize: int) -> bool:
        as_real = super().accepts_buffer(letters, itemsize)
        return as_real or self._pair.accepts_buffer(letters, itemsize)


@functools.cache
def _pair_of(part: Any) -> Any:
    fields = [("real", part), ("imag", part)]
    return type(f"{part.__name__}_complex", (ctypes.Structure,), {"_fields_": fields})


class Integer(Number):
    hint = "int"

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

    def __init__(self, name: str, enumerators: Mapping[str, int] | None = None, ctype: Any = None) -> None:
        super().__init__(name, ctype or ctypes.c_int)
        if ctype is None:  # it is unsigned if none of its enumerators is negative
            self.high = ctypes.c_uint(-1).value
            self.dtype_codes, self.ctypes_letters = (INT, UINT), tuple("ilIL")
        self.enumerators = enumerators or {}


class Bool(Integer):
    result_hint = "bool"

    def __init__(self, name: str) -> None:
        super().__init__(name, ctypes.c_bool)
        self.high, self.is_byte = 1, False
        self.dtype_codes, self.ctypes_letters = (BOOL,), ("?",)

    def fast_step(self, name: str) -> tuple[str, str, str]:
        return "", f"type({name}) is bool", f"as_{name}({name})"


class Character(Integer):
    """What text is made of."""

    hint, result_hint = "int | bytes | str", "int"
    element_class: Any  # its class in an array or behind a pointer
    text_ctype: Any  # a pointer to it that ctypes reads as text
    text_type: str  # what that gives

    def element_ctype(self) -> Any:
        return self.element_class

    def as_code(self, value: Any) -> Any:
        if isinstance(value, str) and self.is_byte:
            value = value.encode()
        if not isinstance(value, (bytes, str)):
            return value
        if len(value) != 1:
            raise ValueError(f"expected one {self.name}, not {len(value)}")
        return ord(value)

    def text_memory(self, text: Any) -> tuple[int, int]:
        decoded = text if isinstance(text, str) else os.fsdecode(text)
        if "\0" in decoded:
            raise ValueError("a NUL character would end the C string early; pass bytes if it is meant")
        if not self.is_byte:
            return _copies.keep(text, ctypes.create_unicode_buffer(decoded))
        if not isinstance(text, str):
            return _copies.keep(text, ctypes.create_string_buffer(os.fsencode(text)))
        size = ctypes.c_ssize_t()
        try:
            return _utf8_of(text, size), size.value + 1  # the str itself keeps this
        except UnicodeEncodeError:
            data = text.encode("utf-8", "surrogateescape")
            return _copies.keep(text, ctypes.create_string_buffer(data))


class Char(Character):
    element_class, text_ctype, text_type = ctypes.c_char, ctypes.c_char_p, "bytes"

    def __init__(self) -> None:
        super().__init__("char", ctypes.c_ubyte if _IS_CHAR_UNSIGNED else ctypes.c_byte)
        self.low, self.high = -128, 255  # a program should not have to know which it is


class WideChar(Character):
    element_class, text_ctype, text_type = ctypes.c_wchar, ctypes.c_wchar_p, "str"

    def __init__(self) -> None:
        wide = ctypes.c_uint32 if IS_ARM else ctypes.c_int32
        super().__init__("wchar_t", wide if ctypes.sizeof(ctypes.c_wchar) == 4 else ctypes.c_uint16)
        self.dtype_codes, self.ctypes_letters, self.buffer_letters = (INT, UINT), ("u",), "uw"
        if IS_ARM:
            self.low = -(1 << 31)

    def fast_formats(self) -> tuple[str, ...]:
        return ()  # its usual argument is a str


def _unwrapped(value: Any) -> Any:
    """Python's own number for one of ctypes or NumPy."""
    if type(value) in (int, float):
        return value
    is_number = isinstance(value, ctypes._SimpleCData) and value._type_ not in "PzZO"  # type: ignore[attr-defined]
    return value.value if is_number else plain_scalar(value)


class _Copies:
    """A str has no weak references, so each copy holds its source until nothing else does."""

    def __init__(self) -> None:
        self._by_source: dict[tuple[int, type], Any] = {}
        self._unswept_bytes = 0

    def keep(self, source: object, buffer: Any) -> tuple[int, int]:
        """The address and size of `buffer`, or of the equal one that C had for `source` before."""
        key, buffer.source = (id(source), buffer._type_), source
        if key not in self._by_source:
            self._unswept_bytes += ctypes.sizeof(buffer) + _BYTES_PER_COPY_SWEPT // 2
            if self._unswept_bytes >= _BYTES_PER_COPY_SWEPT * len(self._by_source):
                self._sweep()
        copy = self._by_source.setdefault(key, buffer)
        if bytes(copy) != bytes(buffer):  # a path-like object may change
            copy = self._by_source[key] = buffer
        return ctypes.addressof(copy), ctypes.sizeof(copy)

    def _sweep(self) -> None:
        self._unswept_bytes = 0
        copies = self._by_source.copy()
        for key, copy in copies.items():
            holders = sum((key[0], kind) in copies for kind in (ctypes.c_char, ctypes.c_wchar))
            if sys.getrefcount(copy.source) <= holders + 1:
                self._by_source.pop(key, None)


_copies = _Copies()


class CString:
    """Text read from a `char *` that C may want back, as `free` does. As an argument it is that."""

    _as_parameter_: Any


class CBytes(bytes, CString):
    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)


class CText(str, CString):
    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def text_at(pointer: Any) -> CString:
    is_wide = pointer._type_ is ctypes.c_wchar
    text = CText(ctypes.wstring_at(pointer)) if is_wide else CBytes(ctypes.string_at(pointer))
    text._as_parameter_ = pointer
    return text
