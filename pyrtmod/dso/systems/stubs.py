"""Open a library through a stub that gives it symbols and a search path from Python."""

from __future__ import annotations

import itertools
import os

from pyrtmod.binary.elf import DT_RPATH, DT_RUNPATH
from pyrtmod.binary.stub import build_stub
from pyrtmod.dso.fitness import examine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.images import Request
    from pyrtmod.dso.systems.posix import ElfSystem

_serial = itertools.count(1)
_open_folders: dict[tuple[int, int], int] = {}  # descriptors by device and inode


def open_stub(system: ElfSystem, path: str, request: Request) -> int | None:
    """If `path` is a private copy, the stub finds its dependencies from where the original lies."""
    binary, problem = examine(path)
    if binary is None or problem:
        system.close(system.open(path, request))  # for the system loader's own words
        raise OSError(f"{path} changed while it was being opened")
    tables, symbols = binary.tables, {**request.services, **request.symbols}
    tag, search_path = (DT_RUNPATH, tables.runpath) if tables.runpath else (DT_RPATH, tables.rpath)
    needed, search_paths = [path], {}
    if request.copy and search_path:
        needed += tables.needed
        search_paths[tag] = ":".join(map(_listable, system.folders_in(search_path, request.path)))
    elif not symbols:
        return None
    stub = build_stub(binary.head, needed, symbols, search_paths)
    descriptor = _in_memory(stub)
    if descriptor is None:
        from pyrtmod.dso import cache

        stub_path, file = cache.store(cache.digest_of([stub]), [stub])
        with file:
            return system.open(stub_path, request)
    # The loader knows libraries by name and descriptor numbers are reused, so each stub gets its
    # own spelling of the path.
    try:
        return system.open(system.respell(f"/proc/self/fd/{descriptor}", next(_serial)), request)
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
