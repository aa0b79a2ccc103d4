"""Linux with glibc."""

from __future__ import annotations

import ctypes
import os
import sys

from pyrtmod.binary import signature_of
from pyrtmod.binary.layout import Layout
from pyrtmod.dso.systems.posix import ElfSystem, LinkMap, link_map

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.binary import Signature
    from pyrtmod.dso.dependencies import Node

LOADER_CACHE = "/etc/ld.so.cache"
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER = Layout("=", "magic:20s count:I strings_size:I rest:20s")
_CACHE_ENTRY = Layout("=", "flags:I name:I path:I kernel:I capabilities:Q")
_HAS_LEVEL = 1 << 62  # the entry lies in a folder under glibc-hwcaps
_DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 5, 15, 29


def glibc_version() -> tuple[int, ...]:
    """Empty with any other C library."""
    try:
        text = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):
        return ()
    return tuple(int(part) for part in text.rpartition(" ")[2].split(".") if part.isdecimal())


class Glibc(ElfSystem):
    def __init__(self, version: tuple[int, ...]) -> None:
        self.supplies_symbols = version >= (2, 28)  # since when it honours absolute symbols
        self.refuses_executable_stack = version >= (2, 41)
        self._cache: tuple[Signature | None, dict[str, list[str]]] = None, {}
        self._inherited: list[str] | None = None

    def default_places(self) -> list[str]:
        return [LOADER_CACHE, *_system_folders()]

    def search_rules(self, parent: Node) -> Iterator[tuple[str, list[str]]]:
        for rule, folders in self._rules(parent):
            yield rule, [variant for folder in folders for variant in self.with_variants(folder)]

    def with_variants(self, folder: str) -> list[str]:
        builds = os.path.join(folder, "glibc-hwcaps")
        if not os.path.isdir(builds):
            return [folder]
        from pyrtmod.dso.systems.hwcaps import searched_levels

        return [*(os.path.join(builds, level) for level in searched_levels()), folder]

    def _rules(self, parent: Node) -> Iterator[tuple[str, list[str]]]:
        runpath = parent.tables.runpath
        if runpath is None:  # an RPATH serves a whole subtree, unless a RUNPATH overrides it
            for node in parent.ancestry():
                if node.tables.rpath and node.tables.runpath is None:
                    yield "RPATH", self.folders_in(node.tables.rpath, node.path or "")
            yield "interpreter's RPATH", self._interpreter_folders()
        if variable := self.library_path_at_start():
            yield "LD_LIBRARY_PATH", variable.replace(";", ":").split(":")
        if runpath:
            yield "RUNPATH", self.folders_in(runpath, parent.path or "")
        if not parent.tables.no_default_folders:
            yield "ld.so.cache", [LOADER_CACHE]
            yield "system", list(filter(os.path.isdir, _system_folders()))
        else:  # the cache still serves for what lies elsewhere
            listed = (path for paths in (self.index(LOADER_CACHE) or {}).values() for path in paths)
            defaults = tuple(f"{folder}/" for folder in _system_folders())
            others = (os.path.dirname(path) for path in listed if not path.startswith(defaults))
            yield "ld.so.cache", list(dict.fromkeys(others))

    def _interpreter_folders(self) -> list[str]:
        if self._inherited is None:
            rpath = _interpreter_rpath()
            self._inherited = self.folders_in(rpath, _interpreter()) if rpath else []
        return self._inherited

    def tokens(self, library: str) -> dict[str, str]:
        lib = next(filter(os.path.isdir, _system_folders()), "/lib").removeprefix("/")
        return super().tokens(library) | {"PLATFORM": os.uname().machine, "LIB": lib}

    def index(self, place: str) -> dict[str, list[str]] | None:
        if place != LOADER_CACHE:
            return None
        try:
            signature = signature_of(place)
            if signature != self._cache[0]:
                with open(place, "rb") as file:
                    self._cache = signature, _cache_entries(file.read())
        except OSError:
            return {}
        return self._cache[1]

    def lost_relocations(self, path: str) -> bool:
        record = link_map(path)
        if record is None:
            return False
        # glibc had turned this offset into an address
        return bool(_dynamic_entries(record).get(_DT_STRTAB, 0) < record.base)


def _dynamic_entries(record: LinkMap) -> dict[int, int]:
    entries = ctypes.cast(record.dynamic, ctypes.POINTER(ctypes.c_size_t * 2))
    count = 0
    while entries[count][0]:
        count += 1
    return dict(entries[:count])


def _interpreter() -> str:
    """The file that this process runs, which is not a venv's link to it."""
    return os.path.realpath(
        "/proc/self/exe" if os.path.exists("/proc/self/exe") else sys.executable
    )


def _interpreter_rpath() -> str | None:
    """It ends every chain of RPATHs. The interpreter's RUNPATH serves only itself."""
    record = link_map("")
    entries = _dynamic_entries(record) if record else {}
    if not record or _DT_RPATH not in entries or _DT_RUNPATH in entries:
        return None
    strings = entries[_DT_STRTAB]
    if strings < record.base:  # on some processors glibc leaves it an offset
        strings += record.base
    return os.fsdecode(ctypes.string_at(strings + entries[_DT_RPATH]))


def _system_folders() -> list[str]:
    multiarch = f"lib/{os.uname().machine}-linux-gnu"
    return [f"{root}/{lib}" for lib in (multiarch, "lib64", "lib") for root in ("", "/usr")]


def _cache_entries(data: bytes) -> dict[str, list[str]]:
    """Library names to their paths, for all processors, the preferred first."""
    data = data[max(data.find(_CACHE_MAGIC), 0) :]  # an older table may come first
    if not data.startswith(_CACHE_MAGIC) or len(data) < _CACHE_HEADER.size:
        return {}
    rows = data[_CACHE_HEADER.size :]
    count = min(_CACHE_HEADER.unpack(data).count, len(rows) // _CACHE_ENTRY.size)

    def text(start: int) -> str:
        return os.fsdecode(data[start : data.find(b"\0", start)])

    entries: dict[str, list[str]] = {}
    optimized: list[tuple[str, str]] = []
    for _, name, path, _, capabilities in _CACHE_ENTRY.struct.iter_unpack(
        rows[: count * _CACHE_ENTRY.size]
    ):
        if not capabilities:
            entries.setdefault(text(name), []).append(text(path))
        elif capabilities & _HAS_LEVEL:
            optimized.append((text(name), text(path)))
    if optimized:
        from pyrtmod.dso.systems.hwcaps import searched_levels

        for level in reversed(searched_levels()):
            for name, path in reversed(optimized):
                if os.path.basename(os.path.dirname(path)) == level:
                    entries.setdefault(name, []).insert(0, path)
    return entries
