"""macOS."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence

from pyrtmod.binary.macho import MachOTables, read_header
from pyrtmod.binary.reader import Source
from pyrtmod.dso.systems.posix import Posix, bind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.systems.base import Users

_PATH_MAX = 1024
_in_shared_cache = bind("_dyld_shared_cache_contains_path", ctypes.c_bool, ctypes.c_char_p)
_get_executable_path = bind("_NSGetExecutablePath", ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)


class MacOS(Posix):
    format = "Mach-O"
    suffixes = (".dylib", ".so")
    symbol_remedy = "link the library that defines them, or load it first with local=False"

    def is_runtime(self, name: str) -> bool:
        return os.path.basename(name).startswith("libSystem.") or super().is_runtime(name)

    def has_builtin(self, path: str) -> bool:
        return bool(_in_shared_cache and _in_shared_cache(os.fsencode(path)))

    def library_places(self) -> list[str]:
        return [*_folders("DYLD_LIBRARY_PATH"), "/usr/lib", "/usr/local/lib", "/opt/homebrew/lib"]

    def frameworks(self, name: str, folders: Sequence[str]) -> list[str]:
        name = name.removesuffix(".framework")
        roots = [*folders, *_folders("DYLD_FRAMEWORK_PATH"), *_fallback_frameworks()]
        return [os.path.join(root, f"{name}.framework", name) for root in roots]

    def candidates(self, name: str, users: Users) -> Iterator[tuple[str, list[str]]]:
        folder = os.path.dirname(name)
        # A framework is looked for by the end of its path: Name.framework/Versions/A.
        start = f"/{folder}/".rfind(f"/{os.path.basename(name)}.framework/")
        framework = folder[start:] if start >= 0 else None
        if framework:
            yield "DYLD_FRAMEWORK_PATH", [os.path.join(root, framework) for root in _folders("DYLD_FRAMEWORK_PATH")]
        yield "DYLD_LIBRARY_PATH", _folders("DYLD_LIBRARY_PATH")
        token, _, rest = folder.partition("/")
        if token == "@rpath":
            yield "LC_RPATH", [os.path.join(root, rest) for root in _run_paths(users)]
        else:
            yield "path", [_expand(folder, users[0][0])]
        if framework:
            yield "fallback", [os.path.join(root, framework) for root in _fallback_frameworks()]
        yield "fallback", _folders("DYLD_FALLBACK_LIBRARY_PATH") or ["/usr/local/lib", "/usr/lib"]

    def dependency_remedy(self, is_installed: bool, for_import: bool) -> str:
        return (
            f"{'add' if is_installed else 'install it, add'} its folder to DYLD_LIBRARY_PATH "
            "before Python starts, or link with -Wl,-rpath,@loader_path and ship it alongside"
        )


def _folders(variable: str) -> list[str]:
    return list(filter(None, os.environ.get(variable, "").split(":")))


def _fallback_frameworks() -> list[str]:
    defaults = [os.path.expanduser("~/Library/Frameworks"), "/Library/Frameworks", "/System/Library/Frameworks"]
    return _folders("DYLD_FALLBACK_FRAMEWORK_PATH") or defaults


def _executable() -> str:
    """In a framework build, `sys.executable` is only a launcher for this."""
    path, size = ctypes.create_string_buffer(_PATH_MAX), ctypes.c_uint32(_PATH_MAX)
    if _get_executable_path and _get_executable_path(path, ctypes.byref(size)) == 0:
        return os.fsdecode(path.value)
    return sys.executable


def _expand(folder: str, library: str) -> str:
    token, _, rest = folder.partition("/")
    if token not in ("@loader_path", "@executable_path"):
        return folder
    file = library if token == "@loader_path" else _executable()
    return os.path.realpath(os.path.join(os.path.dirname(os.path.realpath(file)), rest))


def _run_paths(users: Users) -> Iterator[str]:
    """The library's own, those of each library that led to it, and last the interpreter's."""
    for path, tables in users:
        if isinstance(tables, MachOTables):
            yield from (_expand(folder, path) for folder in tables.run_paths)
    executable = _executable()
    try:
        with open(executable, "rb") as file:
            source = Source(file, executable)
            header = read_header(source)
            folders = MachOTables(source, header).run_paths if header else []
    except OSError:
        return
    yield from (_expand(folder, executable) for folder in folders)
