"""The memory that a Python value stands for when it is given for a pointer."""

from __future__ import annotations

import ctypes

from pyrtmod.arrays.buffers import address_of
from pyrtmod.arrays.tensor import as_tensor, is_contiguous
from pyrtmod.cabi.ffi.ctypes_types import BY_REFERENCE, FUNCTION_POINTER, POINTERS, address_in, type_of_class
from pyrtmod.cabi.ffi.keep_alive import room_at
from pyrtmod.cabi.ffi.targets import accepts_buffer, accepts_dtype, accepts_type, takes_any_memory
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.pointers import Array, Pointer, innermost
from pyrtmod.cabi.types.records import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.resources.handle import Handle


class Memory:
    """`size` bytes that `owner` keeps at `address`. The size is None for a bare address.

    `room` is how far C may go from there, if that is known. It is further than `size` for an element
    of an array. The attributes below say what else a call must do about it.
    """

    handle: Handle | None = None  # to be in use meanwhile
    callback: Any = None  # the entry point that it is
    loan: Any = None  # a tensor to be lent anew for each call, and whether in the versioned struct
    is_terminated = False  # whether a NUL is known to follow it

    def __init__(self, address: int, size: int | None = None, owner: object = None, readonly: bool = False) -> None:
        self.address = address
        self.size = self.room = size
        self.owner = owner
        self.readonly = readonly


def memory_of_buffer(pointer: Pointer, value: Any, element_class: Any) -> Memory:
    """That of a buffer or a DLPack producer, never a copy. `element_class` is that of the innermost target."""
    target = pointer.target
    if isinstance(target, Record) and target.layout is None:
        origin = " from fopen" if target.name == "FILE" else ""
        raise TypeError(f"expected {pointer}{origin}, not {type(value).__name__}")
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError):
        view = None
    if view is not None and accepts_buffer(target, view, element_class):
        is_compact, has_rows = view.contiguous, view.c_contiguous
        memory = Memory(address_of(view), view.nbytes, value if isinstance(value, bytes) else view, view.readonly)
        whole: Any = view.obj
        memory.is_terminated = isinstance(whole, (bytes, bytearray)) and len(whole) == view.nbytes
    elif (tensor := as_tensor(value)) is None:
        raise TypeError(f"expected a buffer, an address or None, not {type(value).__name__}")
    elif not accepts_dtype(target, tensor.dtype):
        raise TypeError(f"expected elements of type {innermost(target).spelled(pointer.const)}, not {tensor.dtype}")
    else:
        is_compact, has_rows = is_contiguous(tensor), tensor.byte_strides is None
        memory = Memory(tensor.data_ptr, tensor.nbytes, tensor, tensor.readonly)
    if isinstance(target, Array) and not has_rows:
        raise ValueError(
            f"{pointer} has its rows one after another, and the array has not; "
            "numpy.ascontiguousarray() makes a copy that has"
        )
    if not is_compact:
        raise ValueError(
            "the array is not contiguous; numpy.ascontiguousarray() makes a copy that is, "
            "or numpy.asfortranarray() if C expects columns"
        )
    return memory


def memory_of_ctypes(pointer: Pointer, value: Any) -> Memory:
    """What a ctypes pointer points to, or else the object's own memory."""
    if isinstance(value, ctypes.py_object):
        raise TypeError("a py_object is ambiguous; pass ctypes.byref() of it, or id(object)")
    if isinstance(value, BY_REFERENCE):
        address, value = ctypes.cast(value, ctypes.c_void_p).value or 0, value._obj
    elif is_passed_as_it_is(pointer, value):
        require_pointer(pointer, value)
        return Memory(address_in(value), None, value, readonly=isinstance(value._objects, bytes))
    else:
        address = ctypes.addressof(value)
    given = innermost(type_of_class(type(value)))
    if not accepts_type(pointer.target, given):
        if isinstance(given, Pointer):
            raise mismatch(pointer, Pointer(given))
        expected = innermost(pointer.target).spelled(pointer.const)
        advice = _how_to_cast(pointer, "value") if isinstance(given, Record) else ""
        raise TypeError(f"expected elements of type {expected}, not {given}{_namesake(pointer.target, given)}{advice}")
    memory = Memory(address, ctypes.addressof(value) + ctypes.sizeof(value) - address, value)
    memory.room = room_at(address, value)
    return memory


def is_passed_as_it_is(pointer: Pointer, value: Any) -> bool:
    """Whether it is a pointer. As in ctypes, one that is given for a pointer to it is passed by reference."""
    if not isinstance(value, POINTERS):
        return False
    given = type_of_class(type(value))
    if takes_any_memory(pointer.target) or _depth_of(given) >= _depth_of(pointer):
        return True
    return not accepts_type(pointer.target, given)


def require_pointer(pointer: Pointer, value: Any) -> None:
    """Refuse a ctypes pointer to another type. A c_void_p points to any."""
    given = type_of_class(type(value))
    assert isinstance(given, Pointer)
    if not isinstance(value, ctypes.c_void_p) and not accepts_type(pointer.target, given.target):
        raise mismatch(pointer, given)


def mismatch(expected: Pointer, given: Pointer) -> TypeError:
    namesake = _namesake(expected.target, given.target)
    return TypeError(f"expected {expected}, not {given}{namesake}{_how_to_cast(expected, 'pointer')}")


def _how_to_cast(expected: Pointer, what: str) -> str:
    return f"; if that is meant, convert it with mod.cast({str(expected)!r}, {what})"


def _namesake(expected: CType, given: CType) -> str:
    return ", which has other members" if isinstance(given, Record) and given.name == expected.name else ""


def _depth_of(type: CType) -> int:
    """Its stars."""
    return 1 + _depth_of(innermost(type.target)) if isinstance(type, Pointer) else 0


def gives_addresses(pointer: Pointer, memory: Memory) -> bool:
    """Whether C may hand addresses to Python through it, though the type of the pointer does not say so."""
    if not isinstance(memory.owner, (ctypes.Structure, ctypes.Union, ctypes.Array, *POINTERS)):
        return False
    given: Any = type_of_class(type(memory.owner))
    if isinstance(memory.owner, FUNCTION_POINTER):
        return any(parameter.type.holds_pointers() for parameter in given.target.parameters)
    written = given if memory.size is not None else given.target
    return not pointer.const and bool(written.holds_pointers())


def terminated_copy(memory: Memory, element_size: int) -> Any:
    """A ctypes array with the same bytes and then a NUL."""
    content = ctypes.string_at(memory.address, -1 if memory.size is None else memory.size)
    return ctypes.create_string_buffer(content, len(content) + element_size)


def has_nul(memory: Memory, element_size: int) -> bool:
    """Whether C, reading it as a string, stops in time. Nothing is known against a bare address."""
    if memory.room is None or memory.is_terminated:
        return True
    if element_size == 1:
        return len((ctypes.c_char * memory.room).from_address(memory.address).value) < memory.room
    unit = ctypes.c_uint16 if element_size == 2 else ctypes.c_uint32
    return not all((unit * (memory.room // element_size)).from_address(memory.address))
