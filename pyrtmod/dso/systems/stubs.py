"""Open a library through a stub that gives it symbols and a search path from Python."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import sys

from pyrtmod.binary import read_binary
from pyrtmod.binary.elf import DT_RPATH, DT_RUNPATH
from pyrtmod.binary.stub import ENTRY_AT, build_stub
from pyrtmod.dso.fitness import examine
from pyrtmod.dso.systems.posix import link_map

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.images import Request
    from pyrtmod.dso.systems.posix import ElfSystem

_applies_packed: list[bool] = []
_serial = itertools.count(1)
_open_folders: dict[tuple[int, int], int] = {}  # descriptors by device and inode


def open_stub(
    system: ElfSystem, path: str, request: Request, first: Sequence[str] = ()
) -> int | None:
    """If `path` is a private copy, the stub finds its dependencies from where the original lies.

    The files in `first` come before the library in the search for symbols.
    """
    binary, problem = examine(path)
    if binary is None or problem:
        system.close(system.open(path, request))  # for the system loader's own words
        raise OSError(f"{path} changed while it was being opened")
    tables, symbols = binary.tables, {**request.services, **request.symbols}
    tag, search_path = (DT_RUNPATH, tables.runpath) if tables.runpath else (DT_RPATH, tables.rpath)
    if not (first or symbols or request.tree or (request.copy and search_path)):
        return None
    needed, search_paths = [path], {}
    if search_path and (request.copy or request.tree):
        search_paths[tag] = ":".join(map(_listable, system.folders_in(search_path, request.path)))
    with contextlib.ExitStack() as files:
        if request.tree:
            # Paths fix the files and their order. The namers go first, so that each file has
            # the name that it is needed by before anything asks for it.
            nodes = [node for node in request.tree[1:] if node.path]
            namers = [
                files.enter_context(stub_file(system, s)) for s in _namers(binary.head, nodes)
            ]
            needed = [*namers, path, *map(_reference, nodes)]
        elif search_paths:
            needed += tables.needed
        stub = build_stub(binary.head, [*first, *needed], symbols, search_paths)
        return system.open(files.enter_context(stub_file(system, stub)), request)


def applies_packed_relocations(system: ElfSystem) -> bool:
    """The loader is tried, since musl does not tell its version and Alpine patches old ones."""
    if not _applies_packed:
        model = read_binary("/proc/self/exe" if os.path.isdir("/proc/self") else sys.executable)
        with stub_file(system, build_stub(model.head, [], {}, {}, relocates_entry=True)) as path:
            ctypes.PyDLL(path)  # not `system.open`, which would ask this very question
            record = link_map(path)
        assert record
        _applies_packed.append(ctypes.c_size_t.from_address(record.base + ENTRY_AT).value != 0)
    return _applies_packed[0]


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


@contextlib.contextmanager
def stub_file(system: ElfSystem, content: bytes) -> Iterator[str]:
    """A path for the loader, valid inside the block."""
    descriptor = _in_memory(content)
    if descriptor is None:
        from pyrtmod.dso import cache

        path, file = cache.store(cache.digest_of([content]), [content])
        with file:
            yield path
        return
    # The loader knows libraries by name and descriptor numbers are reused, so each stub gets its
    # own spelling of the path.
    try:
        yield system.respell(f"/proc/self/fd/{descriptor}", next(_serial))
    finally:
        os.close(descriptor)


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


def _in_memory(content: bytes) -> int | None:
    if not hasattr(os, "memfd_create") or not os.path.isdir("/proc/self/fd"):
        return None
    try:
        descriptor = os.memfd_create("pyrtmod-stub")
    except OSError:
        return None
    try:
        with open(descriptor, "wb", closefd=False) as file:
            file.write(content)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor
