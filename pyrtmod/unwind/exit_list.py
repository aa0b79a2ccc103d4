"""glibc's list of what `exit` calls, from which no function takes an entry without calling it."""

from __future__ import annotations

import ctypes
import os
from ctypes import c_char, c_int, c_size_t, c_void_p

from pyrtmod.dso.mappings import mapping_named
from pyrtmod.dso.systems.posix import bind, libc, link_map
from pyrtmod.process.signals import finish
from pyrtmod.unwind.pointer_guard import unmangled
from pyrtmod.unwind.stack import address_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.dso.mappings import Mapping

DOES_NOTHING = address_in(libc, "labs")
_FREE, _OF_CXA_ATEXIT = 0, 4  # flavors
_WORD = ctypes.sizeof(c_size_t)

_register = bind("__cxa_atexit", c_int, c_void_p, c_void_p, c_void_p, library=libc)
finalize = bind("__cxa_finalize", None, c_void_p, library=libc)


class Entry(ctypes.Structure):
    """`struct exit_function`. `owner` is the `__dso_handle` of the library that registered it."""

    _fields_ = (("flavor", c_size_t), ("mangled", c_size_t), ("argument", c_size_t), ("owner", c_size_t))

    @property
    def call(self) -> tuple[int, int]:
        return unmangled(self.mangled), self.argument

    def drop(self) -> None:
        self.flavor = _FREE


class _Block(ctypes.Structure):
    """`struct exit_function_list`."""

    _fields_ = (("older", c_size_t), ("used", c_size_t), ("entries", Entry * 32))

    def newest_first(self) -> list[Entry]:
        return [entry for entry in reversed(self.entries[: self.used]) if entry.flavor == _OF_CXA_ATEXIT]


def exit_list() -> list[Entry]:
    """In the order of their calls. Empty if glibc keeps them in some other way."""
    entries: list[Entry] = []
    address = _newest_block()
    while address:
        block = _Block.from_address(address)
        entries += block.newest_first()
        address = block.older
    return entries


def _newest_block() -> int | None:
    """The variable that points to it has no symbol. So an entry is added, and sought from each word of libc's data."""
    marker = c_size_t()
    owner = ctypes.addressof(marker)
    pipe = os.pipe()
    try:
        _register(DOES_NOTHING, owner, owner)
        candidates = list({word for _, word in data_of(mapping_named("libc.so.6"))})
        for address in candidates:
            if (block := _copy_of_block(address, pipe)) is None:
                continue
            if any(entry.owner == owner and entry.call == (DOES_NOTHING, owner) for entry in block.newest_first()):
                return address
            if not block.used and block.older not in candidates:  # emptied blocks stay in front
                candidates.append(block.older)
        return None
    finally:
        finish(finalize, owner)
        list(map(os.close, pipe))


def _copy_of_block(address: int, pipe: tuple[int, int]) -> _Block | None:
    """The kernel refuses an address at which reading would crash."""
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
