"""Converting arrays, which exist only in memory. They are read as views, and set by copy."""

from __future__ import annotations

import ctypes
import functools
import operator
from _weakref import ref

from pyrtmod.cabi.ffi.conversion import Conversion
from pyrtmod.cabi.ffi.keep_alive import (
    ALLOCATOR_ALIGNMENT,
    allocate,
    copy_memory,
    end_of_memory,
    initialize,
    is_initializer,
    is_read_only,
    view_of,
)
from pyrtmod.cabi.ffi.pointer_objects import pointer_at, pointer_class
from pyrtmod.cabi.ffi.text import c_string_for
from pyrtmod.cabi.types.pointers import Array, Pointer
from pyrtmod.cabi.types.scalars import Character

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from pyrtmod.dso.library import LibraryHandle

_SHOWN_ELEMENTS = 8


def array_of(element: Conversion, length: int | None) -> Conversion:
    """The same one for as long as that is in use. An array without room is taken for a flexible one."""
    return sized_array_of(element, length) if length else FlexibleArrayConversion(element, length)


def sized_array_of(element: Conversion, length: int) -> ArrayConversion:
    key = "array", length
    known = element.derived.get(key)
    if not (array := known and known()):
        array = (_TextArrayConversion if isinstance(element.type, Character) else ArrayConversion)(element, length)
        element.derived[key] = ref(array, functools.partial(element.derived.pop, key))
    return array


def plain_array_class(element: Any, length: int) -> Any:
    """What `element * length` is to ctypes, even for a class that gives that another meaning."""
    return getattr(type(element), "plain_array", operator.mul)(element, length)


class ArrayConversion(Conversion):
    def __init__(self, element: Conversion, length: int) -> None:
        super().__init__(Array(element.type, length), element.conversion_of)
        self.element = element
        self.length = length

    @functools.cached_property
    def cls(self) -> Any:
        # Not `storage`, in which a pointer has no type: an array is checked as an argument too.
        element = self.element.element_class or (self.element.type.has_size and self.element.storage)
        if not element or not self.element.type.has_size:
            return None
        plain = plain_array_class(element, self.length)
        members = {"__conversion__": self, "__c_type__": self.type, "_type_": element, "_length_": self.length}
        return type(plain.__name__, (CheckedArray, plain), members)

    @functools.cached_property
    def storage(self) -> Any:
        return plain_array_class(self.element.storage, self.length)

    @functools.cached_property
    def pointer_offsets(self) -> Sequence[int]:
        size, inner = self.element.type.size, self.element.pointer_offsets
        return [index * size + at for at in inner for index in range(self.length)]

    def placed(self, library_handle: LibraryHandle | None, is_field: bool, is_swapped: bool = False) -> Conversion:
        return sized_array_of(self.element.placed(library_handle, is_field, is_swapped), self.length)

    def load(self, holder: Any, offset: int) -> Any:
        view = view_of(self.cls, holder, offset)
        if is_read_only(holder):
            view.__read_only__ = True
        return view

    def store(self, holder: Any, offset: int, value: Any) -> None:
        """As in C, the elements that are left out become zero. An error changes nothing."""
        staged, size = self.storage(), self.element.type.size
        if isinstance(value, self.storage) or type(value) is self.cls:
            staged = value
        elif is_initializer(value):
            initialize(staged, 0, value.__initialize__(self.type), self.pointer_offsets, value)
        elif (count := self.count_of(value)) > self.length:
            note = " (a str ends in a NUL)" if isinstance(value, str) else ""
            raise ValueError(f"expected at most {self.length} elements, not {count}{note}")
        elif (data := self._as_bytes(value)) is not None:
            ctypes.memmove(staged, data, len(data))
        else:
            for index, item in enumerate(value):
                self.element.assign(staged, index * size, item, f"element {index}")
        copy_memory(staged, holder, offset, self.type.size, self.pointer_offsets)

    def shown(self, holder: Any, offset: int) -> str:
        indices = range(min(self.length, _SHOWN_ELEMENTS))
        items = [self.element.shown(holder, offset + index * self.element.type.size) for index in indices]
        if self.length > _SHOWN_ELEMENTS:
            items.append("...")
        return f"[{', '.join(items)}]"

    def count_of(self, value: Any) -> int:
        """How many elements `value` takes."""
        if (data := self._as_bytes(value)) is not None:
            return len(data) // self.element.type.size
        is_sequence = hasattr(value, "__len__") and hasattr(value, "__getitem__")
        if not is_sequence or isinstance(value, (str, bytes, bytearray)) or hasattr(value, "keys"):
            raise TypeError(f"expected a sequence of {self.element.type}, not {type(value).__name__}")
        return len(value)

    def _as_bytes(self, value: Any) -> bytes | None:
        element = self.element.type
        if isinstance(value, str) and (element.is_byte or isinstance(element, Character)):
            return ctypes.string_at(*c_string_for(value, is_wide=not element.is_byte))
        is_bytes = isinstance(value, (bytes, bytearray)) or (isinstance(value, memoryview) and value.itemsize == 1)
        return bytes(value) if is_bytes and element.is_byte else None


class _TextArrayConversion(ArrayConversion):
    """As in ctypes, it is read up to its first NUL."""

    @functools.cached_property
    def cls(self) -> Any:
        return self.element.element_class * self.length

    @functools.cached_property
    def storage(self) -> Any:
        return self.cls

    def load(self, holder: Any, offset: int) -> Any:
        return self.cls.from_address(ctypes.addressof(holder) + offset).value

    def shown(self, holder: Any, offset: int) -> str:
        try:
            return repr(self.load(holder, offset))
        except ValueError:  # another member of a union is in use
            return super().shown(holder, offset)


class FlexibleArrayConversion(Conversion):
    """An array that takes the rest of its buffer. If that is unknown, it is read as a pointer."""

    def __init__(self, element: Conversion, length: int | None) -> None:
        super().__init__(Array(element.type, length), element.conversion_of)
        self.element = element
        self.empty = sized_array_of(element, 0)

    @property
    def cls(self) -> Any:
        return self.empty.cls

    @property
    def storage(self) -> Any:
        return self.empty.storage

    def placed(self, library_handle: LibraryHandle | None, is_field: bool, is_swapped: bool = False) -> Conversion:
        return FlexibleArrayConversion(self.element.placed(library_handle, is_field, is_swapped), None)

    def load(self, holder: Any, offset: int) -> Any:
        if (length := self.room(holder, offset)) is not None:
            return sized_array_of(self.element, length).load(holder, offset)
        const = is_read_only(holder)
        if self.element.element_class is None:
            return ctypes.addressof(holder) + offset
        if const not in self.derived:
            self.derived[const] = pointer_class(Pointer(self.element.type, const), self.element)
        return pointer_at(self.derived[const], ctypes.addressof(holder) + offset, holder)

    def store(self, holder: Any, offset: int, value: Any) -> None:
        """Only what is given is written, since the rest of the buffer may hold something else."""
        count, room = self.empty.count_of(value), self.room(holder, offset)
        if room is not None and count > room:
            raise ValueError(
                f"there is room for {room} elements, not {count}; "
                "give a flexible array its elements when constructing the structure"
            )
        sized_array_of(self.element, count).store(holder, offset, value)

    def shown(self, holder: Any, offset: int) -> str:
        length = self.room(holder, offset)
        return "[...]" if length is None else sized_array_of(self.element, length).shown(holder, offset)

    def room(self, holder: Any, offset: int) -> int | None:
        """How many elements it has, if Python knows."""
        if (end := end_of_memory(holder)) is None:
            return None
        return (end - ctypes.addressof(holder) - offset) // max(self.element.type.size, 1)


class CheckedArray:
    """Mixed into a ctypes array, whose elements then behave as fields do."""

    __conversion__: ArrayConversion

    def __new__(cls, *values: Any) -> Any:
        type = cls.__conversion__.type
        if type.alignment > ALLOCATOR_ALIGNMENT:
            return allocate(cls, type.size, type.alignment)
        return super().__new__(cls)

    def __init__(self, *values: Any) -> None:
        if len(values) == 1 and is_initializer(values[0]):
            self.__conversion__.store(self, 0, values[0])
        else:
            super().__init__(*values)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(self.__conversion__.length)[index]]
        return self.__conversion__.element.load(self, self._offset_of(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        if not isinstance(index, slice):
            self.__conversion__.element.assign(self, self._offset_of(index), value, f"element {index}")
            return
        indices = range(self.__conversion__.length)[index]
        if len(value) != len(indices):
            raise ValueError(f"expected {len(indices)} elements for the slice, not {len(value)}")
        for position, item in zip(indices, list(value), strict=True):
            self[position] = item

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self.__conversion__.length))

    def __copy__(self) -> Any:
        duplicate = type(self)()
        self.__conversion__.store(duplicate, 0, self)
        return duplicate

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __repr__(self) -> str:
        return f"<{self.__conversion__.type} {self.__conversion__.shown(self, 0)}>"

    def _offset_of(self, index: Any) -> int:
        array = self.__conversion__
        if not -array.length <= (position := operator.index(index)) < array.length:
            raise IndexError(f"index {position} is out of range for {array.type}")
        return position % array.length * array.element.type.size
