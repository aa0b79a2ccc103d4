"""See any buffer or DLPack producer as a Tensor."""

from __future__ import annotations

import sys

from pyrtmod.arrays import dlpack, loans
from pyrtmod.arrays.dtypes import DataType, Device, as_device, dtype_of_format
from pyrtmod.arrays.memory import HOST, address_of, driver_for
from pyrtmod.arrays.tensor import ProducersCopy, Tensor, copy_of, retyped, view

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def from_dlpack(obj: Any) -> Tensor:
    """A Tensor that shares the memory of a DLPack producer, a DLPack capsule or a buffer."""
    return _from_capsule(obj) if type(obj).__name__ == "PyCapsule" else _require(obj, "from_dlpack")


def tensor(array: Any, *, device: str | Device = HOST.device) -> Tensor:
    """An aligned, compact, writable copy of `array`, on the CPU or on `device`."""
    loans.collect()
    return copy_of(_require(array, "tensor"), driver=driver_for(as_device(device)))


def _require(value: object, function: str) -> Tensor:
    seen = as_tensor(value)
    if seen is None:
        raise TypeError(
            f"{function}() takes a buffer or a DLPack producer, not {type(value).__name__}"
        )
    return seen


def as_tensor(value: Any) -> Tensor | None:
    """A view of `value`'s memory as it lies, or None if it is no kind of array."""
    if type(value) is Tensor:
        return value
    try:
        buffer = memoryview(value)
    except TypeError:
        return _from_producer(value)
    except (ValueError, BufferError) as error:
        return _without_buffer(value, error)
    dtype = dtype_of_format(buffer.format, buffer.itemsize)
    strides = None if buffer.c_contiguous else buffer.strides
    return view(buffer, address_of(buffer), buffer.shape or (), dtype, strides, buffer.readonly)


def plain_scalar(value: Any) -> Any:
    """A NumPy scalar as Python's own; it has a buffer, but is not meant as an array."""
    numpy = sys.modules.get("numpy")
    is_scalar = isinstance(value, getattr(numpy, "generic", ()))
    return value.item() if is_scalar else value


def is_foreign_dtype(value: object) -> bool:
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if isinstance(value, type):
        return issubclass(value, getattr(numpy, "generic", ()))
    return isinstance(value, (getattr(numpy, "dtype", ()), getattr(torch, "dtype", ())))


def _without_buffer(value: Any, error: Exception) -> Tensor:
    if hasattr(value, "__array_interface__") and hasattr(value, "view"):
        # NumPy exports the types of ml_dtypes, such as bfloat16, through neither protocol.
        try:
            dtype = DataType(value.dtype)
        except ValueError:
            raise TypeError(f"arrays of {value.dtype} are not supported") from None
        return retyped(_require(value.view(f"u{dtype.itemsize}"), "view"), dtype)
    produced = _from_producer(value)
    if produced is None:
        raise ValueError(f"its memory cannot be used: {error}")
    return produced


def _from_producer(value: Any) -> Tensor | None:
    if not hasattr(value, "__dlpack__"):
        return None
    if hasattr(value, "is_neg") and value.is_neg():  # torch's export would drop the sign
        raise ValueError("the tensor is negated lazily; call resolve_neg() on it first")
    try:
        if hasattr(value, "__dlpack_device__"):
            dlpack.require_cpu(value.__dlpack_device__()[0])
        try:
            capsule = value.__dlpack__(max_version=(1, 0))
        except TypeError:  # a producer from before versioned capsules
            capsule = value.__dlpack__()
    except (BufferError, RuntimeError) as error:
        raise ValueError(f"it cannot be exported through DLPack: {error}") from error
    return _from_capsule(capsule, must_share=True)


def _from_capsule(capsule: object, must_share: bool = False) -> Tensor:
    layout, flags, owner = dlpack.open_capsule(capsule)
    if must_share and flags & dlpack.IS_COPIED:
        return view(ProducersCopy(owner), *layout, readonly=True)
    return view(owner, *layout, bool(flags & dlpack.READ_ONLY))
