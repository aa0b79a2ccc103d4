"""dlopen and its relatives, which all systems but Windows share. `System` has the contracts."""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import c_char_p, c_int, c_size_t, c_void_p

from pyrtmod.dso.systems.base import System, stem_of
from pyrtmod.process.libc import GLIBC_VERSION, IS_GLIBC
from pyrtmod.process.signals import finish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

assert sys.platform != "win32"

_FILE_NAMES = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()  # as in os.fsencode
_RTLD_DI_LINKMAP = 2
_RUNTIMES = frozenset((
    "c", "m", "dl", "rt", "pthread", "ld", "ld64", "gcc_s", "stdc++", "c++", "c++abi",
    "gfortran", "python3", "gomp", "omp", "iomp5",
))  # fmt: skip

# These calls keep the GIL, as Python's own imports do. Otherwise a constructor that calls back
# into Python would wait for the GIL while its holder waits for the loader's lock.
_dl = ctypes.pythonapi if hasattr(ctypes.pythonapi, "dlopen") else ctypes.PyDLL("libdl.so.2")
_libm = ctypes.pythonapi if hasattr(ctypes.pythonapi, "fegetenv") else ctypes.PyDLL("libm.so.6")
# The C library's own functions, where a sanitizer has replaced the global ones.
libc = ctypes.PyDLL("libc.so.6") if IS_GLIBC else ctypes.pythonapi


def bind(name: str, result: Any, *parameters: Any, library: ctypes.CDLL = _dl) -> Any:
    """None if this system lacks the function."""
    try:
        function: Any = library[name]  # a new object: the attribute's types are others' to set
    except AttributeError:
        return None
    function.restype, function.argtypes = result, parameters or None
    return function


# All bound up front: binding runs dlsym, which erases a pending error message.
_dlopen = bind("dlopen", c_void_p)  # given bytes and an int, which are quicker undeclared
# A sanitizer's dlopen refuses RTLD_DEEPBIND, for fear of an allocator that is bypassed. A stub prevents that.
_deep_dlopen = bind("dlopen", c_void_p, library=ctypes.PyDLL("libdl.so.2") if () < GLIBC_VERSION < (2, 34) else libc)
_dlclose = bind("dlclose", c_int, c_void_p)
_dlerror = bind("dlerror", c_char_p)
_dlsym = bind("dlsym", c_void_p, c_void_p, c_char_p)
_dlvsym = bind("dlvsym", c_void_p, c_void_p, c_char_p, c_char_p)
_dladdr = bind("dladdr", c_int, c_void_p, c_void_p)
_dlinfo = bind("dlinfo", c_int, c_void_p, c_int, c_void_p)
_fegetenv, _fesetenv = _libm["fegetenv"], _libm["fesetenv"]
_Words = c_size_t * 32  # room for any system's fenv_t or Dl_info


class LinkMap(ctypes.Structure):
    """The public start of <link.h>'s record of a mapped library. It is valid while the library stays."""

    _fields_ = (("base", c_size_t), ("name_at", c_size_t), ("dynamic", c_size_t), ("next", c_size_t))


def link_map(name: str) -> LinkMap | None:
    """That of a library's name or path, if it is mapped. "" is the program."""
    held: list[int] = []
    try:
        return link_map_of(held[0]) if _hold(name, held) else None
    finally:
        finish(_close, held)


def link_map_of(handle: int) -> LinkMap | None:
    record = c_size_t()
    if not _dlinfo or _dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(record)):
        return None
    return LinkMap.from_address(record.value)


def name_of(record: LinkMap) -> str:
    return (c_char_p(record.name_at).value or b"").decode(*_FILE_NAMES)


def _hold(name: str, held: list[int], flags: int = 0) -> bool:
    """Add a handle for a library, if that is mapped."""
    held += filter(None, map(_dlopen, [name.encode(*_FILE_NAMES) or None], [os.RTLD_LAZY | os.RTLD_NOLOAD | flags]))
    return bool(held)


def _close(handles: list[int]) -> None:
    """Each handle leaves the list as it is closed, so this can be taken up again after an interrupt."""
    while handles:
        next(map(_dlclose, iter(handles.pop, None)))


def _reopen(name: str, flags: int) -> None:
    held: list[int] = []
    try:
        _hold(name, held, flags)
    finally:
        finish(_close, held)


class Posix(System):
    suffixes: Sequence[str] = (".so",)
    global_scope: int = ctypes.pythonapi._handle
    symbol_remedy = "link the library that defines them, load it first with local=False, or supply them with symbols="

    def open(self, path: str, handles: list[int], lazy: bool = True, deep: bool = False) -> int:
        flags = os.RTLD_LOCAL | (os.RTLD_LAZY if lazy else os.RTLD_NOW) | (os.RTLD_DEEPBIND if deep else 0)
        count, environment = len(handles), _Words()
        _fegetenv(environment)
        try:
            handles += filter(None, map(_deep_dlopen if deep else _dlopen, [path.encode(*_FILE_NAMES)], [flags]))
        finally:
            _fesetenv(environment)
        if len(handles) == count:
            raise OSError(os.fsdecode(_dlerror() or b"dlopen failed"))
        return handles[-1]

    def close(self, handles: list[int]) -> None:
        _close(handles)

    def symbol(self, handle: int, name: str, version: str | None = None) -> int | None:
        encoded = name.encode("utf-8", "surrogateescape")
        _dlerror()  # musl keeps old messages
        if version and _dlvsym:
            address: int | None = _dlvsym(handle, encoded, os.fsencode(version))
        else:
            address = _dlsym(handle, encoded)
        return address or (None if _dlerror() else 0)

    def address(self, handle: int, name: str, version: bytes | None = None) -> int | None:
        """A quicker `symbol`, which does not tell a value of 0 from no symbol."""
        encoded = name.encode("utf-8", "surrogateescape")
        found: int | None = _dlvsym(handle, encoded, version) if version else _dlsym(handle, encoded)
        return found

    def symbol_in(self, path: str, name: str, version: str | None = None) -> int | None:
        held: list[int] = []
        try:
            return self.symbol(held[0], name, version) if _hold(path, held) else None
        finally:
            finish(_close, held)

    def file_at(self, address: int) -> str | None:
        details = _Words()  # Dl_info, which begins with the file's name
        return os.fsdecode(c_char_p(details[0]).value or b"") if _dladdr(address, details) else None

    def pin(self, address: int) -> None:
        if (file := self.file_at(address)) is not None:
            _reopen(file, os.RTLD_NODELETE)

    def make_global(self, path: str) -> None:
        _reopen(path, os.RTLD_GLOBAL)

    def mapped_path(self, name: str) -> str | None:
        held: list[int] = []
        try:
            if not _hold(name, held):
                return None
            return name_of(record) if (record := link_map_of(held[0])) else name
        finally:
            finish(_close, held)

    def is_runtime(self, name: str) -> bool:
        return stem_of(name) in _RUNTIMES

    def environment_folders(self, prefix: str) -> list[str]:
        return [os.path.join(prefix, "lib")]
