"""Reading and writing one value of a C type, at an offset in a ctypes object."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from pyrtmod.cabi.structures.layout import size_of
from pyrtmod.cabi.structures.ownership import is_read_only
from pyrtmod.cabi.types import Bool, Complex, CType, Integer, Unsupported
from pyrtmod.errors import ARGUMENT_ERRORS, in_context


class Access:
    """One class for each kind of type. `storage` stands for the type in `_fields_`."""

    pointer_offsets: Sequence[int] = ()

    def __init__(self, type: CType) -> None:
        self.type = type
        self.size = size_of(type)
        self.storage: Any = type.ctype

    def get(self, holder: Any, offset: int) -> Any:
        raise NotImplementedError

    def set(self, holder: Any, offset: int, value: Any) -> None:
        raise NotImplementedError

    def shown(self, holder: Any, offset: int) -> str:
        """For a repr, so it follows no pointer."""
        return repr(self.get(holder, offset))

    def assign(self, holder: Any, offset: int, value: Any, label: str) -> None:
        """`set`, with errors that say what was being set."""
        if is_read_only(holder):
            raise TypeError(f"{label}: the variable is const")
        try:
            self.set(holder, offset, value)
        except ARGUMENT_ERRORS as error:
            raise in_context(error, label) from None


class NumberAccess(Access):
    def get(self, holder: Any, offset: int) -> Any:
        return self.type.from_c(self.storage.from_address(ctypes.addressof(holder) + offset).value)

    def set(self, holder: Any, offset: int, value: Any) -> None:
        self.storage.from_address(ctypes.addressof(holder) + offset).value = self.type.check(value)


class ComplexAccess(Access):
    type: Complex

    def get(self, holder: Any, offset: int) -> complex:
        return complex(*self._parts(holder, offset))

    def set(self, holder: Any, offset: int, value: Any) -> None:
        number = self.type.check(value)
        self._parts(holder, offset)[:] = number.real, number.imag

    def _parts(self, holder: Any, offset: int) -> Any:
        return (self.type.part.ctype * 2).from_address(ctypes.addressof(holder) + offset)


class UnsupportedAccess(Access):
    type: Unsupported

    def __init__(self, type: Unsupported) -> None:
        super().__init__(type)
        self.storage = ctypes.c_ubyte * self.size

    def get(self, holder: Any, offset: int) -> Any:
        raise TypeError(self.type.reason)

    def set(self, holder: Any, offset: int, value: Any) -> None:
        raise TypeError(self.type.reason)

    def shown(self, holder: Any, offset: int) -> str:
        return f"<{self.type}>"


class BitFieldAccess(Access):
    """`bits` bits, from bit `shift` of a byte on. Every supported processor is little-endian."""

    type: Integer

    def __init__(self, type: Integer, shift: int, bits: int) -> None:
        super().__init__(type)
        self.size = (shift + bits + 7) // 8
        self._shift, self._bits, self._mask = shift, bits, (1 << bits) - 1
        self._bytes = ctypes.c_char * self.size
        is_signed = type.ctype(-1).value < 0
        self._low = -(1 << bits - 1) if is_signed else 0
        self._high = self._low + self._mask

    def get(self, holder: Any, offset: int) -> int:
        memory = self._bytes.from_address(ctypes.addressof(holder) + offset)
        number = int.from_bytes(memory.raw, "little") >> self._shift & self._mask
        if isinstance(self.type, Bool):
            return bool(number)
        return number - (1 << self._bits) if number > self._high else number

    def set(self, holder: Any, offset: int, value: Any) -> None:
        number = self.type.check(value)
        if not self._low <= number <= self._high:
            raise OverflowError(
                f"{number} is out of range for {self.type}:{self._bits} "
                f"({self._low} to {self._high})"
            )
        memory = self._bytes.from_address(ctypes.addressof(holder) + offset)
        others = int.from_bytes(memory.raw, "little") & ~(self._mask << self._shift)
        memory.raw = (others | (number & self._mask) << self._shift).to_bytes(self.size, "little")
