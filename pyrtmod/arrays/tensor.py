"""Tensor: a typed view of memory, which keeps that memory alive. Any array can be seen as one."""

from __future__ import annotations

import ctypes
import functools
import sys
from ctypes import addressof

from pyrtmod.arrays import dlpack, loans
from pyrtmod.arrays.allocator import ALIGNMENT
from pyrtmod.arrays.buffers import address_of, bytes_at, copy_strided
from pyrtmod.arrays.driver import HOST, Driver, driver_for
from pyrtmod.arrays.dtypes import BOOL, COMPLEX, FLOAT, INT, UINT, DataType, Device, as_device, dtype_of_format
from pyrtmod.errors import ClosedError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

COPIED = "its DLPack producer gave a copy of the array"
_PICKLE_VERSION = 2
_NUMPY_KINDS = {INT: "i", UINT: "u", FLOAT: "f", COMPLEX: "c", BOOL: "b"}
_BYTE_ORDER = "<" if sys.byteorder == "little" else ">"
_new_tensor, _copy_dltensor = object.__new__, dlpack.DLTensorWords.from_buffer_copy


class Tensor:
    """An array that NumPy and torch view without a copy, through DLPack or NumPy's array interface.

    Make one with `empty`, `tensor` or `from_dlpack`.

    >>> t = empty((2, 3), "int32")
    >>> t.shape, t.dtype, t.data_ptr % 128
    ((2, 3), 'int32', 0)
    """

    __slots__ = (
        "address", "_shape", "_dtype", "byte_strides", "readonly", "owner", "nbytes",
        "alignment", "_descriptor", "form", "dltensor", "_expired", "driver", "offset", "before_export",
        "__weakref__",
    )  # fmt: skip

    driver: Driver
    address: int
    offset: int  # in bytes from `address`; on the CPU it is added to that, so always 0
    _shape: tuple[int, ...]
    _dtype: DataType
    byte_strides: tuple[int, ...] | None  # in bytes; None when compact
    readonly: bool
    owner: object
    nbytes: int
    alignment: int  # 0 unless a kernel for the CPU may use the memory as it is
    _descriptor: Any  # the DLTensor at `dltensor`
    form: Form
    dltensor: int
    _expired: bool
    before_export: Callable[[Tensor], None] | None  # what a transient one needs before its address is shared

    def __init__(self) -> None:
        raise TypeError("make a Tensor with pyrtmod.empty(), tensor() or from_dlpack()")

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each dimension, as a tuple."""
        return self._shape

    @property
    def dtype(self) -> DataType:
        """The `DataType` of the elements."""
        return self._dtype

    @property
    def device(self) -> Device:
        """The `Device` that holds the elements."""
        return self.driver.device

    @property
    def data_ptr(self) -> int:
        """The address of the first element. Raises ValueError for a tensor on a device."""
        if self.driver is not HOST:
            raise misplaced(self, HOST)
        return _live_address(self)

    def numpy(self) -> Any:
        """A NumPy view of the same memory, or a read-only copy if the tensor is on a device.

        Raises TypeError for a dtype that NumPy lacks. bfloat16 and float8 need the ml_dtypes package.
        """
        if self.driver is not HOST:
            array = moved(self, HOST).numpy()
            array.flags.writeable = False  # or writes would be lost in silence
            return array
        numpy = __import__("numpy")
        dtype = self._dtype
        _require_whole_bytes(dtype)
        if _numpy_typestr(dtype):
            return numpy.asarray(self)
        try:
            extended = getattr(__import__("ml_dtypes"), dtype)
        except (ImportError, AttributeError):
            raise TypeError(f"NumPy has no {dtype}; ml_dtypes adds bfloat16 and float8") from None
        return numpy.asarray(retyped(self, DataType(f"uint{dtype.bits}"))).view(extended)

    def copy_from(self, array: Any) -> None:
        """Overwrite the elements with those of `array`. Either may be on a device.

        A function that was bound to this tensor sees the new values. Nothing is converted: another
        dtype raises TypeError, and another shape or a read-only tensor raises ValueError.

        >>> t = empty(3, "uint8")
        >>> t.copy_from(bytearray([1, 2, 3]))
        >>> t.numpy().tolist()
        [1, 2, 3]
        """
        source = _require(array, "copy_from")
        if source.dtype != self._dtype:
            raise TypeError(f"copy_from(): expected dtype {self._dtype}, not {source.dtype}")
        if source.shape != self._shape:
            raise ValueError(f"copy_from(): expected the shape {self._shape}, not {source.shape}")
        if self.readonly:
            raise ValueError(f"copy_from(): {COPIED if is_producers_copy(self) else 'the tensor is read-only'}")
        copy_into(self, source)

    @property
    def __array_interface__(self) -> dict[str, object]:
        typestr = _numpy_typestr(self._dtype)
        if typestr is None or self.driver is not HOST:
            raise AttributeError("__array_interface__")  # NumPy then asks __array__
        data = _exported_address(self) or ALIGNMENT, self.readonly
        layout = {"shape": self._shape, "strides": self.byte_strides}
        return {"version": 3, "typestr": typestr, "data": data, **layout}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self.driver is not HOST and copy is False:
            raise misplaced(self, HOST)
        array = self.numpy()
        converted = array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))
        if copy is False and converted is not array:
            raise ValueError(f"a Tensor of {self._dtype} cannot be seen as {converted.dtype} without a copy")
        return converted

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device[0], self.device[1]

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        target = self.driver
        if dl_device is not None and tuple(dl_device) != self.device:
            if tuple(dl_device) != HOST.device or copy is False:
                raise BufferError(f"the Tensor is on {target}, and not on device {dl_device}")
            target, copy = HOST, True
        loans.collect()
        versioned = max_version is not None and max_version[0] >= 1
        lent = copy_of(self, driver=target) if copy else self
        target.synchronize()  # the consumer knows nothing of our queue
        return lend(lent, versioned, bool(copy)).capsule()

    def __repr__(self) -> str:
        where = "" if self.driver is HOST else f" on {self.driver}"
        return f"<Tensor {self._dtype}{list(self._shape)}{where}>"

    def __reduce__(self) -> tuple[object, ...]:
        compact = compacted(moved(self, HOST))
        data = bytes_at(compact.data_ptr, compact.nbytes).tobytes()
        return restore_tensor, (_PICKLE_VERSION, self._shape, str(self._dtype), data, self.device)


def _live_address(tensor: Tensor) -> int:
    if tensor._expired:
        raise ClosedError(
            "this tensor was valid only during the callback that received it; "
            "keep its numpy(), or a copy made there with pyrtmod.tensor()"
        )
    return tensor.address


def _exported_address(tensor: Tensor) -> int:
    """For a view that may outlive `tensor`."""
    if tensor.before_export is not None:
        tensor.before_export(tensor)
    return _live_address(tensor)


def misplaced(tensor: Tensor, wanted: Driver) -> ValueError:
    return ValueError(
        f"the tensor is on {tensor.driver}, and is needed on {wanted}; copy it there with pyrtmod.tensor()"
    )


class ProducersCopy:
    """Owns memory that a producer copied unasked. It is read-only, since writes would be lost."""

    def __init__(self, owner: object) -> None:
        self.owner = owner


def is_producers_copy(value: object) -> bool:
    return isinstance(value, Tensor) and isinstance(value.owner, ProducersCopy)


def is_contiguous(tensor: Tensor) -> bool:
    """Whether it has no gaps, in C's order or in Fortran's."""
    if tensor.byte_strides is None:
        return True
    steps = reversed(dlpack.compact_strides(tensor.shape[::-1]))
    axes = zip(tensor.shape, tensor.byte_strides, steps, strict=True)
    return all(n == 1 or given == step * tensor.dtype.itemsize for n, given, step in axes)


def span_of(tensor: Tensor) -> tuple[int, int]:
    """The address of its lowest byte, and that just past its highest."""
    start = tensor.address + tensor.offset
    if tensor.byte_strides is None:
        return start, start + tensor.nbytes
    reaches = [(n - 1) * step for n, step in zip(tensor.shape, tensor.byte_strides, strict=True)]
    low = start + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + tensor.dtype.itemsize


def may_overlap(one: Tensor, other: Tensor) -> bool:
    (low, high), (start, end) = span_of(one), span_of(other)
    is_comparable = one.driver is other.driver is HOST or one.address == other.address
    return is_comparable and start < high and low < end


def _numpy_typestr(dtype: DataType) -> str | None:
    if dtype.code not in _NUMPY_KINDS or dtype.lanes != 1 or dtype.bits < 8 or dtype == "complex32":
        return None
    return f"{_BYTE_ORDER}{_NUMPY_KINDS[dtype.code]}{dtype.itemsize}"


def size_of(shape: Iterable[int], dtype: DataType) -> int:
    """The bytes that a compact tensor takes. Elements such as int4 are packed."""
    bits = dtype.bits * dtype.lanes
    if not bits:
        raise _not_whole_bytes(dtype)
    size = span = dtype.itemsize
    for length in shape:
        size *= length
        span *= length or 1
        if not 0 < span <= sys.maxsize:
            raise ValueError(f"the shape {shape} is negative or too large")
    return (size // dtype.itemsize * bits + 7) // 8 if bits % 8 else size


def _require_whole_bytes(dtype: DataType) -> None:
    """Packed elements have no address, so only a model's own tensors may have them."""
    if dtype.bits * dtype.lanes % 8:
        raise _not_whole_bytes(dtype)


def _not_whole_bytes(dtype: DataType) -> ValueError:
    return ValueError(f"arrays of {dtype} are not supported: elements must be whole bytes")


class Form:
    """All that describes a tensor but its address. Tensors with the same one differ in nothing else."""

    __slots__ = ("shape", "nbytes", "byte_strides", "descriptor", "key")

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DataType,
        driver: Driver,
        byte_strides: tuple[int, ...] | None = None,
        offset: int = 0,
    ) -> None:
        self.shape, self.nbytes = tuple(map(int, shape)), size_of(shape, dtype)
        self.byte_strides: tuple[int, ...] | None = None
        steps = dlpack.compact_strides(shape)
        if byte_strides is not None:
            _require_whole_bytes(dtype)
            axes = zip(shape, byte_strides, steps, strict=True)
            if self.nbytes and any(n != 1 and given != step * dtype.itemsize for n, given, step in axes):
                self.byte_strides, steps = byte_strides, tuple(stride // dtype.itemsize for stride in byte_strides)
        self.descriptor = dlpack.describe(0, shape, (dtype.code, dtype.bits, dtype.lanes), steps, driver.device, offset)
        self.key = self.shape, dtype, driver, self.byte_strides, offset  # equal forms may be several objects


_shared_form = functools.lru_cache(1024)(Form)


def view(
    owner: object,
    address: int,
    shape: tuple[int, ...],
    dtype: DataType,
    strides: tuple[int, ...] | None = None,
    readonly: bool = False,
    driver: Driver = HOST,
    offset: int = 0,
) -> Tensor:
    """A Tensor over memory that `owner` keeps alive. `strides` and `offset` are in bytes."""
    if driver is HOST:
        address, offset = address + offset, 0
    self = _new_tensor(Tensor)
    self.form = form = _shared_form(shape, dtype, driver, strides, offset)
    self._shape, self._dtype, self.nbytes = form.shape, dtype, form.nbytes
    self.owner, self.address, self.byte_strides = owner, address, form.byte_strides
    self.driver, self.offset, self.readonly = driver, offset, readonly
    self._expired, self.before_export = False, None
    self.alignment = 0 if form.byte_strides or readonly or driver is not HOST else address & -address
    self._descriptor = words = _copy_dltensor(form.descriptor)
    words[0] = address
    self.dltensor = addressof(words)
    return self


def part(tensor: Tensor, offset: int, shape: tuple[int, ...], dtype: DataType | None = None) -> Tensor:
    """A view with the same strides, from the byte `offset`."""
    address = _exported_address(tensor)
    return view(
        tensor, address, shape, dtype or tensor.dtype, tensor.byte_strides, tensor.readonly,
        tensor.driver, tensor.offset + offset,
    )  # fmt: skip


def relocated(tensor: Tensor, owner: object, address: int) -> Tensor:
    """A writable view like the compact `tensor`, at another `address` of the same device. Cheaper than `view`."""
    self = _new_tensor(Tensor)
    self._shape, self._dtype, self.nbytes = tensor._shape, tensor._dtype, tensor.nbytes
    self.driver, self.offset, self.owner, self.address = tensor.driver, tensor.offset, owner, address
    self.byte_strides = self.before_export = None
    self.readonly = self._expired = False
    self.alignment = address & -address if tensor.driver is HOST else 0
    self._descriptor = words = _copy_dltensor(tensor.form.descriptor)
    self.form = tensor.form
    words[0] = address
    self.dltensor = addressof(words)
    return self


def retyped(tensor: Tensor, dtype: DataType) -> Tensor:
    _require_whole_bytes(dtype)
    return part(tensor, 0, tensor.shape, dtype)


def rows(tensor: Tensor, start: int, count: int = 1) -> Tensor:
    """A view of `tensor[start : start + count]`."""
    row = tensor.shape[1:]
    step = tensor.byte_strides[0] if tensor.byte_strides else size_of(row, tensor.dtype)
    return part(tensor, start * step, (count, *row))


def expire(tensor: Tensor) -> None:
    """The memory is about to go away: make later use an error rather than a crash."""
    tensor._expired, tensor.alignment, tensor.before_export = True, 0, None


def rehouse(tensor: Tensor, address: int, owner: object) -> None:
    """A transient tensor now lies at `address`, aligned as before, and `owner` keeps that alive."""
    tensor.owner, tensor.before_export = owner, None
    ctypes.c_size_t.from_address(tensor.dltensor).value = tensor.address = address
    tensor.alignment = tensor.alignment and address & -address


def dltensor_of(tensor: Tensor) -> int:
    """The address of a DLTensor that describes `tensor` as it lies."""
    strides = tensor.byte_strides if tensor.driver is HOST and tensor.data_ptr else None
    if strides and any(step % tensor.dtype.itemsize for step in strides):
        raise ValueError("its strides are not whole elements, which DLPack cannot express")
    return tensor.dltensor


def lend(tensor: Tensor, versioned: bool, is_copy: bool = False) -> dlpack.ManagedTensor:
    """Hand native code a reference that it must give back by calling the deleter."""
    _exported_address(tensor)
    flags = (dlpack.READ_ONLY if tensor.readonly else 0) | (dlpack.IS_COPIED if is_copy else 0)
    managed = dlpack.ManagedTensor(tensor, dltensor_of(tensor), flags, versioned)
    loans.lend(managed)
    return managed


def allocate(
    shape: tuple[int, ...], dtype: DataType, alignment: int = ALIGNMENT, driver: Driver = HOST, zeroed: bool = False
) -> Tensor:
    block = driver.allocate(size_of(shape, dtype), alignment, zeroed)
    return view(block, block.address, shape, dtype, None, False, driver)


def transfer(tensor: Tensor, compact: int, gather: bool) -> None:
    """Copy its elements to a compact block of the CPU's if `gather`, and otherwise from that block."""
    driver, address = tensor.driver, _live_address(tensor)
    if tensor.byte_strides is not None:
        if driver is not HOST:
            raise ValueError(f"{tensor} is not compact")
        copy_strided(address, tensor.shape, tensor.byte_strides, tensor.dtype.itemsize, compact, gather)
    elif tensor.nbytes and gather:
        driver.read(address, tensor.offset, compact, tensor.nbytes)
    elif tensor.nbytes:
        driver.write(address, tensor.offset, compact, tensor.nbytes)


def copy_into(target: Tensor, source: Tensor) -> None:
    """They may lie anywhere and overlap, and must have the same number of bytes."""
    _copy_apart(target, copy_of(source) if may_overlap(target, source) else source)


def _copy_apart(target: Tensor, source: Tensor) -> None:
    if target.driver is HOST and target.byte_strides is None:
        transfer(source, target.data_ptr, gather=True)
    elif target.driver is source.driver and target.byte_strides is source.byte_strides is None:
        if source.nbytes:
            target.driver.copy(
                _live_address(target), target.offset, _live_address(source), source.offset, source.nbytes
            )
    else:
        compact = compacted(moved(source, HOST))
        transfer(target, compact.data_ptr, gather=False)


def copy_of(tensor: Tensor, alignment: int = ALIGNMENT, driver: Driver | None = None) -> Tensor:
    copy = allocate(tensor.shape, tensor.dtype, alignment, driver or tensor.driver)
    _copy_apart(copy, tensor)
    return copy


def moved(tensor: Tensor, driver: Driver) -> Tensor:
    """`tensor` itself if it is on that device, or else a copy that is."""
    return tensor if tensor.driver is driver else copy_of(tensor, driver=driver)


def compacted(tensor: Tensor) -> Tensor:
    """`tensor` itself if it is compact, or else a copy that is."""
    return tensor if tensor.byte_strides is None else copy_of(tensor)


def empty(shape: int | Iterable[int], dtype: Any = "float32", *, device: str | Device = HOST.device) -> Tensor:
    """A new Tensor of zeros, aligned so that no kernel needs a copy of it.

    `device` is "cpu", "opencl", "opencl:1" or a `Device`. Raises NotFoundError if there is no such device, and
    MemoryError if it has no room.
    """
    try:
        lengths = tuple(n.__index__() for n in (shape if hasattr(shape, "__iter__") else [shape]))
    except AttributeError:
        raise TypeError(f"empty(): shape must be an int or a sequence of ints, not {shape!r}") from None
    if len(lengths) > dlpack.MAX_DIMENSIONS:
        raise ValueError(f"empty(): shape has more than {dlpack.MAX_DIMENSIONS} dimensions")
    element = DataType(dtype)
    _require_whole_bytes(element)
    loans.collect()
    return allocate(lengths, element, ALIGNMENT, driver_for(as_device(device)), zeroed=True)


def restore_tensor(
    version: int, shape: tuple[int, ...], dtype: str, data: bytes, device: Device = HOST.device
) -> Tensor:
    """Stored pickles call this by name. Those of version 1 give no device."""
    if version not in (1, _PICKLE_VERSION):
        raise ValueError(f"this Tensor was pickled in format {version}; upgrade pyrtmod to read it")
    if len(data) != size_of(shape, DataType(dtype)):
        raise ValueError(f"a pickled {dtype} Tensor of shape {shape} has {len(data)} bytes")
    tensor = allocate(tuple(shape), DataType(dtype))
    ctypes.memmove(tensor.address, data, len(data))
    return moved(tensor, driver_for(device))


def from_dlpack(obj: Any) -> Tensor:
    """A Tensor that shares the memory of a DLPack producer, a DLPack capsule or a buffer.

    Raises TypeError for any other object, and ValueError for memory that cannot be shared.
    """
    return _from_capsule(obj) if type(obj).__name__ == "PyCapsule" else _require(obj, "from_dlpack")


def tensor(array: Any, *, device: str | Device = HOST.device) -> Tensor:
    """An aligned, compact, writable copy of `array`. It takes `device`, and raises, as `empty` does."""
    loans.collect()
    return copy_of(_require(array, "tensor"), driver=driver_for(as_device(device)))


def _require(value: object, function: str) -> Tensor:
    seen = as_tensor(value)
    if seen is None:
        raise TypeError(f"{function}() takes a buffer or a DLPack producer, not {type(value).__name__}")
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
