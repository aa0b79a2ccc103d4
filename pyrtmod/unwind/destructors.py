"""A stopped library's destructors, which could wait for a lock that it holds, or meet half-changed data.

They are taken from libc and the loader. If the library called `exit`, C would have run them, and they may have
output to write. So they run when Python exits, up to the first that does not return.
"""

from __future__ import annotations

import struct
from ctypes import c_size_t

from pyrtmod.binary.elf import DT_FINI, DT_FINI_ARRAY, DT_FINI_ARRAYSZ, ElfTables
from pyrtmod.dso.systems.elf import dynamic_entries
from pyrtmod.dso.systems.posix import link_map
from pyrtmod.process.closures import after_the_last_atexit_function
from pyrtmod.unwind.exit_list import DOES_NOTHING, data_of, exit_list, finalize
from pyrtmod.unwind.patches import overwrite
from pyrtmod.unwind.patience import returns_in_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.dso.systems.posix import LinkMap

_WORD = 8

_due: dict[Mapping, list[tuple[int, int]]] = {}  # each function with its argument; those who need a library come first


def take_destructors(stopped: Mapping, run_at_exit: bool) -> None:
    """Those of the libraries that need it too. One that other code loaded first has other users, and keeps them."""
    ours = [mapping for mapping in stopped.with_dependents() if mapping.is_ours]
    registered = exit_list()
    for mapping in sorted(ours, key=lambda mapping: len(mapping.with_dependencies()), reverse=True):
        record, tables = link_map(mapping.path), mapping.tables
        if record is None or not isinstance(tables, ElfTables):
            continue
        handles = {address for address, word in data_of(mapping) if word == address}  # as `__dso_handle` is
        entries = [entry for entry in registered if entry.owner in handles]
        calls = [entry.call for entry in entries] + [(function, 0) for function in _fini_functions(record)]
        _due.setdefault(mapping, calls if run_at_exit else [])
        for entry in entries:
            entry.drop()
        for handle in handles:
            finalize(handle)  # all that is left for it to do is to forget the handlers of `pthread_atfork`
        _hide_fini_functions(record, tables)


def _fini_functions(record: LinkMap) -> list[int]:
    """In the loader's order."""
    tags = dynamic_entries(record)
    array = (c_size_t * (tags.get(DT_FINI_ARRAYSZ, 0) // _WORD)).from_address(record.base + tags.get(DT_FINI_ARRAY, 0))
    return [*reversed(array), *([record.base + tags[DT_FINI]] if DT_FINI in tags else [])]


def _hide_fini_functions(record: LinkMap, tables: ElfTables) -> None:
    values = {DT_FINI_ARRAYSZ: 0, DT_FINI: DOES_NOTHING - record.base}
    address = tables.dynamic_address
    while tag := c_size_t.from_address(record.base + address).value:
        if tag in values:
            overwrite(record.base, tables, address + _WORD, struct.pack("q", values[tag]))
        address += 2 * _WORD


def _run_those_due() -> None:
    for calls in list(_due.values()):
        for function, argument in calls:
            if not returns_in_time(function, argument):
                break


after_the_last_atexit_function(_run_those_due)
