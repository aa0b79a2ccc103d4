"""Call a C function: convert the arguments, see to what they need meanwhile, call, and finish the result."""

from __future__ import annotations

import ctypes
import functools
from _weakref import ref
from types import SimpleNamespace

from pyrtmod.arrays import loans
from pyrtmod.cabi.ffi.arguments import Arguments
from pyrtmod.cabi.ffi.callbacks import Hold
from pyrtmod.cabi.ffi.ctypes_types import FUNCTION_POINTER
from pyrtmod.cabi.ffi.fast_call import FastCall
from pyrtmod.cabi.ffi.fast_variadic import FastVariadic
from pyrtmod.cabi.ffi.function import NativeFunction
from pyrtmod.cabi.ffi.handles import PointerHandle, ReleaseFunction, Releaser, call_for_handle, releaser_for
from pyrtmod.cabi.ffi.memory import gives_addresses
from pyrtmod.cabi.ffi.pointers import PointerConversion
from pyrtmod.cabi.ffi.prototypes import Prototype
from pyrtmod.cabi.ffi.registers import record_in_last_register
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.dso.library import LibraryHandle
from pyrtmod.dso.mappings import LibraryReference, Mapping
from pyrtmod.errors import ClosedError, in_context
from pyrtmod.process.call_state import CallScope
from pyrtmod.process.failures import failed, invoke, raise_failure
from pyrtmod.process.threads import in_subinterpreter
from pyrtmod.resources.handle import InUse, owner_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any


# As one of `argtypes`, it leaves the argument as it is.
_CONVERTED: Any = SimpleNamespace(from_param=lambda value: value)
_NO_LIBRARY = "<function pointer>"


def make_function(
    library_handle: LibraryHandle | None,
    prototype: Prototype,
    address: int,
    find_release: Callable[[], ReleaseFunction] | None = None,
) -> NativeFunction:
    """`find_release` gives what frees a result, if the prototype has a `release`."""
    caller = Caller(library_handle or _unknown_library(), prototype, address, find_release)
    function = NativeFunction(prototype.name, caller.call, caller.bind, prototype)
    caller.function = ref(function)
    if prototype.signature.variadic and not in_subinterpreter:
        fast = FastVariadic(prototype, caller.library_handle, caller.native, caller.call, caller.call_for_handle)
        caller.fast_variadic = ref(fast)
        function.use(fast.call)
    return function.at(address, prototype.signature, caller.library_handle)


@functools.cache
def _unknown_library() -> LibraryHandle:
    """It is never closed."""
    reference = LibraryReference(Mapping(_NO_LIBRARY, None), _NO_LIBRARY)
    return LibraryHandle(_NO_LIBRARY, lambda: reference)


class Caller:
    """Makes the calls of one function, whose code is `native`."""

    function: Callable[[], NativeFunction | None]  # weak, or dropping it would wait for the cycle collector
    fast_variadic: ref[FastVariadic] | None = None

    def __init__(
        self,
        library_handle: LibraryHandle,
        prototype: Prototype,
        address: int,
        find_release: Callable[[], ReleaseFunction] | None,
    ) -> None:
        self.library_handle = library_handle
        self.prototype = prototype
        self._address = address
        self._find_release = find_release
        self._result = result = prototype.conversions.result
        # No argtypes: every argument arrives converted, and ctypes would only do it again.
        returned = ctypes.c_void_p if find_release else result.raw_class
        self.native: Any = ctypes.CFUNCTYPE(returned, use_errno=True)(address)
        if prototype.signature.variadic:  # some processors pass the fixed ones differently
            self.native.argtypes = [_CONVERTED] * len(prototype.parameters)
        is_copied_text = isinstance(result, PointerConversion) and result.gives_text and result.type.const
        gives_address = prototype.result.holds_pointers() and not (find_release or is_copied_text)
        self._gives_addresses = gives_address or any(map(_may_give_addresses, prototype.parameters))
        is_split = record_in_last_register(prototype.parameters, prototype.result) is not None
        is_regular = not (prototype.signature.variadic or is_split or in_subinterpreter)
        self._fast_call = FastCall(prototype, library_handle, self.native) if is_regular else None

    def call(self, *values: Any) -> Any:
        reference = self.library_handle.reference or self.library_handle.acquire()
        if len(values) == 1 and self._releases_by_reference(values[0]):
            values = (ctypes.byref(ctypes.c_void_p(int(values[0].detach()))),)
        arguments = self._convert(reference, values)
        self.learn(arguments, values)
        return self._run(reference, arguments)

    def bind(self, *values: Any) -> Callable[[], Any]:
        library_handle, native, result = self.library_handle, self.native, self._result
        arguments = self._convert(library_handle.acquire(), values, are_kept=True)
        needs_care = any(memory.handle or memory.loan or memory.callback for memory in arguments.memories.values())
        if needs_care or self._find_release or self.prototype.errno or result.reading != "{raw}" or in_subinterpreter:
            return lambda: self._run(library_handle.reference or library_handle.acquire(), arguments)
        converted = self.for_native(arguments)

        def bound() -> Any:
            _kept = library_handle.reference or library_handle.acquire(), arguments
            try:
                return native(*converted)
            finally:
                if failed:
                    raise_failure()

        return bound

    def _convert(self, reference: LibraryReference, values: Sequence[Any], are_kept: bool = False) -> Arguments:
        """The library also keeps the callbacks among them, and is pinned if an address may come out of it."""
        arguments = Arguments(self.prototype, values, are_kept)
        must_pin = self._gives_addresses
        for position, memory in arguments.memories.items():
            pointer: Any = arguments.conversions[position].type
            must_pin = must_pin or gives_addresses(pointer, memory)
            if isinstance(memory.owner, (Hold, FUNCTION_POINTER)):
                code = getattr(memory.owner, "hold", memory.owner)  # which all instances for one function share
                reference.keep_callback(id(code), code)
        if must_pin:
            self.library_handle.pin()
        return arguments

    def for_native(self, arguments: Arguments) -> list[Any]:
        return arguments.for_ctypes()

    def learn(self, arguments: Arguments, values: Sequence[Any]) -> None:
        """Give the function a fast path for such arguments, if there is one."""
        has_callback = any(memory.callback for memory in arguments.memories.values())
        are_direct = all(taken is value for taken, value in zip(arguments.taken, values, strict=True))
        if has_callback or not are_direct or any(map(self._is_released_here, values)):
            return
        if self.fast_variadic and (fast_variadic := self.fast_variadic()):
            fast_variadic.learn(arguments, values)
        elif self._fast_call and self._fast_call.learn(values) and (function := self.function()):
            function.use(self._fast_call.write(self.call, self.call_for_handle))

    def _is_released_here(self, value: Any) -> bool:
        """Whether it is a handle that is given by hand to its own release function."""
        owner = owner_of(value) if isinstance(value, PointerHandle) else None
        return isinstance(owner, Releaser) and self.is_at(owner.function.address)

    def is_at(self, address: int) -> bool:
        return address == self._address

    def _releases_by_reference(self, value: Any) -> bool:
        owner: Any = self._is_released_here(value) and owner_of(value)
        return bool(owner and owner.function.takes_reference)

    def _run(self, reference: LibraryReference, arguments: Arguments) -> Any:
        memories = arguments.memories
        try:
            with InUse() as in_use:
                for position, memory in memories.items():
                    try:
                        if memory.handle is not None:
                            in_use.add(memory.handle)
                    except ClosedError as error:
                        raise in_context(error, self.prototype.label(position)) from None
                callbacks = [memory.callback for memory in memories.values() if memory.callback]
                if not callbacks and not in_subinterpreter:
                    return self._invoke(reference, arguments)
                # For a callback that cannot see this call's frame, as on a thread of the library's.
                with CallScope() as scope:
                    for entry_point in callbacks:
                        entry_point.latest = scope
                    result = self._invoke(reference, arguments)
                    if scope.error is not None:
                        raise scope.error
                    return result
        finally:
            loans.collect()

    def _invoke(self, reference: LibraryReference, arguments: Arguments) -> Any:
        if arguments.taken and self._is_released_here(arguments.taken[0]):
            arguments.taken[0].detach()  # or it would be released a second time
        converted = self.for_native(arguments)
        if self._find_release:
            return self.call_for_handle(reference, converted, arguments.taken)
        if self.prototype.errno:
            ctypes.set_errno(0)
        return self._result.from_c(invoke(self.native, converted), self.library_handle)

    def call_for_handle(self, reference: LibraryReference, converted: Sequence[Any], values: Sequence[Any]) -> Any:
        assert self._find_release
        releaser, factors = releaser_for(reference, self._find_release()), self.prototype.signature.alloc_size
        size = self.prototype.conversions.count_for(factors, values) if factors else None
        if self.prototype.errno:
            ctypes.set_errno(0)
        return call_for_handle(self.native, converted, self._result.pointer_class, releaser, size)


def _may_give_addresses(parameter: CType) -> bool:
    """Whether Python may get an address by passing one of this type."""
    if not isinstance(parameter, Pointer):
        return False
    if isinstance(parameter.target, Signature):
        received = (own.type for own in parameter.target.parameters)
        return any(type.holds_pointers() for type in received)
    return not parameter.const and parameter.target.holds_pointers()
