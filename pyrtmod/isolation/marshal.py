"""What of a call's arguments can cross to a worker, and in which form.

A value that stands for something in a worker, and is no Handle, has a method `__remote__(marshaller)`. That gives
its form in a message to the marshaller's worker, or None if it is not of that one.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any

from pyrtmod.arrays.allocator import ALIGNMENT
from pyrtmod.arrays.buffers import address_of, bytes_at
from pyrtmod.arrays.dtypes import DataType, Device, is_foreign_dtype, plain_scalar
from pyrtmod.arrays.staging import Policy, Staging, identity
from pyrtmod.arrays.tensor import Tensor, as_tensor, view
from pyrtmod.cabi.ffi.conversion import Conversion
from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.copies import copies_of
from pyrtmod.cabi.ffi.ctypes_types import (
    BY_REFERENCE,
    CTYPES_DATA,
    FUNCTION_POINTER,
    POINTERS,
    address_in,
    type_of_class,
)
from pyrtmod.cabi.ffi.function import NativeFunction
from pyrtmod.cabi.ffi.keep_alive import Ledger
from pyrtmod.cabi.ffi.memory import Memory
from pyrtmod.cabi.ffi.pointer_objects import is_marker
from pyrtmod.cabi.ffi.pointers import PointerConversion, TensorPointerConversion
from pyrtmod.cabi.ffi.prototypes import Prototype
from pyrtmod.cabi.ffi.text import CString
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.pointers import Pointer, innermost
from pyrtmod.cabi.types.records import Record
from pyrtmod.errors import ARGUMENT_ERRORS, ClosedError, in_context
from pyrtmod.function import Function
from pyrtmod.isolation.messages import (
    CopiedData,
    KeptList,
    RemoteObject,
    SharedArray,
    SharedBuffer,
    SharedBytes,
    SharedData,
    map_leaves,
    name_of_class,
)
from pyrtmod.isolation.worker import Worker
from pyrtmod.resources.handle import Handle, InUse, owner_of

_TERMINATOR = 8  # zero bytes after each buffer, since C may rely on those that end a bytes object
_NATIVE_FORMATS = frozenset("cbBhHiIlLqQfd?")
_ISSUED = "__issued__"  # set on a user's pointer: the worker that filled it, and with what
_NO_ADDRESSES = "a raw address means nothing to an isolated module; pass the object itself, or a Handle"
_NO_CALLBACKS = "a callback cannot cross into an isolated module's process"


class Marshaller:
    """For one request. It copies memory to the shared one, and writes back only in `finish`, after a success."""

    def __init__(self, worker: Worker, in_use: InUse, policy: Policy) -> None:
        self.worker = worker
        self._in_use = in_use
        self._policy = policy
        self._staging = Staging(Policy(policy.alignment), worker.snapshots)
        self._step = max(policy.alignment, ALIGNMENT)
        self._end = 0
        self._offsets: dict[object, int] = {}
        self._out_pointers: list[Any] = []
        self._memories: dict[int, Memory] = {}

    def finish(self) -> None:
        self._staging.finish()
        for pointer in self._out_pointers:  # it now holds an address that this worker gave out
            setattr(pointer, _ISSUED, (self.worker.token, address_in(pointer)))

    # For a kernel or a model

    def for_kernel(self, value: Any, label: str) -> Any:
        return _labelled(label, map_leaves, lambda leaf: self._kernel_leaf(leaf, label), value)

    def _kernel_leaf(self, value: Any, label: str) -> Any:
        value = plain_scalar(value)
        if value is None or type(value) in (bool, int, float, str, bytes, DataType, Device):
            return value
        plain: Any
        for plain in (int, float, str, bytes, tuple):  # a subclass would not unpickle over there
            if isinstance(value, plain):
                return self.for_kernel(plain(value), label)
        if is_foreign_dtype(value):
            return DataType(value)
        if isinstance(value, Handle):
            return self._handle(value)
        if isinstance(value, (ctypes.c_void_p, ctypes._Pointer)):
            raise TypeError(_NO_ADDRESSES)
        tensor = _tensor_of(value)
        if self._policy.mode == "error":
            Staging(self._policy).admit(tensor, label)
        return SharedArray(self._share(tensor, label), tensor.shape, str(tensor.dtype))

    # For a C function's parameters

    def for_function(self, prototype: Prototype, values: Sequence[Any]) -> list[Any]:
        """The worker gets bare addresses for buffers, so their types and lengths are checked here. It does the rest."""
        conversions, labels = prototype.conversions.parameters, list(map(prototype.label, range(len(values))))
        crossed = [
            _labelled(label, self._argument, conversion, value, label, position)
            for position, (conversion, value, label) in enumerate(zip(conversions, values, labels, strict=False))
        ]
        for position, memory in self._memories.items():
            _labelled(labels[position], prototype.require_length, position, memory, crossed)
        fixed = len(conversions)
        return [*crossed, *map(self.for_untyped, values[fixed:], labels[fixed:])]

    def _argument(self, conversion: Conversion, value: Any, label: str, position: int) -> Any:
        if remote := self._remote(value):
            return remote
        try:
            if isinstance(conversion, PointerConversion):
                return self._pointer(conversion, value, label, position)
            if not isinstance(conversion.type, Record):
                return conversion.check(value)
            if isinstance(value, (tuple, list, dict)):
                return self._copy(value)
            _refuse_inner_pointers(record := conversion.check(value))
            return CopiedData(bytes(record))
        except TypeError:
            if isinstance(value, (Function, CString)) or not hasattr(value, "_as_parameter_"):
                raise
        return self._argument(conversion, value._as_parameter_, label, position)

    def _pointer(self, conversion: PointerConversion, value: Any, label: str, position: int) -> Any:
        pointer = conversion.type
        if callable(value):
            return _marker_for(value)
        if isinstance(conversion, TensorPointerConversion) and (tensor := conversion.tensor_of(value)):
            if conversion.is_managed:
                raise TypeError("an isolated module cannot keep an array past the call")
            return SharedArray(self._share(tensor, label), tensor.shape, str(tensor.dtype))
        if isinstance(value, (list, tuple, dict)):
            return self._list(value) if isinstance(pointer.target, Pointer) else self._copy(value)
        # A c_char_p that is given for a `char **` is there to be filled, and is no text.
        memory = conversion.memory_of(value if isinstance(pointer.target, Pointer) else _without_address(value))
        if memory.size is None:
            if memory.address and not is_marker(memory.address):
                self._require_issued(value)
            return memory.address
        memory.room = memory.size  # no more than that is copied
        self._memories[position] = memory
        self._admit(memory.owner, may_be_filled=not pointer.const)
        is_out_pointer = isinstance(memory.owner, POINTERS)
        if isinstance(pointer.target, Pointer) and not is_out_pointer and any(bytes_at(memory.address, memory.size)):
            raise TypeError(_NO_ADDRESSES)
        return SharedBytes(self._share_memory(memory, label))

    def _list(self, items: Any) -> Any:
        """C may keep an array of pointers, as it does argv. So the worker keeps its list while this one lives."""
        if isinstance(items, dict):
            return self._copy(items)
        copied, kept, worker = self._copy(list(items)), copies_of(items, 0), self.worker
        if worker.token not in kept:
            kept[worker.token] = worker.keep(worker.request("passing a list", "new_list"))
        return KeptList(kept[worker.token].key, copied)

    # Where no prototype gives a type: after `...`, for a macro, or through a function pointer

    def for_untyped(self, value: Any, label: str) -> Any:
        """The worker gets a value of the same type, and checks it."""
        return _labelled(label, self._untyped, value, label)

    def _untyped(self, value: Any, label: str) -> Any:
        if isinstance(value, Handle) or hasattr(type(value), "__remote__"):
            return self._copy(value)
        value = _without_address(plain_scalar(value))
        if isinstance(value, (BY_REFERENCE, CTYPES_DATA)) and not callable(value):
            data = value._obj if isinstance(value, BY_REFERENCE) else value
            if value is data and isinstance(data, POINTERS) and not _is_opaque_pointer(data):
                return self._copy(data)
            self._admit(data, may_be_filled=True)
            start = ctypes.addressof(data)
            reference = None if value is data else (ctypes.cast(value, ctypes.c_void_p).value or 0) - start
            offset = self._share_memory(Memory(start, ctypes.sizeof(data), data), label)
            return SharedData(offset, name_of_class(type(data)), reference)
        if not isinstance(value, bytes) and (tensor := as_tensor(value)) is not None:
            return self._buffer(value, tensor, label)
        if hasattr(value, "_as_parameter_") and not callable(value):
            return self._untyped(value._as_parameter_, label)
        return self._copy(value)

    def _buffer(self, value: Any, tensor: Tensor, label: str) -> SharedBuffer | SharedArray:
        """Its bytes cross in the order that they have, which is what C sees."""
        memory = conversion_of(Pointer(VOID, const=True)).memory_of(value)
        offset, own = self._share_memory(memory, label), memory.owner
        if isinstance(own, memoryview) and own.c_contiguous and own.nbytes and own.format in _NATIVE_FORMATS:
            return SharedBuffer(offset, own.nbytes, own.format, own.readonly)
        return SharedArray(offset, tensor.shape, str(tensor.dtype), tensor.byte_strides, tensor.readonly)

    # For what outlasts the request: a field, a variable, or a cast

    def for_storing(self, value: Any, label: str) -> Any:
        """The worker gets a copy of its own, since the shared memory will be used again."""
        return _labelled(label, self._copy, value)

    def _copy(self, value: Any) -> Any:
        if remote := self._remote(value):
            return remote
        value = _without_address(plain_scalar(value))
        if value is None or type(value) is bool:
            return value
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, str):
            return str.__str__(value)
        plain: Any
        for plain in (int, float, complex, bytes):  # a subclass would not unpickle over there
            if isinstance(value, plain):
                return plain(value)
        if isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple)(map(self._copy, value))
        if isinstance(value, dict):
            return {self._copy(name): self._copy(item) for name, item in value.items()}
        if isinstance(value, type) and issubclass(value, CTYPES_DATA):
            return name_of_class(value)
        if callable(value):
            return _marker_for(value)
        if not isinstance(value, CTYPES_DATA):
            raise TypeError(
                f"a {type(value).__name__} cannot cross here, since an isolated module cannot keep this process's "
                "memory; give bytes, a list of numbers, or a pointer from the library"
            )
        if not isinstance(value, POINTERS):
            _refuse_inner_pointers(value)
        elif not is_marker(address_in(value)):
            self._require_issued(value)
        return CopiedData(bytes(memoryview(value)), name_of_class(type(value)))

    # What all of them share

    def _remote(self, value: Any) -> Any:
        if isinstance(value, Handle):
            return self._handle(value)
        return value.__remote__(self) if hasattr(type(value), "__remote__") else None

    def _handle(self, handle: Handle) -> RemoteObject:
        self._in_use.add(handle)
        if owner_of(handle) is not self.worker:
            raise TypeError("the handle does not belong to this module's worker process")
        return RemoteObject(handle.__resource__.value)

    def _admit(self, data: object, may_be_filled: bool) -> None:
        """Refuse an object whose memory holds, or could get, an address that the wrong process would follow."""
        if not isinstance(data, POINTERS):
            _refuse_inner_pointers(data)
            return
        if not _is_opaque_pointer(data):
            raise TypeError(
                "following a pointer of the worker's here would crash; "
                "pass a c_void_p, to which mod.cast() can then give its type"
            )
        if not is_marker(address_in(data)):
            self._require_issued(data)
        if may_be_filled:
            self._out_pointers.append(data)

    def _require_issued(self, pointer: Any) -> None:
        token, address = getattr(pointer, _ISSUED, (None, None))
        if token is None or address != address_in(pointer):
            raise TypeError(_NO_ADDRESSES)
        if token is not self.worker.token:
            raise ClosedError("the pointer is from another worker process, or one that is gone")

    def _share_memory(self, memory: Memory, label: str) -> int:
        raw = view(memory, memory.address, (memory.size or 0,), DataType("uint8"), None, memory.readonly)
        return self._share(raw, label)

    def _share(self, tensor: Tensor, label: str) -> int:
        key = identity(tensor)
        if key not in self._offsets:
            shared = self.worker.shared
            offset = self._offsets[key] = self._end + -self._end % self._step
            self._end = offset + tensor.nbytes + _TERMINATOR
            shared.grow(self._end)
            ctypes.memset(shared.address + self._end - _TERMINATOR, 0, _TERMINATOR)
            self._staging.stage(tensor, label, view(shared.memory, shared.address + offset, tensor.shape, tensor.dtype))
        return self._offsets[key]


def _labelled(label: str, step: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return step(*arguments)
    except ARGUMENT_ERRORS as error:
        raise in_context(error, label) from None


def _tensor_of(value: Any) -> Tensor:
    if (tensor := as_tensor(value)) is None:
        other = f"a {type(value).__name__} cannot cross into an isolated module's process"
        raise TypeError(_NO_CALLBACKS if callable(value) else other)
    return tensor


def _marker_for(function: Any) -> int:
    """Of all this process's functions, only those such as SQLITE_TRANSIENT mean something over there."""
    if isinstance(function, NativeFunction) and is_marker(function.address):
        return function.address
    if isinstance(function, FUNCTION_POINTER) and is_marker(address_in(function)):
        return address_in(function)
    raise TypeError(_NO_CALLBACKS)


def _without_address(value: Any) -> Any:
    """Text that stands for an address of this process crosses as text."""
    if isinstance(value, CString):
        return bytes(value) if isinstance(value, bytes) else str.__str__(value)
    if isinstance(value, ctypes.c_char_p) and value.value is not None:
        whole = value._objects  # the bytes that it was made of, which may hold NULs
        is_whole = isinstance(whole, bytes) and address_of(memoryview(whole)) == address_in(value)
        return whole if is_whole else value.value
    return value


def _is_opaque_pointer(value: Any) -> bool:
    """Whether it may hold an address of the worker's, since ctypes has nothing to read there."""
    is_typed = isinstance(value, ctypes._Pointer)
    return isinstance(value, ctypes.c_void_p) or (is_typed and not ctypes.sizeof(value._type_))


def holds_typed_pointers(type: CType) -> bool:
    """Python follows such a field when it is used, and the worker may have written it."""
    type = innermost(type)
    if isinstance(type, Record):
        layout = type.layout
        return layout is not None and any(holds_typed_pointers(placed.member.type) for placed in layout.members)
    return isinstance(type, Pointer) and type.target is not VOID


def refuse_typed_pointers(type: CType) -> None:
    if holds_typed_pointers(type):
        raise TypeError(
            f"{type} holds pointers, so it cannot cross to or from an isolated module's process; let the library "
            "allocate it, or declare them as c_void_p if they are never followed here"
        )


def _refuse_inner_pointers(value: Any) -> None:
    if not isinstance(value, (ctypes.Structure, ctypes.Union, ctypes.Array)):
        return
    own = type_of_class(type(value))
    if not own.holds_pointers():
        return
    refuse_typed_pointers(own)
    # ctypes lists what the object points to, and also the buffer that it may be a view of.
    kept = value._objects.values() if isinstance(value._objects, dict) else ()
    ledger, start = Ledger(value), ctypes.addressof(value)
    if any(item and not isinstance(item, memoryview) for item in kept) or any(
        ledger.get(start + offset) for offset in conversion_of(own).pointer_offsets
    ):
        raise TypeError("it holds pointers into this process, which an isolated module cannot follow")
