"""How values enter and leave a model."""

from __future__ import annotations

import weakref

from pyrtmod.arrays.allocator import ALIGNMENT
from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.dtypes import Device, plain_scalar
from pyrtmod.arrays.pool import Storage
from pyrtmod.arrays.staging import Policy, Staging
from pyrtmod.arrays.tensor import Tensor, as_tensor, copy_of
from pyrtmod.errors import warn
from pyrtmod.tvm.conventions import require_fits_word

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


_LARGE_BYTES = 1 << 20
_TIMES_BEFORE_WARNING = 4


class _Repeats:
    """Warns, once in the process, of a large array that is staged for call after call."""

    def __init__(self) -> None:
        self._has_warned = False
        # By the object, since a fresh array often gets the address of the last one.
        self._counts: dict[int, tuple[object, int]] = {}

    def count(self, array: object, copy: Tensor, label: str) -> None:
        if self._has_warned:
            return
        key, counts = id(array), self._counts
        try:
            watch, times = counts.get(key) or (weakref.ref(array, lambda _: counts.pop(key, 0)), 0)
        except TypeError:  # such an array cannot be told from its successor
            return
        counts[key] = watch, times + 1
        if times + 1 >= _TIMES_BEFORE_WARNING:
            self._has_warned = True
            remedy = (
                "aligned, compact and writable; read weights with pyrtmod.load_params(), "
                "or convert an array once with pyrtmod.tensor()"
                if copy.driver is HOST
                else f"on the device; copy it once with pyrtmod.tensor(a, device='{copy.driver}')"
            )
            warn(
                f"{label}: the same array of {copy.nbytes / 2**20:.1f} MiB is copied at every "
                f"call, because it is not {remedy}"
            )


_repeats = _Repeats()


def entering(value: Any, staging: Staging | None = None, label: str = "") -> Any:
    """Without `staging`, it is a result from within the model, and stays on its device."""
    if type(value) is Tensor:
        if staging is None:
            if value.alignment >= ALIGNMENT or value.driver is not HOST:
                return value
        elif value.alignment >= staging.policy.alignment and staging.pool.driver is HOST:
            return value
    value = plain_scalar(value)
    if isinstance(value, (tuple, list)) and not isinstance(value, Device):
        return tuple([entering(item, staging, label) for item in value])
    if isinstance(value, int):
        require_fits_word(value)
    tensor = None if value is None or isinstance(value, (int, float, bytes)) else as_tensor(value)
    if tensor is None:
        return value
    admitted = (staging or Staging(Policy())).admit(tensor, label)
    if staging and admitted is not tensor and tensor.nbytes >= _LARGE_BYTES:
        _repeats.count(value, admitted, label)
    return admitted


def leaving(value: Any, inputs: Sequence[Any]) -> Any:
    """A result that shares memory with no input and no weight."""
    if type(value) is tuple:
        return tuple(leaving(item, inputs) for item in value)
    if type(value) is not Tensor or (type(value.owner) is Storage and not _is_among(value, inputs)):
        return value
    return copy_of(value)


def _is_among(tensor: Tensor, values: Sequence[Any]) -> bool:
    for value in values:
        if type(value) is Tensor:
            if value.owner is tensor.owner:
                return True
        elif type(value) is tuple and _is_among(tensor, value):
            return True
    return False
