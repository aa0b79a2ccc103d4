"""Check what users pass to these builtins, and make the index arrays that kernels take."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeVar

from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.exchange import as_tensor
from pyrtmod.arrays.memory import bytes_at
from pyrtmod.arrays.tensor import Tensor, allocate

T = TypeVar("T")
_INT32 = DataType("int32")


def instance(value: object, kind: type[T], description: str) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {description}, not {type(value).__name__}")
    return value


def integer(value: SupportsIndex, name: str) -> int:
    try:
        return value.__index__()
    except (AttributeError, TypeError):
        raise TypeError(f"{name} must be an int, not {value!r}") from None


def integer_within(value: SupportsIndex, name: str, low: int, high: int) -> int:
    number = integer(value, name)
    if not low <= number <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {number}")
    return number


def positive(value: SupportsIndex, name: str) -> int:
    number = integer(value, name)
    if number < 1:
        raise ValueError(f"{name} must be positive, not {number}")
    return number


def integers(values: Any, name: str) -> tuple[int, ...]:
    items = values.numpy() if isinstance(values, Tensor) else values
    try:
        return tuple(item.__index__() for item in items)
    except (AttributeError, TypeError):
        raise TypeError(f"{name} must be a sequence of ints, not {values!r}") from None


def array(value: object, name: str) -> Tensor:
    tensor = as_tensor(value)
    if tensor is None:
        raise TypeError(f"{name} must be an array, not {type(value).__name__}")
    return tensor


def array_of(value: object, name: str, shape: tuple[int, ...], dtype: str) -> Tensor:
    tensor = array(value, name)
    if tensor.dtype != dtype:
        raise TypeError(f"{name} must have dtype {dtype}, not {tensor.dtype}")
    if tensor.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {tensor.shape}")
    return tensor


def indices(values: Sequence[int], shape: tuple[int, ...] | None = None) -> Tensor:
    tensor = allocate(shape or (len(values),), _INT32)
    if values:
        struct.pack_into(f"{len(values)}i", bytes_at(tensor.address, tensor.nbytes), 0, *values)
    return tensor
