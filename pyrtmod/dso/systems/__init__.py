"""The operating system's loader. It is chosen here, once, and nothing else asks which it is."""

from __future__ import annotations

import sys

from pyrtmod.process.libc import IS_GLIBC

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence

    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.mappings import Request


class System:
    """What each system provides. The defaults are those of a loader that can do nothing special."""

    format: str  # of its libraries, as `Header` names it
    suffixes: Sequence[str]
    symbol_remedy: str
    global_scope = 0  # a handle, or 0 where every import names its library
    c_library: str | None = None  # "glibc" or "musl"
    start_variables: Sequence[str] = ()  # lists of folders that it reads as a process starts
    supplies_symbols = False  # whether `open_stub` can
    refuses_executable_stack = False

    # The methods that each system must write. They are only annotated, to keep start-up short.

    # Gives a handle for a path, which may be a private copy, or raises OSError with the loader's
    # own words. The handle joins the list in the step that makes it, so no Ctrl-C can lose it.
    open: Callable[[str, Request, list[int]], int]
    # Each handle leaves the list in the step that closes it, so this can be called again. True if
    # they are known to be unmapped: others may hold them, or they may refuse to go.
    close: Callable[[list[int]], bool]
    # For a handle, a name and perhaps a version: an address, which may be 0, or None.
    symbol: Callable[..., int | None]
    pin: Callable[[int], None]  # never unmap the library that holds this address
    is_mapped: Callable[[str], bool]
    mapped_path: Callable[[str], str | None]  # the file that this process uses for a library's name
    # Whether a dependency runs another library's code only when that one asks it to. OpenMP
    # counts: it is never unmapped, and between calls its threads run its own code.
    is_runtime: Callable[[str], bool]
    environment_folders: Callable[[str], list[str]]  # for the prefix of a venv or of conda
    library_places: Callable[[], list[str]]  # where a bare name is looked for after those
    # Each rule by which the loader looks for a name that a library needs, with its places.
    candidates: Callable[[str, Node], Iterator[tuple[str, list[str]]]]
    # Given whether a copy is installed, and whether an import needs it, which has only that search.
    dependency_remedy: Callable[[bool, bool], str]

    def open_stub(self, path: str, request: Request, handles: list[int]) -> int | None:
        """Load `path` through a stub if the request needs one, and give the stub's handle."""
        return None

    def make_global(self, path: str) -> None:
        """Offer its symbols to libraries that are loaded later, where there is a global scope."""

    def replacing_file(self, name: str, version: str | None) -> str | None:
        """The file whose global function would get a library's calls to its own of that name."""
        return None

    def respell(self, path: str, serial: int) -> str | None:
        """A name for the file that the loader takes for a new one, if it can be misled so."""
        return None

    def lost_relocations(self, path: str) -> bool:
        """Whether a mapped file was truncated, which discards what the loader wrote to it."""
        return False

    def ignores_packed_relocations(self) -> bool:
        """Whether it would map a library with DT_RELR and leave those relocations undone."""
        return False

    def has_builtin(self, path: str) -> bool:
        """Whether the system serves `path` with no file behind it."""
        return False

    def index(self, place: str) -> Mapping[str, list[str]] | None:
        """Names to paths, if `place` is an index of libraries and not a folder."""
        return None

    def with_variants(self, folder: str) -> list[str]:
        """A folder, after those within it that hold builds for this very processor."""
        return [folder]

    def canonical(self, name: str) -> str:
        """One spelling for the names that mean the same dependency."""
        return name


def _this_system() -> System:
    if sys.platform == "win32":
        from pyrtmod.dso.systems.windows import Windows

        return Windows()
    elif sys.platform == "darwin":
        from pyrtmod.dso.systems.macos import MacOS

        return MacOS()
    elif IS_GLIBC:
        from pyrtmod.dso.systems.glibc import Glibc

        return Glibc()
    else:
        from pyrtmod.dso.systems.musl import Musl

        return Musl()


system = _this_system()
