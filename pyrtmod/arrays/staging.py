"""Borrow an array when a kernel can use it as it lies; otherwise copy it there and back."""

from __future__ import annotations

import itertools

from pyrtmod.arrays.memory import ALIGNMENT, copy_twice, memcmp
from pyrtmod.arrays.tensor import COPIED, allocate, is_producers_copy, transfer, view

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.arrays.storage import StoragePool
    from pyrtmod.arrays.tensor import Tensor

POOL_BYTES = 512 << 20  # what a module keeps for its next call, at most
_POOLED_FROM = 1 << 20  # malloc itself reuses smaller blocks


class Policy:
    """What a function assumes of its arrays, and whether to copy ("auto"), refuse or ignore."""

    __slots__ = ("alignment", "mode")

    def __init__(self, alignment: int = ALIGNMENT, mode: str = "auto") -> None:
        self.alignment = alignment
        self.mode = mode

    def without_copies(self) -> Policy:
        """For a bound call, which must see later changes to its arrays."""
        return Policy(self.alignment, "off" if self.mode == "off" else "error")


def obstacle(tensor: Tensor, alignment: int) -> str | None:
    """Why a kernel cannot use `tensor` as it lies, if it cannot."""
    address = tensor.data_ptr
    alignment = max(alignment, tensor.dtype.itemsize & -tensor.dtype.itemsize & 15)
    if not tensor.nbytes:
        return None
    if tensor.readonly:
        return COPIED if is_producers_copy(tensor) else "it is read-only"
    if tensor.byte_strides is not None:
        return "it is not compact (C-contiguous)"
    if address % alignment:
        return f"it is not aligned to {alignment} bytes"
    return None


class Staging:
    """The arrays of one call: `admit` each, call, and on success `finish`."""

    __slots__ = ("policy", "_pool", "_staged")

    def __init__(self, policy: Policy, pool: StoragePool | None = None) -> None:
        self.policy = policy
        self._pool = pool
        # The original, its copy, the copy as it was before the call, and a label.
        self._staged: dict[object, tuple[Tensor, Tensor, Tensor, str]] = {}

    def admit(self, tensor: Tensor, label: str) -> Tensor:
        """What to hand to the kernel for `tensor`, which errors call `label`."""
        reason = obstacle(tensor, self.policy.alignment)
        if reason is None or self.policy.mode == "off":
            return tensor
        if self.policy.mode == "error":
            raise ValueError(
                f"the array would need a staging copy because {reason}; "
                "pyrtmod.empty() and pyrtmod.tensor() make arrays that do not"
            )
        return self.stage(tensor, label)

    def stage(self, tensor: Tensor, label: str, copy: Tensor | None = None) -> Tensor:
        """The stand-in for `tensor`; one array that is passed twice stays one."""
        key = identity(tensor)
        if key not in self._staged:
            # The original cannot show later whether the kernel wrote: it may change meanwhile,
            # through another argument, a callback or another thread.
            copy, before = copy or self._room_for(tensor), self._room_for(tensor)
            if tensor.byte_strides is None:
                copy_twice(tensor.data_ptr, copy.address, before.address, tensor.nbytes)
            else:
                transfer(tensor, copy.address, gather=True)
                transfer(copy, before.address, gather=True)
            self._staged[key] = tensor, copy, before, label
        return self._staged[key][1]

    def finish(self) -> None:
        """Write back the copies that changed: all of them, or none if that would lose data."""
        changed = [
            (tensor, copy, label)
            for tensor, copy, before, label in self._staged.values()
            if memcmp(before.address, copy.address, copy.nbytes)
        ]
        for tensor, _, label in changed:
            if is_producers_copy(tensor):
                raise ValueError(f"the call wrote to {label} in vain: {COPIED}")
            if tensor.readonly:
                raise ValueError(f"{label} is read-only, but the call wrote to it")
        compact = [(tensor, label) for tensor, _, label in changed if tensor.byte_strides is None]
        for (one, label), (other, other_label) in itertools.combinations(compact, 2):
            if may_overlap(one, other):
                raise ValueError(
                    f"the call wrote to copies of {label} and {other_label}, which overlap"
                )
        for tensor, copy, _ in changed:
            transfer(tensor, copy.address, gather=False)

    def _room_for(self, tensor: Tensor) -> Tensor:
        if self._pool is None or tensor.nbytes < _POOLED_FROM:
            return allocate(tensor.shape, tensor.dtype, self.policy.alignment)
        storage = self._pool.take(tensor.nbytes)
        return view(storage, storage.address, tensor.shape, tensor.dtype)


def may_overlap(one: Tensor, other: Tensor) -> bool:
    (low, high), (start, end) = _span(one), _span(other)
    return start < high and low < end


def identity(tensor: Tensor) -> object:
    return tensor.address, tensor.shape, tensor.byte_strides, tensor.dtype, tensor.readonly


def _span(tensor: Tensor) -> tuple[int, int]:
    if tensor.byte_strides is None:
        return tensor.address, tensor.address + tensor.nbytes
    reaches = [(n - 1) * step for n, step in zip(tensor.shape, tensor.byte_strides, strict=True)]
    low = tensor.address + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + tensor.dtype.itemsize
