"""Builtins that check, allocate and view tensors, and that match and make their shapes.

The heap holds a function's symbolic lengths. `where` is the compiler's note on the parameter being
checked, with its expected annotation.
"""

from __future__ import annotations

import ctypes
import struct

from pyrtmod.arrays import dtypes
from pyrtmod.arrays.buffers import bytes_at
from pyrtmod.arrays.driver import HOST, driver_for
from pyrtmod.arrays.dtypes import DataType, Device
from pyrtmod.arrays.pool import Storage, StoragePool
from pyrtmod.arrays.tensor import Tensor, compacted, copy_of, empty, moved, part, size_of, view
from pyrtmod.errors import CallError
from pyrtmod.tvm.builtins.table import Table
from pyrtmod.tvm.conventions import FFI

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Shape = tuple[int, ...]
TABLE = Table()
CHECKS = Table()
_EQUALS_CONSTANT, _STORE, _IGNORE, _EQUALS_STORED = range(4)
_MAX_ALIGNMENT = 4096
_INTEGER_FORMATS = {1: "b", 2: "h", 4: "i", 8: "q"}


class Allocators(dict[int, StoragePool]):
    """The context that a model gives its builtins: a pool for each index of a device. Any other is the CPU."""

    def __init__(self, pools: dict[int, StoragePool], host_pool: StoragePool) -> None:
        super().__init__(pools)
        self._host_pool = host_pool

    def __missing__(self, index: int) -> StoragePool:
        return self._host_pool


class StorageTooSmall(CallError):
    """A model's storage has the size for its upper bounds, and nothing else checks those."""


def error_context(where: str) -> dict[str, str]:
    """The fields of "ErrorContext(fn=main, loc=param[0], param=x, annotation=A)"."""
    head, _, annotation = where.strip().removeprefix("ErrorContext(").removesuffix(")").partition("annotation=")
    return dict(field.strip().partition("=")[::2] for field in head.split(",")) | {"annotation": annotation}


def located(where: str | None, complaint: str) -> str:
    """The complaint, with its context in plain words."""
    text = (where or "").strip()
    fields = error_context(text)
    if "fn" in fields and "param" in fields:
        label = f"{fields['fn']}() input {fields['param']!r}"
        return f"{label}: {complaint}; it is declared as {fields['annotation']}"
    return f"{complaint} ({text})" if text else complaint


def _require(holds: bool, expected: str, value: object, where: str | None) -> None:
    if not holds:
        given = "a sequence" if isinstance(value, tuple) else type(value).__name__
        raise TypeError(located(where, f"expected {expected}, not {given}"))


@CHECKS.builtin
def check_tensor_info(value: Any, rank: int, *rest: Any) -> None:
    dtype, where = rest if len(rest) == 2 else (None, *rest)
    _require(isinstance(value, Tensor), "an array" if rank else "a 0-d array", value, where)
    if rank not in (-1, len(value.shape)):
        raise ValueError(located(where, f"expected {rank} dimensions, not the shape {value.shape}"))
    if dtype not in (None, "void", value.dtype):
        raise TypeError(located(where, f"expected dtype {dtype}, not {value.dtype}"))


@CHECKS.builtin
def check_shape_info(value: Any, rank: int, where: str | None) -> None:
    is_shape = isinstance(value, tuple) and all(isinstance(length, int) for length in value)
    _require(is_shape, "a shape (a tuple of ints)", value, where)
    if rank not in (-1, len(value)):
        raise ValueError(located(where, f"expected a shape of {rank} dimensions, not {value}"))


@CHECKS.builtin
def check_prim_value_info(value: Any, dtype: DataType, where: str | None) -> None:
    accepted: Any = {dtypes.FLOAT: (int, float), dtypes.HANDLE: (ctypes.c_void_p, type(None))}
    _require(isinstance(value, accepted.get(dtype.code, int)), f"a scalar {dtype}", value, where)


@CHECKS.builtin
def check_tuple_info(value: Any, size: int, where: str | None) -> None:
    _require(isinstance(value, tuple), "a tuple", value, where)
    if len(value) != size:
        raise ValueError(located(where, f"expected a tuple of {size} items, not {len(value)}"))


@CHECKS.builtin
def check_func_info(value: Any, where: str | None) -> None:
    _require(callable(value), "a function", value, where)


@CHECKS.builtin
def check_string_info(value: Any, where: str | None) -> None:
    _require(isinstance(value, str), "a str", value, where)


@TABLE.builtin
def alloc_shape_heap(context: Allocators, size: int) -> Tensor:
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
def match_prim_value(value: int, heap: Tensor, code: int, operand: int, where: str | None = None) -> None:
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
    if dtype.code not in (dtypes.INT, dtypes.UINT, dtypes.BOOL) or dtype.lanes != 1 or dtype.bits < 8:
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


@TABLE.builtin
def alloc_storage(context: Allocators, shape: Shape, device: int, dtype: DataType, *scope: str) -> Storage:
    return context[device].take(size_of(shape, dtype))


def pool_like(storage: Storage) -> StoragePool:
    """One that keeps nothing, for memory that is as well aligned and on the same device."""
    return StoragePool(min(storage.address & -storage.address, _MAX_ALIGNMENT), 0, storage.driver)


@TABLE.builtin
def alloc_tensor(storage: Storage | None, offset: int, shape: Shape, dtype: DataType, *scope: str) -> Tensor:
    if storage is None:
        raise CallError(
            "the model places a tensor in storage that it does not have. TVM's memory planning does that when it "
            "reuses, after an `if`, the storage of one branch; move that branch's work into a function of its own"
        )
    if storage.is_shared:
        storage = pool_like(storage).take(storage.size)
    tensor = view(storage, storage.address, shape, dtype, None, False, storage.driver, offset)
    if not 0 <= offset <= storage.size - tensor.nbytes:
        raise StorageTooSmall(
            f"a {dtype}{list(shape)} takes {tensor.nbytes} bytes, and its storage has {storage.size - offset}"
        )
    return tensor


@TABLE.builtin
def reshape(tensor: Tensor, shape: Shape) -> Tensor:
    return _create_view(tensor, shape, tensor.dtype, 0)


def _create_view(tensor: Tensor, shape: Shape, dtype: DataType, offset: int) -> Tensor:
    compact = compacted(tensor)
    result = part(compact, offset, shape, dtype)
    if not 0 <= offset <= tensor.nbytes - result.nbytes:
        raise ValueError(f"{tensor!r} has no room for {dtype}{list(shape)} at byte {offset}")
    # A native owner would be passed on with its old shape, so only storage is shared directly.
    if type(compact.owner) is Storage:
        result.owner = compact.owner
    return result


# What models call by a name of TVM's own, which is not this package's to register.
UNREGISTERED = {"runtime.TVMTensorCreateView": _create_view}


@TABLE.builtin
def to_device(tensor: Tensor, device_type: int, index: int, *scope: str) -> Tensor:
    return copy_of(tensor, driver=driver_for(Device(device_type, index)))


@TABLE.builtin
def ensure_zero_offset(tensor: Tensor) -> Tensor:
    """On the CPU an address includes its offset, so what is left to ensure is its alignment."""
    is_off = tensor.data_ptr % FFI.alignment if tensor.driver is HOST else tensor.offset
    return copy_of(tensor) if is_off else tensor
