"""Who owns the memory of a structure, and so keeps alive what its pointers point to.

ctypes makes a new object for each `outer.inner` or `array[0]`, so nothing can be kept on those.
It is kept with the object that allocated the memory, among ctypes' own `_objects`, from where it
follows a copy into a user's class. When other memory is freed cannot be known, so what is stored
there is kept until the same field is set again.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator
from typing import Any

from pyrtmod.arrays.memory import address_of

CTYPES_DATA: Any = ctypes.Array.__mro__[1]
ALLOCATOR_ALIGNMENT = ctypes.sizeof(ctypes.c_void_p)  # a small value lies inside its object
_TABLE = "pyrtmod"  # ctypes' own keys are numbers
_SOURCE = "__source__"


class Kept:
    """`owner` must live while a field points into the `size` bytes at `address`."""

    def __init__(self, owner: object, address: int = 0, size: int = 0) -> None:
        self.owner = owner
        self.address = address
        self.size = size

    def covers(self, address: int) -> bool:
        return self.address <= address < self.address + self.size


_in_foreign_memory: dict[int, Kept] = {}


class Ledger:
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
        objects = _root(self._holder if self._owner is None else self._owner)._objects
        items = list(objects.items()) if isinstance(objects, dict) else []
        by_ctypes = [value for key, value in items if key != _TABLE]
        entries = [self.get(address) for address in addresses]
        if not by_ctypes:
            return entries
        return [
            Kept((kept, by_ctypes), kept.address, kept.size) if kept else Kept(by_ctypes)
            for kept in entries
        ]

    def _table(self, create: bool) -> tuple[dict[int, Kept], int]:
        """With the address that its keys count from, since ctypes.resize moves an object."""
        owner = self._owner
        if owner is None:
            return _in_foreign_memory, 0
        if create and owner._objects is None:
            ctypes.pointer(owner)  # for which ctypes makes the dict
        objects = {} if owner._objects is None else owner._objects
        return objects.setdefault(_TABLE, {}), ctypes.addressof(owner)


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
    """A ctypes object for bare memory, which keeps `source` alive."""
    memory = (ctypes.c_char * size).from_address(address)
    vars(memory)["__read_only__"] = read_only
    depend_on(memory, source)
    return memory


def depend_on(dependent: Any, source: object) -> None:
    vars(dependent)[_SOURCE] = source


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
    if not isinstance(source, (ctypes.Structure, ctypes.Union, ctypes.Array)):
        return False
    address, size = _extent(source)
    return bool(source._b_needsfree_) and 0 <= ctypes.addressof(holder) - address < max(size, 1)


def _root(data: Any) -> Any:
    while data._b_base_ is not None:
        data = data._b_base_
    return data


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
        elif isinstance(source, dict):
            queue.extend(value for key, value in list(source.items()) if key != _TABLE)
        elif isinstance(source, CTYPES_DATA):
            queue += source._b_base_, source._objects, vars(source).get(_SOURCE)
