"""What each system provides. Only type checkers import this file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from pyrtmod.dso.dependencies import Node
from pyrtmod.dso.images import Request


class System(Protocol):
    format: str  # of its libraries, as `Header` names it
    suffixes: Sequence[str]
    global_scope: int  # a handle, or 0 where every import names its library
    supplies_symbols: bool  # whether `open_stub` can
    refuses_executable_stack: bool
    symbol_remedy: str

    def open(self, path: str, request: Request) -> int:
        """A handle, or OSError with the loader's own words. `path` may be a private copy."""

    def open_stub(self, path: str, request: Request) -> int | None:
        """Load `path` through a stub if the request needs one, and give the stub's handle."""

    def close(self, handle: int) -> None: ...

    def symbol(self, handle: int, name: str, version: str | None = None) -> int | None:
        """An address, which may be 0, or None if there is no such symbol."""

    def pin(self, address: int) -> None:
        """Never unmap the library that holds `address`."""

    def make_global(self, path: str) -> None: ...

    def is_mapped(self, path: str) -> bool: ...

    def mapped_path(self, name: str) -> str | None:
        """The file that this process already uses for the library `name`, if any."""

    def respell(self, path: str, serial: int) -> str | None:
        """A name for the file that the loader takes for a new one, if it can be misled so."""

    def is_runtime(self, name: str) -> bool:
        """Whether a dependency runs another library's code only when that one asks it to.

        OpenMP counts: it is never unmapped, and between calls its threads run its own code.
        """

    def lost_relocations(self, path: str) -> bool:
        """Whether a mapped file was truncated, which discards what the loader wrote to it."""

    def ignores_packed_relocations(self) -> bool:
        """Whether it would map a library with DT_RELR and leave those relocations undone."""

    def has_builtin(self, path: str) -> bool:
        """Whether the system serves `path` with no file behind it."""

    def environment_folders(self, prefix: str) -> list[str]:
        """Where a venv or a conda environment keeps libraries."""

    def library_places(self) -> list[str]:
        """Where a bare name is looked for, after the environment."""

    def index(self, place: str) -> Mapping[str, list[str]] | None:
        """Names to paths, if `place` is an index of libraries and not a folder."""

    def candidates(self, name: str, parent: Node) -> Iterator[tuple[str, list[str]]]:
        """Each rule by which the loader looks for a dependency, in order, with its places."""

    def with_variants(self, folder: str) -> list[str]:
        """A folder, after those within it that hold builds for this very processor."""

    def canonical(self, name: str) -> str:
        """One spelling for the names that mean the same dependency."""

    def dependency_remedy(self, is_installed: bool, for_import: bool = False) -> list[str]:
        """An import has only the system's own search, and none of this package's."""
