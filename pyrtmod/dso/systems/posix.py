"""dlopen and its relatives, which all systems but Windows share. `System` has the contracts."""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from types import SimpleNamespace

from pyrtmod.dso.systems import System

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.mappings import Request

assert sys.platform != "win32"

_FILE_NAMES = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()  # as in os.fsencode
_RTLD_DI_LINKMAP = 2
_RUNTIMES = (
    "libc.", "libm.", "libdl.", "librt.", "libpthread.", "ld-linux", "libgcc_s", "libstdc++",
    "libc++", "libgfortran", "libpython", "libgomp", "libomp", "libiomp",
)  # fmt: skip

# These calls keep the GIL, as Python's own imports do. Otherwise a constructor that calls back
# into Python would wait for the GIL while its holder waits for the loader's lock.
_dl = ctypes.pythonapi if hasattr(ctypes.pythonapi, "dlopen") else ctypes.PyDLL("libdl.so.2")
_libm = ctypes.pythonapi if hasattr(ctypes.pythonapi, "fegetenv") else ctypes.PyDLL("libm.so.6")


def bind(name: str, result: Any, *parameters: Any) -> Any:
    """None if this system lacks the function."""
    try:
        function: Any = _dl[name]  # a new object: the attribute's types are others' to set
    except AttributeError:
        return None
    function.restype, function.argtypes = result, parameters or None
    return function


# All bound up front: binding runs dlsym, which erases a pending error message.
_dlopen = bind("dlopen", c_void_p)  # given bytes and an int, which are quicker undeclared
_dlclose = bind("dlclose", c_int, c_void_p)
_dlerror = bind("dlerror", c_char_p)
_dlsym = bind("dlsym", c_void_p, c_void_p, c_char_p)
_dlvsym = bind("dlvsym", c_void_p, c_void_p, c_char_p, c_char_p)
_dladdr = bind("dladdr", c_int, c_void_p, c_void_p)
_dlinfo = bind("dlinfo", c_int, c_void_p, c_int, c_void_p)
_fegetenv = _libm["fegetenv"]
Words = c_size_t * 32  # room for any system's fenv_t or Dl_info
_SMALLEST_NORMAL = sys.float_info.min


def link_map(name: str) -> SimpleNamespace | None:
    """The public start of <link.h>'s record of a mapped library: `base`, `path` and `dynamic`. "" is the program."""
    handle = _dlopen(os.fsencode(name) or None, os.RTLD_LAZY | os.RTLD_NOLOAD)
    if not handle:
        return None
    record, found = c_void_p(), None
    if _dlinfo and not _dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(record)):
        base, path, dynamic = Words.from_address(record.value or 0)[:3]
        found = SimpleNamespace(base=base, path=os.fsdecode(ctypes.string_at(path)), dynamic=dynamic)
    _dlclose(handle)
    return found


def dynamic_entries(record: SimpleNamespace) -> dict[int, int]:
    entries = ctypes.cast(record.dynamic, ctypes.POINTER(c_size_t * 2))
    count = 0
    while entries[count][0]:
        count += 1
    return dict(entries[:count])


def program_string(tag: int) -> str | None:
    """One from the interpreter's own dynamic section, such as its RPATH."""
    from pyrtmod.binary.elf import DT_STRTAB

    record = link_map("")
    if not record or tag not in (entries := dynamic_entries(record)):
        return None
    strings = entries[DT_STRTAB]
    if strings < record.base:  # musl leaves it an offset, as glibc does on some processors
        strings += record.base
    return os.fsdecode(ctypes.string_at(strings + entries[tag]))


def file_at(address: int) -> str | None:
    """The library or program that holds `address`."""
    details = Words()  # Dl_info, which begins with the file's name
    return os.fsdecode(c_char_p(details[0]).value or b"") if _dladdr(address, details) else None


def _float_mode(tiny: float = _SMALLEST_NORMAL) -> tuple[bool, float, float, float]:
    """Whether this thread flushes subnormal numbers to zero, and sums that show how it rounds."""
    return 1.5 * tiny - tiny == 0.0, 1.0 + tiny, 1.0 - tiny, -1.0 - tiny


def _reopen(name: str, flags: int) -> bool:
    handle = _dlopen(name.encode(*_FILE_NAMES), os.RTLD_LAZY | os.RTLD_NOLOAD | flags)
    if handle:
        _dlclose(handle)
    return bool(handle)


class Posix(System):
    suffixes: Sequence[str] = (".so",)
    global_scope: int = ctypes.pythonapi._handle
    symbol_remedy = "link the library that defines them, load it first with local=False, or supply them with symbols="

    def open(self, path: str, request: Request, handles: list[int]) -> int:
        flags = os.RTLD_LOCAL | (os.RTLD_LAZY if request.lazy else os.RTLD_NOW)
        if request.deepbind:
            flags |= self.deepbind_flag()
        count, environment, mode = len(handles), Words(), _float_mode()
        _fegetenv(environment)
        try:
            handles += filter(None, map(_dlopen, [path.encode(*_FILE_NAMES)], [flags]))
        finally:
            if (new_mode := _float_mode()) != mode:
                _libm["fesetenv"](environment)
        if new_mode != mode:
            from pyrtmod.dso.misfits import warn_of_float_mode

            warn_of_float_mode(request.path, new_mode[0] and not mode[0])
        if len(handles) == count:
            raise OSError(os.fsdecode(_dlerror() or b"dlopen failed"))
        return handles[-1]

    def deepbind_flag(self) -> int:
        if not hasattr(os, "RTLD_DEEPBIND"):
            raise OSError("deepbind=True needs glibc")
        return os.RTLD_DEEPBIND

    def close(self, handles: list[int]) -> bool:
        while handles:
            # An OpenMP runtime's threads outlive the library that started them, so it has to stay.
            if openmp := _dlsym(handles[-1], b"omp_get_max_threads"):
                self.pin(openmp)
            next(map(_dlclose, iter(handles.pop, None)))
        return False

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
            return str(record.path)
        return name if self.is_mapped(name) else None

    def is_runtime(self, name: str) -> bool:
        return os.path.basename(name).startswith(_RUNTIMES)

    def environment_folders(self, prefix: str) -> list[str]:
        return [os.path.join(prefix, "lib")]


class ElfSystem(Posix):
    """What glibc and musl agree on."""

    format = "ELF"
    start_variables = ("LD_LIBRARY_PATH",)
    default_places: Callable[[], list[str]]
    search_rules: Callable[[Node], Iterator[tuple[str, list[str]]]]

    def open_stub(self, path: str, request: Request, handles: list[int]) -> int | None:
        from pyrtmod.dso.systems.stubs import open_stub

        return open_stub(self, path, request, handles)

    def replacing_file(self, name: str, version: str | None) -> str | None:
        address = self.symbol(self.global_scope, name, version)
        return file_at(address) if address else None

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

    def dependency_remedy(self, is_installed: bool, for_import: bool) -> str:
        action = "add" if is_installed else "install it, add"
        when = " before Python starts" if for_import else ""
        return f"{action} its folder to LD_LIBRARY_PATH{when}, or link with -Wl,-rpath,'$ORIGIN' and ship it alongside"
