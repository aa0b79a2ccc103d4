"""Views of C memory, and keeping alive what the pointers in it were given.

ctypes makes a new object for each `outer.inner` or `array[0]`. So what a pointer was given is kept
with the object that allocated the memory, among ctypes' own `_objects`, from where it follows a copy
into a user's class. When other memory is freed cannot be known, so what is stored there is kept
until the same place is set again.

A `holder` is any ctypes object, and stands for the memory from its address on.
"""

from __future__ import annotations

import ctypes

from pyrtmod.arrays.buffers import address_of
from pyrtmod.cabi.ffi.ctypes_types import CTYPES_DATA, RECORDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

ALLOCATOR_ALIGNMENT = ctypes.sizeof(ctypes.c_void_p)  # a small value lies inside its object
_TABLE = "pyrtmod"  # ctypes' own keys are numbers
_in_foreign_memory: dict[int, Kept] = {}


class Kept:
    """`owner` must live while a field points into the `size` bytes at `address`."""

    __slots__ = ("owner", "address", "size", "function")

    def __init__(self, owner: object, address: int = 0, size: int = 0, function: object = None) -> None:
        self.owner = owner
        self.address = address
        self.size = size
        self.function = function  # what the field was given, if it points to code

    def covers(self, address: int) -> bool:
        return self.address <= address < self.address + self.size


class Ledger:
    """What is kept for the pointers that lie in the same allocation as `holder`, by their own addresses."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder
        self._owner = next((source for source in _sources(holder) if _allocated(source, holder)), None)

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
    entries = Ledger(source).snapshot(start + at for at in pointers) if pointers else []
    ctypes.memmove(destination, start, size)
    if pointers:
        ledger = Ledger(holder)
        for at, kept in zip(pointers, entries, strict=True):
            ledger.put(destination + at, kept)


def initialize(holder: Any, offset: int, content: bytes, pointers: Sequence[int], owner: object) -> None:
    """Write `content`, whose `pointers` are valid while `owner` lives."""
    start, ledger = ctypes.addressof(holder) + offset, Ledger(holder)
    ctypes.memmove(start, content, len(content))
    for at in pointers:
        ledger.put(start + at, Kept(owner))


def is_initializer(value: object) -> bool:
    """Whether it is a macro for braces, which gives the bytes of any type that it fits."""
    return hasattr(type(value), "__initialize__")


def with_source(view: Any, source: object) -> Any:
    """Make a ctypes object keep alive the `source` of the memory that it lies in or points to."""
    vars(view)["__source__"] = source
    return view


def view_of(cls: Any, holder: Any, offset: int) -> Any:
    """A `cls` at `offset` from `holder`, which it keeps alive, as does a copy that ctypes makes of it."""
    size = ctypes.sizeof(cls)
    if 0 <= offset <= ctypes.sizeof(holder) - size:
        return with_source(cls.from_buffer(holder, offset), holder)
    return cls.from_buffer(window(ctypes.addressof(holder) + offset, size, holder))


def window(address: int, size: int, source: object = None, read_only: bool = False) -> Any:
    """A holder for bare memory, which keeps its `source` alive."""
    memory = (ctypes.c_char * size).from_address(address)
    vars(memory).update(__source__=source, __read_only__=read_only)
    return memory


def is_read_only(holder: Any) -> bool:
    return getattr(holder, "__read_only__", False)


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


def room_at(address: int, value: Any) -> int | None:
    """The bytes from `address` in a ctypes object to the end of the array that it is part of.

    None for one element that was laid over other memory, since that may go on.
    """
    while isinstance(parent := _parent_of(value), ctypes.Array) and _contains(parent, value):
        value = parent
    is_member = isinstance(parent, RECORDS) and _contains(parent, value)
    if value._b_needsfree_ or is_member or isinstance(value, ctypes.Array):
        return ctypes.addressof(value) + ctypes.sizeof(value) - address
    return None


def allocate(cls: Any, size: int, alignment: int) -> Any:
    """A zeroed `cls` with `size` bytes, at an alignment that ctypes' allocator does not give."""
    storage = (ctypes.c_char * (size + alignment))()
    offset = -ctypes.addressof(storage) % alignment
    vars(storage)["__extent__"] = ctypes.addressof(storage) + offset, size
    return cls.from_buffer(storage, offset)


def _parent_of(value: Any) -> Any:
    return getattr(value, "__source__", None) if value._b_base_ is None else value._b_base_


def _extent(data: Any) -> tuple[int, int]:
    return ctypes.addressof(data), ctypes.sizeof(data)


def _contains(outer: Any, inner: Any) -> bool:
    address, size = _extent(outer)
    return 0 <= ctypes.addressof(inner) - address < max(size, 1)


def _allocated(source: Any, holder: Any) -> bool:
    return isinstance(source, (*RECORDS, ctypes.Array)) and bool(source._b_needsfree_) and _contains(source, holder)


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
            queue += source._b_base_, source._objects, getattr(source, "__source__", None)
        else:
            queue += _kept_by_ctypes(source)
