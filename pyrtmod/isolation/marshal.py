"""What of a call's arguments can cross to a worker, and in which form."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from typing import Any

from pyrtmod.arrays.allocator import ALIGNMENT
from pyrtmod.arrays.buffers import address_of, bytes_at
from pyrtmod.arrays.dtypes import DataType, Device, is_foreign_dtype, plain_scalar
from pyrtmod.arrays.staging import Policy, Staging, identity
from pyrtmod.arrays.tensor import Tensor, as_tensor, view
from pyrtmod.cabi.declaration import Declaration, require_lengths
from pyrtmod.cabi.types import CString, CType, FunctionPointer, Pointer, Record, TensorPointer
from pyrtmod.cabi.types.base import FUNCTION_POINTER, element_of, fields_of
from pyrtmod.cabi.types.functions import NativeFunction
from pyrtmod.cabi.types.pointers import Memory, is_marker
from pyrtmod.errors import ARGUMENT_ERRORS, ClosedError, in_context
from pyrtmod.isolation.messages import RemoteObject, SharedArray, SharedBytes, StructBytes, map_leaves
from pyrtmod.isolation.worker import Worker
from pyrtmod.resources.handle import Handle, InUse, owner_of

_TERMINATOR = 8  # zero bytes after each buffer, since C may rely on those that end a bytes object
_ISSUED = "_issued"  # set on a user's c_void_p: the worker that filled it, and with what
_NO_ADDRESSES = "a raw address means nothing to an isolated module; pass the object itself, or a Handle"
_NO_CALLBACKS = "a callback cannot cross into an isolated module's process"


class Marshaller:
    """Copies arrays to shared memory. They are written back only by `finish`, after a success."""

    def __init__(self, worker: Worker, in_use: InUse, policy: Policy) -> None:
        self._worker = worker
        self._in_use = in_use
        self._policy = policy
        self._staging = Staging(Policy(policy.alignment), worker.snapshots)
        self._step = max(policy.alignment, ALIGNMENT)
        self._end = 0
        self._offsets: dict[object, int] = {}
        self._out_pointers: list[Any] = []
        self._memories: dict[int, Memory] = {}

    def for_c(self, declaration: Declaration, values: Sequence[Any]) -> list[Any]:
        crossed = []

        def cross(position: int, type: CType, value: Any) -> None:
            if isinstance(type, Pointer):
                crossed.append(self._pointer(type, value, declaration.label(position), position))
            elif position >= len(declaration.parameters):
                if isinstance(type, Record):
                    raise TypeError("an isolated module takes a structure for '...' only by reference")
                crossed.append(type.ctype(type.check(value)))  # so the worker infers the same type
            elif isinstance(type, Record):
                _refuse_inner_pointers(value := type.check(value))
                crossed.append(StructBytes(bytes(value)))
            else:
                crossed.append(type.check(value))

        taken = declaration.convert_each(values, cross)
        require_lengths(declaration, taken, self._memories)  # the worker sees only addresses
        return crossed

    def for_any(self, value: Any, label: str) -> Any:
        try:
            return map_leaves(lambda leaf: self._leaf(leaf, label), value)
        except ARGUMENT_ERRORS as error:
            raise in_context(error, label) from None

    def finish(self) -> None:
        self._staging.finish()
        for pointer in self._out_pointers:  # it now holds an address that this worker gave out
            setattr(pointer, _ISSUED, (self._worker.token, _address_in(pointer)))

    def _leaf(self, value: Any, label: str) -> Any:
        value = plain_scalar(value)
        if value is None or type(value) in (bool, int, float, str, bytes, DataType, Device):
            return value
        plain: Any
        for plain in (int, float, str, bytes, tuple):  # a subclass would not unpickle over there
            if isinstance(value, plain):
                return self.for_any(plain(value), label)
        if is_foreign_dtype(value):
            return DataType(value)
        if isinstance(value, Handle):
            return self._handle(value)
        if isinstance(value, (ctypes.c_void_p, ctypes._Pointer)):
            raise TypeError(_NO_ADDRESSES)
        tensor = as_tensor(value)
        if tensor is None:
            other = f"a {type(value).__name__} cannot cross into an isolated module's process"
            raise TypeError(_NO_CALLBACKS if callable(value) else other)
        if self._policy.mode == "error":
            Staging(self._policy).admit(tensor, label)
        return SharedArray(self._share(tensor, label), tensor.shape, str(tensor.dtype))

    def _pointer(self, type: Pointer, value: Any, label: str, position: int) -> Any:
        if isinstance(value, Handle):
            return self._handle(value)
        if isinstance(type, FunctionPointer) and callable(value):
            is_pointer = isinstance(value, (NativeFunction, FUNCTION_POINTER))
            if not (is_pointer and is_marker(type.memory_of(value).address)):
                raise TypeError(_NO_CALLBACKS)
        if isinstance(type, TensorPointer) and (tensor := type.tensor_of(value)):
            if type.is_managed:
                raise TypeError("an isolated module cannot keep an array past the call")
            return SharedArray(self._share(tensor, label), tensor.shape, str(tensor.dtype))
        if isinstance(value, CString):  # its address is of this process, but its text can cross
            value = _string(value)
        memory = self._memories[position] = type.memory_of(value)
        memory.room = memory.size  # no more than that is copied
        if isinstance(value, (list, tuple)):
            return [_string(item) for item in value]
        if memory.size is None:
            if isinstance(value, ctypes.c_char_p) and value.value is not None:
                whole = value._objects  # the bytes that it was made of, which may hold NULs
                is_whole = isinstance(whole, bytes) and address_of(memoryview(whole)) == memory.address
                return self._pointer(type, whole if is_whole else value.value, label, position)
            if memory.address and not (type.typed and is_marker(memory.address)):
                self._require_issued(value)
            return memory.address
        _refuse_inner_pointers(memory.owner)
        if isinstance(type.target, Pointer):
            if any(bytes_at(memory.address, memory.size)):
                self._require_issued(memory.owner)
            if _is_opaque_pointer(memory.owner):
                self._out_pointers.append(memory.owner)
            elif isinstance(memory.owner, (ctypes.c_char_p, ctypes.c_wchar_p, ctypes._Pointer)):
                raise TypeError("following a pointer of the worker's here would crash; pass a c_void_p")
        elif _is_opaque_pointer(memory.owner) and not type.const:  # as for `void *` or `...`
            self._out_pointers.append(memory.owner)
        raw = view(memory, memory.address, (memory.size,), DataType("uint8"), None, memory.readonly)
        return SharedBytes(self._share(raw, label))

    def _require_issued(self, pointer: Any) -> None:
        token, address = getattr(pointer, _ISSUED, (None, None))
        if token is None or address != _address_in(pointer):
            raise TypeError(_NO_ADDRESSES)
        if token is not self._worker.token:
            raise ClosedError("the pointer is from another worker process, or one that is gone")

    def _handle(self, handle: Handle) -> RemoteObject:
        self._in_use.add(handle)
        if owner_of(handle) is not self._worker:
            raise TypeError("the handle does not belong to this module's worker process")
        return RemoteObject(handle.value)

    def _share(self, tensor: Tensor, label: str) -> int:
        key = identity(tensor)
        if key not in self._offsets:
            shared = self._worker.shared
            offset = self._offsets[key] = self._end + -self._end % self._step
            self._end = offset + tensor.nbytes + _TERMINATOR
            shared.grow(self._end)
            ctypes.memset(shared.address + self._end - _TERMINATOR, 0, _TERMINATOR)
            self._staging.stage(tensor, label, view(shared.memory, shared.address + offset, tensor.shape, tensor.dtype))
        return self._offsets[key]


def _string(item: Any) -> Any:
    """An item of a list for `char **`, of which the worker makes its own."""
    if item is None:
        return None
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    if not isinstance(item, (str, bytes)):
        raise TypeError(f"a list for an isolated module holds text, not {type(item).__name__}")
    return str.__str__(item) if isinstance(item, str) else bytes(item)


def _is_opaque_pointer(value: Any) -> bool:
    """Whether it may hold an address of the worker's, since ctypes has nothing to read there."""
    is_typed = isinstance(value, ctypes._Pointer)
    return isinstance(value, ctypes.c_void_p) or (is_typed and not ctypes.sizeof(value._type_))


def _address_in(pointer: Any) -> int | None:
    return ctypes.c_void_p.from_buffer(pointer).value


def refuse_typed_pointers(ctype: Any) -> None:
    """ctypes follows such a field when it is read, and the worker may have written it."""
    ctype = element_of(ctype)
    if getattr(ctype, "__holds_pointers__", False):
        raise TypeError(f"{ctype.__name__} holds pointers, so it cannot cross to or from an isolated module's process")
    if issubclass(ctype, (ctypes.c_char_p, ctypes.c_wchar_p, ctypes._Pointer, FUNCTION_POINTER)):
        raise TypeError(
            f"data that holds pointers ({ctype.__name__}) cannot cross to or from an isolated "
            "module's process; declare them as c_void_p if they are never followed here"
        )
    for _, field, *_ in fields_of(ctype):
        refuse_typed_pointers(field)


def _refuse_inner_pointers(value: Any) -> None:
    if isinstance(value, (ctypes.Structure, ctypes.Union, ctypes.Array)):
        refuse_typed_pointers(type(value))
        kept = value._objects
        # ctypes lists what the object points to, and also the buffer that it may be a view of.
        if isinstance(kept, dict) and any(item and not isinstance(item, memoryview) for item in kept.values()):
            raise TypeError("it holds pointers into this process, which an isolated module cannot follow")
