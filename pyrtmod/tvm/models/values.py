"""Values entering and leaving the Relax VM, where arrays are Tensors and sequences are tuples."""

from __future__ import annotations

from pyrtmod.arrays.dtypes import Device
from pyrtmod.arrays.exchange import as_tensor, plain_scalar
from pyrtmod.arrays.staging import Staging
from pyrtmod.arrays.storage import Storage
from pyrtmod.arrays.tensor import Tensor, copy_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def entering(value: Any, staging: Staging | None = None, label: str = "") -> Any:
    value = plain_scalar(value)
    if isinstance(value, (tuple, list)) and not isinstance(value, Device):
        return tuple(entering(item, staging, label) for item in value)
    tensor = None if value is None or isinstance(value, (int, float, bytes)) else as_tensor(value)
    if tensor is None:
        return value
    return (staging or Staging(128, "auto")).admit(tensor, label)


def leaving(value: Any) -> Any:
    """A result that shares memory with no input and no weight."""
    if type(value) is tuple:
        return tuple(map(leaving, value))
    return copy_of(value) if type(value) is Tensor and type(value._owner) is not Storage else value
