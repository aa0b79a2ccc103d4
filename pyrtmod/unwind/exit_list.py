"""glibc's list of what `exit` calls. glibc has no function that removes an entry without calling it."""

from __future__ import annotations

import ctypes
import os
from ctypes import c_char, c_int, c_size_t, c_void_p

from pyrtmod.dso.mappings import mapping_named
from pyrtmod.dso.systems.posix import bind, libc, link_map
from pyrtmod.process.signals import finish
from pyrtmod.unwind.diversions import RETURNS_ITS_ARGUMENT
from pyrtmod.unwind.pointer_guard import unmangled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.dso.mappings import Mapping

_FREE, _OF_CXA_ATEXIT = 0, 4  # flavors
_ENTRIES_IN_BLOCK = 32
_WORD = ctypes.sizeof(c_size_t)

_register = bind("__cxa_atexit", c_int, c_void_p, c_void_p, c_void_p, library=libc)
finalize = bind("__cxa_finalize", None, c_void_p, library=libc)


class Entry(ctypes.Structure):
    """`struct exit_function`."""

    _fields_ = (("flavor", c_size_t), ("mangled", c_size_t), ("argument", c_size_t), ("dso_handle", c_size_t))

    @property
    def owner(self) -> int:
        """An address in the library that registered it. `on_exit` notes no handle, so its function has to tell."""
        return int(self.dso_handle) if self.flavor == _OF_CXA_ATEXIT else unmangled(self.mangled)

    def remove(self) -> None:
        self.flavor = _FREE


class _Block(ctypes.Structure):
    """`struct exit_function_list`."""

    _fields_ = (("older", c_size_t), ("used", c_size_t), ("slots", Entry * _ENTRIES_IN_BLOCK))

    def entries(self) -> list[Entry]:
        return [entry for entry in self.slots[: self.used] if entry.flavor != _FREE]


def exit_list() -> list[Entry] | None:
    """None if this glibc keeps it in some other way."""
    if (address := _newest_block()) is None:
        return None
    entries: list[Entry] = []
    while address:
        block = _Block.from_address(address)
        entries += block.entries()
        address = block.older
    return entries


def _newest_block() -> int | None:
    """The list's variable has no symbol. So a marked entry is added, and sought from each word of libc's data."""
    marker = c_size_t()
    mark = ctypes.addressof(marker)
    pipe = os.pipe()
    try:
        _register(RETURNS_ITS_ARGUMENT, mark, mark)
        candidates = list({word for _, word in data_of(mapping_named("libc.so.6"))})
        for address in candidates:
            block = _copy_of_block(address, pipe)
            if block is None or block.used > _ENTRIES_IN_BLOCK:
                continue
            if any(entry.owner == entry.argument == mark for entry in block.entries()):
                return address
            if block.older not in candidates:
                candidates.append(block.older)
        return None
    finally:
        finish(finalize, mark)
        list(map(os.close, pipe))


def _copy_of_block(address: int, pipe: tuple[int, int]) -> _Block | None:
    """By way of the kernel, which refuses an address at which reading would crash."""
    size = ctypes.sizeof(_Block)
    try:
        copy = os.read(pipe[0], os.write(pipe[1], (c_char * size).from_address(address)))
    except OSError:
        return None
    return _Block.from_buffer_copy(copy) if len(copy) == size else None


def data_of(mapping: Mapping | None) -> Iterator[tuple[int, int]]:
    """The address and the value of each word of a library's initialized variables."""
    if mapping and (record := link_map(mapping.path)):
        for segment in mapping.tables.segments:
            if segment.writable:
                start = (record.base + segment.address) // _WORD * _WORD
                words = (c_size_t * (segment.size // _WORD)).from_address(start)
                yield from zip(range(start, start + ctypes.sizeof(words), _WORD), words, strict=True)
