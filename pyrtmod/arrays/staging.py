"""Borrow an array when a kernel can use it as it lies; otherwise copy it there and back."""

from __future__ import annotations

import itertools
from ctypes import addressof, c_char
from functools import lru_cache

from pyrtmod.arrays.allocator import ALIGNMENT, memcmp
from pyrtmod.arrays.buffers import copy_twice
from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.dtypes import dtype_of_format
from pyrtmod.arrays.pool import StoragePool
from pyrtmod.arrays.tensor import (
    COPIED,
    Tensor,
    from_dlpack,
    is_producers_copy,
    may_overlap,
    misplaced,
    moved,
    relocated,
    transfer,
    view,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

POOL_BYTES = 512 << 20  # what a module keeps for its next call, at most
_SMALL_BYTES = 32 << 10
_MAX_NATURAL_ALIGNMENT = 8  # of any element
_first_byte = c_char.from_buffer  # it refuses what is read-only, empty or not compact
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
    if tensor.alignment >= alignment and tensor.alignment >= _MAX_NATURAL_ALIGNMENT:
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
        # The original, its copy, a snapshot of that, and a label. The original cannot show later
        # whether the kernel wrote: another argument, a callback or a thread may change it meanwhile.
        self._staged: dict[object, tuple[Any, Tensor, Any, str]] = {}

    def admit_small(self, value: Any, label: str) -> Tensor | None:
        """A shortcut for `admit(as_tensor(value))`, if `value` is a small NumPy array that is only misaligned.

        It gives None for all else. For such an array a second Tensor, or a call through ctypes, would cost
        more than the copy.
        """
        if type(value).__name__ != "ndarray" or self.pool.driver is not HOST or self.policy.mode != "auto":
            return None
        try:
            buffer = memoryview(value)
            address, model = addressof(_first_byte(buffer)), _model_of(buffer.format, buffer.itemsize, buffer.shape)
        except (TypeError, ValueError, BufferError):
            return None
        size, alignment = model.nbytes, self.pool.alignment
        if size >= _SMALL_BYTES or not address % self.policy.alignment:
            return None
        key = address, model.form.key, False
        if key in self._staged:
            return self._staged[key][1]
        content, room = buffer.tobytes(), bytearray(size + alignment)
        start = addressof(_first_byte(room))
        padding = -start % alignment
        room[padding : padding + size] = content
        copy = relocated(model, room, start + padding)
        self._staged[key] = buffer, copy, (room, content, padding), label
        return copy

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
        key = identity(tensor)
        if key in self._staged:
            return self._staged[key][1]
        pool, size = self.pool, tensor.nbytes
        if copy is None:
            room = pool.take(size)
            copy = view(room, room.address, tensor.shape, tensor.dtype, None, False, pool.driver)
        before = (pool if pool.driver is HOST else _unpooled).take(size)
        if tensor.byte_strides is None and tensor.driver is copy.driver is HOST:
            copy_twice(tensor.data_ptr, copy.address, before.address, size)
        else:
            transfer(tensor, before.address, gather=True)
            transfer(copy, before.address, gather=False)
            copy.driver.watch(copy.address)
        self._staged[key] = tensor, copy, before, label
        return copy

    def finish(self) -> None:
        """Write back the copies that changed: all of them, or none if that would lose data."""
        changed = []
        for original, copy, before, label in self._staged.values():
            if type(before) is tuple:  # from `admit_small`
                room, content, padding = before
                if not room.startswith(content, padding):
                    changed.append((from_dlpack(original), copy, label))
            elif copy.address not in copy.driver.unwritten:  # reading it waits for the device
                after = moved(copy, HOST)
                if memcmp(before.address, after.address, after.nbytes):
                    changed.append((original, after, label))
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


@lru_cache(256)
def _model_of(format: str, itemsize: int, shape: tuple[int, ...]) -> Tensor:
    """A Tensor without memory, for `relocated` to make those of such buffers from."""
    return view(None, 0, shape, dtype_of_format(format, itemsize))


def identity(tensor: Tensor) -> object:
    """Equal for two views of the same elements."""
    return tensor.address, tensor.form.key, tensor.readonly
