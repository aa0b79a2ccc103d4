"""Convert the strings, containers, tensors and functions that libtvm_ffi owns."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
from _thread import get_ident
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_void_p
from typing import Any

from pyrtmod.arrays.dlpack import device_type_of
from pyrtmod.arrays.dtypes import CPU
from pyrtmod.arrays.staging import Policy
from pyrtmod.arrays.tensor import Tensor, lend
from pyrtmod.dso.mappings import LibraryReference
from pyrtmod.dso.systems import system
from pyrtmod.errors import CallError, NotFoundError, did_you_mean
from pyrtmod.process.call_state import native_entry
from pyrtmod.process.closures import Closure
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.backend_api import report
from pyrtmod.tvm.callbacks import SafeCall, serve_ffi
from pyrtmod.tvm.codec import ObjectReference, Outgoing
from pyrtmod.tvm.conventions import OBJECT_HEADER, byte_array, header_at, read_values
from pyrtmod.tvm.ffi.classes import Classes, NativeObject, reference_of
from pyrtmod.tvm.ffi.containers import NativeContainer, NativeDict, NativeList
from pyrtmod.tvm.ffi.runtime import Proxy, is_runtime_loaded, loaded_runtime
from pyrtmod.tvm.ffi.runtime_host import FunctionObject, RuntimeHost, Value
from pyrtmod.tvm.host import current_caller

_KEY, _VALUE, _ADVANCE = range(3)  # the commands of a map's iterator
_being_decoded: set[tuple[int, int]] = set()  # by thread and address
_pin = functools.cache(system.pin)


class ObjectHost(RuntimeHost):
    def encode_tensor(self, tensor: Tensor, outgoing: Outgoing) -> Value:
        if isinstance(tensor.owner, ObjectReference):
            return self._pass_back(tensor.owner, outgoing)
        managed = lend(tensor, versioned=True)
        try:
            address = self.runtime.create("TVMFFITensorFromDLPackVersioned", c_void_p(managed.address), 0, 0)
        except BaseException:
            managed.cancel()
            raise
        return self.own((codes.TENSOR, address), outgoing)

    def encode_text_with_nul(self, text: str, outgoing: Outgoing) -> Value:
        result = codes.Result()
        content = byte_array(text.encode("utf-8", "surrogateescape"))
        self.runtime.call("TVMFFIStringFromByteArray", content, result)
        return self.own((result[0], result[1]), outgoing)

    def encode_object(self, value: Any, outgoing: Outgoing) -> Value:
        if isinstance(value, NativeObject):
            return self._pass_back(reference_of(value), outgoing)
        if isinstance(value, NativeContainer) and (original := value.original()):
            return self._pass_back(original, outgoing)
        if isinstance(value, FunctionObject):
            return self._pass_back(value.object_ref, outgoing)
        if isinstance(value, Mapping):
            items = itertools.chain.from_iterable(value.items())
            return self.own(self.call_encoded("ffi.Map", map(outgoing.encode, items)), outgoing)
        if isinstance(value, (Sequence, range)):
            return self.own(self.call_encoded("ffi.Array", map(outgoing.encode, value)), outgoing)
        if callable(value):
            return self.own((codes.FUNCTION, self.wrap_callable(value, outgoing.reference)), outgoing)
        # The handle is the object's address, which is also how the tvm_ffi package reads it.
        address = self.runtime.create("TVMFFIObjectCreateOpaque", c_void_p(id(value)), codes.PYTHON_OBJECT, None)
        self.retain(address)
        Proxy(self.runtime, address, value)
        return self.own((codes.PYTHON_OBJECT, address), outgoing)

    def wrap_callable(self, function: Callable[..., Any], reference: LibraryReference | None) -> int:
        """An owned native function that calls `function`."""
        address = c_void_p()  # the function's `self`: where its own address is written
        pointer = ctypes.byref(address)
        self.runtime.call("TVMFFIFunctionCreate", pointer, c_void_p(_CALL_PROXY.address), None, pointer)
        assert address.value
        self.retain(address.value)
        Proxy(self.runtime, address.value, function, (self, reference, address))
        return address.value

    def decode_object(self, code: int, object_ref: ObjectReference) -> Any:
        address, reference = object_ref.address, object_ref.reference
        content = address + OBJECT_HEADER
        if address in self.runtime.proxies:
            return self.runtime.proxies[address].value
        if reference is None and (deleter := header_at(address).deleter):
            _pin(deleter)  # no call says which library it came from, but its deleter does
        if code in (codes.ARRAY, codes.LIST, codes.MAP, codes.DICT):
            key = get_ident(), address
            if key in _being_decoded:
                raise CallError("the library gave a container that contains itself")
            try:
                _being_decoded.add(key)
                return self._decode_container(code, object_ref)
            finally:
                _being_decoded.discard(key)
        if code == codes.FUNCTION:
            return self.as_function("function", object_ref)
        if code == codes.PYTHON_OBJECT:
            return ctypes.cast(c_void_p.from_address(content), ctypes.py_object).value
        is_on_device = code == codes.TENSOR and device_type_of(content) != CPU
        if code in (codes.STR, codes.BYTES, codes.SHAPE, codes.TENSOR) and not is_on_device:
            return super().decode_object(code, object_ref)
        return _classes.wrap(code, object_ref)

    def _decode_container(self, code: int, object_ref: ObjectReference) -> Any:
        if code == codes.MAP:
            return self._decode_map("ffi.Map", code, object_ref)
        if code == codes.DICT:
            return NativeDict(self._decode_map("ffi.Dict", code, object_ref)).remember(object_ref)
        items = read_values(*codes.Result.from_address(object_ref.address + OBJECT_HEADER))
        values = tuple(self.decode(item, object_ref.reference, owned=False) for item in items)
        return values if code == codes.ARRAY else NativeList(values).remember(object_ref)

    def _decode_map(self, prefix: str, code: int, object_ref: ObjectReference) -> dict[Any, Any]:
        this = [(code, object_ref.address)]
        size = self.call_encoded(prefix + "Size", this)[1]
        iterator = ObjectReference(self.release, self.call_encoded(prefix + "ForwardIterFunctor", this)[1], None)

        def command(number: int) -> Any:
            value = self.call_encoded(iterator.address, [(codes.INT, number)])
            return self.decode(value, object_ref.reference, owned=True)

        entries = {}
        for _ in range(size):
            key = command(_KEY)
            entries[key] = command(_VALUE)
            command(_ADVANCE)
        return entries

    def _pass_back(self, object_ref: ObjectReference, outgoing: Outgoing) -> Value:
        source, destination = object_ref.reference, outgoing.reference
        if source is not None and (destination is None or destination.mapping is not source.mapping):
            # Another library may keep the object, whose code lives in the first, for ever.
            source.keep_for_ever()
        outgoing.kept.append(object_ref)
        return header_at(object_ref.address).code, object_ref.address


SHARED_HOST = ObjectHost(codes.FFI, Policy(1))  # types and global functions belong to no module
_classes = Classes(SHARED_HOST)


def get_object_type(type_key: str) -> type[Any]:
    """The class of a tvm-ffi type that a loaded library has registered, such as "demo.Counter".

    Call it to construct an object. It has the type's fields, methods and static methods. Raises NotFoundError if no
    such type is registered.
    """
    if not isinstance(type_key, str):
        raise TypeError(f"a type key is a str, not {type(type_key).__name__}")
    known = SHARED_HOST.call_own("ffi.GetRegisteredTypeKeys") if is_runtime_loaded() else ()
    if type_key not in known:
        remedy = did_you_mean(type_key, known) or "; load the library that defines it first"
        raise NotFoundError(f"no tvm-ffi type {type_key!r} is registered{remedy}")
    return _classes.named(type_key)


def _call_proxy(cell: int, *call: int) -> int:
    proxy = loaded_runtime().proxies[c_void_p.from_address(cell).value or 0]
    host, reference, _ = proxy.context
    if sys._getframe(1).f_back is None:
        _CALL_PROXY.note_c_thread()
    try:
        serve_ffi(proxy.value, (host, reference or current_caller()[1]), *call)
    except BaseException as error:
        host.report(error)
        return -1
    return 0


# A library may keep a Python function for good, and call it from a destructor or a thread of its own.
_CALL_PROXY = Closure(SafeCall(native_entry(_call_proxy, report, -1)))
