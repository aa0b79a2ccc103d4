"""Integers, characters, floating-point and complex numbers."""

from __future__ import annotations

from pyrtmod.cabi.types.base import CType, Unsupported
from pyrtmod.cabi.types.machine import (
    DOUBLE_ALIGNMENT,
    FOLLOWS_ARM_ABI,
    IS_APPLE,
    IS_CHAR_SIGNED,
    IS_X86,
    LONG_DOUBLE_ALIGNMENT,
    WCHAR_SIZE,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


class Number(CType):
    """`basic` names the type of C's own that it is, such as "unsigned long" for size_t."""

    def __init__(self, name: str, size: int, basic: str = "") -> None:
        super().__init__(name)
        self.basic = basic or name
        self._size = size

    @property
    def size(self) -> int:
        return self._size

    @property
    def alignment(self) -> int:
        if self._size > 8:
            return LONG_DOUBLE_ALIGNMENT
        return min(self._size, DOUBLE_ALIGNMENT)


class Integer(Number):
    """It holds the numbers from `low` to `high`."""

    def __init__(self, name: str, size: int, is_signed: bool, basic: str = "") -> None:
        super().__init__(name, size, basic)
        self.is_signed = is_signed
        self.is_byte = size == 1
        self.low = -(1 << 8 * size - 1) if is_signed else 0
        self.high = self.low + (1 << 8 * size) - 1

    @property
    def alignment(self) -> int:
        return 16 if self.size == 16 else super().alignment

    def why_not_passable(self) -> str | None:
        return "128-bit integers are not supported" if self.size > 8 else None

    def wrapped(self, number: int) -> int:
        """What C's cast makes of `number`."""
        return (number - self.low) % (self.high - self.low + 1) + self.low


class Bool(Integer):
    def __init__(self, name: str) -> None:
        super().__init__(name, 1, False, "_Bool")
        self.high, self.is_byte = 1, False

    def wrapped(self, number: int) -> int:
        return int(number != 0)


class Character(Integer):
    """What text is made of."""


class Char(Character):
    def __init__(self) -> None:
        super().__init__("char", 1, IS_CHAR_SIGNED)


class WideChar(Character):
    def __init__(self) -> None:
        basic = "unsigned short" if WCHAR_SIZE == 2 else "unsigned int" if FOLLOWS_ARM_ABI else "int"
        super().__init__("wchar_t", WCHAR_SIZE, basic == "int", basic)


class Enum(Integer):
    """Without its `underlying` type it is not `is_defined`, and may be an int or an unsigned one."""

    def __init__(
        self, name: str, enumerators: Mapping[str, int] | None = None, underlying: Integer | None = None
    ) -> None:
        self.is_defined = underlying is not None
        underlying = underlying or Integer("int", 4, True)
        super().__init__(name, underlying.size, underlying.is_signed, underlying.basic)
        self.enumerators = enumerators or {}


class Float(Number):
    pass


class Complex(CType):
    def __init__(self, part: Float) -> None:
        super().__init__(f"{part} _Complex")
        self.part = part

    @property
    def size(self) -> int:
        return 2 * self.part.size

    @property
    def alignment(self) -> int:
        return self.part.alignment


def vector_of(element: CType, size: int) -> Unsupported:
    """The type that `vector_size(size)` makes. On x86, gcc aligns it to its whole size."""
    alignment = size if IS_X86 and not IS_APPLE else min(size, 16)
    return Unsupported(f"vector of {element}", "vectors are not supported", size, alignment)
