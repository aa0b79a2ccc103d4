"""The codec's second provider: strings, containers, tensors and functions owned by libtvm_ffi."""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
from _thread import get_ident
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from ctypes import c_void_p
from typing import Any

from pyrtmod.arrays import loans
from pyrtmod.arrays.dlpack import device_type_of
from pyrtmod.arrays.dtypes import CPU
from pyrtmod.arrays.staging import Policy
from pyrtmod.arrays.tensor import Tensor, lend
from pyrtmod.dso.mappings import LibraryReference
from pyrtmod.dso.systems import system
from pyrtmod.errors import CallError, NotFoundError, did_you_mean
from pyrtmod.function import Function
from pyrtmod.process.call_state import thread
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm import services
from pyrtmod.tvm.calls import Kernel
from pyrtmod.tvm.classes import Classes, NativeObject, reference_of
from pyrtmod.tvm.codec import Host, ObjectReference, Outgoing
from pyrtmod.tvm.conventions import OBJECT_HEADER, byte_array, header_at, read_values
from pyrtmod.tvm.runtime import Proxy, Runtime, is_runtime_loaded, loaded_runtime

Value = tuple[int, int]
_KEY, _VALUE, _ADVANCE = range(3)  # the commands of a map's iterator
_being_decoded: set[tuple[int, int]] = set()  # by thread and address
_pin = functools.cache(system.pin)


class FunctionObject(Function):
    """A function of the runtime, which is passed back as itself."""

    def __init__(self, kernel: Kernel, object_ref: ObjectReference) -> None:
        super().__init__(kernel.name, kernel.call, kernel.bind, policy=kernel.host.policy)
        self.object_ref = object_ref


class NativeContainer:
    """A mutable container of the runtime: a tuple or dict of its content that knows its origin."""

    def remember(self, object_ref: ObjectReference) -> Any:
        self._object_ref = object_ref
        self._as_it_came = list(_parts_of(self))
        return self

    def original(self) -> ObjectReference | None:
        """None once Python has edited a dict in it: the callee must see the edit."""
        then, now = getattr(self, "_as_it_came", None), list(_parts_of(self))
        if then is None or len(now) != len(then) or not all(map(operator.is_, now, then)):
            return None
        return self._object_ref


class NativeList(NativeContainer, tuple[Any, ...]):
    plain_type = tuple  # what it becomes on the way to or from a worker process

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


class NativeDict(NativeContainer, dict[Any, Any]):
    plain_type = dict

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


def _parts_of(container: Any) -> Iterator[Any]:
    """Everything inside, at any depth."""
    for part in (*container, *container.values()) if isinstance(container, dict) else container:
        yield part
        if isinstance(part, (tuple, dict)):
            yield from _parts_of(part)
            yield Ellipsis  # its end, so that an entry moved out of it counts as an edit


class RuntimeHost(Host):
    has_runtime = True

    @functools.cached_property
    def runtime(self) -> Runtime:
        return loaded_runtime()

    def retain(self, address: int) -> None:
        self.runtime.retain(address)

    @staticmethod
    def release(address: int, reference: LibraryReference | None) -> None:
        loaded_runtime().release(address)
        loans.collect()

    def report(self, error: BaseException) -> None:
        if thread.scope is not None and not isinstance(error, Exception):
            thread.scope.fail(error)
        self.runtime.set_error(error)

    def take_error(self) -> BaseException | None:
        error, thread.reported = thread.reported, None
        return self.runtime.take_error() or error

    def encode_tensor(self, tensor: Tensor, outgoing: Outgoing) -> Value:
        if isinstance(tensor.owner, ObjectReference):
            return self._pass_back(tensor.owner, outgoing)
        managed = lend(tensor, versioned=True)
        try:
            address = self.runtime.create("TVMFFITensorFromDLPackVersioned", c_void_p(managed.address), 0, 0)
        except BaseException:
            managed.cancel()
            raise
        return self._own((codes.TENSOR, address), outgoing)

    def encode_text_with_nul(self, text: str, outgoing: Outgoing) -> Value:
        result = codes.Result()
        content = byte_array(text.encode("utf-8", "surrogateescape"))
        self.runtime.call("TVMFFIStringFromByteArray", content, result)
        return self._own((result[0], result[1]), outgoing)

    def encode_object(self, value: Any, outgoing: Outgoing) -> Value:
        if isinstance(value, NativeObject):
            return self._pass_back(reference_of(value), outgoing)
        if isinstance(value, NativeContainer) and (original := value.original()):
            return self._pass_back(original, outgoing)
        if isinstance(value, FunctionObject):
            return self._pass_back(value.object_ref, outgoing)
        if isinstance(value, Mapping):
            items = itertools.chain.from_iterable(value.items())
            return self._own(self.call_encoded("ffi.Map", map(outgoing.encode, items)), outgoing)
        if isinstance(value, (Sequence, range)):
            return self._own(self.call_encoded("ffi.Array", map(outgoing.encode, value)), outgoing)
        if callable(value):
            return self._own((codes.FUNCTION, self.wrap_callable(value, outgoing.reference)), outgoing)
        # The handle is the object's address, which is also how the tvm_ffi package reads it.
        address = self.runtime.create("TVMFFIObjectCreateOpaque", c_void_p(id(value)), codes.PYTHON_OBJECT, None)
        self.retain(address)
        Proxy(self.runtime, address, value)
        return self._own((codes.PYTHON_OBJECT, address), outgoing)

    def wrap_callable(self, function: Callable[..., Any], reference: LibraryReference | None) -> int:
        """An owned native function that calls `function`."""
        address = c_void_p()  # the function's `self`: where its own address is written
        pointer = ctypes.byref(address)
        self.runtime.call("TVMFFIFunctionCreate", pointer, c_void_p(_CALL_PROXY), None, pointer)
        assert address.value
        self.retain(address.value)
        Proxy(self.runtime, address.value, function, (self, reference, address))
        return address.value

    def hand_over(self, value: Value, outgoing: Outgoing) -> Value:
        owned = codes.Result()
        self.runtime.call("TVMFFIAnyViewToOwnedAny", codes.Result(*value), owned)
        return owned[0], owned[1]

    def as_owned(self, value: Value, outgoing: Outgoing) -> Value:
        """With text as a string object, for a callee that takes no borrowed text."""
        return self._own(self.hand_over(value, outgoing), outgoing)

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

    def as_function(self, name: str, object_ref: ObjectReference) -> FunctionObject:
        entry = self.runtime.address("TVMFFIFunctionCall") or 0
        handle: Any = c_void_p(object_ref.address)
        handle.object_ref = object_ref  # so that a bound call keeps it too
        return FunctionObject(Kernel(self, name, entry, None, handle, object_ref.reference), object_ref)

    def find_global(self, name: str) -> ObjectReference | None:
        key = byte_array(name.encode("utf-8", "surrogateescape"))
        address = self.runtime.create("TVMFFIFunctionGetGlobal", key)
        return ObjectReference(self.release, address, None) if address else None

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

    def call_own(self, name: str, *arguments: Any) -> Any:
        return _own_function(name)(*arguments)

    def call_encoded(self, function: str | int, values: Iterable[Value]) -> Value:
        """Call one of the runtime's own functions on values that are encoded already."""
        if isinstance(function, str):
            function = _own_function(function).object_ref.address
        frame, result = codes.FFI.frame(list(values)), codes.Result()
        self.runtime.call("TVMFFIFunctionCall", c_void_p(function), *frame, result)
        return result[0], result[1]

    def _own(self, value: Value, outgoing: Outgoing) -> Value:
        if value[0] & codes.CODE_MASK >= codes.OBJECT:
            outgoing.kept.append(ObjectReference(self.release, value[1], None))
        return value

    def _pass_back(self, object_ref: ObjectReference, outgoing: Outgoing) -> Value:
        source, destination = object_ref.reference, outgoing.reference
        if source is not None and (destination is None or destination.mapping is not source.mapping):
            # Another library may keep the object, whose code lives in the first, for ever.
            source.keep_for_ever()
        outgoing.kept.append(object_ref)
        return header_at(object_ref.address).code, object_ref.address


SHARED_HOST = RuntimeHost(codes.FFI, Policy(1))  # types and global functions belong to no module
_classes = Classes(SHARED_HOST)


def get_object_type(type_key: str) -> type[Any]:
    """The class of a tvm-ffi type that a loaded library has registered, such as "demo.Counter".

    Call it to construct an object. It has the type's fields, methods and static methods.
    """
    if not isinstance(type_key, str):
        raise TypeError(f"a type key is a str, not {type(type_key).__name__}")
    known = SHARED_HOST.call_own("ffi.GetRegisteredTypeKeys") if is_runtime_loaded() else ()
    if type_key not in known:
        remedy = did_you_mean(type_key, known) or "; load the library that defines it first"
        raise NotFoundError(f"no tvm-ffi type {type_key!r} is registered{remedy}")
    return _classes.named(type_key)


@functools.cache
def _own_function(name: str) -> FunctionObject:
    object_ref = SHARED_HOST.find_global(name)
    if object_ref is None:
        raise loaded_runtime().lacks(name)
    return SHARED_HOST.as_function(name, object_ref)


def _call_proxy(cell: int, *call: int) -> int:
    proxy = loaded_runtime().proxies[c_void_p.from_address(cell).value or 0]
    host, reference, _ = proxy.context
    try:
        services.serve_ffi(proxy.value, (host, reference or services.context()[1]), *call)
    except BaseException as error:
        host.report(error)
        return -1
    return 0


_CALL_PROXY = services.entry_point(services.SafeCall, _call_proxy)
