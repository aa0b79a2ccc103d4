"""dlopen and its relatives, which all systems but Windows share. `System` has the contracts."""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import c_char_p, c_int, c_size_t, c_void_p

from pyrtmod.errors import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any

    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.images import Request

assert sys.platform != "win32"

_RTLD_DI_LINKMAP = 2
_RUNTIMES = (
    "libc.", "libm.", "libdl.", "librt.", "libpthread.", "ld-linux", "libgcc_s", "libstdc++",
    "libc++", "libgfortran", "libpython", "libgomp", "libomp", "libiomp",
)  # fmt: skip

# These calls keep the GIL, as Python's own imports do. Otherwise a constructor that calls back
# into Python would wait for the GIL while its holder waits for the loader's lock.
_process = ctypes.PyDLL(None)
_dl = _process if hasattr(_process, "dlopen") else ctypes.PyDLL("libdl.so.2")


def bind(name: str, result: Any, *parameters: Any) -> Any:
    function = getattr(_dl, name, None)
    if function is not None:
        function.restype, function.argtypes = result, parameters
    return function


# All bound up front: binding runs dlsym, which erases a pending error message.
_dlopen = bind("dlopen", c_void_p, c_char_p, c_int)
_dlclose = bind("dlclose", c_int, c_void_p)
_dlerror = bind("dlerror", c_char_p)
_dlsym = bind("dlsym", c_void_p, c_void_p, c_char_p)
_dlvsym = bind("dlvsym", c_void_p, c_void_p, c_char_p, c_char_p)
_dladdr = bind("dladdr", c_int, c_void_p, c_void_p)
_dlinfo = bind("dlinfo", c_int, c_void_p, c_int, c_void_p)
_libm = _process if hasattr(_process, "fegetenv") else ctypes.PyDLL("libm.so.6")
_fegetenv, _fesetenv, _fegetround = _libm.fegetenv, _libm.fesetenv, _libm.fegetround
_FloatEnvironment = ctypes.c_uint64 * 16  # more than any system's fenv_t


class LinkMap(ctypes.Structure):
    """The public start of <link.h>'s record of a mapped library."""

    _fields_ = (("base", c_size_t), ("path", c_char_p), ("dynamic", c_size_t))


def link_map(name: str) -> LinkMap | None:
    handle = _dlopen(os.fsencode(name), os.RTLD_LAZY | os.RTLD_NOLOAD)
    if not handle:
        return None
    record = c_void_p()
    if _dlinfo:
        _dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(record))
    _dlclose(handle)
    return LinkMap.from_address(record.value) if record.value else None


def file_at(address: int) -> str | None:
    """The library or program that holds `address`."""
    details = (c_char_p * 4)()  # Dl_info, which begins with the file's name
    return os.fsdecode(details[0] or b"") if _dladdr(address, details) else None


def _float_mode() -> tuple[bool, int]:
    """Whether this thread flushes subnormal numbers to zero, and how it rounds."""
    return sys.float_info.min / 2 * 2 == 0, _fegetround()


def _dlopen_keeping_float_mode(path: str, flags: int, label: str) -> int | None:
    environment = _FloatEnvironment()
    _fegetenv(environment)
    flushes, rounding = _float_mode()
    try:
        handle: int | None = _dlopen(os.fsencode(path), flags)
    finally:
        now_flushes, now_rounding = _float_mode()
        if is_changed := (now_flushes, now_rounding) != (flushes, rounding):
            _fesetenv(environment)
    if is_changed:
        change, remedy = "changed the floating-point mode", "it should set that within its calls"
        if now_flushes and not flushes:
            change = "made the processor flush subnormal numbers to zero, in Python too"
            remedy = "link it without -ffast-math or -Ofast"
        warn(f"loading {label} or a dependency {change}. The mode was put back; {remedy}.")
    return handle


def _reopen(name: str | bytes, flags: int) -> bool:
    handle = _dlopen(os.fsencode(name), os.RTLD_LAZY | os.RTLD_NOLOAD | flags)
    if handle:
        _dlclose(handle)
    return bool(handle)


class Posix:
    suffixes: Sequence[str] = (".so",)
    global_scope: int = _process._handle
    supplies_symbols = refuses_executable_stack = False
    symbol_remedy = (
        "link the library that defines them, load it first with local=False, "
        "or supply them with symbols="
    )

    def open(self, path: str, request: Request) -> int:
        flags = os.RTLD_LOCAL | (os.RTLD_LAZY if request.lazy else os.RTLD_NOW)
        if request.deepbind:
            flags |= self.deepbind_flag()
        handle = _dlopen_keeping_float_mode(path, flags, request.path)
        if not handle:
            raise OSError(os.fsdecode(_dlerror() or b"dlopen failed"))
        return handle

    def deepbind_flag(self) -> int:
        if not hasattr(os, "RTLD_DEEPBIND"):
            raise OSError("deepbind=True needs glibc")
        return os.RTLD_DEEPBIND

    def close(self, handle: int) -> None:
        # An OpenMP runtime's threads outlive the library that started them, so it has to stay.
        openmp = _dlsym(handle, b"omp_get_max_threads")
        if openmp:
            self.pin(openmp)
        _dlclose(handle)

    def symbol(self, handle: int, name: str, version: str | None = None) -> int | None:
        encoded = name.encode("utf-8", "surrogateescape")
        _dlerror()  # musl keeps old messages
        if version and _dlvsym:
            address: int | None = _dlvsym(handle, encoded, os.fsencode(version))
        else:
            address = _dlsym(handle, encoded)
        return address or (None if _dlerror() else 0)

    def pin(self, address: int) -> None:
        if (file := file_at(address)) is not None:
            _reopen(file, os.RTLD_NODELETE)

    def make_global(self, path: str) -> None:
        _reopen(path, os.RTLD_GLOBAL)

    def is_mapped(self, path: str) -> bool:
        return _reopen(path, 0)

    def mapped_path(self, name: str) -> str | None:
        if record := link_map(name):
            return os.fsdecode(record.path)
        return name if self.is_mapped(name) else None

    def respell(self, path: str, serial: int) -> str | None:
        return None

    def is_runtime(self, name: str) -> bool:
        return os.path.basename(name).startswith(_RUNTIMES)

    def lost_relocations(self, path: str) -> bool:
        return False

    def ignores_packed_relocations(self) -> bool:
        return False

    def has_builtin(self, path: str) -> bool:
        return False

    def environment_folders(self, prefix: str) -> list[str]:
        return [os.path.join(prefix, "lib")]

    def with_variants(self, folder: str) -> list[str]:
        return [folder]

    def index(self, place: str) -> Mapping[str, list[str]] | None:
        return None

    def canonical(self, name: str) -> str:
        return name


class ElfSystem(Posix):
    """What glibc and musl agree on."""

    format = "ELF"

    def open_stub(self, path: str, request: Request) -> int | None:
        from pyrtmod.dso.systems.stubs import open_stub

        return open_stub(self, path, request)

    def respell(self, path: str, serial: int) -> str:
        folder, name = os.path.split(path)
        detour = f"{serial:b}".replace("0", "/").replace("1", "./")
        return f"{folder}/{detour}{name}"

    def library_places(self) -> list[str]:
        return [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *self.default_places()]

    def candidates(self, name: str, parent: Node) -> Iterator[tuple[str, list[str]]]:
        if "/" in name:
            yield "path", [self.expand(os.path.dirname(name), parent.path or "")]
        else:
            yield from self.search_rules(parent)

    def default_places(self) -> list[str]:
        raise NotImplementedError

    def search_rules(self, parent: Node) -> Iterator[tuple[str, list[str]]]:
        raise NotImplementedError

    def tokens(self, library: str) -> dict[str, str]:
        return {"ORIGIN": os.path.dirname(library)}

    def expand(self, folder: str, library: str) -> str:
        for token, value in self.tokens(library).items():
            folder = folder.replace(f"${{{token}}}", value).replace(f"${token}", value)
        return folder

    def folders_in(self, search_path: str, library: str) -> list[str]:
        """The folders in an RPATH or RUNPATH of the file `library`."""
        return [self.expand(folder, library) for folder in search_path.split(":")]

    def library_path_at_start(self) -> str:
        """LD_LIBRARY_PATH as the loader read it; changing it in a running process has no effect."""
        try:
            with open("/proc/self/environ", "rb") as file:
                variables = b"\0" + file.read()
        except OSError:
            return os.environ.get("LD_LIBRARY_PATH", "")
        return os.fsdecode(variables.partition(b"\0LD_LIBRARY_PATH=")[2].partition(b"\0")[0])

    def dependency_remedy(self, is_installed: bool, for_import: bool = False) -> list[str]:
        action = "add" if is_installed else "install it, add"
        when = " before Python starts" if for_import else ""
        return [
            f"{action} its folder to LD_LIBRARY_PATH{when}, "
            "or link with -Wl,-rpath,'$ORIGIN' and ship it alongside"
        ]
