"""What `pkg-config --cflags` would put on the command line of a program that uses a library."""

from __future__ import annotations

import os

from pyrtmod.dso.dependencies import libraries_of
from pyrtmod.dso.pkg_config import package_of, with_requirements
from pyrtmod.errors import NotFoundError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import TypeVar

    from pyrtmod.dso.pkg_config import Package

    Result = TypeVar("Result")


class CompilerFlags:
    """The flags of some packages that bear on reading a header. `files` has the .pc files' content, by path."""

    def __init__(self, packages: Iterable[Package]) -> None:
        self.include_dirs: list[str] = []
        self.defines: dict[str, str] = {}
        self.first_headers: list[str] = []  # of -include
        self.files: dict[str, bytes] = {}
        for package in packages:
            self.files[package.path] = package.content
            if "-pthread" in package.words("cflags"):
                self.defines["_REENTRANT"] = "1"
            for flag, value in package.options("cflags", "-I", "-isystem", "-idirafter", "-D", "-U", "-include"):
                self._add(flag, value)

    def search_order(self, given: Sequence[str], usual: Sequence[str]) -> list[str]:
        """The user's folders, these, and the usual ones. As in gcc, naming a usual one does not move it."""
        return [*given, *(folder for folder in self.include_dirs if folder not in usual), *usual]

    def _add(self, flag: str, value: str) -> None:
        if flag == "-D":
            name, separator, text = value.partition("=")
            self.defines[name] = text if separator else "1"
        elif flag == "-U":
            self.defines.pop(value, None)
        elif flag == "-include":
            self.first_headers.append(value)
        elif (folder := os.path.abspath(value)) not in self.include_dirs:
            self.include_dirs.append(folder)


def read_with_flags(library: str, read: Callable[[CompilerFlags], Result]) -> Result:
    """What `read` gives with the flags of the library's own package, if it has one.

    If that fails, the header may include that of a library which this one links. Their packages then get
    a turn too.
    """
    own = list(filter(None, [package_of(library)]))
    flags = CompilerFlags(with_requirements(own, library))
    try:
        return read(flags)
    except (NotFoundError, ValueError):
        wider = CompilerFlags(with_requirements(_related_packages(library), library))
        if wider.files.keys() == flags.files.keys():
            raise
    return read(wider)


def include_folders(library: str) -> list[str]:
    """Every folder that `read_with_flags` may have added."""
    return CompilerFlags(with_requirements(_related_packages(library), library)).include_dirs


def _related_packages(library: str) -> list[Package]:
    """Its own, one that lists it among others, and those of its direct dependencies."""
    tree = libraries_of(library)
    needed = [node.path for node in tree if node.parent is tree[0] and node.path]
    return list(filter(None, [package_of(library), package_of(library, thorough=True), *map(package_of, needed)]))
