"""A value of any type, in a field or a variable. Aggregates are read as views, and set by copy."""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyrtmod.binary import relocated_names
from pyrtmod.cabi.scope import Export, Unusable
from pyrtmod.cabi.types import Array, Char, Complex, CType, Float, Integer, Pointer, Record, Unsupported
from pyrtmod.cabi.types.numbers import Character
from pyrtmod.dso.images import LibraryClaim
from pyrtmod.dso.library import Lease
from pyrtmod.dso.systems import system
from pyrtmod.errors import NotFoundError

from . import alignment_of, layout_of
from .access import (
    ALLOCATOR_ALIGNMENT,
    Access,
    ComplexAccess,
    PointerAccess,
    UnsupportedAccess,
    allocate,
    copy_memory,
    end_of_memory,
    view_of,
    window,
)

_SHOWN_ELEMENTS = 8


def access_for(type: CType, lease: Lease | None) -> Access:
    if isinstance(type, Array):
        element = access_for(type.element, lease)
        return array_access(element, type.length) if type.length else FlexibleAccess(element)
    if isinstance(type, Record):
        return RecordAccess(type)
    if isinstance(type, Pointer):
        return PointerAccess(type, lease)
    if isinstance(type, Complex):
        return ComplexAccess(type)
    return UnsupportedAccess(type) if isinstance(type, Unsupported) else Access(type)


def array_access(element: Access, length: int) -> ArrayAccess:
    return (TextAccess if isinstance(element.type, Character) else ArrayAccess)(element, length)


class RecordAccess(Access):
    @functools.cached_property
    def pointer_offsets(self) -> Sequence[int]:  # type: ignore[override]
        members = layout_of(self.type).members
        return sorted({p.offset + at for p in members for at in access_for(p.member.type, None).pointer_offsets})

    def get(self, holder: Any, offset: int) -> Any:
        return view_of(self.storage, holder, offset)

    def set(self, holder: Any, offset: int, value: Any) -> None:
        if isinstance(value, (tuple, list)):
            value = self.storage(*value)
        elif isinstance(value, Mapping):
            value = self.storage(**value)
        elif not isinstance(value, self.storage):
            expected = f"a {self.storage.__name__}, a tuple or a dict"
            raise TypeError(f"expected {expected}, not {type(value).__name__}")
        copy_memory(value, holder, offset, self.size, self.pointer_offsets)


class ArrayAccess(Access):
    def __init__(self, element: Access, length: int) -> None:
        super().__init__(Array(element.type, length))
        self.element = element
        self.length = length
        self.storage = ctypes_array(element.storage, length)

    @functools.cached_property
    def pointer_offsets(self) -> Sequence[int]:  # type: ignore[override]
        size, inner = self.element.size, self.element.pointer_offsets
        return [index * size + at for at in inner for index in range(self.length)]

    @functools.cached_property
    def checked_class(self) -> Any:
        # Not `storage`, in which a pointer has no type: an array is checked as an argument too.
        element = self.element.type.element_ctype() or self.element.storage
        if isinstance(self.element, ArrayAccess):
            element = self.element.checked_class
        plain = ctypes_array(element, self.length)
        namespace = {"__access__": self, "_type_": element, "_length_": self.length}
        return type(plain.__name__, (CheckedArray, plain), namespace)

    def get(self, holder: Any, offset: int) -> Any:
        return view_of(self.checked_class, holder, offset)

    def set(self, holder: Any, offset: int, value: Any) -> None:
        """As in C, the elements that are left out become zero. An error changes nothing."""
        staged = self.storage()
        if isinstance(value, self.storage) or type(value) is self.checked_class:
            staged = value
        elif (count := self.count_of(value)) > self.length:
            note = " (a str ends in a NUL)" if isinstance(self, TextAccess) else ""
            raise ValueError(f"expected at most {self.length} elements, not {count}{note}")
        elif (data := self._as_bytes(value)) is not None:
            ctypes.memmove(staged, data, len(data))
        else:
            for index, item in enumerate(value):
                self.element.assign(staged, index * self.element.size, item, f"element {index}")
        copy_memory(staged, holder, offset, self.size, self.pointer_offsets)

    def shown(self, holder: Any, offset: int) -> str:
        indices = range(min(self.length, _SHOWN_ELEMENTS))
        items = [self.element.shown(holder, offset + i * self.element.size) for i in indices]
        if self.length > _SHOWN_ELEMENTS:
            items.append("...")
        return f"[{', '.join(items)}]"

    def count_of(self, value: Any) -> int:
        """How many elements `value` takes."""
        if (data := self._as_bytes(value)) is not None:
            return len(data) // self.element.size
        is_sequence = hasattr(value, "__len__") and hasattr(value, "__getitem__")
        if not is_sequence or isinstance(value, (str, bytes, bytearray, Mapping)):
            raise TypeError(f"expected a sequence of {self.element.type}, not {type(value).__name__}")
        return len(value)

    def _as_bytes(self, value: Any) -> bytes | None:
        if isinstance(value, str) and isinstance(self.element.type, Character):
            return ctypes.string_at(*self.element.type.text_memory(value))
        is_bytes = isinstance(value, (bytes, bytearray)) or (isinstance(value, memoryview) and value.itemsize == 1)
        return bytes(value) if is_bytes and self.element.type.is_byte else None


class TextAccess(ArrayAccess):
    """As in ctypes, it is read up to its first NUL."""

    def __init__(self, element: Access, length: int) -> None:
        super().__init__(element, length)
        self.storage = self.checked_class = element.type.element_ctype() * length

    def get(self, holder: Any, offset: int) -> Any:
        return self.at(holder, offset).value

    def shown(self, holder: Any, offset: int) -> str:
        try:
            return repr(self.get(holder, offset))
        except ValueError:  # another member of a union is in use
            return super().shown(holder, offset)


class FlexibleAccess(Access):
    """An array that takes the rest of its buffer. If that is unknown, it is read as a pointer."""

    def __init__(self, element: Access) -> None:
        super().__init__(Array(element.type, 0))
        self.element = element
        self.sized = functools.lru_cache(maxsize=16)(functools.partial(array_access, element))
        self.storage = self.sized(0).storage

    def get(self, holder: Any, offset: int) -> Any:
        if (length := self.room(holder, offset)) is None:
            element = self.sized(0).checked_class._type_
            pointer = ctypes.cast(ctypes.addressof(holder) + offset, ctypes.POINTER(element))
            vars(pointer)["__source__"] = holder
            return pointer
        return self.sized(length).get(holder, offset)

    def set(self, holder: Any, offset: int, value: Any) -> None:
        """Only what is given is written, since the rest of the buffer may hold something else."""
        count, room = self.sized(0).count_of(value), self.room(holder, offset)
        if room is not None and count > room:
            raise ValueError(
                f"there is room for {room} elements, not {count}; "
                "give a flexible array its elements when constructing the structure"
            )
        self.sized(count).set(holder, offset, value)

    def shown(self, holder: Any, offset: int) -> str:
        length = self.room(holder, offset)
        return "[...]" if length is None else self.sized(length).shown(holder, offset)

    def room(self, holder: Any, offset: int) -> int | None:
        if (end := end_of_memory(holder)) is None:
            return None
        return (end - ctypes.addressof(holder) - offset) // max(self.element.size, 1)


class CheckedArray:
    """Mixed into a ctypes array, whose elements then behave as fields do."""

    __access__: ArrayAccess

    def __new__(cls, *values: Any) -> Any:
        alignment = alignment_of(cls.__access__.type)
        if alignment > ALLOCATOR_ALIGNMENT:
            return allocate(cls, cls.__access__.size, alignment)
        return super().__new__(cls)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(self.__access__.length)[index]]
        return self.__access__.element.get(self, self._offset_of(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        if not isinstance(index, slice):
            self.__access__.element.assign(self, self._offset_of(index), value, f"element {index}")
            return
        indices = range(self.__access__.length)[index]
        if len(value) != len(indices):
            raise ValueError(f"expected {len(indices)} elements for the slice, not {len(value)}")
        for position, item in zip(indices, list(value), strict=True):
            self[position] = item

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self.__access__.length))

    def __copy__(self) -> Any:
        duplicate = type(self)()
        self.__access__.set(duplicate, 0, self)
        return duplicate

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __repr__(self) -> str:
        return f"<{self.__access__.type} {self.__access__.shown(self, 0)}>"

    def _offset_of(self, index: Any) -> int:
        position, length = operator.index(index), self.__access__.length
        if not -length <= position < length:
            raise IndexError(f"index {position} is out of range for {self.__access__.type}")
        return position % length * self.__access__.element.size


def ctypes_array(element: Any, length: int) -> Any:
    """What `element * length` is to ctypes, for a class that gives that another meaning."""
    is_ours = hasattr(element, "__layout__")
    return type(element).plain_array(element, length) if is_ours else element * length


class Variable:
    """One of a library's. Views of it keep the `lease` alive."""

    def __init__(self, type: CType, address: int, lease: Lease, const: bool) -> None:
        self._access = access_for(type, lease)
        self._memory = window(address, self._access.size, lease, read_only=const)
        self._const = const

    def get(self) -> Any:
        return self._access.get(self._memory, 0)

    def set(self, value: Any) -> None:
        if self._const:
            raise TypeError("the variable is const")
        self._access.set(self._memory, 0, value)


def variable_in(lease: Lease, export: Export) -> Variable:
    claim, type = lease.acquire(), export.type
    address = _address_in_use(claim, export.symbol)  # each time, since it may be thread-local
    is_text = isinstance(type, Array) and isinstance(type.element, Char) and not type.length
    if is_text and export.const:  # it is read as a `const char *` result is
        return Variable(Array(Char(), len(ctypes.string_at(address)) + 1), address, lease, True)
    try:
        variable: Variable = claim.kept.get((export, address)) or Variable(type, address, lease, export.const)
    except ValueError as error:
        raise Unusable(f"{export.source.where}: {export.symbol} cannot be used: {error}") from None
    if not isinstance(type, (Integer, Float)):
        lease.pin()  # addresses come out of it
        claim.kept[export, address] = variable  # and it keeps alive what is assigned to it
    return variable


def _address_in_use(claim: LibraryClaim, symbol: str) -> int:
    """The library's own code may use a global copy, as libc does of a program's `stdout`."""
    own = claim.find_symbol(symbol)
    if not own:
        raise NotFoundError(f"{claim.path} has no variable {symbol!r}")
    rival = system.symbol(system.global_scope, symbol)
    if not rival or rival == own or claim.image.deepbind:
        return own
    return rival if symbol in relocated_names(claim.image.path, lazy=True) else own
