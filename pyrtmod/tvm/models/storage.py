"""Scratch memory that a model reuses from call to call."""

from __future__ import annotations

from pyrtmod.arrays.memory import Block

_MAX_SPARE_PER_SIZE = 32


class Storage:
    """A block on loan from a pool. It goes back only when no tensor, results included, views it."""

    __slots__ = ("address", "size", "_block", "_spare")

    def __init__(self, block: Block, size: int, spare: list[Block]) -> None:
        self._block, self._spare = block, spare
        self.address, self.size = block.address, size

    def __del__(self, limit: int = _MAX_SPARE_PER_SIZE) -> None:
        if len(self._spare) < limit:
            self._spare.append(self._block)


class StoragePool:
    def __init__(self, alignment: int) -> None:
        self.alignment = alignment
        self._spare: dict[int, list[Block]] = {}

    def take(self, size: int) -> Storage:
        # Four sizes per doubling, so that changing shapes reuse blocks instead of piling them up.
        step = 1 << max(size.bit_length() - 3, 8)
        capacity = size + -size % step
        spare = self._spare.setdefault(capacity, [])
        try:
            block = spare.pop()
        except IndexError:
            block = Block(capacity, self.alignment)
        return Storage(block, size, spare)
