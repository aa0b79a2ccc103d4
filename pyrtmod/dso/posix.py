"""dlopen and its relatives: Linux, macOS and the BSDs."""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import c_char_p, c_int, c_void_p

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

assert sys.platform != "win32"

FORMAT = "Mach-O" if sys.platform == "darwin" else "ELF"
SUFFIXES = (".dylib", ".so") if sys.platform == "darwin" else (".so",)
_RTLD_DI_LINKMAP = 2
_DT_STRTAB = 5

# These calls keep the GIL, as Python's own imports do. Otherwise a constructor that calls back
# into Python would wait for the GIL while its holder waits for the loader's lock.
_process = ctypes.PyDLL(None)
_dl = _process if hasattr(_process, "dlopen") else ctypes.PyDLL("libdl.so.2")


def _bind(name: str, result: Any, *parameters: Any) -> Any:
    function = getattr(_dl, name, None)
    if function is not None:
        function.restype, function.argtypes = result, parameters
    return function


# All bound up front: binding runs dlsym, which erases a pending error message.
_dlopen = _bind("dlopen", c_void_p, c_char_p, c_int)
_dlclose = _bind("dlclose", c_int, c_void_p)
_dlerror = _bind("dlerror", c_char_p)
_dlsym = _bind("dlsym", c_void_p, c_void_p, c_char_p)
_dlvsym = _bind("dlvsym", c_void_p, c_void_p, c_char_p, c_char_p)
_dladdr = _bind("dladdr", c_int, c_void_p, c_void_p)
_dlinfo = _bind("dlinfo", c_int, c_void_p, c_int, c_void_p)
_in_shared_cache = _bind("_dyld_shared_cache_contains_path", ctypes.c_bool, c_char_p)

GLOBAL_SCOPE: int = _process._handle


def open_library(
    path: str, lazy: bool = True, deepbind: bool = False, beside: str | None = None
) -> int:
    """A handle, or OSError with the loader's own words. `beside` is for Windows."""
    flags = os.RTLD_LOCAL | (os.RTLD_LAZY if lazy else os.RTLD_NOW)
    if deepbind and FORMAT == "ELF":  # Mach-O binds each name to its own library anyway
        if not hasattr(os, "RTLD_DEEPBIND"):
            raise OSError("deepbind=True needs glibc")
        flags |= os.RTLD_DEEPBIND
    handle: int | None = _dlopen(os.fsencode(path), flags)
    if not handle:
        raise OSError(os.fsdecode(_dlerror() or b"dlopen failed"))
    return handle


def close_library(handle: int) -> None:
    # An OpenMP runtime's threads outlive the library that started them, so it has to stay.
    openmp = _dlsym(handle, b"omp_get_max_threads")
    if openmp:
        pin_library_at(openmp)
    _dlclose(handle)


def pin_library_at(address: int) -> None:
    """Never unmap the library that holds `address`."""
    details = (c_char_p * 4)()  # Dl_info, which begins with the file's name
    if _dladdr(address, details):
        _reopen(details[0] or b"", os.RTLD_NODELETE)


def find_symbol(handle: int, name: str, version: str | None = None) -> int | None:
    """A symbol's address, which may be 0, or None if there is no such symbol."""
    encoded = name.encode("utf-8", "surrogateescape")
    _dlerror()  # musl keeps old messages
    if version and _dlvsym:
        address: int | None = _dlvsym(handle, encoded, os.fsencode(version))
    else:
        address = _dlsym(handle, encoded)
    return address or (None if _dlerror() else 0)


def _reopen(name: bytes, flags: int) -> bool:
    handle = _dlopen(name, os.RTLD_LAZY | os.RTLD_NOLOAD | flags)
    if handle:
        _dlclose(handle)
    return bool(handle)


def is_mapped(path: str) -> bool:
    return _reopen(os.fsencode(path), 0)


def make_global(path: str) -> None:
    _reopen(os.fsencode(path), os.RTLD_GLOBAL)


def mapped_path(name: str) -> str | None:
    """The file that this process already uses for the library `name`, if any."""
    handle = _dlopen(os.fsencode(name), os.RTLD_LAZY | os.RTLD_NOLOAD)
    if not handle:
        return None
    record = _link_map(handle)
    path = os.fsdecode(ctypes.string_at(record[1])) if record else name
    _dlclose(handle)
    return path


def lost_relocations(path: str) -> bool:
    """Whether a mapped file was truncated, which discards what the loader wrote to its pages."""
    handle = _dlopen(os.fsencode(path), os.RTLD_LAZY | os.RTLD_NOLOAD)
    record = handle and _link_map(handle)
    if not record:
        return False
    _dlclose(handle)
    base, dynamic = record[0], ctypes.cast(record[2], ctypes.POINTER(ctypes.c_size_t))
    index = 0
    while dynamic[index] not in (0, _DT_STRTAB):
        index += 2
    return bool(dynamic[index + 1] < base)  # glibc had turned this offset into an address


def _link_map(handle: int) -> Any:
    """The public start of <link.h>'s record: base address, file name and dynamic section."""
    record = ctypes.POINTER(ctypes.c_size_t)()
    return (
        record if _dlinfo and not _dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(record)) else None
    )


def has_builtin(path: str) -> bool:
    """Whether the system serves `path` with no file behind it, as macOS does for its own."""
    return bool(_in_shared_cache and _in_shared_cache(os.fsencode(path)))


def environment_folders(prefix: str) -> list[str]:
    return [os.path.join(prefix, "lib")]


def variable_folders() -> list[str]:
    name = "DYLD_LIBRARY_PATH" if FORMAT == "Mach-O" else "LD_LIBRARY_PATH"
    return os.environ.get(name, "").split(os.pathsep)


def system_folders() -> list[str]:
    if FORMAT == "Mach-O":
        return ["/usr/lib", "/usr/local/lib", "/opt/homebrew/lib"]
    multiarch = f"lib/{os.uname().machine}-linux-gnu"
    return [f"{root}/{lib}" for lib in (multiarch, "lib64", "lib") for root in ("", "/usr")]
