"""The host of a library that links libtvm_ffi: counts, errors and calls go through that runtime."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from ctypes import c_void_p
from typing import Any

from pyrtmod.arrays import loans
from pyrtmod.arrays.staging import Policy
from pyrtmod.dso.mappings import LibraryReference
from pyrtmod.function import Function
from pyrtmod.process.call_state import thread
from pyrtmod.process.signals import is_interruption
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.codec import ObjectReference, Outgoing
from pyrtmod.tvm.conventions import byte_array
from pyrtmod.tvm.ffi.runtime import Runtime, loaded_runtime
from pyrtmod.tvm.host import Host
from pyrtmod.tvm.kernel import Kernel

Value = tuple[int, int]


class FunctionObject(Function):
    """A function of the runtime, which is passed back as itself."""

    def __init__(self, kernel: Kernel, object_ref: ObjectReference) -> None:
        super().__init__(kernel.name, kernel.call, kernel.bind, policy=kernel.host.policy)
        self.object_ref = object_ref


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
        if thread.scope is not None and (is_interruption(error) or not isinstance(error, Exception)):
            thread.scope.fail(error)
        self.runtime.set_error(error)

    def take_error(self) -> BaseException | None:
        error, thread.reported = thread.reported, None
        return self.runtime.take_error() or error

    def hand_over(self, value: Value, outgoing: Outgoing) -> Value:
        owned = codes.Result()
        self.runtime.call("TVMFFIAnyViewToOwnedAny", codes.Result(*value), owned)
        return owned[0], owned[1]

    def as_owned(self, value: Value, outgoing: Outgoing) -> Value:
        """With text as a string object, for a callee that takes no borrowed text."""
        return self.own(self.hand_over(value, outgoing), outgoing)

    def as_function(self, name: str, object_ref: ObjectReference) -> FunctionObject:
        entry = self.runtime.address("TVMFFIFunctionCall") or 0
        handle: Any = c_void_p(object_ref.address)
        handle.object_ref = object_ref  # so that a bound call keeps it too
        return FunctionObject(Kernel(self, name, entry, None, handle, object_ref.reference), object_ref)

    def find_global(self, name: str) -> ObjectReference | None:
        key = byte_array(name.encode("utf-8", "surrogateescape"))
        address = self.runtime.create("TVMFFIFunctionGetGlobal", key)
        return ObjectReference(self.release, address, None) if address else None

    def call_own(self, name: str, *arguments: Any) -> Any:
        """Call one of the runtime's own global functions."""
        return self.as_function(name, _own_function(name))(*arguments)

    def call_encoded(self, function: str | int, values: Iterable[Value]) -> Value:
        """Call one of the runtime's own functions on values that are encoded already."""
        if isinstance(function, str):
            function = _own_function(function).address
        frame, result = codes.FFI.frame(list(values)), codes.Result()
        self.runtime.call("TVMFFIFunctionCall", c_void_p(function), *frame, result)
        return result[0], result[1]

    def own(self, value: Value, outgoing: Outgoing) -> Value:
        """Have `outgoing` release the count that comes with `value`."""
        if value[0] & codes.CODE_MASK >= codes.OBJECT:
            outgoing.kept.append(ObjectReference(self.release, value[1], None))
        return value


@functools.cache
def _own_function(name: str) -> ObjectReference:
    object_ref = RuntimeHost(codes.FFI, Policy(1)).find_global(name)
    if object_ref is None:
        raise loaded_runtime().lacks(name)
    return object_ref
