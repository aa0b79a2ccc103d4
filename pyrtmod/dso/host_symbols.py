"""Open a library through a stub that gives it symbols and a search path from Python."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys

from pyrtmod.binary.elf import DT_RPATH, DT_RUNPATH
from pyrtmod.binary.stub import build_stub
from pyrtmod.dso.backend import system
from pyrtmod.dso.dependencies import expand_folders
from pyrtmod.dso.fitness import examine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_serial = itertools.count(1)


def addresses_of(symbols: Mapping[str, object]) -> dict[str, int]:
    if not hasattr(symbols, "items"):
        raise TypeError(f"symbols must map names to addresses, not be {type(symbols).__name__}")
    addresses = {}
    for name, value in symbols.items():
        if not isinstance(name, str) or not name or "\0" in name:
            raise ValueError(f"symbols: {name!r} is not a symbol name")
        if isinstance(value, (ctypes._CFuncPtr, ctypes.c_void_p, ctypes._Pointer)):  # type: ignore[attr-defined]
            value = ctypes.cast(value, ctypes.c_void_p).value or 0
        if not isinstance(value, int) or isinstance(value, bool):
            hint = "; wrap it in ctypes.CFUNCTYPE(...) to give its C signature" * callable(value)
            raise TypeError(
                f"symbols[{name!r}] must be a ctypes function or an address, "
                f"not {type(value).__name__}{hint}"
            )
        if not value or ctypes.c_size_t(value).value != value:
            raise ValueError(f"symbols[{name!r}]: {value} is not a usable address")
        addresses[name] = value
    return addresses


def is_supported() -> bool:
    """glibc has honoured absolute symbols since 2.28."""
    return glibc_version() >= (2, 28)


def glibc_version() -> tuple[int, ...]:
    if sys.platform != "linux" or "CS_GNU_LIBC_VERSION" not in os.confstr_names:
        return ()
    try:
        text = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except OSError:
        return ()
    return tuple(int(part) for part in text.rpartition(" ")[2].split(".") if part.isdecimal())


def open_stub(
    path: str, original: str, symbols: Mapping[str, int], lazy: bool, deepbind: bool
) -> int | None:
    """Load `path` as a dependency of a new stub and return the stub's handle, if one is needed.

    If `path` is a copy, the stub finds its dependencies from where `original` lies.
    """
    binary, problem = examine(path)
    if binary is None or problem:
        system.close_library(system.open_library(path))  # for the system loader's own words
        raise OSError(f"{path} changed while it was being opened")
    tables = binary.tables
    tag, search_path = (DT_RUNPATH, tables.runpath) if tables.runpath else (DT_RPATH, tables.rpath)
    needed, search_paths = [path], {}
    if original != path and search_path:
        needed += tables.needed
        search_paths[tag] = ":".join(expand_folders(search_path, original))
    elif not symbols:
        return None
    stub = build_stub(binary.head, needed, symbols, search_paths)
    descriptor = _in_memory(stub)
    if descriptor is None:
        from pyrtmod.dso import cache

        stub_path, file = cache.store(cache.digest_of([stub]), [stub])
        with file:
            return system.open_library(stub_path, lazy, deepbind)
    # The loader knows libraries by name and descriptor numbers are reused, so each stub gets its
    # own spelling of the path.
    spelling = f"{next(_serial):b}".replace("0", "/").replace("1", "./")
    try:
        return system.open_library(f"/proc/self/fd/{spelling}{descriptor}", lazy, deepbind)
    finally:
        os.close(descriptor)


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
