"""Pools of scratch memory, so that calls in a row allocate nothing."""

from __future__ import annotations

from collections import deque
from ctypes import addressof, c_char

from pyrtmod.arrays.allocator import ALIGNMENT, Allocation, pools
from pyrtmod.arrays.driver import HOST, Driver
from pyrtmod.process.finalizers import WhenDropped

_MAX_SPARE_PER_SIZE = 32
_POOLED_FROM = 32 << 10  # on the CPU, where a smaller bytearray is the cheapest memory of all
_first_byte = c_char.from_buffer


class Storage:
    """A block on loan from a pool. It goes back only when no tensor, results included, views it."""

    __slots__ = ("address", "size", "driver", "is_shared", "_hold")

    def __init__(self, address: int, size: int, driver: Driver, hold: object) -> None:
        self.address, self.size, self.driver, self._hold = address, size, driver, hold
        self.is_shared = False  # whether Python may have kept a tensor in it, so that a model places no other there


class StoragePool:
    """Keeps up to `budget` bytes of idle blocks for as long as it lives."""

    def __init__(self, alignment: int, budget: int, driver: Driver = HOST) -> None:
        self.driver = driver
        self.alignment = max(alignment, ALIGNMENT)
        self._budget = budget
        self._spare: dict[int, deque[Allocation]] = {}  # by size
        self._bytes = 0  # of the blocks that are spare or will be

    def take(self, size: int) -> Storage:
        """Raises MemoryError only if the device has no room for `size` bytes, all idle blocks aside."""
        if size < _POOLED_FROM and self.driver is HOST:
            room = bytearray(size + self.alignment)
            start = addressof(_first_byte(room))
            return Storage(start + -start % self.alignment, size, HOST, room)
        # Four sizes per doubling, so that changing shapes reuse blocks instead of piling them up.
        step = 1 << max(size.bit_length() - 3, 8)
        capacity = size + -size % step
        try:
            spare = self._spare.get(capacity) or self._spare[size]
            block = spare.pop()
        except LookupError:
            block = self._allocate(size, capacity)
            spare = self._place_for(block.size)
        return Storage(block.address, size, self.driver, WhenDropped(spare.append, block))

    def clear(self) -> None:
        """Free the idle blocks, and disown those on loan."""
        spare, self._spare, self._bytes = self._spare, {}, 0
        for blocks in list(spare.values()):
            blocks.clear()

    def _allocate(self, size: int, capacity: int) -> Allocation:
        if capacity <= self._budget < self._bytes + capacity:
            self.clear()
        try:
            return self.driver.allocate(capacity, self.alignment)
        except MemoryError:  # perhaps only the rounding was too much
            pass
        return self.driver.allocate(size, self.alignment)

    def _place_for(self, capacity: int) -> deque[Allocation]:
        """Where a new block goes back to."""
        if capacity > self._budget:
            return deque(maxlen=0)
        self._bytes += capacity
        pools.add(self)
        return self._spare.setdefault(capacity, deque(maxlen=_MAX_SPARE_PER_SIZE))
