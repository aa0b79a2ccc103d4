"""Open a library through a stub that gives it symbols and a search path from Python."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os

from pyrtmod.binary import read_binary, this_program
from pyrtmod.binary.elf import DT_RPATH, DT_RUNPATH
from pyrtmod.binary.stub import ENTRY_AT, build_stub
from pyrtmod.dso import examine
from pyrtmod.dso.systems.posix import link_map

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import IO

    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.images import Request
    from pyrtmod.dso.systems.posix import ElfSystem

_serial = itertools.count(1)
_open_folders: dict[tuple[int, int], int] = {}  # descriptors by device and inode


def open_stub(
    system: ElfSystem, path: str, request: Request, handles: list[int], first: Sequence[str] = ()
) -> int | None:
    """If `path` is a private copy, the stub finds its dependencies from where the original lies.

    The files in `first` come before the library in the search for symbols.
    """
    binary, problem = examine(path)
    if binary is None or problem:
        system.open(path, request, handles)  # for the system loader's own words
        raise OSError(f"{path} changed while it was being opened")
    tables, symbols = binary.tables, {**request.services, **request.symbols}
    tag, search_path = (DT_RUNPATH, tables.runpath) if tables.runpath else (DT_RPATH, tables.rpath)
    if not (first or symbols or request.tree or (request.copy and search_path)):
        return None
    needed, search_paths = [path], {}
    if search_path and (request.copy or request.tree):
        search_paths[tag] = ":".join(map(_listable, system.folders_in(search_path, request.path)))
    with StubFiles(system) as files:
        if request.tree:
            # Paths fix the files and their order. The namers go first, so that each file has
            # the name that it is needed by before anything asks for it.
            nodes = [node for node in request.tree[1:] if node.path]
            namers = map(files.add, _namers(binary.head, nodes))
            needed = [*namers, path, *map(_reference, nodes)]
        elif search_paths:
            needed += tables.needed
        stub = build_stub(binary.head, [*first, *needed], symbols, search_paths)
        return system.open(files.add(stub), request, handles)


@functools.cache
def applies_packed_relocations(system: ElfSystem) -> bool:
    """The loader is tried, since musl does not tell its version and Alpine patches old ones."""
    model = read_binary(this_program()).head
    with StubFiles(system) as files:
        path = files.add(build_stub(model, [], {}, {}, relocates_entry=True))
        ctypes.PyDLL(path)  # not `system.open`, which would ask this very question
        record = link_map(path)
    assert record
    return ctypes.c_size_t.from_address(record.base + ENTRY_AT).value != 0


def _reference(node: Node) -> str:
    """A loaded library goes by its name, since its file may be gone."""
    return node.name if node.is_loaded() else node.path or node.name


def _namers(model: bytes, nodes: list[Node]) -> Iterator[bytes]:
    """For each folder, a stub that asks there for files by name, since they may lack a SONAME."""
    names: dict[str, list[str]] = {}
    for node in nodes:
        if not node.is_loaded() and not node.rival and "/" not in node.name:
            names.setdefault(os.path.dirname(node.path or ""), []).append(node.name)
    for folder, needed in names.items():
        yield build_stub(model, needed, {}, {DT_RPATH: _listable(folder or os.curdir)})


class StubFiles:
    """Gives stubs paths for the loader, which are valid until the end of its `with` block."""

    def __init__(self, system: ElfSystem) -> None:
        self._system = system
        self._files: list[IO[bytes]] = []

    def __enter__(self) -> StubFiles:
        return self

    def __exit__(self, *exception: object) -> None:
        for file in self._files:
            file.close()

    def add(self, content: bytes) -> str:
        try:
            os.stat("/proc/self/fd")
            descriptor = os.memfd_create("pyrtmod-stub")
        except (OSError, AttributeError):  # this system has no files in memory
            from pyrtmod.dso import cache

            path, entry = cache.store(cache.digest_of([content]), [content])
            self._files.append(entry)
            return path
        self._files.append(file := open(descriptor, "wb"))
        file.write(content)
        file.flush()
        # The loader knows libraries by name and descriptor numbers are reused, so each stub gets
        # its own spelling of the path.
        return self._system.respell(f"/proc/self/fd/{descriptor}", next(_serial))


def _listable(folder: str) -> str:
    """A name for the folder that can stand in a search path, where a colon ends a name."""
    if ":" not in folder:
        return folder
    if not os.path.isdir(folder):
        return os.devnull
    # Never closed: it is the `$ORIGIN` of whatever is found there.
    status = os.stat(folder)
    identity = status.st_dev, status.st_ino
    if identity not in _open_folders:
        _open_folders[identity] = os.open(folder, os.O_RDONLY)
    return f"/proc/self/fd/{_open_folders[identity]}"
