"""Linux with musl. Its loader is the plainest for ELF, so it also stands in for the BSDs."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterator, Mapping

from pyrtmod.binary import read_binary, read_with_symbols
from pyrtmod.dso.systems.posix import ElfSystem, link_map
from pyrtmod.errors import cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.images import Request

_PARTS_OF_LIBC = ("libc.", "libm.", "libdl.", "librt.", "libpthread.", "libutil.", "libxnet.")
_DT_INIT_ARRAY = 25
_WORD = ctypes.sizeof(ctypes.c_void_p)


class _OwnNames(Mapping[str, list[str]]):
    """musl is one file, its loader, which answers to each of these names with any ending."""

    def __init__(self, loader: str) -> None:
        self._loader = loader

    def __getitem__(self, name: str) -> list[str]:
        if not name.startswith(_PARTS_OF_LIBC):
            raise KeyError(name)
        return [self._loader]

    def __iter__(self) -> Iterator[str]:
        return (f"{part}so" for part in _PARTS_OF_LIBC)

    def __len__(self) -> int:
        return len(_PARTS_OF_LIBC)


class Musl(ElfSystem):
    def __init__(self) -> None:
        libc = self.mapped_path("libc.so") or ""
        self._loader = libc if "musl" in libc else None
        self.supplies_symbols = self._loader is not None

    def open(self, path: str, request: Request) -> int:
        """musl maps what glibc refuses: programs, other processors' code, and missing data."""
        from pyrtmod.dso.fitness import examine

        binary, problem = examine(path)
        if binary and binary.header and problem:
            raise cannot_load(request.path, problem)
        try:
            return super().open(path, request.replace(lazy=False))
        except OSError:
            if not request.lazy or binary is None or _lacks_data(path):
                raise
        return super().open(path, request)

    def open_stub(self, path: str, request: Request) -> int | None:
        if not (request.symbols or request.services):
            return super().open_stub(path, request)
        from pyrtmod.dso.systems.musl_symbols import open_with_symbols

        return open_with_symbols(self, path, request)

    def ignores_packed_relocations(self) -> bool:
        from pyrtmod.dso.systems.stubs import applies_packed_relocations

        return self._loader is not None and not applies_packed_relocations(self)

    def is_runtime(self, name: str) -> bool:
        return name == self._loader or super().is_runtime(name)

    def library_places(self) -> list[str]:
        return [*filter(None, [self._loader]), *super().library_places()]

    def index(self, place: str) -> Mapping[str, list[str]] | None:
        return _OwnNames(place) if place == self._loader else None

    def default_places(self) -> list[str]:
        # /lib/ld-musl-armhf.so.1 reads /etc/ld-musl-armhf.path, and likewise under another prefix.
        folder, name = os.path.split(self._loader or "/lib/ld-musl")
        listing = os.path.join(os.path.dirname(folder), "etc", f"{name.partition('.')[0]}.path")
        try:
            with open(listing, "rb") as file:
                return _split(os.fsdecode(file.read()))
        except OSError:
            return ["/lib", "/usr/local/lib", "/usr/lib"]

    def candidates(self, name: str, parent: Node) -> Iterator[tuple[str, list[str]]]:
        if self._loader and name.startswith(_PARTS_OF_LIBC):
            yield "system", [self._loader]
        else:
            yield from super().candidates(name, parent)

    def search_rules(self, parent: Node) -> Iterator[tuple[str, list[str]]]:
        yield "LD_LIBRARY_PATH", _split(self.library_path_at_start())
        for node in parent.ancestry():  # unlike glibc's, a RUNPATH is inherited too
            rule = "RUNPATH" if node.tables.runpath else "RPATH"
            if search_path := node.tables.runpath or node.tables.rpath:
                yield rule, self.folders_in(search_path, node.path or "")
        interpreter = os.path.realpath("/proc/self/exe")  # which every chain ends with
        if search_path := _search_path_of(interpreter):
            yield "interpreter's RPATH", self.folders_in(search_path, interpreter)
        yield "system", self.default_places()

    def folders_in(self, search_path: str, library: str) -> list[str]:
        if "$" in self.expand(search_path, ""):  # any token but $ORIGIN voids the whole list
            return []
        return [self.expand(folder, library) for folder in _split(search_path)]

    def lost_relocations(self, path: str) -> bool:
        record = link_map(path)
        if record is None:
            return False
        try:  # through a file, since the new content may point anywhere
            with open("/proc/self/mem", "rb", buffering=0) as memory:

                def word(address: int) -> int:
                    memory.seek(address)
                    value: int = struct.unpack("P", memory.read(_WORD))[0]
                    return value

                entry = record.dynamic
                while (tag := word(entry)) not in (0, _DT_INIT_ARRAY):
                    entry += 2 * _WORD
                # The loader had turned the first constructor's offset into an address.
                return bool(tag) and word(record.base + word(entry + _WORD)) < record.base
        except (OSError, ValueError, OverflowError, struct.error):
            return False


def _lacks_data(path: str) -> bool:
    """Whether something is undefined that is not merely a function to be called."""
    from pyrtmod.dso.dependencies import dependency_tree
    from pyrtmod.dso.unresolved import find_unresolved, relocated

    tree = dependency_tree(path, read_with_symbols(path).tables)
    return bool(relocated(find_unresolved(tree), lazy=True))


def _search_path_of(program: str) -> str | None:
    try:
        tables = read_binary(program).tables
    except OSError:
        return None
    return tables.runpath or tables.rpath


def _split(folders: str) -> list[str]:
    """An empty entry is nothing here, where glibc takes it for the working directory."""
    return list(filter(None, folders.replace("\n", ":").split(":")))
