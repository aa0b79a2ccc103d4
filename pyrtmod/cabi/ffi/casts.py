"""C's cast, and a view of the memory behind a pointer."""

from __future__ import annotations

import ctypes
import operator

from pyrtmod.arrays.dtypes import plain_scalar
from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.ctypes_types import CTYPES_DATA, FUNCTION_POINTER, POINTERS, address_in, type_of_class
from pyrtmod.cabi.ffi.function import NativeFunction
from pyrtmod.cabi.ffi.keep_alive import Kept, window
from pyrtmod.cabi.ffi.memory import Memory
from pyrtmod.cabi.ffi.numbers import as_integer
from pyrtmod.cabi.ffi.pointer_objects import MAX_ADDRESS, is_marker, pointer_at
from pyrtmod.cabi.ffi.text import CString
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.pointers import Array, Pointer, innermost
from pyrtmod.cabi.types.scalars import Bool, Complex, Float, Integer
from pyrtmod.cabi.types.standard import CHAR, INTEGERS
from pyrtmod.errors import ARGUMENT_ERRORS, in_context, plural
from pyrtmod.resources.handle import Handle, RemoteOwner, owner_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.dso.library import LibraryHandle

_ANY_MEMORY, _TEXT = Pointer(VOID, const=True), Pointer(CHAR, const=True)
_VIEW_LETTERS = "bBhHiIlLqQfd?"


def memory_behind(value: Any) -> Memory:
    """What `value` points to, whatever its type. A text result is its address, and an int wraps as in C."""
    if isinstance(value, CString):
        value = value._as_parameter_
    elif isinstance(value := plain_scalar(value), int):
        value = int(value) & MAX_ADDRESS
    memory: Memory = conversion_of(_TEXT if isinstance(value, str) else _ANY_MEMORY).memory_of(value)
    return memory


def cast(type: CType, value: Any, library_handle: LibraryHandle | None = None) -> Any:
    """What C makes of `(type)value`. A pointer keeps alive the object whose memory it points to."""
    if type.is_function:
        type = Pointer(type)
    if isinstance(type, Pointer):
        return (
            _cast_to_function(type, value, library_handle) if type.target.is_function else _cast_to_pointer(type, value)
        )
    if isinstance(type, Integer):
        return _cast_to_integer(type, value)
    if isinstance(type, Float):
        return conversion_of(type).cls(conversion_of(Float("double", 8)).check(value)).value
    if isinstance(type, Complex):
        return conversion_of(type).check(value)
    raise TypeError(f"only numbers and pointers can be cast to, and {type} is neither")


def _cast_to_pointer(pointer: Pointer, value: Any) -> Any:
    memory = memory_behind(value)
    if memory.readonly and not pointer.const:
        raise TypeError(f"the data is read-only and {pointer} is not const; cast to const, or copy it to a bytearray")
    if (cls := conversion_of(pointer).pointer_class) is None:
        return memory.address or None
    return pointer_at(cls, memory.address, Kept(memory.owner, memory.address, memory.room or 0))


def _cast_to_function(pointer: Pointer, value: Any, library_handle: LibraryHandle | None) -> Any:
    conversion = conversion_of(pointer)
    if isinstance(value, NativeFunction):
        return conversion.function_at(int(value), value.library_handle)
    if isinstance(value, FUNCTION_POINTER):  # it still runs as what it was
        function = conversion.cls(address_in(value))
        vars(function).update(entry_point=getattr(value, "entry_point", None), hold=getattr(value, "hold", value))
        return function
    if callable(value):
        conversion.memory_of(value)  # which says why, if there can be no such callback
        return conversion.cls(value)
    return conversion.from_c(memory_behind(value).address, library_handle)


def _cast_to_integer(type: Integer, value: Any) -> int:
    number = plain_scalar(value)
    if number is None or isinstance(number, (*POINTERS, Handle, CString, NativeFunction)):
        number = memory_behind(number).address
    elif isinstance(number, ctypes._SimpleCData):
        number = number.value
    if isinstance(type, Bool):
        return bool(number)
    return type.wrapped(int(number) if isinstance(number, float) else as_integer(number, type))


def view(pointer: Any, count: int) -> memoryview:
    """A memoryview of the `count` elements that `pointer` points to, with no copy. NumPy takes it as it is.

    It is typed as the pointer is, and read-only for a pointer to const. For `void *` and `char *` it
    has bytes. It is valid only as long as C's memory is. Raises TypeError for what is no pointer, and
    ValueError for NULL or for more elements than are known to be there.

    >>> numbers = (ctypes.c_int * 3)(1, 2, 3)
    >>> view(ctypes.cast(numbers, ctypes.POINTER(ctypes.c_int)), 2).tolist()
    [1, 2]
    """
    try:
        return _view(pointer, operator.index(count))
    except ARGUMENT_ERRORS as error:
        raise in_context(error, "view()") from None


def _view(pointer: Any, count: int) -> memoryview:
    # A worker marks the pointers that it fills.
    if hasattr(pointer, "__issued__") or (isinstance(pointer, Handle) and isinstance(owner_of(pointer), RemoteOwner)):
        raise TypeError("the memory is in an isolated module's process; p[:n] or read() copies it")
    typed = pointer._as_parameter_ if isinstance(pointer, CString) else pointer
    typed = typed.value if isinstance(typed, Handle) else typed
    own = (
        type_of_class(type(typed)) if isinstance(typed, CTYPES_DATA) else Pointer(VOID) if type(typed) is int else None
    )
    if isinstance(own, Array):
        own = Pointer(own.element)
    if not isinstance(own, Pointer) or own.target.is_function:
        raise TypeError(f"expected a pointer to data, not {type(pointer).__name__}")
    if count < 0:
        raise ValueError(f"the count must not be negative: {count}")
    target = INTEGERS["unsigned char"] if own.target is VOID or own.target is CHAR else own.target
    memory, size = memory_behind(pointer), count * target.size
    if is_marker(memory.address) and count:
        raise ValueError("the pointer is NULL" if not memory.address else f"{memory.address:#x} is not an address")
    if (room := _room_of(typed, memory)) is not None and size > room:
        raise ValueError(f"there is room for {plural(room // target.size, 'element')}, not {count}")
    is_const = (
        pointer.is_const if isinstance(pointer, CString) else own.const and not isinstance(typed, ctypes.c_char_p)
    )
    typed_view = _typed(window(memory.address, size, pointer), target, count)
    return typed_view.toreadonly() if is_const or memory.readonly else typed_view


def _room_of(pointer: Any, memory: Memory) -> int | None:
    source = getattr(pointer, "__source__", None)
    if isinstance(source, Kept) and source.size and 0 <= memory.address - source.address <= source.size:
        return source.address + source.size - memory.address
    return memory.room


def _typed(memory: Any, target: CType, count: int) -> memoryview:
    """ctypes' own formats name a byte order, which a memoryview cannot index. So they are only for records."""
    element, shape, row = innermost(target), [count], target
    while isinstance(row, Array):
        shape, row = [*shape, row.length or 0], row.element
    cls = conversion_of(INTEGERS["uintptr_t"] if isinstance(element, Pointer) else element).storage
    letter: Any = getattr(cls, "_type_", None)
    if isinstance(letter, str) and letter in _VIEW_LETTERS:
        raw: Any = memoryview(memory).cast("B") if len(memory) else memoryview(bytearray())
        typed: memoryview = raw.cast(letter, shape) if len(memory) else raw.cast(letter)
        return typed
    return memoryview((conversion_of(target).storage * count).from_buffer(memory))
