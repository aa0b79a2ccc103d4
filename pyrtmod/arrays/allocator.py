"""Aligned blocks of the CPU's memory, and giving up idle ones when memory runs short."""

from __future__ import annotations

import ctypes
import sys
from _weakref import ref
from ctypes import c_int, c_size_t, c_void_p

from pyrtmod.process.references import RepeatableReference

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ALIGNMENT = 128  # the most that any kernel compiler assumes
_MAX_BYTES = sys.maxsize // 2
_HUGE_PAGES_FROM = 4 << 20
_MADV_HUGEPAGE = 14

libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
malloc = ctypes.PYFUNCTYPE(c_void_p, c_size_t)(("malloc", libc))
free = ctypes.PYFUNCTYPE(None, c_void_p)(("free", libc))
memcmp = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)(("memcmp", libc))
_calloc = ctypes.PYFUNCTYPE(c_void_p, c_size_t, c_size_t)(("calloc", libc))


class Allocation(RepeatableReference):
    """`size` bytes at `address` on some device, freed with the last reference."""

    __slots__ = ("address", "size")

    address: int
    size: int


class Block(Allocation):
    """An allocation of the CPU's memory. Raises MemoryError."""

    __slots__ = ()

    def __init__(self, size: int, alignment: int = ALIGNMENT, zeroed: bool = False) -> None:
        alignment = max(alignment, ALIGNMENT)
        start = 0
        if 0 <= size < _MAX_BYTES:
            start = _reserve(size + alignment, zeroed)
            if not start:
                release_idle()
                start = _reserve(size + alignment, zeroed)
        if not start:
            raise MemoryError(f"cannot allocate {size} bytes")
        super().__init__(next, map(free, [start]), None)  # a second `next` finds nothing to free
        self.address, self.size = start + -start % alignment, size
        if size >= _HUGE_PAGES_FROM and sys.platform == "linux":
            # It then takes fewer page faults to fill, and kernels stream through it faster.
            libc.madvise(c_void_p(start - start % 4096), c_size_t(size), _MADV_HUGEPAGE)


def _reserve(size: int, zeroed: bool) -> int:
    return (_calloc(size, 1) if zeroed else malloc(size)) or 0


class Keepers:
    """Objects that hold memory for later calls, until their `clear()`. This keeps none alive."""

    def __init__(self) -> None:
        self._members: set[ref[Any]] = set()  # a WeakSet cannot be read while another thread adds

    def add(self, keeper: object) -> None:
        self._members.add(ref(keeper, self._members.discard))

    def clear(self) -> None:
        for member in list(self._members):
            if (keeper := member()) is not None:
                keeper.clear()


pools = Keepers()  # of idle blocks
keepers = Keepers()  # of blocks that they took from a pool


def release_idle() -> None:
    """Free the memory that is kept for later calls, on every device."""
    keepers.clear()
    pools.clear()
