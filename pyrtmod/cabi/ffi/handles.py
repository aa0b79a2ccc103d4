"""Handles of C pointers, and the C functions that release them."""

from __future__ import annotations

import ctypes
from _weakref import ref
from functools import partial
from itertools import repeat, starmap

from pyrtmod.cabi.ffi.ctypes_types import CTYPES_DATA
from pyrtmod.cabi.ffi.pointer_objects import RecordPointer, TextPointer, is_special, pointer_at
from pyrtmod.cabi.ffi.targets import accepts_type
from pyrtmod.cabi.types.base import VOID
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Integer
from pyrtmod.process.failures import invoke
from pyrtmod.process.signals import finish
from pyrtmod.resources.handle import Handle, local_address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.dso.mappings import LibraryReference, Mapping

# Shared while handles are alive, so that `release_all` finds one owner for them.
_releasers: dict[tuple[int, int], ref[Releaser]] = {}


class ReleaseFunction:
    """The C function at `address`. If it `takes_reference`, it wants a pointer to the pointer."""

    def __init__(self, name: str, address: int, takes_reference: bool = False, keeps: object = None) -> None:
        self.name = name
        self.address = address
        self.takes_reference = takes_reference
        self.keeps = keeps  # the code at that address, if Python owns it


def takes_reference(name: str, signature: Signature | None, pointer: Pointer) -> bool:
    """Whether the function `name` wants the address of a `pointer` that it frees, as `av_frame_free` does.

    Raises TypeError if it cannot free one. Without a `signature`, it is taken to want the pointer.
    """
    if signature is None:
        return False
    if reason := signature.why_not_callable():
        raise TypeError(f"release={name!r} cannot be called: {reason}")
    if len(signature.parameters) == 1 and not isinstance(signature.result.type, Record):
        taken = signature.parameters[0].type
        if isinstance(taken, Integer) and taken.size == pointer.size:
            return False
        if isinstance(taken, Pointer):
            is_void = pointer.target is VOID
            if isinstance(taken.target, Pointer) and (is_void or accepts_type(taken.target, pointer)):
                return not (isinstance(pointer.target, Pointer) and accepts_type(taken.target, pointer.target))
            if is_void or accepts_type(taken.target, pointer.target):
                return False
    raise TypeError(f"release={name!r} must take just a {pointer}, or a pointer to one, but it is {signature}")


class Releaser:
    """The owner of the handles that one C function frees. It keeps that function mapped."""

    def __init__(self, reference: LibraryReference, function: ReleaseFunction) -> None:
        self.reference = reference
        self.function = function
        # With no Python code before `finish`, no signal can come between a handle's end and the call.
        free = ctypes.CFUNCTYPE(None)(function.address)
        self.release = partial(finish, _release_each, reference.mapping, free, function.takes_reference)

    def __repr__(self) -> str:
        return f"{self.function.name}() in {self.reference.path}"


def _release_each(mapping: Mapping, free: Any, takes_reference: bool, addresses: list[int | None]) -> None:
    """Each address leaves the list and is freed in one step. A stopped library is not called."""
    if mapping.stop_cause:
        return
    pointers: Any = map(ctypes.c_void_p, filter(None, map(addresses.pop, repeat(0, len(addresses)))))
    invoke(list, [map(free, map(ctypes.byref, pointers) if takes_reference else pointers)])


def releaser_for(reference: LibraryReference, function: ReleaseFunction) -> Releaser:
    key = id(reference), function.address
    known = _releasers.get(key)
    if not (releaser := known and known()) or releaser.function.takes_reference != function.takes_reference:
        releaser = Releaser(reference, function)
        # A callback written in Python, as WeakValueDictionary's is, would swallow Ctrl-C.
        _releasers[key] = ref(releaser, partial(_releasers.pop, key))
    return releaser


class PointerHandle(Handle):
    """Owns a C pointer, its `value`, until `close()`, the end of a `with` block, or collection.

    It has the pointer's elements, fields, text and arithmetic, and equals it.
    Where a field's name is taken, as `value`
    and `read` are, write `handle[0].value`.
    """

    __slots__ = ()
    __iter__ = None  # a pointer has no end

    @property
    def value(self) -> Any:
        address, pointer = super().value, self.__resource__.argument
        return pointer if isinstance(pointer, ctypes._Pointer) else address

    def __int__(self) -> int:
        return local_address(self)

    def __eq__(self, other: object) -> Any:
        """Once it is closed, it equals only itself."""
        if self.closed or self is other:
            return self is other
        if isinstance(other, PointerHandle):
            return not other.closed and int(self) == int(other)
        is_text = isinstance(other, (bytes, bytearray, str))
        return self.value == other if is_text or isinstance(other, (int, ctypes._Pointer)) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.__resource__.value)

    def __add__(self, count: int) -> Any:
        return _kept_by(self, _pointer_of(self) + count)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return _kept_by(self, _pointer_of(self) - (_pointer_of(other) if isinstance(other, PointerHandle) else other))

    def __rsub__(self, other: Any) -> Any:
        return other - _pointer_of(self) if isinstance(other, ctypes._Pointer) else NotImplemented

    def __bytes__(self) -> bytes:
        if not isinstance(pointer := self.value, TextPointer):
            raise TypeError("the handle does not point to text; read(size) gives its bytes")
        return bytes(pointer)

    def __dir__(self) -> list[str]:
        pointer = self.__resource__.argument
        return [*super().__dir__(), *(pointer.__target__.field_names() if isinstance(pointer, RecordPointer) else ())]

    def __getitem__(self, index: Any) -> Any:
        return _kept_by(self, _pointer_of(self)[_within(self, index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        _pointer_of(self)[_within(self, index)] = value

    def __getattr__(self, name: str) -> Any:
        pointer = self.__resource__.argument
        if name == "decode" and isinstance(pointer, TextPointer):
            return partial(_decode, self)
        if is_special(name) or not isinstance(pointer, RecordPointer):
            raise AttributeError(f"the handle has no attribute {name!r}")
        return _kept_by(self, getattr(self.value, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if is_special(name):
            super().__setattr__(name, value)
        elif hasattr(Handle, name):
            raise AttributeError(f"{name!r} is the handle's own; for a field of that name, set handle[0].{name}")
        elif isinstance(pointer := self.value, RecordPointer):
            setattr(pointer, name, value)
        else:
            raise AttributeError(f"the handle has no attribute {name!r}")


def _pointer_of(handle: PointerHandle) -> Any:
    if isinstance(pointer := handle.value, int):
        raise TypeError("the handle's pointer has no type; mod.cast() gives it one")
    return pointer


def _decode(handle: PointerHandle, *arguments: str, **keywords: str) -> Any:
    """It takes the handle, since a method of the pointer would not keep that alive."""
    return handle.value.decode(*arguments, **keywords)


def _within(handle: PointerHandle, index: Any) -> Any:
    """Raises IndexError for what lies outside the memory that was allocated, if its size is known."""
    if (size := handle.__resource__.size) is not None and (step := ctypes.sizeof(_pointer_of(handle)._type_)):
        first, end = (index.start or 0, index.stop or 0) if isinstance(index, slice) else (index, index + 1)
        if first < 0 or end > size // step:
            raise IndexError(f"the handle has room for {size // step} elements")
    return index


def _kept_by(handle: Handle, part: Any) -> Any:
    """A view of a handle's memory keeps the handle from being collected."""
    if isinstance(part, CTYPES_DATA):
        vars(part)["__handle__"] = handle
    return part


def own(address: int, pointer_class: Any, releaser: Releaser, size: int | None = None) -> PointerHandle:
    return _completed(PointerHandle(address, releaser), pointer_class, size)


def call_for_handle(
    native: Callable[..., Any], arguments: Sequence[Any], pointer_class: Any, releaser: Releaser, size: int | None
) -> PointerHandle | None:
    """Call `native`, which returns an address or None."""
    handle = PointerHandle(None, releaser)
    # Only built-ins run from the call until the handle has the address, so Ctrl-C cannot leak it.
    invoke(next, [map(partial(setattr, handle.__resource__, "value"), starmap(native, [arguments]))])
    return _completed(handle, pointer_class, size) if handle.__resource__.value else None


def _completed(handle: PointerHandle, pointer_class: Any, size: int | None) -> PointerHandle:
    resource = handle.__resource__
    resource.argument, resource.size = pointer_at(pointer_class or ctypes.c_void_p, resource.value), size
    resource.kind = pointer_class, resource.owner.function.address, size is None
    return handle
