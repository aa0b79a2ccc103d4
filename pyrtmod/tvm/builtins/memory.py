"""Builtins that allocate and view tensors."""

from __future__ import annotations

from pyrtmod.arrays.dlpack import require_cpu
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.storage import Storage
from pyrtmod.arrays.tensor import Tensor, compacted, copy_of, size_of, view
from pyrtmod.errors import CallError
from pyrtmod.tvm.builtins.table import Table
from pyrtmod.tvm.conventions import FFI

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.arrays.storage import StoragePool

    Shape = tuple[int, ...]

TABLE = Table()


@TABLE.builtin
def alloc_storage(
    pool: StoragePool, shape: Shape, device: int, dtype: DataType, *scope: str
) -> Storage:
    if device > 0:
        raise CallError(f"the model allocates on its device {device}; only the CPU is supported")
    return pool.take(size_of(shape, dtype))


@TABLE.builtin
def alloc_tensor(
    storage: Storage, offset: int, shape: Shape, dtype: DataType, *scope: str
) -> Tensor:
    tensor = view(storage, storage.address + offset, shape, dtype)
    if not 0 <= offset <= storage.size - tensor.nbytes:
        raise CallError(f"the model places {tensor!r} outside its storage of {storage.size} bytes")
    return tensor


@TABLE.builtin
def reshape(tensor: Tensor, shape: Shape) -> Tensor:
    return _create_view(tensor, shape, tensor.dtype, 0)


def _create_view(tensor: Tensor, shape: Shape, dtype: DataType, offset: int) -> Tensor:
    if not 0 <= offset <= tensor.nbytes - size_of(shape, dtype):
        raise ValueError(f"{tensor!r} has no room for {dtype}{list(shape)} at byte {offset}")
    compact = compacted(tensor)
    # A native owner would be passed on with its old shape, so only storage is shared directly.
    owner = compact.owner if type(compact.owner) is Storage else compact
    return view(owner, compact.data_ptr + offset, shape, dtype, None, compact.readonly)


# What models call by a name of TVM's own, which is not this package's to register.
UNREGISTERED = {"runtime.TVMTensorCreateView": _create_view}


@TABLE.builtin
def to_device(tensor: Tensor, device_type: int, index: int, *scope: str) -> Tensor:
    require_cpu(device_type)
    return copy_of(tensor)


@TABLE.builtin
def ensure_zero_offset(tensor: Tensor) -> Tensor:
    """A Tensor's address includes its offset, so what is left to ensure is its alignment."""
    return copy_of(tensor) if tensor.data_ptr % FFI.alignment else tensor
