"""Builtins that allocate and view tensors."""

from __future__ import annotations

from pyrtmod.arrays.dtypes import DataType, Device
from pyrtmod.arrays.memory import ALIGNMENT, HOST, driver_for
from pyrtmod.arrays.storage import Storage, StoragePool
from pyrtmod.arrays.tensor import Tensor, compacted, copy_of, part, size_of, view
from pyrtmod.errors import CallError
from pyrtmod.tvm.builtins.table import Table
from pyrtmod.tvm.conventions import FFI

Shape = tuple[int, ...]
TABLE = Table()


@TABLE.builtin
def alloc_storage(
    pool: StoragePool, shape: Shape, device: int, dtype: DataType, *scope: str
) -> Storage:
    """As in TVM, device 0 is the model's own. After it comes the CPU, which is also -1."""
    if device > (0 if pool.driver is HOST else 1):
        raise CallError(f"the model allocates on its device {device}; only one device is supported")
    if device and pool.driver is not HOST:
        pool = StoragePool(ALIGNMENT, 0)
    return pool.take(size_of(shape, dtype))


@TABLE.builtin
def alloc_tensor(
    storage: Storage, offset: int, shape: Shape, dtype: DataType, *scope: str
) -> Tensor:
    tensor = view(storage, storage.address, shape, dtype, None, False, storage.driver, offset)
    if not 0 <= offset <= storage.size - tensor.nbytes:
        raise CallError(f"the model places {tensor!r} outside its storage of {storage.size} bytes")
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
