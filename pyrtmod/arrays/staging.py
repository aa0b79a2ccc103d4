"""Borrow an array when a kernel can use it as it lies; otherwise copy it there and back."""

from __future__ import annotations

import itertools
from ctypes import memmove, string_at

from pyrtmod.arrays.allocator import ALIGNMENT, memcmp
from pyrtmod.arrays.buffers import copy_twice
from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.pool import Storage, StoragePool
from pyrtmod.arrays.tensor import (
    COPIED,
    Tensor,
    is_producers_copy,
    may_overlap,
    misplaced,
    moved,
    relocated,
    transfer,
    view,
)

POOL_BYTES = 512 << 20  # what a module keeps for its next call, at most
_SMALL_BYTES = 32 << 10  # below this, `bytes` is the cheapest way to keep and compare a snapshot
_unpooled = StoragePool(ALIGNMENT, 0)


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
    if tensor.driver is not HOST:
        return "it does not begin where its buffer does" if tensor.offset else None
    if tensor.alignment >= max(alignment, 8):
        return None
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
    """The arrays of one call: `admit` each, call, and on success `finish`.

    The function runs on the device of `pool`, or without one on the CPU.
    """

    __slots__ = ("policy", "pool", "_staged")

    def __init__(self, policy: Policy, pool: StoragePool | None = None) -> None:
        self.policy = policy
        self.pool = pool or StoragePool(policy.alignment, 0)
        # The original, its copy, the copy as it was before the call, and a label.
        self._staged: dict[object, tuple[Tensor, Tensor, Storage | bytes, str]] = {}

    def admit(self, tensor: Tensor, label: str) -> Tensor:
        """What to hand to the kernel for `tensor`, which errors call `label`."""
        driver, mode = self.pool.driver, self.policy.mode
        if tensor.driver is driver:
            reason = obstacle(tensor, self.policy.alignment)
            if reason is None or mode == "off":
                return tensor
        elif tensor.driver is HOST:
            reason = f"it is not on {driver}"
        else:
            raise misplaced(tensor, driver)
        if mode != "auto":
            where = "" if driver is HOST else f" with device='{driver}'"
            raise ValueError(
                f"the array would need a staging copy because {reason}; "
                f"pyrtmod.empty() and pyrtmod.tensor(){where} make arrays that do not"
            )
        return self.stage(tensor, label)

    def stage(self, tensor: Tensor, label: str, copy: Tensor | None = None) -> Tensor:
        """The stand-in for `tensor`; one array that is passed twice stays one."""
        key, pool, size = identity(tensor), self.pool, tensor.nbytes
        if key in self._staged:
            return self._staged[key][1]
        is_plain = tensor.byte_strides is None and tensor.driver is pool.driver is HOST
        if copy is None:
            room = pool.take(size)
            if is_plain:
                copy = relocated(tensor, room, room.address)
            else:
                copy = view(room, room.address, tensor.shape, tensor.dtype, None, False, pool.driver)
        # The original cannot show later whether the kernel wrote: it may change meanwhile,
        # through another argument, a callback or another thread.
        before: Storage | bytes
        if is_plain and size < _SMALL_BYTES:
            before = string_at(tensor.data_ptr, size)
            memmove(copy.address, before, size)
        elif is_plain:
            before = pool.take(size)
            copy_twice(tensor.data_ptr, copy.address, before.address, size)
        else:
            before = (pool if pool.driver is HOST else _unpooled).take(size)
            transfer(tensor, before.address, gather=True)
            transfer(copy, before.address, gather=False)
            copy.driver.watch(copy.address)
        self._staged[key] = tensor, copy, before, label
        return copy

    def finish(self) -> None:
        """Write back the copies that changed: all of them, or none if that would lose data."""
        changed = []
        for tensor, copy, before, label in self._staged.values():
            if isinstance(before, bytes):
                if string_at(copy.address, len(before)) != before:
                    changed.append((tensor, copy, label))
            elif copy.address not in copy.driver.unwritten:  # reading it waits for the device
                after = moved(copy, HOST)
                if memcmp(before.address, after.address, after.nbytes):
                    changed.append((tensor, after, label))
        if not changed:
            return
        for tensor, _, label in changed:
            if is_producers_copy(tensor):
                raise ValueError(f"the call wrote to {label} in vain: {COPIED}")
            if tensor.readonly:
                raise ValueError(f"{label} is read-only, but the call wrote to it")
        compact = [(tensor, label) for tensor, _, label in changed if tensor.byte_strides is None]
        for (one, label), (other, other_label) in itertools.combinations(compact, 2):
            if may_overlap(one, other):
                raise ValueError(f"the call wrote to copies of {label} and {other_label}, which overlap")
        for tensor, copy, _ in changed:
            transfer(tensor, copy.address, gather=False)


def identity(tensor: Tensor) -> object:
    return (tensor.address, tensor.offset, tensor.shape, tensor.byte_strides, tensor.dtype, tensor.readonly)
