"""The codec's second provider: strings, containers, tensors and functions owned by libtvm_ffi."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import c_void_p
from typing import TYPE_CHECKING, Any

from pyrtmod.arrays import loans
from pyrtmod.arrays.dlpack import device_type_of, read_layout
from pyrtmod.arrays.dtypes import CPU
from pyrtmod.arrays.staging import Policy
from pyrtmod.arrays.tensor import Tensor, allocate, lend
from pyrtmod.dso.systems import system
from pyrtmod.errors import CallError, NotFoundError, did_you_mean
from pyrtmod.function import Function
from pyrtmod.guards import thread
from pyrtmod.tvm import callbacks, reflection
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.calls import Kernel
from pyrtmod.tvm.classes import Classes
from pyrtmod.tvm.codec import Host, Outgoing, Reference
from pyrtmod.tvm.containers import NativeContainer, NativeDict, NativeList
from pyrtmod.tvm.conventions import OBJECT_HEADER, byte_array, header_at, read_values
from pyrtmod.tvm.interrupts import InterruptibleScope
from pyrtmod.tvm.native_object import NativeObject, reference_of
from pyrtmod.tvm.runtime import Proxy, Runtime, is_runtime_loaded, loaded_runtime

if TYPE_CHECKING:
    from pyrtmod.dso.images import LibraryClaim
    from pyrtmod.tvm.conventions import Value

_KEY, _VALUE, _ADVANCE = range(3)  # the commands of a map's iterator
_pin = functools.cache(system.pin)


class FunctionObject(Function):
    """A function of the runtime, which is passed back as itself."""

    def __init__(self, kernel: Kernel, reference: Reference) -> None:
        super().__init__(kernel.name, kernel.call, kernel.bind, policy=kernel.host.policy)
        self.reference = reference


class RuntimeHost(Host):
    has_runtime = True

    @functools.cached_property
    def runtime(self) -> Runtime:
        return loaded_runtime()

    def retain(self, address: int) -> None:
        self.runtime.retain(address)

    @staticmethod
    def release(address: int, claim: LibraryClaim | None) -> None:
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
        if isinstance(tensor.owner, Reference):
            return self._pass_back(tensor.owner, outgoing)
        managed = lend(tensor, versioned=True)
        try:
            address = self.runtime.create(
                "TVMFFITensorFromDLPackVersioned", c_void_p(managed.address), 0, 0
            )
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
            return self._pass_back(value.reference, outgoing)
        if isinstance(value, Mapping):
            items = itertools.chain.from_iterable(value.items())
            return self._own(self.call_encoded("ffi.Map", map(outgoing.encode, items)), outgoing)
        if isinstance(value, (Sequence, range)):
            return self._own(self.call_encoded("ffi.Array", map(outgoing.encode, value)), outgoing)
        if callable(value):
            return self._own((codes.FUNCTION, self.wrap_callable(value, outgoing.claim)), outgoing)
        # The handle is the object's address, which is also how the tvm_ffi package reads it.
        address = self.runtime.create(
            "TVMFFIObjectCreateOpaque", c_void_p(id(value)), codes.PYTHON_OBJECT, None
        )
        self.retain(address)
        Proxy(self.runtime, address, value)
        return self._own((codes.PYTHON_OBJECT, address), outgoing)

    def wrap_callable(self, function: Callable[..., Any], claim: LibraryClaim | None) -> int:
        """An owned native function that calls `function`."""
        address = c_void_p()  # the function's `self`: where its own address is written
        pointer = ctypes.byref(address)
        self.runtime.call("TVMFFIFunctionCreate", pointer, c_void_p(_CALL_PROXY), None, pointer)
        assert address.value
        self.retain(address.value)
        Proxy(self.runtime, address.value, function, (self, claim, address))
        return address.value

    def hand_over(self, value: Value, outgoing: Outgoing) -> Value:
        owned = codes.Result()
        self.runtime.call("TVMFFIAnyViewToOwnedAny", codes.Result(*value), owned)
        return owned[0], owned[1]

    def as_owned(self, value: Value, outgoing: Outgoing) -> Value:
        """With text as a string object, for a callee that takes no borrowed text."""
        return self._own(self.hand_over(value, outgoing), outgoing)

    def decode_object(self, code: int, reference: Reference) -> Any:
        address, claim = reference.address, reference.claim
        content = address + OBJECT_HEADER
        if address in self.runtime.proxies:
            return self.runtime.proxies[address].value
        if claim is None and (deleter := header_at(address).deleter):
            _pin(deleter)  # no call says which library it came from, but its deleter does
        if code in (codes.ARRAY, codes.LIST):
            items = read_values(*codes.Result.from_address(content))
            values = tuple(self.decode(item, claim, owned=False) for item in items)
            return values if code == codes.ARRAY else NativeList(values).remember(reference)
        if code == codes.MAP:
            return self._decode_map("ffi.Map", code, reference)
        if code == codes.DICT:
            return NativeDict(self._decode_map("ffi.Dict", code, reference)).remember(reference)
        if code == codes.FUNCTION:
            return self.as_function("function", reference)
        if code == codes.PYTHON_OBJECT:
            return ctypes.cast(c_void_p.from_address(content), ctypes.py_object).value
        is_on_device = code == codes.TENSOR and device_type_of(content) != CPU
        if code in (codes.STR, codes.BYTES, codes.SHAPE, codes.TENSOR) and not is_on_device:
            return super().decode_object(code, reference)
        return _classes.wrap(code, reference)

    def as_function(self, name: str, reference: Reference) -> Function:
        entry = self.runtime.address("TVMFFIFunctionCall") or 0
        handle: Any = c_void_p(reference.address)
        handle.reference = reference  # so that a bound call keeps it too
        return FunctionObject(Kernel(self, name, entry, None, handle, reference.claim), reference)

    def find_global(self, name: str) -> Reference | None:
        address = self.runtime.global_function(name)
        return Reference(self.release, address, None) if address else None

    def _decode_map(self, prefix: str, code: int, reference: Reference) -> dict[Any, Any]:
        this = [(code, reference.address)]
        size = self.call_encoded(prefix + "Size", this)[1]
        iterator = Reference(
            self.release, self.call_encoded(prefix + "ForwardIterFunctor", this)[1], None
        )

        def command(number: int) -> Any:
            value = self.call_encoded(iterator.address, [(codes.INT, number)])
            return self.decode(value, reference.claim, owned=True)

        entries = {}
        for _ in range(size):
            key = command(_KEY)
            entries[key] = command(_VALUE)
            command(_ADVANCE)
        return entries

    def call_own(self, name: str) -> Any:
        return self.decode(self.call_encoded(name, ()), None, owned=True)

    def call_encoded(self, function: str | int, values: Iterable[Value]) -> Value:
        """Call one of the runtime's own functions on values that are encoded already."""
        address = _own_function(function) if isinstance(function, str) else function
        result = codes.Result()
        self.runtime.call(
            "TVMFFIFunctionCall", c_void_p(address), *codes.FFI.frame(list(values)), result
        )
        return result[0], result[1]

    def _own(self, value: Value, outgoing: Outgoing) -> Value:
        if value[0] & codes.CODE_MASK >= codes.OBJECT:
            outgoing.kept.append(Reference(self.release, value[1], None))
        return value

    def _pass_back(self, reference: Reference, outgoing: Outgoing) -> Value:
        source, destination = reference.claim, outgoing.claim
        if source is not None and (destination is None or destination.image is not source.image):
            # Another library may keep the object, whose code lives in the first, for ever.
            source.keep_for_ever()
        outgoing.kept.append(reference)
        return header_at(reference.address).code, reference.address


_shared_host = RuntimeHost(codes.FFI, Policy(1))  # a type belongs to no module
_classes = Classes(_shared_host)


def get_object_type(type_key: str) -> type[Any]:
    """The class of a tvm-ffi type that a loaded library has registered, such as "demo.Counter".

    Call it to construct an object. It has the type's fields, methods and static methods.
    """
    if not isinstance(type_key, str):
        raise TypeError(f"a type key is a str, not {type(type_key).__name__}")
    known = _shared_host.call_own("ffi.GetRegisteredTypeKeys") if is_runtime_loaded() else ()
    if type_key not in known:
        remedy = did_you_mean(type_key, known) or "; load the library that defines it first"
        raise NotFoundError(f"no tvm-ffi type {type_key!r} is registered{remedy}")
    code = ctypes.c_int32()
    loaded_runtime().call("TVMFFITypeKeyToIndex", byte_array(type_key.encode()), ctypes.byref(code))
    return _classes.class_of(reflection.type_info(code.value))


@functools.cache
def _own_function(name: str) -> int:
    address = loaded_runtime().global_function(name)
    if not address:
        raise CallError(f"{loaded_runtime().path} lacks {name}; upgrade apache-tvm-ffi")
    return address


def _call_proxy(cell: int, *call: int) -> int:
    proxy = loaded_runtime().proxies[c_void_p.from_address(cell).value or 0]
    host, claim, _ = proxy.context
    try:
        callbacks.serve_ffi(proxy.value, (host, claim or callbacks.context()[1]), *call)
    except BaseException as error:
        host.report(error)
        return -1
    return 0


def _allocate_output(prototype: int, out: int, context: int, set_error: int) -> int:
    try:
        _, shape, dtype, _ = read_layout(prototype, has_data=False)
        c_void_p.from_address(out).value = lend(allocate(shape, dtype), versioned=True).address
    except Exception as error:
        texts = (text.encode(errors="replace") for text in (type(error).__name__, str(error)))
        ctypes.CFUNCTYPE(None)(set_error)(c_void_p(context), *texts)
        return -1
    return 0


def offer_interrupts() -> None:
    """From now on, answer TVMFFIEnvCheckSignals. Every call pays a little for that."""
    RuntimeHost.scope_type = InterruptibleScope


def offer_allocator(runtime: Runtime) -> None:
    """Let C++ allocate its own outputs with TVMFFIEnvTensorAlloc, unless someone else does."""
    getter = runtime.address("TVMFFIEnvGetDLPackManagedTensorAllocator")
    if getter and not ctypes.CFUNCTYPE(c_void_p)(getter)():
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *[c_void_p] * 4)
        allocator = c_void_p(callbacks.entry_point(signature, _allocate_output))
        runtime.call("TVMFFIEnvSetDLPackManagedTensorAllocator", allocator, 1, None)


_CALL_PROXY = callbacks.entry_point(callbacks.SafeCall, _call_proxy)
