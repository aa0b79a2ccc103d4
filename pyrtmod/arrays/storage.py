"""Scratch memory that is reused from call to call, since fresh pages are slow to fill."""

from __future__ import annotations

from _weakrefset import WeakSet

from pyrtmod.arrays.memory import Block
from pyrtmod.guards.claims import finalizer

_MAX_SPARE_PER_SIZE = 32
_pools: WeakSet[StoragePool] = WeakSet()


class Storage:
    """A block on loan from a pool. It goes back only when no tensor, results included, views it."""

    __slots__ = ("address", "size", "_return")

    def __init__(self, block: Block, size: int, pool: StoragePool) -> None:
        self.address, self.size = block.address, size
        self._return = finalizer(_give_back, pool, [block])


def _give_back(pool: StoragePool, lent: list[Block]) -> None:
    if lent:
        pool.take_back(lent.pop())


class StoragePool:
    """Keeps up to `budget` bytes of idle blocks for as long as it lives."""

    def __init__(self, alignment: int, budget: int) -> None:
        self._alignment = alignment
        self._budget = budget
        self._spare: dict[int, list[Block]] = {}
        _pools.add(self)

    def take(self, size: int) -> Storage:
        # Four sizes per doubling, so that changing shapes reuse blocks instead of piling them up.
        step = 1 << max(size.bit_length() - 3, 8)
        capacity = size + -size % step
        try:
            block = self._spare.setdefault(capacity, []).pop()
        except IndexError:
            block = Block(capacity, self._alignment)
        return Storage(block, size, self)

    def take_back(self, block: Block, limit: int = _MAX_SPARE_PER_SIZE) -> None:
        spare = self._spare.copy()
        idle = sum(size * len(blocks) for size, blocks in spare.items())
        if idle + block.size <= self._budget and len(spare[block.size]) < limit:
            spare[block.size].append(block)

    def clear(self) -> None:
        for blocks in self._spare.copy().values():
            blocks.clear()


def release_idle() -> None:
    """Free the blocks that every pool keeps for later calls."""
    for pool in _pools.copy():
        pool.clear()
