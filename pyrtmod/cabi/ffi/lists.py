"""A list or a tuple as a C array, which lives as long as the list does.

Passing the list again gives C the same array, brought up to date, so C may keep it, as it does `argv`.
"""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.ffi.copies import copies_of
from pyrtmod.cabi.ffi.keep_alive import copy_memory
from pyrtmod.cabi.ffi.memory import Memory, has_nul, terminated_copy
from pyrtmod.cabi.ffi.targets import takes_any_memory
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.errors import ARGUMENT_ERRORS, in_context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.cabi.ffi.conversion import Conversion


def takes_lists(pointer: Pointer) -> bool:
    """What C wrote to the array would be lost, so it must be const. But `char **` seldom says so."""
    target = pointer.target
    is_text = isinstance(target, Pointer) and target.is_text
    return is_text or (pointer.const and not takes_any_memory(target) and target.has_size)


def memory_of_list(pointer: Pointer, element: Conversion, items: Sequence[Any]) -> Memory:
    """One zeroed element follows the items, as NULL ends `argv`."""
    size = element.type.size
    copies = copies_of(items, size * len(items))
    array: _ArrayOfList = copies.get(element) or copies.setdefault(element, _ArrayOfList(element))
    is_of_pointers = isinstance(element.type, Pointer)
    storage = array.of_pointers(items, pointer.const) if is_of_pointers else array.of_values(items)
    memory = Memory(ctypes.addressof(storage), size * (len(items) + is_of_pointers), (items, array))
    memory.is_terminated = True
    return memory


class _ArrayOfList:
    def __init__(self, element: Conversion) -> None:
        self._element = element
        self._storages: list[Any] = []  # C may still have one that the list has outgrown
        self._addresses: list[int] = []
        self._owners: list[object] = []
        self._strings: dict[tuple[int, int], Any] = {}  # C's own copies, by position and identity

    def of_values(self, items: Sequence[Any]) -> Any:
        element, size = self._element, self._element.type.size
        staged = self._array_class(len(items) + 1)()
        for index, item in enumerate(items):
            element.assign(staged, index * size, item, f"item {index}")
        storage = self._with_room(len(staged))
        pointers = [index * size + at for at in element.pointer_offsets for index in range(len(staged))]
        copy_memory(staged, storage, 0, ctypes.sizeof(staged), pointers)
        return storage

    def of_pointers(self, items: Sequence[Any], is_const: bool) -> Any:
        strings: dict[tuple[int, int], Any] = {}
        memories = []
        for index, item in enumerate(items):
            try:
                memories.append(self._memory_of_item(index, item, strings))
            except ARGUMENT_ERRORS as error:
                raise in_context(error, f"item {index}") from None
        addresses = [*(memory.address for memory in memories), 0]
        storage = self._with_room(len(addresses))
        # getopt reorders an array that it calls const, and counts on finding it so again.
        if not is_const or addresses != self._addresses:
            storage[: len(addresses)] = addresses
        self._addresses, self._strings = addresses, strings
        self._owners = [*items, *(memory.owner for memory in memories if memory.callback)]
        return storage

    def _memory_of_item(self, index: int, item: Any, strings: dict[tuple[int, int], Any]) -> Memory:
        """C gets a copy of text that it may not write to, or that does not end."""
        element: Any = self._element
        memory: Memory = (element.as_const if element.type.is_text else element).memory_of(item)
        if not element.type.is_text:
            return memory
        unit = element.type.target.size
        if memory.size is None or not memory.readonly or (element.type.const and has_nul(memory, unit)):
            return memory
        fresh, key = terminated_copy(memory, unit), (index, id(item))
        if (copy := self._strings.get(key)) is None or len(copy) != len(fresh):
            copy = fresh
        copy.raw = fresh.raw
        strings[key] = copy
        return Memory(ctypes.addressof(copy))

    def _with_room(self, count: int) -> Any:
        room = len(self._storages[-1]) if self._storages else 0
        if room < count:
            self._storages.append(self._array_class(max(count, 2 * room))())
        return self._storages[-1]

    def _array_class(self, count: int) -> Any:
        return self._element.storage * count
