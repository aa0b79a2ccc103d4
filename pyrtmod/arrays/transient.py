"""Tensors that native code shows to a callback, whose memory may be gone or reused once it returns."""

from __future__ import annotations

import sys
from ctypes import memmove

from pyrtmod.arrays.allocator import ALIGNMENT, Block, memcmp
from pyrtmod.arrays.buffers import bytes_at, copy_twice
from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.tensor import Tensor, expire, may_overlap, rehouse, span_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence


class TransientTensors:
    """After its `with` block the `tensors` are expired, but a NumPy or DLPack view of one stays good.

    Such a view cannot be taken back, so it must be of memory that it keeps alive. If that is part of
    one of the `lasting` tensors, it is shared. Any other, such as a kernel's stack or scratch, is
    copied when the first view is made, and what changed in the copy is written back at the end.
    """

    def __init__(self, tensors: Sequence[Tensor], lasting: Collection[Tensor] = ()) -> None:
        self._tensors, self._lasting = tensors, lasting
        self._copies: list[_Copy] = []

    def __enter__(self) -> None:
        for tensor in self._tensors:
            if tensor.driver is HOST and tensor.nbytes:
                tensor.before_export = self._make_lasting

    def __exit__(self, *exception: object) -> None:
        for tensor in self._tensors:
            expire(tensor)
        for copy in self._copies:
            copy.write_back()

    def _make_lasting(self, tensor: Tensor) -> None:
        group = self._overlapping(tensor)
        starts, ends = zip(*map(span_of, group), strict=True)
        start, end = min(starts), max(ends)
        owner: object = next((each for each in self._lasting if _holds(each, start, end)), None)
        shift = 0
        if owner is None:
            owner = copy = _Copy(start, end - start, tensor.dtype.itemsize)
            shift = copy.address - start
            self._copies.append(copy)
        for member in group:
            rehouse(member, member.address + shift, owner)

    def _overlapping(self, tensor: Tensor) -> list[Tensor]:
        """It and all that share memory with it, which must go on doing so."""
        group = [tensor]
        for member in group:
            group += [
                other
                for other in self._tensors
                if other.before_export and other not in group and may_overlap(member, other)
            ]
        return group


def _holds(tensor: Tensor, start: int, end: int) -> bool:
    low, high = span_of(tensor)
    return tensor.driver is HOST and low <= start and end <= high


class _Copy:
    """Of `size` bytes at `original`, and aligned as they are."""

    def __init__(self, original: int, size: int, itemsize: int) -> None:
        self._original, self._size = original, size
        self._unit = itemsize if itemsize in (2, 4, 8) and not size % itemsize else 1
        self._block = Block(size + ALIGNMENT)
        self._before: Block | None = Block(size)
        self.address = self._block.address + original % ALIGNMENT
        copy_twice(original, self.address, self._before.address, size)

    def write_back(self) -> None:
        before, self._before = self._before, None
        if before is None or not memcmp(before.address, self.address, self._size):
            return
        numpy = sys.modules.get("numpy")
        if numpy is None:
            memmove(self._original, self.address, self._size)
            return
        # Only the elements that changed, since the kernel's other threads may be writing the rest.
        original, old, new = (
            numpy.frombuffer(bytes_at(address, self._size), f"u{self._unit}")
            for address in (self._original, before.address, self.address)
        )
        numpy.copyto(original, new, where=old != new)
