"""From a name as people type it to a file."""

from __future__ import annotations

import os
import sys

from pyrtmod.binary import open_regular
from pyrtmod.dso.fitness import examine
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]
    Folders = Name | Sequence[Name] | None

LIBRARY_SUFFIXES = ("so", "dll", "dylib", "dso")
_MAX_SCRIPT_DEPTH = 8


def find_library(name: Name, *, search: Folders = None) -> str | None:
    """The file that `DSOLibrary(name, search=search)` would open, or None. Nothing is loaded."""
    path = locate(normalize(name), search_folders("find_library", search))
    if path is None or not (os.path.isfile(path) or system.has_builtin(path)):
        return None
    return follow_script(path)


def normalize(name: Name) -> str:
    """An absolute path, or a bare name that is to be searched for."""
    if not isinstance(name, (str, bytes, os.PathLike)):
        raise TypeError(f"a library's path must be str, bytes or PathLike, not {name!r}")
    text = os.fsdecode(name)
    if not text:
        raise ValueError("a library's path must not be empty")
    if "\0" in text:
        raise ValueError(f"a library's path must not contain a NUL character: {text!r}")
    if isinstance(name, (str, bytes)) and is_bare(text) and text != "~":
        return text
    return absolute(text)


def search_folders(function: str, search: Folders) -> tuple[str, ...]:
    """The `search=` option as absolute folders, which hold after `chdir` and in other processes."""
    if search is None:
        return ()
    folders = []
    for folder in search if isinstance(search, (list, tuple)) else [search]:
        if not isinstance(folder, (str, bytes, os.PathLike)):
            raise TypeError(
                f"{function}(): search takes a folder or a list of them, not {folder!r}"
            )
        text = os.fsdecode(folder)
        if not text.strip() or "\0" in text:
            raise ValueError(f"{function}(): search must not be empty or contain NUL: {folder!r}")
        folders.append(text)
    return tuple(clean_folders(folders))


def absolute(path: str) -> str:
    if path.startswith("~"):
        path = os.path.expanduser(path)
    if ".." in path and sys.platform != "win32":  # collapsing "link/.." would name another folder
        folder, name = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(path)


def is_bare(name: str) -> bool:
    return os.sep not in name and "/" not in name


def split_suffix(path: str) -> tuple[str, str]:
    """A file's stem and lower-case suffix, looking past version numbers as in `libz.so.1.3`."""
    parts = os.path.basename(path).split(".")
    for index in range(len(parts) - 1, 0, -1):
        if parts[index].lower() in LIBRARY_SUFFIXES:
            return ".".join(parts[:index]), parts[index].lower()
        if not parts[index][:1].isdigit():
            break
    return (".".join(parts[:-1]), parts[-1].lower()) if parts[1:] else (parts[0], "")


def clean_folders(folders: Iterable[str]) -> list[str]:
    """Absolute and unique. An empty entry is dropped: it never means the working directory."""
    return list(dict.fromkeys(absolute(folder) for folder in folders if folder.strip()))


def folders_in(variable: str) -> list[str]:
    return clean_folders(os.environ.get(variable, "").split(os.pathsep))


def files_in(place: str, name: str) -> list[str]:
    """The paths that a folder or an index has for `name`. They need not exist."""
    index = system.index(place)
    return [os.path.join(place, name)] if index is None else index.get(name, [])


def environment_folders() -> list[str]:
    folders = []
    for prefix in (sys.prefix, sys.base_prefix, os.environ.get("CONDA_PREFIX")):
        if prefix and prefix != "/usr":  # the system's own comes in its turn
            folders += system.environment_folders(prefix)
    return clean_folders(folders)


def resolve(name: str, search: Sequence[str] = ()) -> str:
    """The path for a normalized name; LoadError if a search finds nothing."""
    path = locate(name, search)
    if path is None:
        raise cannot_load(name, not_found(name, search))
    return path


def not_found(name: str, search: Sequence[str] = ()) -> Problem:
    from pyrtmod.dso.bare_names import why_not_found

    return why_not_found(name, search)


def locate(name: str, search: Sequence[str] = ()) -> str | None:
    if not is_bare(name):
        return name
    from pyrtmod.dso.bare_names import find_file

    return find_file(name, search)


def follow_script(path: str) -> str:
    """The library that a GNU ld script stands for; any other file stands for itself."""
    for _ in range(_MAX_SCRIPT_DEPTH):
        binary = examine(path)[0]
        if binary is None or binary.header:
            break
        from pyrtmod.binary.scripts import MAX_SCRIPT_BYTES, script_inputs

        with open_regular(path) as file:
            inputs = script_inputs(file.read(MAX_SCRIPT_BYTES))
        if not inputs:
            break
        beside = os.path.join(os.path.dirname(path), inputs[0])
        path = (
            beside
            if os.path.exists(beside) or not is_bare(inputs[0])
            else locate(inputs[0]) or beside
        )
    return path
