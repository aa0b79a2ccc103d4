"""The `vm.builtin.*` functions that CPU models call. Each is registered under its own name.

`where` is the compiler's note on the parameter being checked, with its expected annotation.
"""

from __future__ import annotations

import ctypes
import struct

from pyrtmod import registry
from pyrtmod.arrays import dtypes
from pyrtmod.arrays.dlpack import require_cpu
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.memory import bytes_at
from pyrtmod.arrays.storage import Storage
from pyrtmod.arrays.tensor import Tensor, compacted, copy_of, empty, size_of, view
from pyrtmod.errors import CallError
from pyrtmod.tvm.models.values import entering

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.arrays.storage import StoragePool

    Shape = tuple[int, ...]

_EQUALS_CONSTANT, _STORE, _IGNORE, _EQUALS_STORED = range(4)
_INTEGER_FORMATS = {1: "b", 2: "h", 4: "i", 8: "q"}


def alloc_storage(
    pool: StoragePool, shape: Shape, device: int, dtype: DataType, *scope: str
) -> Storage:
    if device > 0:
        raise CallError(f"the model allocates on its device {device}; only the CPU is supported")
    return pool.take(size_of(shape, dtype))


def alloc_tensor(
    storage: Storage, offset: int, shape: Shape, dtype: DataType, *scope: str
) -> Tensor:
    tensor = view(storage, storage.address + offset, shape, dtype)
    if not 0 <= offset <= storage.size - tensor._nbytes:
        raise CallError(f"the model places {tensor!r} outside its storage of {storage.size} bytes")
    return tensor


def reshape(tensor: Tensor, shape: Shape) -> Tensor:
    return _create_view(tensor, shape, tensor.dtype, 0)


def _create_view(tensor: Tensor, shape: Shape, dtype: DataType, offset: int) -> Tensor:
    if not 0 <= offset <= tensor._nbytes - size_of(shape, dtype):
        raise ValueError(f"{tensor!r} has no room for {dtype}{list(shape)} at byte {offset}")
    compact = compacted(tensor)
    # A native owner would be passed on with its old shape, so only storage is shared directly.
    owner = compact._owner if type(compact._owner) is Storage else compact
    return view(owner, compact.data_ptr + offset, shape, dtype, None, compact._readonly)


# What models call by a name of TVM's own, which is not this package's to register.
UNREGISTERED = {"runtime.TVMTensorCreateView": _create_view}


def to_device(tensor: Tensor, device_type: int, index: int, *scope: str) -> Tensor:
    require_cpu(device_type)
    return copy_of(tensor)


def alloc_shape_heap(pool: StoragePool, size: int) -> Tensor:
    return empty(size, "int64")


def _slot(heap: Tensor, index: int) -> ctypes.c_int64:
    if not 0 <= 8 * index <= heap._nbytes - 8:
        raise CallError(f"the model uses slot {index}, which its shape heap lacks")
    return ctypes.c_int64.from_address(heap.data_ptr + 8 * index)


def _match(value: int, heap: Tensor, code: int, operand: int, where: str | None, what: str) -> None:
    if code == _STORE:
        _slot(heap, operand).value = value
    elif code != _IGNORE:
        expected = operand if code == _EQUALS_CONSTANT else _slot(heap, operand).value
        if value != expected:
            raise ValueError(_located(where, f"expected {what} to be {expected}, not {value}"))


def match_prim_value(
    value: int, heap: Tensor, code: int, operand: int, where: str | None = None
) -> None:
    _match(value, heap, code, operand, where, "the value")


def match_shape(value: Tensor | Shape, heap: Tensor, rank: int, *rest: Any) -> None:
    shape = value.shape if isinstance(value, Tensor) else value
    where = rest[2 * rank] if len(rest) > 2 * rank else None
    if len(shape) != rank:
        raise ValueError(_located(where, f"expected {rank} dimensions, not the shape {shape}"))
    for axis, length in enumerate(shape):
        _match(length, heap, rest[2 * axis], rest[2 * axis + 1], where, f"shape[{axis}]")


def make_prim_value(heap: Tensor, code: int, operand: int) -> int:
    return _slot(heap, operand).value if code else operand


def make_shape(heap: Tensor, rank: int, *rest: int) -> Shape:
    return tuple(make_prim_value(heap, *rest[2 * axis : 2 * axis + 2]) for axis in range(rank))


def shape_of(tensor: Tensor) -> Shape:
    return tensor.shape


def tensor_to_shape(tensor: Tensor) -> Shape:
    dtype = tensor.dtype
    if dtype.code not in (dtypes.INT, dtypes.UINT, dtypes.BOOL) or dtype.lanes != 1:
        raise TypeError(f"expected a tensor of integers, not {dtype}")
    compact = compacted(tensor)
    layout = f"{tensor._nbytes // dtype.itemsize}{_INTEGER_FORMATS[dtype.itemsize]}"
    return struct.unpack(layout, bytes_at(compact.data_ptr, compact._nbytes))


def shape_to_tensor(shape: Shape) -> Tensor:
    tensor = empty(len(shape), "int64")
    struct.pack_into(f"{len(shape)}q", bytes_at(tensor.data_ptr, tensor._nbytes), 0, *shape)
    return tensor


def read_if_cond(condition: Any) -> bool:
    return bool(tensor_to_shape(condition)[0] if isinstance(condition, Tensor) else condition)


def _located(where: str | None, complaint: str) -> str:
    """Turn "ErrorContext(fn=main, loc=param[0], param=x, annotation=A)" into plain words."""
    text = (where or "").strip()
    head, _, annotation = (
        text.removeprefix("ErrorContext(").removesuffix(")").partition("annotation=")
    )
    fields = dict(field.strip().partition("=")[::2] for field in head.split(","))
    if "fn" in fields and "param" in fields:
        label = f"{fields['fn']}() input {fields['param']!r}"
        return f"{label}: {complaint}; it is declared as {annotation}"
    return f"{complaint} ({text})" if text else complaint


def _require(holds: bool, expected: str, value: object, where: str | None) -> None:
    if not holds:
        given = "a sequence" if isinstance(value, tuple) else type(value).__name__
        raise TypeError(_located(where, f"expected {expected}, not {given}"))


def check_tensor_info(value: Any, rank: int, *rest: Any) -> None:
    dtype, where = rest if len(rest) == 2 else (None, *rest)
    _require(isinstance(value, Tensor), "an array" if rank else "a 0-d array", value, where)
    if rank not in (-1, len(value.shape)):
        raise ValueError(
            _located(where, f"expected {rank} dimensions, not the shape {value.shape}")
        )
    if dtype not in (None, "void", value.dtype):
        raise TypeError(_located(where, f"expected dtype {dtype}, not {value.dtype}"))


def check_shape_info(value: Any, rank: int, where: str | None) -> None:
    is_shape = isinstance(value, tuple) and all(isinstance(length, int) for length in value)
    _require(is_shape, "a shape (a tuple of ints)", value, where)
    if rank not in (-1, len(value)):
        raise ValueError(_located(where, f"expected a shape of {rank} dimensions, not {value}"))


def check_prim_value_info(value: Any, dtype: DataType, where: str | None) -> None:
    accepted: Any = {dtypes.FLOAT: (int, float), dtypes.HANDLE: (ctypes.c_void_p, type(None))}
    _require(isinstance(value, accepted.get(dtype.code, int)), f"a scalar {dtype}", value, where)


def check_tuple_info(value: Any, size: int, where: str | None) -> None:
    _require(isinstance(value, tuple), "a tuple", value, where)
    if len(value) != size:
        raise ValueError(_located(where, f"expected a tuple of {size} items, not {len(value)}"))


def check_func_info(value: Any, where: str | None) -> None:
    _require(callable(value), "a function", value, where)


def check_string_info(value: Any, where: str | None) -> None:
    _require(isinstance(value, str), "a str", value, where)


def make_closure(function: Callable[..., Any], *captured: Any) -> Callable[..., Any]:
    return lambda *arguments: function(*arguments, *captured)


def invoke_closure(pool: StoragePool, function: Callable[..., Any], *arguments: Any) -> Any:
    return entering(function(*arguments))


def call_tir_dyn(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments[:-1], *arguments[-1])


def call_py_func(call: tuple[str, tuple[Any, ...]]) -> Any:
    return entering(registry.get_global_func(call[0])(*call[1]))


def invoke_debug_func(effect: None, name: str, line: str, *arguments: Any) -> None:
    registry.get_global_func(name)(line, *arguments)


def make_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def tuple_getitem(items: tuple[Any, ...], index: int) -> Any:
    return items[index]


def tuple_reset_item(items: tuple[Any, ...], index: int) -> None:
    """A hint that the item may be freed early, which an immutable tuple cannot follow."""


def copy(value: Any) -> Any:
    """Between registers: the value itself."""
    return value


ensure_zero_offset = copy  # a Tensor's address already includes its offset


def null_value() -> None:
    return None
