"""Linux with glibc."""

from __future__ import annotations

import ctypes
import os

from pyrtmod.binary import signature_of
from pyrtmod.binary.layout import Layout
from pyrtmod.dso.systems.posix import ElfSystem, link_map

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.binary import Signature
    from pyrtmod.dso.dependencies import Node

LOADER_CACHE = "/etc/ld.so.cache"
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER = Layout("=", "magic:20s count:I strings_size:I rest:20s")
_CACHE_ENTRY = Layout("=", "flags:I name:I path:I kernel:I capabilities:Q")
_DT_STRTAB = 5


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

    def default_places(self) -> list[str]:
        return [LOADER_CACHE, *_system_folders()]

    def search_rules(self, parent: Node) -> Iterator[tuple[str, list[str]]]:
        runpath = parent.tables.runpath
        if runpath is None:  # an RPATH serves a whole subtree, unless a RUNPATH overrides it
            for node in parent.ancestry():
                if node.tables.rpath and node.tables.runpath is None:
                    yield "RPATH", self.folders_in(node.tables.rpath, node.path or "")
        if variable := self.library_path_at_start():
            yield "LD_LIBRARY_PATH", variable.replace(";", ":").split(":")
        if runpath:
            yield "RUNPATH", self.folders_in(runpath, parent.path or "")
        yield "ld.so.cache", [LOADER_CACHE]
        yield "system", list(filter(os.path.isdir, _system_folders()))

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
        entries = ctypes.cast(record.dynamic, ctypes.POINTER(ctypes.c_size_t * 2))
        tag, value = entries[index := 0]
        while tag not in (0, _DT_STRTAB):
            tag, value = entries[index := index + 1]
        return bool(value < record.base)  # glibc had turned this offset into an address


def _system_folders() -> list[str]:
    multiarch = f"lib/{os.uname().machine}-linux-gnu"
    return [f"{root}/{lib}" for lib in (multiarch, "lib64", "lib") for root in ("", "/usr")]


def _cache_entries(data: bytes) -> dict[str, list[str]]:
    """Library names to their paths, for all processors, in the cache's order."""
    data = data[max(data.find(_CACHE_MAGIC), 0) :]  # an older table may come first
    if not data.startswith(_CACHE_MAGIC) or len(data) < _CACHE_HEADER.size:
        return {}
    rows = data[_CACHE_HEADER.size :]
    count = min(_CACHE_HEADER.unpack(data).count, len(rows) // _CACHE_ENTRY.size)

    def text(start: int) -> str:
        return os.fsdecode(data[start : data.find(b"\0", start)])

    entries: dict[str, list[str]] = {}
    for _, name, path, _, capabilities in _CACHE_ENTRY.struct.iter_unpack(
        rows[: count * _CACHE_ENTRY.size]
    ):
        if not capabilities:  # builds for newer processor levels have a plain twin
            entries.setdefault(text(name), []).append(text(path))
    return entries
