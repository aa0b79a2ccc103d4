"""Reading and writing a field or a variable. Aggregates are read as views, and set by copy.

What a pointer was given must stay alive, but ctypes makes a new object for each `outer.inner` or
`array[0]`. So it is kept with the object that allocated the memory, among ctypes' own `_objects`,
from where it follows a copy into a user's class. When other memory is freed cannot be known, so what
is stored there is kept until the same field is set again.
"""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyrtmod.arrays.buffers import address_of
from pyrtmod.binary.file_types import relocated_names
from pyrtmod.cabi.callbacks import Callback
from pyrtmod.cabi.scope import Export, Unusable
from pyrtmod.cabi.structures import alignment_of, layout_of, size_of
from pyrtmod.cabi.types import (
    VOID,
    Array,
    Bool,
    Char,
    Complex,
    CType,
    Float,
    FunctionPointer,
    Integer,
    Pointer,
    Record,
    Signature,
    TensorPointer,
    Unsupported,
)
from pyrtmod.cabi.types.base import CTYPES_DATA, RECORDS
from pyrtmod.cabi.types.numbers import Character
from pyrtmod.dso.library import LibraryHandle
from pyrtmod.dso.mappings import LibraryReference
from pyrtmod.dso.systems import system
from pyrtmod.errors import ARGUMENT_ERRORS, NotFoundError, in_context
from pyrtmod.resources.handle import Handle

ALLOCATOR_ALIGNMENT = ctypes.sizeof(ctypes.c_void_p)  # a small value lies inside its object
_SHOWN_ELEMENTS = 8
_TABLE = "pyrtmod"  # ctypes' own keys are numbers
_in_foreign_memory: dict[int, Kept] = {}


class Access:
    """That to a number. Other types have subclasses. `storage` stands for them in `_fields_`."""

    pointer_offsets: Sequence[int] = ()

    def __init__(self, type: CType) -> None:
        self.type = type
        self.size = size_of(type)
        self.storage: Any = type.ctype

    def at(self, holder: Any, offset: int) -> Any:
        return self.storage.from_address(ctypes.addressof(holder) + offset)

    def get(self, holder: Any, offset: int) -> Any:
        return self.at(holder, offset).value

    def set(self, holder: Any, offset: int, value: Any) -> None:
        self.at(holder, offset).value = self.type.check(value)

    def shown(self, holder: Any, offset: int) -> str:
        """For a repr, so it follows no pointer."""
        return repr(self.get(holder, offset))

    def assign(self, holder: Any, offset: int, value: Any, label: str) -> None:
        """`set`, with errors that say what was being set."""
        if is_read_only(holder):
            raise TypeError(f"{label}: the variable is const")
        try:
            self.set(holder, offset, value)
        except ARGUMENT_ERRORS as error:
            raise in_context(error, label) from None


class ComplexAccess(Access):
    def get(self, holder: Any, offset: int) -> Any:
        return self.type.check(self.at(holder, offset))

    def set(self, holder: Any, offset: int, value: Any) -> None:
        number, pair = self.type.check(value), self.at(holder, offset)
        pair.real, pair.imag = number.real, number.imag


class UnsupportedAccess(Access):
    type: Unsupported

    def __init__(self, type: Unsupported) -> None:
        super().__init__(type)
        self.storage = ctypes.c_ubyte * self.size

    def get(self, holder: Any, offset: int) -> Any:
        raise TypeError(self.type.reason)

    def shown(self, holder: Any, offset: int) -> str:
        return f"<{self.type}>"


class BitFieldAccess(Access):
    """`bits` bits, from bit `shift` of a byte on. Every supported processor is little-endian."""

    type: Integer

    def __init__(self, type: Integer, shift: int, bits: int) -> None:
        super().__init__(type)
        self.size = (shift + bits + 7) // 8
        self._shift, self._bits, self._mask = shift, bits, (1 << bits) - 1
        self.storage = ctypes.c_char * self.size
        is_signed = type.ctype(-1).value < 0
        self._low = -(1 << bits - 1) if is_signed else 0
        self._high = self._low + self._mask

    def get(self, holder: Any, offset: int) -> int:
        number = int.from_bytes(self.at(holder, offset).raw, "little") >> self._shift & self._mask
        if isinstance(self.type, Bool):
            return bool(number)
        return number - (1 << self._bits) if number > self._high else number

    def set(self, holder: Any, offset: int, value: Any) -> None:
        number = self.type.check(value)
        if not self._low <= number <= self._high:
            raise OverflowError(f"{number} is out of range for {self.type}:{self._bits} ({self._low} to {self._high})")
        memory = self.at(holder, offset)
        others = int.from_bytes(memory.raw, "little") & ~(self._mask << self._shift)
        memory.raw = (others | (number & self._mask) << self._shift).to_bytes(self.size, "little")


class PointerAccess(Access):
    """It takes what an argument would, and keeps that alive."""

    type: Pointer
    pointer_offsets = (0,)

    def __init__(self, type: Pointer, library_handle: LibraryHandle | None) -> None:
        super().__init__(type)
        self._library_handle = library_handle if type.target.is_function else None
        # Headers leave const off the bytes that they only read, as zlib's next_in does. So
        # read-only bytes and text are taken, and C gets a private copy that it may write to.
        is_lenient = type.target.is_byte or type.is_text or type.target is VOID
        self._taken_as = type.as_const() if is_lenient else type

    def get(self, holder: Any, offset: int) -> Any:
        word = self.at(holder, offset)
        if self.type.target.is_function:
            kept = _Ledger(holder).get(ctypes.addressof(word))
            if kept and kept.function is not None and kept.address == word.value:
                return kept.function
        raw = ctypes.cast(word.value, self.type.result_ctype())
        if not isinstance(raw, ctypes._Pointer):
            return self.type.from_c(raw.value, self._library_handle)
        vars(raw)["__source__"] = _Ledger(holder).get(ctypes.addressof(word))
        return self.type.from_c(raw)

    def set(self, holder: Any, offset: int, value: Any) -> None:
        word = self.at(holder, offset)
        address, kept = self._convert(value)
        ledger, location = _Ledger(holder), ctypes.addressof(word)
        before = ledger.get(location)
        if before and not (kept and kept.size):  # as in `stream.next += 4`, up to the very end
            if before.covers(address) or (kept is None and before.covers(address - 1)):
                kept = before
        word.value = address
        ledger.put(location, kept)

    def shown(self, holder: Any, offset: int) -> str:
        address = self.at(holder, offset).value
        return hex(address) if address else "None"

    def _convert(self, value: Any) -> tuple[int, Kept | None]:
        if isinstance(value, Handle) or isinstance(self.type, (FunctionPointer, TensorPointer)):
            call: Any = _Assignment(self._library_handle)
            address = self.type.to_c(value, call).value or 0
            if value is None or isinstance(value, int):
                return address, None
            return address, Kept((value, call.kept), address, 0, value if callable(value) else None)
        memory = self._taken_as.memory_of(value)
        if memory.readonly and not self.type.const:
            memory = self.type.private_copy(memory)
        kept = Kept(memory.owner, memory.address, memory.size or 0)
        return memory.address, None if memory.owner is None else kept


class _Assignment:
    """Stands in for the arguments of a call, so that a callback lives with its field instead."""

    def __init__(self, library_handle: LibraryHandle | None) -> None:
        self.kept: list[object] = []
        self._library_handle = library_handle

    def add_handle(self, handle: Handle) -> None:
        self.kept.append(handle)

    def add_code(self, code: object) -> None:
        if self._library_handle is not None:  # from now on, its calls raise what a callback does
            self._library_handle.acquire().mapping.calls_back = True
        self.kept.append(code)

    def add_callback(self, signature: Signature, function: Callable[..., Any]) -> int:
        self.add_code(callback := Callback(signature, function))
        return callback.address

    def add_loan(self, tensor: object, versioned: bool) -> None:
        raise TypeError("a managed tensor can only be lent to a call; store its address instead")


class Kept(NamedTuple):
    """`owner` must live while a field points into the `size` bytes at `address`."""

    owner: object
    address: int = 0
    size: int = 0
    function: object = None  # what the field was given, if it points to code

    def covers(self, address: int) -> bool:
        return self.address <= address < self.address + self.size


class _Ledger:
    """What is kept for the pointers that lie in the same allocation as `holder`, by address."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder
        self._owner = next((s for s in _sources(holder) if _allocated(s, holder)), None)

    def get(self, address: int) -> Kept | None:
        table, start = self._table(create=False)
        return table.get(address - start)

    def put(self, address: int, kept: Kept | None) -> None:
        table, start = self._table(create=kept is not None)
        if kept is None:
            table.pop(address - start, None)
        else:
            table[address - start] = kept

    def snapshot(self, addresses: Iterable[int]) -> list[Kept | None]:
        """What a copy of these pointers must keep, with all that ctypes itself keeps for them."""
        root = self._holder if self._owner is None else self._owner
        while root._b_base_ is not None:
            root = root._b_base_
        entries = [self.get(address) for address in addresses]
        if not (by_ctypes := _kept_by_ctypes(root._objects)):
            return entries
        return [Kept((kept, by_ctypes), kept.address, kept.size) if kept else Kept(by_ctypes) for kept in entries]

    def _table(self, create: bool) -> tuple[dict[int, Kept], int]:
        """With the address that its keys count from, since ctypes.resize moves an object."""
        owner = self._owner
        if owner is None:
            return _in_foreign_memory, 0
        if create and owner._objects is None:
            ctypes.pointer(owner)  # for which ctypes makes the dict
        objects = {} if owner._objects is None else owner._objects
        return objects.setdefault(_TABLE, {}), ctypes.addressof(owner)


def copy_memory(source: Any, holder: Any, offset: int, size: int, pointers: Sequence[int]) -> None:
    """The copy keeps alive what the `pointers` of the source do now, whatever becomes of them."""
    start, destination = ctypes.addressof(source), ctypes.addressof(holder) + offset
    entries = _Ledger(source).snapshot(start + at for at in pointers) if pointers else []
    ctypes.memmove(destination, start, size)
    if pointers:
        ledger = _Ledger(holder)
        for at, kept in zip(pointers, entries, strict=True):
            ledger.put(destination + at, kept)


def view_of(ctype: Any, holder: Any, offset: int) -> Any:
    """A `ctype` in the memory of `holder`, or in a flexible array past it, which keeps it alive."""
    size = ctypes.sizeof(ctype)
    if offset + size <= ctypes.sizeof(holder):
        view = ctype.from_buffer(holder, offset)
    else:
        view = ctype.from_buffer(window(ctypes.addressof(holder) + offset, size, holder))
    if is_read_only(holder):
        vars(view)["__read_only__"] = True
    return view


def window(address: int, size: int, source: object, read_only: bool = False) -> Any:
    """A ctypes object for bare memory. Like a pointer from a field, it keeps its `__source__`."""
    memory = (ctypes.c_char * size).from_address(address)
    vars(memory).update(__source__=source, __read_only__=read_only)
    return memory


def is_read_only(holder: Any) -> bool:
    return bool(vars(holder).get("__read_only__"))


def end_of_memory(holder: Any) -> int | None:
    """The address at which the buffer that `holder` lies in ends, if Python knows."""
    start = ctypes.addressof(holder)
    for source in _sources(holder):
        if isinstance(source, memoryview) and not isinstance(source.obj, CTYPES_DATA):
            address, size = address_of(source), source.nbytes
        elif isinstance(source, Kept):
            address, size = source.address, source.size
        elif _allocated(source, holder):
            address, size = vars(source).get("__extent__") or _extent(source)
        else:
            continue
        if address <= start and start + ctypes.sizeof(holder) <= address + size:
            return address + size
    return None


def allocate(ctype: Any, size: int, alignment: int) -> Any:
    """A zeroed `ctype` with `size` bytes, at an alignment that ctypes' allocator does not give."""
    storage = (ctypes.c_char * (size + alignment))()
    offset = -ctypes.addressof(storage) % alignment
    vars(storage)["__extent__"] = ctypes.addressof(storage) + offset, size
    return ctype.from_buffer(storage, offset)


def _extent(data: Any) -> tuple[int, int]:
    return ctypes.addressof(data), ctypes.sizeof(data)


def _allocated(source: Any, holder: Any) -> bool:
    if not isinstance(source, (*RECORDS, ctypes.Array)):
        return False
    address, size = _extent(source)
    return bool(source._b_needsfree_) and 0 <= ctypes.addressof(holder) - address < max(size, 1)


def _kept_by_ctypes(objects: object) -> list[object]:
    items = list(objects.items()) if isinstance(objects, dict) else []
    return [value for key, value in items if key != _TABLE]


def _sources(holder: Any) -> Iterator[Any]:
    """`holder`, and then whatever it was made from, the nearest first."""
    queue, seen = [holder], set()
    for source in queue:
        if source is None or id(source) in seen:
            continue
        seen.add(id(source))
        yield source
        if isinstance(source, memoryview):
            queue.append(source.obj)
        elif isinstance(source, Kept):
            queue.append(source.owner)
        elif isinstance(source, CTYPES_DATA):
            queue += source._b_base_, source._objects, vars(source).get("__source__")
        else:
            queue += _kept_by_ctypes(source)


def access_for(type: CType, library_handle: LibraryHandle | None) -> Access:
    if isinstance(type, Array):
        element = access_for(type.element, library_handle)
        return array_access(element, type.length) if type.length else FlexibleAccess(element)
    if isinstance(type, Record):
        return RecordAccess(type)
    if isinstance(type, Pointer):
        return PointerAccess(type, library_handle)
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
    """One of a library's. Views of it keep the `library_handle` alive."""

    def __init__(self, type: CType, address: int, library_handle: LibraryHandle, const: bool) -> None:
        self._access = access_for(type, library_handle)
        self._memory = window(address, self._access.size, library_handle, read_only=const)
        self._const = const

    def get(self) -> Any:
        return self._access.get(self._memory, 0)

    def set(self, value: Any) -> None:
        if self._const:
            raise TypeError("the variable is const")
        self._access.set(self._memory, 0, value)


def variable_in(library_handle: LibraryHandle, export: Export) -> Variable:
    reference, type = library_handle.acquire(), export.type
    address = _address_in_use(reference, export.symbol)  # each time, since it may be thread-local
    is_text = isinstance(type, Array) and isinstance(type.element, Char) and not type.length
    if is_text and export.const:  # it is read as a `const char *` result is
        return Variable(Array(Char(), len(ctypes.string_at(address)) + 1), address, library_handle, True)
    try:
        variable: Variable = reference.kept.get((export, address)) or Variable(
            type, address, library_handle, export.const
        )
    except ValueError as error:
        raise Unusable(f"{export.source.where}: {export.symbol} cannot be used: {error}") from None
    if not isinstance(type, (Integer, Float)):
        library_handle.pin()  # addresses come out of it
        reference.kept[export, address] = variable  # and it keeps alive what is assigned to it
    return variable


def _address_in_use(reference: LibraryReference, symbol: str) -> int:
    """The library's own code may use a global copy, as libc does of a program's `stdout`."""
    own = reference.find_symbol(symbol)
    if not own:
        raise NotFoundError(f"{reference.path} has no variable {symbol!r}")
    rival = system.symbol(system.global_scope, symbol)
    if not rival or rival == own or reference.mapping.deepbind:
        return own
    return rival if symbol in relocated_names(reference.mapping.path, lazy=True) else own
