"""Linux with musl. Its loader is the plainest for ELF, so it also stands in for the BSDs."""

from __future__ import annotations

import ctypes
import os
from _collections_abc import Mapping  # which `os` has imported already

from pyrtmod.binary import elf
from pyrtmod.binary.reader import open_regular, this_program
from pyrtmod.dso.memory_files import MemoryFiles
from pyrtmod.dso.systems.elf import ElfSystem, interpreter, program_string, variable_at_start
from pyrtmod.dso.systems.posix import link_map_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.dso.systems.base import Users

_PARTS_OF_LIBC = ("libc.", "libm.", "libdl.", "librt.", "libpthread.", "libutil.", "libxnet.")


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
    c_library = "musl"
    unloads = False
    is_lenient = True
    _ignores_packed_relocations: bool | None = None

    def __init__(self) -> None:
        libc = self.mapped_path("libc.so") or ""
        self._loader = libc if "musl" in libc else None
        self.takes_stubs = self.supplies_symbols = self._loader is not None

    def ignores_packed_relocations(self) -> bool:
        if self._ignores_packed_relocations is None:
            self._ignores_packed_relocations = self._loader is not None and not applies_packed_relocations(self)
        return self._ignores_packed_relocations

    def library_path(self, value: str) -> list[str]:
        return _split(value)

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

    def candidates(self, name: str, users: Users) -> Iterator[tuple[str, list[str]]]:
        if self._loader and name.startswith(_PARTS_OF_LIBC):
            yield "system", [self._loader]
        else:
            yield from super().candidates(name, users)

    def search_rules(self, users: Users) -> Iterator[tuple[str, list[str]]]:
        yield "LD_LIBRARY_PATH", _split(variable_at_start("LD_LIBRARY_PATH"))
        for path, tables in users:  # unlike glibc's, a RUNPATH is inherited too
            if search_path := tables.runpath or tables.rpath:
                yield "RUNPATH" if tables.runpath else "RPATH", self.folders_in(search_path, path)
        if search_path := program_string(elf.DT_RUNPATH) or program_string(elf.DT_RPATH):  # which ends every chain
            yield "interpreter's RPATH", self.folders_in(search_path, interpreter())
        yield "system", self.default_places()

    def folders_in(self, search_path: str, library: str) -> list[str]:
        if "$" in self.expand(search_path, ""):  # any token but $ORIGIN voids the whole list
            return []
        return [self.expand(folder, library) for folder in _split(search_path)]


def applies_packed_relocations(system: ElfSystem) -> bool:
    """The loader is tried, since musl does not tell its version and Alpine patches old ones."""
    from pyrtmod.binary.elf_writer import ENTRY_AT, build_stub

    with open_regular(this_program()) as program, MemoryFiles() as files:
        path = files.add("pyrtmod-stub", build_stub(program.read(64), relocates_entry=True))
        record = link_map_of(system.open(system.respell(path), []))
    assert record
    return ctypes.c_size_t.from_address(record.base + ENTRY_AT).value != 0


def _split(folders: str) -> list[str]:
    """An empty entry is nothing here, where glibc takes it for the working directory."""
    return list(filter(None, folders.replace("\n", ":").split(":")))
