"""Values entering and leaving the Relax VM, where arrays are Tensors and sequences are tuples."""

from __future__ import annotations

from pyrtmod.arrays.dtypes import Device
from pyrtmod.arrays.exchange import as_tensor, plain_scalar
from pyrtmod.arrays.staging import Policy, Staging
from pyrtmod.arrays.storage import Storage
from pyrtmod.arrays.tensor import Tensor, copy_of
from pyrtmod.tvm.conventions import require_fits_word

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


def entering(value: Any, staging: Staging | None = None, label: str = "") -> Any:
    value = plain_scalar(value)
    if isinstance(value, (tuple, list)) and not isinstance(value, Device):
        return tuple(entering(item, staging, label) for item in value)
    if isinstance(value, int):
        require_fits_word(value)
    tensor = None if value is None or isinstance(value, (int, float, bytes)) else as_tensor(value)
    if tensor is None:
        return value
    return (staging or Staging(Policy())).admit(tensor, label)


def leaving(value: Any, inputs: Sequence[Any]) -> Any:
    """A result that shares memory with no input and no weight."""
    if type(value) is tuple:
        return tuple(leaving(item, inputs) for item in value)
    if type(value) is not Tensor or (type(value.owner) is Storage and not _is_among(value, inputs)):
        return value
    return copy_of(value)


def _is_among(tensor: Tensor, values: Sequence[Any]) -> bool:
    return any(
        _is_among(tensor, value)
        if type(value) is tuple
        else type(value) is Tensor and value.owner is tensor.owner
        for value in values
    )
