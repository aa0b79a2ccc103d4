"""Stubs: ELF libraries with no code, through which another gets symbols and chosen files.

The loader binds a symbol only to a library, and finds a dependency only by a search path. A stub that is
opened in a library's place, and needs that library, has both to offer.
"""

from __future__ import annotations

import ctypes
import os

from pyrtmod.binary import elf
from pyrtmod.binary.elf_writer import build_stub
from pyrtmod.dso.fixups import all_link_maps
from pyrtmod.dso.memory_files import DESCRIPTORS, MemoryFiles
from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.elf import dynamic_entries
from pyrtmod.dso.systems.posix import link_map_of, name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from pyrtmod.binary.elf_writer import Versioned

_open_folders: dict[tuple[int, int], int] = {}  # descriptors by device and inode


class Stubs:
    """Makes stubs in `files`, for the machine of the ELF file that begins with `model`."""

    def __init__(self, model: bytes, files: MemoryFiles) -> None:
        self._model, self._files = model, files

    def needing(
        self, libraries: Sequence[str], symbols: Mapping[Versioned, int] = {}, folders: Sequence[str] = ()
    ) -> str:
        """Its symbols come before those of the libraries, whose own calls of `dlopen` also search `folders`."""
        if symbols and not system.can_deepbind:
            libraries, symbols = [self._carrier(symbols), *libraries], {}
        return self._add(build_stub(self._model, libraries, symbols, names=_search_path(folders)))

    def finding(self, names: Sequence[str], folder: str) -> str:
        """Asks for files by name, after which they answer to those names even without a SONAME."""
        return self._add(build_stub(self._model, names, names=_search_path([folder])))

    def alias(self, name: str, library: str) -> str:
        """Answers to `name` for a library that lies in no folder."""
        return self._add(build_stub(self._model, [library], names={elf.DT_SONAME: name}))

    def calling(self, constructor: int) -> str:
        return self._add(build_stub(self._model, constructor=constructor))

    def _carrier(self, symbols: Mapping[Versioned, int]) -> str:
        """musl adds a library's base, unknown before the load, even to an absolute symbol.

        So there the symbols get a stub of their own, whose table is corrected in memory.
        """
        path = self._add(build_stub(self._model, symbols=symbols))
        record, layouts = link_map_of(system.open(path, [])), elf.layouts_for(self._model)
        assert record
        table = record.base + dynamic_entries(record)[elf.DT_SYMTAB] + layouts.symbol.offset_of("address")
        for row, address in enumerate(symbols.values(), 1):
            ctypes.c_size_t.from_address(table + row * layouts.symbol.size).value = address - record.base
        return path

    def _add(self, content: bytes) -> str:
        # The loader knows libraries by name and descriptor numbers are reused, so each gets its own spelling.
        path = self._files.add("pyrtmod-stub", content)
        return system.respell(path) or path


def find_anywhere(model: bytes, names: Sequence[str]) -> dict[str, int]:
    """The addresses of those names that any library in the process defines, global or not."""
    libraries = [name for name in map(name_of, all_link_maps()) if "/" in name and not name.startswith(DESCRIPTORS)]
    handles: list[int] = []
    try:
        with MemoryFiles() as files:
            handle = system.open(Stubs(model, files).needing(libraries), handles)
        return {name: address for name in names if (address := system.symbol(handle, name))}
    finally:
        system.close(handles)


def folder_descriptor(folder: str) -> int:
    """Never closed: it is the `$ORIGIN` of whatever was opened through it."""
    status = os.stat(folder)
    identity = status.st_dev, status.st_ino
    if identity not in _open_folders:
        _open_folders.update(zip([identity], map(os.open, [folder], [os.O_PATH]), strict=True))
    return _open_folders[identity]


def _search_path(folders: Sequence[str]) -> Mapping[int, str]:
    """A colon would end a folder's name there, and a dollar sign begin a token."""
    listable = [
        f"{DESCRIPTORS}/{folder_descriptor(folder)}" if ":" in folder or "$" in folder else folder
        for folder in folders
        if os.path.isdir(folder)
    ]
    return {elf.DT_RPATH: ":".join(listable)} if listable else {}
