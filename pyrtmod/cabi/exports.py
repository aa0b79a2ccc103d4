"""A loaded library's functions and variables, as its declarations describe them."""

from __future__ import annotations

from pyrtmod.cabi.ffi.calls import make_function
from pyrtmod.cabi.ffi.casts import memory_behind
from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.ctypes_types import POINTERS, VOID_POINTER, type_of_class
from pyrtmod.cabi.ffi.handles import ReleaseFunction, own, releaser_for, takes_reference
from pyrtmod.cabi.ffi.pointer_objects import is_marker
from pyrtmod.cabi.ffi.text import CString
from pyrtmod.cabi.ffi.variables import Variable
from pyrtmod.cabi.symbol_table import Export, Unusable
from pyrtmod.cabi.types.base import VOID
from pyrtmod.cabi.types.functions import Parameter, Signature
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.scalars import Number
from pyrtmod.dso.own_symbols import address_in_use
from pyrtmod.errors import ARGUMENT_ERRORS, NotFoundError, in_context
from pyrtmod.resources.handle import Handle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.cabi.ffi.declaration import Declaration
    from pyrtmod.cabi.ffi.function import NativeFunction
    from pyrtmod.dso.library import LibraryHandle

    # Asked each time that a handle is made, since a variable may hold another function by then.
    FindRelease = Callable[[], ReleaseFunction]

# These ask no other allocator, so their memory goes to the `free` that lies beside them.
_ALLOCATORS = {"malloc", "calloc", "realloc", "aligned_alloc", "memalign", "valloc", "pvalloc"}


def function_at(
    library_handle: LibraryHandle, declaration: Declaration, address: object, find_release: FindRelease | None
) -> NativeFunction:
    """`address` is anything that a user may give for one."""
    try:
        number = conversion_of(VOID_POINTER).check(address)
    except ARGUMENT_ERRORS as error:
        raise in_context(error, "declare(): address") from None
    if not number:
        raise ValueError("declare(): address is NULL, so there is no function to call")
    if is_marker(number):
        raise ValueError(f"{number:#x} is not the address of a function")
    function = make_function(library_handle, declaration, number, find_release)
    vars(function)["pointer"] = address  # it may own the code, as a ctypes callback does
    return function


def variable_in(library_handle: LibraryHandle, export: Export, address: int | None = None) -> Variable:
    """The one that the library's own code uses by that name, unless it is translated and has an `address`."""
    reference = library_handle.opened()
    address = address or address_in_use(reference.mapping, export.symbol)  # each time: it may be thread-local
    if not address:
        raise NotFoundError(f"{reference.path} has no variable {export.symbol!r}")
    try:
        variable = reference.kept.get((export, address)) or Variable(export.type, address, library_handle, export.const)
    except ValueError as error:
        raise Unusable(f"{export.source.where}: {export.symbol} cannot be used: {error}") from None
    if not isinstance(export.type, Number):
        library_handle.pin()  # addresses come out of it
        reference.kept[export, address] = variable  # and it keeps alive what is assigned to it
    return variable


def release_by_symbol(
    library_handle: LibraryHandle, symbol: str, signature: Signature | None, pointer: Pointer, producer: str
) -> FindRelease:
    """The exported function that frees the `pointer` which the function `producer` returns."""
    reference = library_handle.opened()
    address = reference.find_symbol(symbol) if producer in _ALLOCATORS else address_in_use(reference.mapping, symbol)
    if not address:
        raise NotFoundError(f"{reference.path} has no function {symbol!r} to use for release=")
    function = ReleaseFunction(symbol, address, takes_reference(symbol, signature, pointer))
    return lambda: function


def release_by_value(name: str, read: Callable[[], Any], signature: Signature, pointer: Pointer) -> FindRelease:
    """Whichever function `read` gives, such as that of the variable `xmlFree`."""
    by_reference = takes_reference(name, signature, pointer)

    def find() -> ReleaseFunction:
        if is_marker((memory := conversion_of(Pointer(signature)).memory_of(function := read())).address):
            raise ValueError(f"release={name!r} does not point to a function")
        return ReleaseFunction(name, memory.address, by_reference, (function, memory.owner))

    return find


def release_by_macro(name: str, macro: Callable[[Any], Any], pointer: Pointer) -> FindRelease:
    signature = Signature(Parameter(VOID), [Parameter(VOID_POINTER if pointer.is_text else pointer)])
    return release_by_value(name, lambda: macro, signature, pointer)


def type_to_own(pointer: object) -> Pointer:
    """Raises TypeError unless it is a pointer that nothing owns yet."""
    if isinstance(pointer, Handle):
        raise TypeError("own(): the Handle has an owner already; detach() gives its pointer")
    typed = pointer._as_parameter_ if isinstance(pointer, CString) else pointer
    if typed is None or type(typed) is int:
        return VOID_POINTER
    if isinstance(typed, POINTERS) and isinstance(found := type_of_class(type(typed)), Pointer):
        if isinstance(typed._objects, bytes):
            raise TypeError("own(): the pointer is to Python's own memory")
        return Pointer(found.target) if found.is_text else found
    raise TypeError(f"own() takes a pointer, not {type(pointer).__name__}")


def handle_for(library_handle: LibraryHandle, pointer: object, find_release: FindRelease) -> Handle | None:
    """It has its own copy of the pointer, so an out-parameter can be filled again."""
    if not (address := memory_behind(pointer).address):
        return None
    releaser = releaser_for(library_handle.opened(), find_release())
    return own(address, conversion_of(type_to_own(pointer)).pointer_class, releaser)
