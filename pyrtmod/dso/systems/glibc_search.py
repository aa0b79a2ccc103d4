"""Where glibc's loader looks for a dependency."""

from __future__ import annotations

import ctypes
import functools
import os
import sys

from pyrtmod.binary.elf import DT_RPATH, DT_RUNPATH, DT_STRTAB
from pyrtmod.dso.systems.glibc import LOADER_CACHE, Glibc, dynamic_entries, system_folders
from pyrtmod.dso.systems.posix import link_map

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.dso.dependencies import Node


def search_rules(glibc: Glibc, parent: Node) -> Iterator[tuple[str, list[str]]]:
    runpath = parent.tables.runpath
    if runpath is None:  # an RPATH serves a whole subtree, unless a RUNPATH overrides it
        for node in parent.ancestry():
            if node.tables.rpath and node.tables.runpath is None:
                yield "RPATH", glibc.folders_in(node.tables.rpath, node.path or "")
        yield "interpreter's RPATH", _interpreter_folders(glibc)
    if variable := glibc.library_path_at_start():
        yield "LD_LIBRARY_PATH", variable.replace(";", ":").split(":")
    if runpath:
        yield "RUNPATH", glibc.folders_in(runpath, parent.path or "")
    if not parent.tables.no_default_folders:
        yield "ld.so.cache", [LOADER_CACHE]
        yield "system", list(filter(os.path.isdir, system_folders()))
    else:  # the cache still serves for what lies elsewhere
        listed = (path for paths in (glibc.index(LOADER_CACHE) or {}).values() for path in paths)
        defaults = tuple(f"{folder}/" for folder in system_folders())
        others = (os.path.dirname(path) for path in listed if not path.startswith(defaults))
        yield "ld.so.cache", list(dict.fromkeys(others))


@functools.cache
def _interpreter_folders(glibc: Glibc) -> list[str]:
    rpath = _interpreter_rpath()
    return glibc.folders_in(rpath, _interpreter()) if rpath else []


def _interpreter() -> str:
    """The file that this process runs, which is not a venv's link to it."""
    return os.path.realpath(
        "/proc/self/exe" if os.path.exists("/proc/self/exe") else sys.executable
    )


def _interpreter_rpath() -> str | None:
    """It ends every chain of RPATHs. The interpreter's RUNPATH serves only itself."""
    record = link_map("")
    entries = dynamic_entries(record) if record else {}
    if not record or DT_RPATH not in entries or DT_RUNPATH in entries:
        return None
    strings = entries[DT_STRTAB]
    if strings < record.base:  # on some processors glibc leaves it an offset
        strings += record.base
    return os.fsdecode(ctypes.string_at(strings + entries[DT_RPATH]))
