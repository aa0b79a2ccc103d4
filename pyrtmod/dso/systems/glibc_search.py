"""Where glibc's loader looks: its rules, ldconfig's index, and the `glibc-hwcaps` folders."""

from __future__ import annotations

import ctypes
import os

from pyrtmod.binary import Layout, signature_of, this_program
from pyrtmod.binary.elf import DT_RPATH, DT_RUNPATH
from pyrtmod.dso.systems.glibc import LOADER_CACHE, Glibc, system_folders
from pyrtmod.dso.systems.posix import bind, program_string

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.binary import Signature
    from pyrtmod.dso.dependencies import Node

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER = Layout("=", "magic:20s count:I strings_size:I rest:20s")
_CACHE_ENTRY = Layout("=", "flags:I name:I path:I kernel:I capabilities:Q")
_HAS_LEVEL = 1 << 62  # the entry lies in a folder under glibc-hwcaps
_last_read: dict[str, tuple[Signature, dict[str, list[str]]]] = {}
_BASIC, _EXTENDED, _AMD = 0, 1, 2  # <sys/platform/x86.h>'s CPUID leaves 1, 7 and 0x80000001
_EBX, _ECX = 1, 2
_ACTIVE = 4  # a leaf has four registers of features that are present, then four of those in use
# The feature bits that each level of the x86-64 psABI adds to the one before.
_LEVELS: dict[str, dict[tuple[int, int], tuple[int, ...]]] = {
    "x86-64-v2": {(_BASIC, _ECX): (0, 9, 13, 19, 20, 23), (_AMD, _ECX): (0,)},
    "x86-64-v3": {(_BASIC, _ECX): (12, 22, 27, 28, 29), (_EXTENDED, _EBX): (3, 5, 8), (_AMD, _ECX): (5,)},
    "x86-64-v4": {(_EXTENDED, _EBX): (16, 17, 28, 30, 31)},
}


def search_rules(glibc: Glibc, parent: Node) -> Iterator[tuple[str, list[str]]]:
    runpath = parent.tables.runpath
    if runpath is None:  # an RPATH serves a whole subtree, unless a RUNPATH overrides it
        for node in parent.ancestry():
            if node.tables.rpath and node.tables.runpath is None:
                yield "RPATH", glibc.folders_in(node.tables.rpath, node.path or "")
        # The interpreter's RPATH ends every chain. Its RUNPATH serves only itself.
        if (rpath := program_string(DT_RPATH)) and program_string(DT_RUNPATH) is None:
            yield "interpreter's RPATH", glibc.folders_in(rpath, os.path.realpath(this_program()))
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


def read_cache(path: str) -> dict[str, list[str]]:
    """Library names to their paths, for all processors, the preferred first."""
    try:
        signature = signature_of(path)
        if path not in _last_read or _last_read[path][0] != signature:
            with open(path, "rb") as file:
                _last_read[path] = signature, _entries(file.read())
    except OSError:
        return {}
    return _last_read[path][1]


def _entries(data: bytes) -> dict[str, list[str]]:
    data = data[max(data.find(_CACHE_MAGIC), 0) :]  # an older table may come first
    if not data.startswith(_CACHE_MAGIC) or len(data) < _CACHE_HEADER.size:
        return {}
    rows = data[_CACHE_HEADER.size :]
    count = min(_CACHE_HEADER.unpack(data).count, len(rows) // _CACHE_ENTRY.size)

    # Decoded as a whole, which keeps the offsets since it gives one character for each byte.
    strings = data.decode("latin-1")
    entries: dict[str, list[str]] = {}
    optimized: list[tuple[str, str]] = []
    table = rows[: count * _CACHE_ENTRY.size]
    for _, name_at, path_at, _, capabilities in _CACHE_ENTRY.struct.iter_unpack(table):
        name = strings[name_at : strings.find("\0", name_at)]
        path = strings[path_at : strings.find("\0", path_at)]
        if not (name.isascii() and path.isascii()):
            name, path = (os.fsdecode(s.encode("latin-1")) for s in (name, path))
        if not capabilities:
            entries.setdefault(name, []).append(path)
        elif capabilities & _HAS_LEVEL:
            optimized.append((name, path))
    for level in reversed(searched_levels()) if optimized else ():
        for name, path in reversed(optimized):
            if os.path.basename(os.path.dirname(path)) == level:
                entries.setdefault(name, []).insert(0, path)
    return entries


def searched_levels() -> list[str]:
    """The best first. glibc is asked, not the processor, since GLIBC_TUNABLES can hide features."""
    read_leaf = bind("__x86_get_cpuid_feature_leaf", ctypes.POINTER(ctypes.c_uint), ctypes.c_uint)
    levels: list[str] = []
    for level, features in _LEVELS.items() if read_leaf else ():
        for (leaf, register), bits in features.items():
            active = read_leaf(leaf)[_ACTIVE + register]
            if not all(active >> bit & 1 for bit in bits):
                return levels
        levels.insert(0, level)
    return levels
