"""Python values to (code, word) pairs and back, for both conventions."""

from __future__ import annotations

import ctypes
import struct

from pyrtmod.arrays import dlpack
from pyrtmod.arrays.driver import HOST, Driver, driver_for
from pyrtmod.arrays.dtypes import CPU, DataType, Device, dtype_of_numbers, is_foreign_dtype, plain_scalar
from pyrtmod.arrays.pool import StoragePool
from pyrtmod.arrays.staging import POOL_BYTES, Policy, Staging
from pyrtmod.arrays.tensor import Tensor, as_tensor, copy_of, dltensor_of, may_overlap, view
from pyrtmod.binary.reader import decode_name
from pyrtmod.errors import ARGUMENT_ERRORS, CallError, in_context
from pyrtmod.process.call_state import thread
from pyrtmod.process.references import Reference
from pyrtmod.resources.handle import Handle, local_address
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.conventions import CODE_MASK, OBJECT_HEADER, byte_array, header_at, read_bytes
from pyrtmod.tvm.device_workspace import mirrors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.dso.mappings import LibraryReference
    from pyrtmod.tvm.conventions import Ffi, Value

_WORD, _DOUBLE = struct.Struct("q"), struct.Struct("d")
_DTYPE, _DEVICE = struct.Struct("BBH4x"), struct.Struct("ii")
_ObjectDeleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)
_STRONG, _WEAK = 1, 2


class ObjectReference(Reference):
    """One count on a native object. It keeps mapped the library that the object came from."""

    __slots__ = ("address", "reference")

    def __init__(
        self, release: Callable[[int, LibraryReference | None], None], address: int, reference: LibraryReference | None
    ) -> None:
        super().__init__(release, address, reference)
        self.address = address
        self.reference = reference


class Outgoing:
    """Values on their way to native code, and all that must outlive the call for their sake."""

    __slots__ = ("codec", "reference", "staging", "label", "kept", "handles", "tensors", "transient")

    def __init__(self, codec: Codec, reference: LibraryReference | None, policy: Policy | None = None) -> None:
        self.codec = codec
        self.reference = reference
        self.staging = Staging(policy or codec.policy, codec.pool)
        self.label = ""
        self.kept: list[object] = []
        self.handles: list[Handle] = []
        self.tensors: dict[int, Tensor] = {}  # by the address of their DLTensor
        self.transient: Sequence[Tensor] = ()  # memory that will not last as long as the values

    def encode_arguments(self, function: str, values: Sequence[Any]) -> list[Value]:
        if self.codec.launches:  # a function for the CPU refuses a device's tensor itself
            self.staging.pool = self.codec.pool_on(driver_among(values, self.codec.device_type))
        numbered = enumerate(values, 1)
        return [self.encode_as(f"{function}() argument {i}", value) for i, value in numbered]

    def encode_as(self, label: str, value: Any) -> Value:
        self.label = label
        try:
            return self.encode(value)
        except ARGUMENT_ERRORS as error:
            raise in_context(error, label) from None

    def encode(self, value: Any) -> Value:
        value = plain_scalar(value)
        if value is None:
            return codes.NONE, 0
        if isinstance(value, int):
            codes.require_fits_word(value)
            return codes.BOOL if isinstance(value, bool) else codes.INT, int(value)
        if isinstance(value, float):
            return codes.FLOAT, _WORD.unpack(_DOUBLE.pack(value))[0]
        if isinstance(value, DataType) or is_foreign_dtype(value):
            numbers = self.codec.convention.dtype_numbers(DataType(value))
            return codes.DTYPE, _WORD.unpack(_DTYPE.pack(*numbers))[0]
        if isinstance(value, Device):
            return codes.DEVICE, _WORD.unpack(_DEVICE.pack(*value))[0]
        if isinstance(value, str):
            if "\0" in value:
                return self.codec.encode_text_with_nul(value, self)
            pair = byte_array(value.encode("utf-8", "surrogateescape"))
            self.kept.append(pair)
            return codes.RAW_STR, pair[0]
        if isinstance(value, bytes):
            pair = byte_array(bytes(value))
            self.kept.append(pair)
            return codes.BYTE_ARRAY, ctypes.addressof(pair)
        if isinstance(value, Handle):
            self.handles.append(value)
            return codes.POINTER, local_address(value)
        if isinstance(value, (ctypes.c_void_p, ctypes._Pointer)):
            self.kept.append(value)
            return codes.POINTER, ctypes.c_ssize_t.from_buffer(value).value
        tensor = as_tensor(value)
        if tensor is None:
            return self.codec.encode_object(value, self)
        if any(may_overlap(tensor, other) for other in self.transient):
            tensor = copy_of(tensor, self.codec.policy.alignment)
        tensor = self.staging.admit(tensor, self.label)
        return self.codec.encode_tensor(tensor, self)


def driver_among(values: Sequence[Any], device_type: int) -> Driver:
    """Where a call runs: with the first of its tensors on a device, or else on number 0."""
    return _first_driver(values) or driver_for(Device(device_type))


def _first_driver(values: Sequence[Any]) -> Driver | None:
    for value in values:
        if type(value) is Tensor and value.driver is not HOST:
            return value.driver
        if isinstance(value, (tuple, list)) and (found := _first_driver(value)):
            return found
    return None


def call_on_cpu(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it with a stand-in for each tensor that is on a device."""
    staging = Staging(Policy())

    def admit(value: Any) -> Any:
        if type(value) is Tensor and value.driver is not HOST:
            return staging.stage(value, repr(value))
        return tuple(map(admit, value)) if type(value) is tuple else value

    result = function(*admit(arguments))
    staging.finish()
    return result


class Codec:
    """Converts the values that need no runtime. `ffi.objects.ObjectHost` adds those of libtvm_ffi."""

    device_type = CPU  # where its functions run if given no device's tensor

    def __init__(self, convention: Ffi, policy: Policy) -> None:
        self.convention = convention
        self.policy = policy
        self._pools: dict[Driver, StoragePool] = {}
        self.pool = self.pool_on(HOST)
        self.launches: dict[str, Callable[[int, int], None]] = {}  # of embedded device code

    def clear_pools(self) -> None:
        for pool in list(self._pools.values()):
            pool.clear()

    def pool_on(self, driver: Driver) -> StoragePool:
        """For staging and workspaces."""
        if driver not in self._pools:
            self._pools[driver] = StoragePool(self.policy.alignment, POOL_BYTES, driver)
        return self._pools[driver]

    def encode_tensor(self, tensor: Tensor, outgoing: Outgoing) -> Value:
        dltensor = dltensor_of(tensor)
        dtype = tensor.dtype
        numbers = self.convention.dtype_numbers(dtype)
        if numbers != (dtype.code, dtype.bits, dtype.lanes):
            strides = tensor.byte_strides or dlpack.compact_strides(tensor.shape)
            respelled = dlpack.describe(tensor.data_ptr, tensor.shape, numbers, strides)
            outgoing.kept.append(respelled)
            dltensor = ctypes.addressof(respelled)
        outgoing.tensors[dltensor] = tensor
        return codes.DLTENSOR, dltensor

    def encode_text_with_nul(self, text: str, outgoing: Outgoing) -> Value:
        raise ValueError("a NUL character would end the C string early; pass bytes if it is meant")

    def encode_object(self, value: Any, outgoing: Outgoing) -> Value:
        hint = "; make an array of it first" if isinstance(value, (list, tuple)) else ""
        raise TypeError(
            "expected an array, a number, str, bytes, a pointer, a dtype, a Device or None, "
            f"not {type(value).__name__}{hint}"
        )

    def hand_over(self, value: Value, outgoing: Outgoing) -> Value:
        """A callback's result in a form that outlasts the callback."""
        if outgoing.kept or outgoing.tensors:
            if thread.scope is None:
                raise TypeError("on a library's own thread a callback can return only numbers")
            thread.scope.kept[id(outgoing)] = outgoing
        return value

    def decode(self, value: Value, reference: LibraryReference | None, owned: bool) -> Any:
        """`owned` says that a count on an object comes with it."""
        code, word = value[0] & CODE_MASK, value[1]
        if code == codes.NONE:
            return None
        if code in (codes.INT, codes.BOOL):
            return word if code == codes.INT else bool(word)
        if code >= codes.OBJECT:
            if not owned:
                self.retain(word)
            return self.decode_object(code, ObjectReference(self.release, word, reference))
        raw = _WORD.pack(word)
        if code == codes.FLOAT:
            return _DOUBLE.unpack(raw)[0]
        if code == codes.POINTER:
            return ctypes.c_void_p(word)
        if code == codes.DTYPE:
            return dtype_of_numbers(*_DTYPE.unpack(raw))
        if code == codes.DEVICE:
            return Device(*_DEVICE.unpack(raw))
        if code in (codes.SMALL_STR, codes.SMALL_BYTES):
            content = raw[: value[0] >> 32]
            return decode_name(content) if code == codes.SMALL_STR else content
        if not word:
            return None
        if code == codes.DLTENSOR:
            head = dlpack.head_of(word)
            if head.device == CPU or not self.launches:
                return view(reference, *dlpack.read_layout(word))
            _, shape, dtype, strides = dlpack.read_layout(word, on_cpu=False)
            if mirror := mirrors.get(head.data):
                mirror.share()
                return view(mirror, head.data + head.offset, shape, dtype, strides)
            driver = driver_for(Device(head.device, head.index))
            return view(reference, head.data, shape, dtype, strides, False, driver, head.offset)
        if code == codes.RAW_STR:
            return decode_name(ctypes.string_at(word))
        if code == codes.BYTE_ARRAY:
            return read_bytes(word)
        if code == codes.MOVABLE_OBJECT:
            address = ctypes.c_int64.from_address(word).value
            kind = header_at(address).code if address else codes.NONE
            return self.decode((kind, address), reference, owned=False)
        raise CallError("the library gave a kind of value that needs TVM's own runtime")

    def decode_object(self, code: int, object_ref: ObjectReference) -> Any:
        """The objects whose layout is public."""
        content = object_ref.address + OBJECT_HEADER
        if code in (codes.STR, codes.BYTES):
            return decode_name(read_bytes(content)) if code == codes.STR else read_bytes(content)
        if code == codes.SHAPE:
            data, size = codes.Result.from_address(content)
            return tuple((ctypes.c_int64 * size).from_address(data)) if size else ()
        if code == codes.TENSOR:
            return view(object_ref, *dlpack.read_layout(content))
        raise CallError(f"the library gave an object (type {code}) but does not link libtvm_ffi")

    def retain(self, address: int) -> None:
        header_at(address).strong_count += 1

    @staticmethod
    def release(address: int, reference: LibraryReference | None) -> None:
        header = header_at(address)
        header.strong_count -= 1
        if header.deleter and not header.strong_count:
            _ObjectDeleter(header.deleter)(address, _STRONG if header.weak_count > 1 else _STRONG | _WEAK)
