"""Builtins that match and make shapes. The heap holds a function's symbolic lengths."""

from __future__ import annotations

import ctypes
import struct

from pyrtmod.arrays import dtypes
from pyrtmod.arrays.memory import HOST, bytes_at
from pyrtmod.arrays.tensor import Tensor, compacted, empty, moved
from pyrtmod.errors import CallError
from pyrtmod.tvm.builtins.checks import located
from pyrtmod.tvm.builtins.table import Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.arrays.storage import StoragePool

    Shape = tuple[int, ...]

TABLE = Table()
_EQUALS_CONSTANT, _STORE, _IGNORE, _EQUALS_STORED = range(4)
_INTEGER_FORMATS = {1: "b", 2: "h", 4: "i", 8: "q"}


@TABLE.builtin
def alloc_shape_heap(pool: StoragePool, size: int) -> Tensor:
    return empty(size, "int64")


def _slot(heap: Tensor, index: int) -> ctypes.c_int64:
    if not 0 <= 8 * index <= heap.nbytes - 8:
        raise CallError(f"the model uses slot {index}, which its shape heap lacks")
    return ctypes.c_int64.from_address(heap.data_ptr + 8 * index)


def _match(value: int, heap: Tensor, code: int, operand: int, where: str | None, what: str) -> None:
    if code == _STORE:
        _slot(heap, operand).value = value
    elif code != _IGNORE:
        expected = operand if code == _EQUALS_CONSTANT else _slot(heap, operand).value
        if value != expected:
            raise ValueError(located(where, f"expected {what} to be {expected}, not {value}"))


@TABLE.builtin
def match_prim_value(
    value: int, heap: Tensor, code: int, operand: int, where: str | None = None
) -> None:
    _match(value, heap, code, operand, where, "the value")


@TABLE.builtin
def match_shape(value: Tensor | Shape, heap: Tensor, rank: int, *rest: Any) -> None:
    shape = value.shape if isinstance(value, Tensor) else value
    where = rest[2 * rank] if len(rest) > 2 * rank else None
    if len(shape) != rank:
        raise ValueError(located(where, f"expected {rank} dimensions, not the shape {shape}"))
    for axis, length in enumerate(shape):
        _match(length, heap, rest[2 * axis], rest[2 * axis + 1], where, f"shape[{axis}]")


@TABLE.builtin
def make_prim_value(heap: Tensor, code: int, operand: int) -> int:
    return _slot(heap, operand).value if code else operand


@TABLE.builtin
def make_shape(heap: Tensor, rank: int, *rest: int) -> Shape:
    return tuple(make_prim_value(heap, *rest[2 * axis : 2 * axis + 2]) for axis in range(rank))


@TABLE.builtin
def shape_of(tensor: Tensor) -> Shape:
    return tensor.shape


@TABLE.builtin
def tensor_to_shape(tensor: Tensor) -> Shape:
    dtype = tensor.dtype
    if (
        dtype.code not in (dtypes.INT, dtypes.UINT, dtypes.BOOL)
        or dtype.lanes != 1
        or dtype.bits < 8
    ):
        raise TypeError(f"expected a tensor of integers, not {dtype}")
    compact = compacted(moved(tensor, HOST))
    layout = f"{tensor.nbytes // dtype.itemsize}{_INTEGER_FORMATS[dtype.itemsize]}"
    return struct.unpack(layout, bytes_at(compact.data_ptr, compact.nbytes))


@TABLE.builtin
def shape_to_tensor(shape: Shape) -> Tensor:
    tensor = empty(len(shape), "int64")
    struct.pack_into(f"{len(shape)}q", bytes_at(tensor.data_ptr, tensor.nbytes), 0, *shape)
    return tensor


@TABLE.builtin
def read_if_cond(condition: Any) -> bool:
    return bool(tensor_to_shape(condition)[0] if isinstance(condition, Tensor) else condition)
