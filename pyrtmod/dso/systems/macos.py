"""macOS."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator

from pyrtmod.dso.systems.posix import Posix, bind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.images import Request

_in_shared_cache = bind("_dyld_shared_cache_contains_path", ctypes.c_bool, ctypes.c_char_p)


class MacOS(Posix):
    format = "Mach-O"
    suffixes = (".dylib", ".so")

    def deepbind_flag(self) -> int:
        return 0  # Mach-O binds each name to its own library anyway

    def open_stub(self, path: str, request: Request) -> None:
        return None

    def has_builtin(self, path: str) -> bool:
        return bool(_in_shared_cache and _in_shared_cache(os.fsencode(path)))

    def library_places(self) -> list[str]:
        return [*_library_path(), "/usr/lib", "/usr/local/lib", "/opt/homebrew/lib"]

    def candidates(self, name: str, parent: Node) -> Iterator[tuple[str, list[str]]]:
        yield "DYLD_LIBRARY_PATH", _library_path()
        yield "path", [os.path.dirname(name)]

    def dependency_remedy(self, is_installed: bool) -> list[str]:
        return ["add its folder to DYLD_LIBRARY_PATH before Python starts"]


def _library_path() -> list[str]:
    return list(filter(None, os.environ.get("DYLD_LIBRARY_PATH", "").split(":")))
