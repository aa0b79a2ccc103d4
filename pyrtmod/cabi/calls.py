"""Call a declared C function: convert and check the arguments, call, and finish the result."""

from __future__ import annotations

import ctypes
import functools
import weakref
from types import SimpleNamespace

from pyrtmod.arrays import loans
from pyrtmod.arrays.tensor import lend
from pyrtmod.binary.file_types import read_binary as read_with_symbols
from pyrtmod.cabi.callbacks import callback_for, guarded
from pyrtmod.cabi.declaration import Declaration, require_lengths
from pyrtmod.cabi.scope import Scope
from pyrtmod.cabi.types import Pointer, Signature
from pyrtmod.cabi.types.aggregates import Composite, spare_last_register
from pyrtmod.cabi.types.base import MACHINE
from pyrtmod.cabi.types.functions import NativeFunction
from pyrtmod.cabi.types.pointers import is_marker
from pyrtmod.dso.checks import examine
from pyrtmod.dso.library import LibraryHandle
from pyrtmod.dso.mappings import LibraryReference, Mapping
from pyrtmod.dso.systems import system
from pyrtmod.errors import ClosedError, NotFoundError, in_context
from pyrtmod.function import specialize
from pyrtmod.process.call_state import HeldSignals, thread
from pyrtmod.resources.handle import Handle, InUse, owner_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.arrays.tensor import Tensor
    from pyrtmod.cabi.callbacks import Callback
    from pyrtmod.cabi.types import CType
    from pyrtmod.cabi.types.pointers import Memory


# As one of `argtypes`, it leaves the argument as it is.
_CONVERTED: Any = SimpleNamespace(from_param=lambda value: value)
_NO_LIBRARY = "<function pointer>"
_TEMPLATE = """
def call({parameters}):
    reference = library_handle.reference{borrows}
    if reference is not None and not reference.mapping.calls_back{conditions}:
        return {result}
    return general({names})
"""
# These ask no other allocator, so their memory goes to the `free` that lies beside them.
_ALLOCATORS = {"malloc", "calloc", "realloc", "aligned_alloc", "memalign", "valloc", "pvalloc"}
# Shared while handles are alive, so that `release_all` finds one owner for them.
_releasers: dict[tuple[int, int], weakref.ref[_Releaser]] = {}


def make_function(
    library_handle: LibraryHandle, declaration: Declaration, address: int, is_pointer: bool = False
) -> NativeFunction:
    caller = _Caller(library_handle, declaration, address)
    call, doc = _with_fast_path(caller), declaration.doc
    function = NativeFunction(declaration.name, call, caller.bind, doc, declaration=declaration)
    return function.at(address, declaration.signature, library_handle, is_pointer)


def function_at(signature: Signature, address: int, library_handle: LibraryHandle | None) -> NativeFunction:
    """One that cannot be called can still be passed on, so only calling it is refused."""
    name, reason = f"function_at_{address:#x}", signature.why_not_callable()
    if not reason and not is_marker(address):
        declaration = Declaration(Scope(), signature, default_name=name)
        return make_function(library_handle or _unknown_library(), declaration, address, is_pointer=True)

    def refuse(*arguments: object) -> None:
        raise TypeError(f"{name} cannot be called: {reason or 'it is not an address'}")

    return NativeFunction(name, refuse).at(address, signature, None, is_pointer=True)


@functools.cache
def _unknown_library() -> LibraryHandle:
    """It is never closed, and may hold any callback."""
    reference = LibraryReference(Mapping(_NO_LIBRARY, None), _NO_LIBRARY, is_stale=False)
    reference.mapping.calls_back = True
    return LibraryHandle(_NO_LIBRARY, lambda: reference)


class Arguments:
    """The converted arguments of one call, and what must be kept or done for them."""

    def __init__(self, declaration: Declaration, reference: LibraryReference, values: tuple[Any, ...]) -> None:
        declaration.require_count(values)
        self.reference = reference
        self.converted: list[Any] = []
        self.kept: list[Memory] = []
        self._values = values  # one may own what its `_as_parameter_` points to
        self._memories: dict[int, Memory] = {}
        self.exposes_addresses = self.passes_records = False
        self.handles: list[tuple[int, Handle]] = []
        self.callbacks: list[Callback] = []
        self.to_lend: list[tuple[int, Tensor, bool]] = []
        try:
            taken = declaration.convert_each(values, self._add)
        finally:
            del self.reference  # a bound call must not keep a closed library mapped
        if self._memories:
            require_lengths(declaration, taken, self._memories)

    def _add(self, position: int, type: CType, value: Any) -> None:
        self.converted.append(type.to_c(value, self))
        if len(self.kept) > len(self._memories) and isinstance(type, Pointer):
            self._memories[position] = self.kept[-1]
            self.exposes_addresses |= type.exposes_through(self.kept[-1])

    def add_handle(self, handle: Handle) -> None:
        self.handles.append((len(self.converted), handle))

    def add_callback(self, signature: Signature, function: Callable[..., Any]) -> int:
        self.callbacks.append(callback_for(signature, function, self.reference))
        return self.callbacks[-1].address

    def add_code(self, code: object) -> None:
        self.reference.keep_callback(id(code), code)

    def add_loan(self, tensor: Tensor, versioned: bool) -> None:
        """Each run of a bound call lends it anew."""
        self.to_lend.append((len(self.converted), tensor, versioned))


class _Caller:
    def __init__(self, library_handle: LibraryHandle, declaration: Declaration, address: int) -> None:
        self.library_handle = library_handle
        self.declaration = declaration
        self.address = address
        result, release = declaration.result, declaration.release
        returned = ctypes.c_void_p if release else result.result_ctype()
        # No argtypes: every argument arrives converted, and ctypes would only do it again.
        self.native: Any = ctypes.CFUNCTYPE(returned, use_errno=declaration.errno)(address)
        if declaration.signature.variadic:  # some processors pass the fixed ones differently
            self.native.argtypes = [_CONVERTED] * len(declaration.parameters)
        self.must_pin = (result.exposes_as_result() and not release) or any(
            type.exposes_as_argument() for type in declaration.parameters
        )
        if release:
            self._free_address = _release_address(library_handle.acquire(), release, declaration.symbol)
            self._free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._free_address)

    def _convert(self, reference: LibraryReference, values: tuple[Any, ...]) -> Arguments:
        arguments = Arguments(self.declaration, reference, values)
        if self.must_pin or arguments.exposes_addresses:
            self.library_handle.pin()
            self.must_pin = False
        return arguments

    def call(self, *values: Any) -> Any:
        reference = self.library_handle.reference or self.library_handle.acquire()
        return self._run(reference, self._convert(reference, values))

    def bind(self, *values: Any) -> Callable[[], Any]:
        library_handle, native = self.library_handle, self.native
        arguments = self._convert(library_handle.acquire(), values)
        converted = arguments.converted
        is_plain = not (
            arguments.handles
            or arguments.to_lend
            or arguments.passes_records
            or self.declaration.errno
            or isinstance(self.declaration.result, (Pointer, Composite))
        )

        def bound() -> Any:
            reference = library_handle.reference or library_handle.acquire()
            if is_plain and not reference.mapping.calls_back:
                return native(*converted)
            return self._run(reference, arguments)

        return bound

    def _run(self, reference: LibraryReference, arguments: Arguments) -> Any:
        try:
            with InUse() as in_use:
                for index, handle in arguments.handles:
                    try:
                        in_use.add(handle)
                    except ClosedError as error:
                        raise in_context(error, self.declaration.label(index)) from None
                return guarded(reference, self._invoke, reference, arguments)
        finally:
            loans.collect()

    def _invoke(self, reference: LibraryReference, arguments: Arguments) -> Any:
        for callback in arguments.callbacks:
            callback.target.latest = thread.scope
        converted = list(arguments.converted)
        for _, handle in arguments.handles[:1]:
            # Given to its own release function by hand, it must not be released a second time.
            if isinstance(owner := owner_of(handle), _Releaser) and owner.address == self.address:
                handle.detach()
        for index, tensor, versioned in arguments.to_lend:
            converted[index] = ctypes.c_void_p(lend(tensor, versioned).address)
        if arguments.passes_records and MACHINE == "x86_64":
            converted = spare_last_register(converted, self.native.restype)
        if self.declaration.errno:
            ctypes.set_errno(0)
        if self.declaration.release:
            return self.call_for_handle(reference, *converted)
        return self.declaration.result.from_c(self.native(*converted), self.library_handle)

    def call_for_handle(self, reference: LibraryReference, *converted: Any) -> Handle | None:
        result, key = self.declaration.result, (id(reference), self._free_address)
        assert isinstance(result, Pointer)
        with HeldSignals():  # an interrupt before there is a Handle would leak the pointer
            if not (address := self.native(*converted)):
                return None
            known = _releasers.get(key)
            if not (owner := known and known()):
                owner = _Releaser(reference, self.declaration.release, self._free, self._free_address)
                # A callback written in Python, as WeakValueDictionary's is, would swallow Ctrl-C.
                _releasers[key] = weakref.ref(owner, functools.partial(_releasers.pop, key))
            return Handle(result.for_handle(address), owner)


def _with_fast_path(caller: _Caller) -> Callable[..., Any]:
    library_handle, declaration, general = caller.library_handle, caller.declaration, caller.call
    if declaration.errno or declaration.signature.variadic:
        return general
    types = {f"arg{index}": type for index, type in enumerate(declaration.parameters, 1)}
    steps = [step for name, type in types.items() if (step := type.fast_step(name))]
    if len(steps) < len(types):
        return general
    conditions = [condition for _, condition, _ in steps]
    conditions += _length_conditions(declaration, steps)
    if caller.must_pin:  # the first call does that, on the general path
        conditions.append("not caller.must_pin")
    names, arguments = ", ".join(types), ", ".join(argument for _, _, argument in steps)
    result = f"native({arguments})"
    if declaration.release:
        result = f"caller.call_for_handle(reference, {arguments})"
    elif declaration.result.converts_results:
        result = f"read({result}, library_handle)"
    elif issubclass(declaration.result.result_ctype() or object, ctypes._Pointer):
        result += " or None"
    source = _TEMPLATE.format(
        parameters=f"{names}, /" if names else "",
        conditions="".join(f" and {condition}" for condition in conditions),
        borrows="".join(borrow for borrow, _, _ in steps),
        result=result,
        names=names,
    )
    helpers = {f"as_{name}": type.fast_converter() for name, type in types.items()}
    helpers.update(byref=ctypes.byref, first_byte=ctypes.c_char.from_buffer)
    helpers.update(library_handle=library_handle, native=caller.native, general=general, caller=caller)
    helpers.update(read=declaration.result.from_c)
    call = specialize(source, helpers)
    call.__name__ = call.__qualname__ = declaration.name  # Python checks the count itself
    return call


def _length_conditions(declaration: Declaration, steps: list[tuple[str, str, str]]) -> list[str]:
    """That each counted buffer is long enough. A bare address has no length to check."""
    conditions = []
    for index, parameter in enumerate(declaration.signature.parameters):
        borrows = steps[index][0]
        if parameter.counted_by and borrows and isinstance(parameter.type, Pointer):
            name = f"arg{index + 1}"
            factors = [f"arg{factor + 1}" for factor in parameter.counted_by]
            size = f"len({name}) if type({name}) is bytes else memoryview({name}).nbytes"
            unit = parameter.type.row * parameter.type.element_size
            conditions.append(f"{' * '.join(factors)} * {unit} <= ({size})")
    return conditions


class _Releaser:
    """The owner of the handles that one C function frees. It keeps that function mapped."""

    def __init__(self, reference: LibraryReference, name: str | None, free: Any, address: int) -> None:
        self.reference = reference
        self.name = name
        self.address = address
        self._free = free

    def release(self, values: list[int]) -> None:
        guarded(self.reference, list, map(self._free, values))

    def __repr__(self) -> str:
        return f"{self.name}() in {self.reference.path}"


def _release_address(reference: LibraryReference, name: str, producer: str) -> int:
    """That of the function `name`, to free what the library's function `producer` returns."""
    own = reference.find_symbol(name)
    if not own:
        raise NotFoundError(f"{reference.path} has no function {name!r} to use for release=")
    # A global function, such as a preloaded allocator's, comes before a dependency's.
    rival = system.format == "ELF" and system.symbol(system.global_scope, name)
    if not rival or rival == own or reference.mapping.deepbind or producer in _ALLOCATORS:
        return own
    return own if _defines(reference.mapping.path, reference.mapping.signature, name) else rival


@functools.lru_cache
def _defines(path: str, build: object, name: str) -> bool:
    binary, _ = examine(path, read_with_symbols)
    defined = {symbol.name for symbol in binary.tables.exports()} if binary else set()
    # The C library has a `free`, and yet is built to let a replacement take over.
    return name in defined and "__libc_start_main" not in defined
