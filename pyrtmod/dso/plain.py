"""The fast path of `DSOLibrary`: a library for which a link plan would have nothing to decide.

That is a C library that needs only the C runtime, is not mapped yet, and has no name in common with the
global scope. Making a plan takes longer than loading such a library. All else is left to `open_library`.
"""

from __future__ import annotations

from pyrtmod.binary.elf import ElfTables
from pyrtmod.dso.checks import examine
from pyrtmod.dso.mappings import LibraryReference, Mapping, is_name_taken, mappings_of, register, superseded_globals
from pyrtmod.dso.paths import is_installed
from pyrtmod.dso.systems import system

_C_RUNTIME = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "ld-linux")
# It may open helpers, or hold the runtime of OpenMP or Go.
_CALL_FOR_A_PLAN = ("dlopen", "omp_get_max_threads", "_cgo_topofstack")
_MAX_EXPORTS = 200  # beyond which a plan rules out clashes more quickly


def open_plainly(path: str) -> LibraryReference | None:
    """To be called `exclusively`. None if the library needs a plan, or an explanation."""
    binary, problem = examine(path)
    if not (binary and binary.revision and system.can_deepbind) or problem:
        return None
    tables, must_move = binary.tables, not is_installed(path)
    if not isinstance(tables, ElfTables) or not _is_plain(tables, must_move):
        return None
    if superseded_globals() or mappings_of(binary.revision[:2]) or is_name_taken(path) or system.is_mapped(path):
        return None
    mapping = Mapping(path, binary.revision, tables)
    mapping.is_ours, mapping.deepbind, mapping.is_bound = True, None, tables.has_replaceable()
    reference = LibraryReference(mapping, path)  # first, so that a load which is cut short is closed again
    if must_move:
        from pyrtmod.dso.private_pages import PrivatePages

        mapping.pages = PrivatePages(path, tables)
        mapping.pages.hold_file(binary.revision)
    try:
        mapping.scope = mapping.handle = system.open(path, mapping.handles, not mapping.is_bound)
    except OSError:
        return None
    if mapping.pages:
        mapping.pages.move(mapping.handle)
    register(mapping)
    return reference


def _is_plain(tables: ElfTables, must_move: bool) -> bool:
    if (
        tables.filters
        or tables.auxiliaries
        or tables.has_unique_symbols()
        or any(map(tables.mentions, _CALL_FOR_A_PLAN))
    ):
        return False
    if not all(name.startswith(_C_RUNTIME) for name in tables.needed):
        return False
    if must_move and tables.has_constructors:
        return False
    if len(tables.export_hashes()) > 2 * _MAX_EXPORTS:
        return False
    return not any(system.global_symbol(symbol.name, symbol.version) for symbol in tables.replaceable())
