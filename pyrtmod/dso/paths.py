"""Paths and folders as people give them, and what the file system says of them."""

from __future__ import annotations

import os
import sys

from pyrtmod.errors import Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

    Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]
    Folders = Name | Sequence[Name] | None

LIBRARY_SUFFIXES = ("so", "dll", "dylib", "dso")
SITE_FOLDERS = ("site-packages", "dist-packages")
_OF_THE_SYSTEM = tuple(f"{root}/{lib}/" for root in ("", "/usr", "/usr/local") for lib in ("lib", "lib32", "lib64"))
_OF_PYTHON = (*(os.path.join(prefix, "lib", "") for prefix in (sys.prefix, sys.base_prefix)), "/nix/store/")


def normalize(name: Name) -> str:
    """An absolute path, or a bare name that is to be searched for."""
    if type(name) is str and os.sep == "/" and name[:1] == "/" and name[-1] != "/":
        if "/." not in name and "//" not in name and ".." not in name and "\0" not in name:
            return name  # it is normal already
    if not isinstance(name, (str, bytes, os.PathLike)):
        raise TypeError(f"a path must be str, bytes or PathLike, not {name!r}")
    text = os.fsdecode(name)
    if not text:
        raise ValueError("a path must not be empty")
    if "\0" in text:
        raise ValueError(f"a path must not contain a NUL character: {text!r}")
    if isinstance(name, (str, bytes)) and is_bare(text) and text != "~":
        return text
    return absolute(text)


def absolute(path: str) -> str:
    if path.startswith("~"):
        path = os.path.expanduser(path)
    if ".." in path and sys.platform != "win32":  # collapsing "link/.." would name another folder
        folder, name = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(path)


def is_bare(name: str) -> bool:
    return "/" not in name and os.sep not in name


def search_folders(function: str, search: Folders) -> tuple[str, ...]:
    """The `search=` option as absolute folders, which hold after `chdir` and in other processes."""
    return tuple(clean_folders(map(os.fsdecode, listed_paths(function, "search", search))))


def listed_paths(function: str, option: str, value: object) -> list[Name]:
    """The paths in an option that takes one, a list of them, or None."""
    if value is None:
        return []
    paths: list[Any] = list(value) if isinstance(value, (list, tuple)) else [value]
    for path in paths:
        if not isinstance(path, (str, bytes, os.PathLike)):
            raise TypeError(f"{function}(): {option} takes a path or a list of them, not {path!r}")
        if not os.fsdecode(path).strip() or "\0" in os.fsdecode(path):
            raise ValueError(f"{function}(): {option} must not be empty or contain NUL: {path!r}")
    return paths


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


def is_of_the_system(path: str) -> bool:
    """Whether the file lies among the operating system's own libraries."""
    return path.startswith(_OF_THE_SYSTEM) and "-packages/" not in path


def is_installed(path: str) -> bool:
    """Whether an installer manages the file. Those replace a file, and never write into it."""
    return path.startswith(_OF_THE_SYSTEM + _OF_PYTHON) or not set(SITE_FOLDERS).isdisjoint(path.split(os.sep))


def is_same_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False


def is_same_content(first: str, second: str) -> bool:
    import filecmp

    try:
        return is_same_file(first, second) or filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def access_problem(path: str, error: OSError) -> Problem:
    if os.path.isdir(path):
        return Problem("not-a-library", "it is a folder", "give the path of a library inside it")
    if os.path.islink(path) and not os.path.exists(path):
        cause = f"it is a dangling symbolic link to {os.readlink(path)}"
        return Problem("not-found", cause, "restore the target, or point the link elsewhere")
    if isinstance(error, PermissionError):
        cause = "this user has no permission to read it"
        return Problem("unreadable", cause, "allow reading it (chmod +r) and entering its folders")
    if isinstance(error, (FileNotFoundError, NotADirectoryError)):
        return Problem("not-found", "there is no such file")
    return Problem("unreadable" if error.errno else "special-file", str(error.strerror))
