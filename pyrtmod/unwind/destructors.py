"""Cancelling what a stopped library has registered to run at exit or at a fork.

Such a function could wait for a lock that the library holds, meet half-changed data, or write over the results of a
fresh copy.
"""

from __future__ import annotations

import struct
from ctypes import c_size_t

from pyrtmod.binary.elf import DT_FINI, DT_FINI_ARRAYSZ, ElfTables
from pyrtmod.dso.systems.posix import link_map
from pyrtmod.unwind.diversions import RETURNS_ITS_ARGUMENT
from pyrtmod.unwind.exit_list import data_of, exit_list, finalize
from pyrtmod.unwind.patches import overwrite

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from pyrtmod.dso.mappings import Mapping

_WORD = 8


def cancel_destructors(stopped: Iterable[Mapping]) -> None:
    """A library that other code loaded first has other users, and keeps them."""
    registered = exit_list()
    for mapping in stopped:
        record, tables = link_map(mapping.path), mapping.tables
        if not mapping.is_ours or record is None or not isinstance(tables, ElfTables):
            continue
        _cancel_fini_functions(record.base, tables)
        if registered is not None:
            for entry in registered:
                if tables.segment_at(entry.owner - record.base):
                    entry.remove()
            _cancel_fork_handlers(mapping)


def _cancel_fini_functions(base: int, tables: ElfTables) -> None:
    """The loader finds them through the library's dynamic section."""
    values = {DT_FINI_ARRAYSZ: 0, DT_FINI: RETURNS_ITS_ARGUMENT - base}
    address = tables.dynamic_address
    while tag := c_size_t.from_address(base + address).value:
        if tag in values:
            overwrite(base, tables, address + _WORD, struct.pack("q", values[tag]))
        address += 2 * _WORD


def _cancel_fork_handlers(mapping: Mapping) -> None:
    """`__cxa_finalize` does that, and would also call any entry that the library still had in the exit list."""
    if mapping.tables.imports_any("__register_atfork"):
        for address, word in data_of(mapping):
            if word == address:  # as `__dso_handle` does, which has no symbol
                finalize(address)
