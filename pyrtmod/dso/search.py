"""From a name as people type it to a file, in folders or among those of installed distributions."""

from __future__ import annotations

import os
import sys

from pyrtmod.binary import open_regular
from pyrtmod.dso import FOREIGN, examine
from pyrtmod.dso import absolute as absolute
from pyrtmod.dso import is_bare as is_bare
from pyrtmod.dso import normalize as normalize
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

    Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]
    Folders = Name | Sequence[Name] | None

LIBRARY_SUFFIXES = ("so", "dll", "dylib", "dso")
_MAX_SCRIPT_DEPTH = 8
SITE_FOLDERS = ("site-packages", "dist-packages")


def find_library(name: Name, *, search: Folders = None) -> str | None:
    """The file that `DSOLibrary(name, search=search)` would open, or None. Nothing is loaded."""
    path = locate(normalize(name), search_folders("find_library", search))
    if path is None or not (os.path.isfile(path) or system.has_builtin(path)):
        return None
    return follow_script(path)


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


def locate(name: str, search: Sequence[str] = ()) -> str | None:
    return _find_file(name, search) if is_bare(name) else name


def follow_script(path: str) -> str:
    """The library that a GNU ld script stands for; any other file stands for itself."""
    for _ in range(_MAX_SCRIPT_DEPTH):
        binary = examine(path)[0]
        if binary is None or binary.header:
            break
        from pyrtmod.binary.impostors import MAX_SCRIPT_BYTES, script_inputs

        with open_regular(path) as file:
            inputs = script_inputs(file.read(MAX_SCRIPT_BYTES))
        if not inputs:
            break
        beside = os.path.join(os.path.dirname(path), inputs[0])
        path = beside if os.path.exists(beside) or not is_bare(inputs[0]) else locate(inputs[0]) or beside
    return path


def _places(search: Sequence[str]) -> list[str]:
    """Where bare names are looked for, in order. Installed distributions come after these."""
    own = [*search, *folders_in("PYRTMOD_LIBRARY_PATH"), *environment_folders()]
    return clean_folders(own + system.library_places())


def not_found(name: str, search: Sequence[str]) -> Problem:
    if len(installed := _installed(name)) > 1:
        cause = f"{len(installed)} different libraries of that name are installed"
        return Problem("ambiguous", cause, *choices_among(installed, search))
    if os.path.lexists(name):
        remedy = f"the working directory is never searched; write ./{name} to load the file there"
    else:
        remedy = "install it, give its path, or add its folder to search= or PYRTMOD_LIBRARY_PATH"
    searched = f"searched: {', '.join(_places(search))}, installed distributions"
    return Problem("not-found", "no library of that name was found", searched, remedy)


def choices_among(paths: list[str], search: Sequence[str]) -> list[str]:
    return [f"for {path}, pass search={[*search, os.path.dirname(path)]!r}" for path in paths]


def _find_file(name: str, search: Sequence[str]) -> str | None:
    passed_over = None
    for path in _candidates(name, search):
        if system.has_builtin(path):
            return path
        if os.path.isdir(path) or not os.path.lexists(path):
            continue
        problem = examine(path)[1]
        is_namesake = os.path.basename(path) == name and "." not in name  # a script called "z"
        if problem is None or not (is_namesake or problem.kind in (*FOREIGN, "not-found")):
            return path
        passed_over = passed_over or path
    if installed := _installed(name):
        return installed[0] if len(installed) == 1 else None
    return passed_over  # so that the error says what is wrong with it, not that it is absent


def _spellings(name: str) -> tuple[list[str], tuple[str, ...]]:
    """The file names that a bare name may stand for, and how those with a version begin."""
    spellings = [name]
    if split_suffix(name)[1] not in LIBRARY_SUFFIXES:
        spellings += [f"{lib}{name}{suffix}" for suffix in system.suffixes for lib in ("lib", "")]
    # Without a development package there is libz.so.1 but no libz.so.
    return spellings, tuple(f"{spelling}." for spelling in spellings if spelling.endswith(".so"))


def _installed(name: str) -> list[str]:
    """The different files of installed distributions that a bare name may stand for."""

    spellings, versioned = _spellings(name)
    spellings = [file for file in spellings if split_suffix(file)[1] in LIBRARY_SUFFIXES]
    folders: dict[str, dict[str, str]] = {}
    for path in _files_starting_with(*spellings):
        folder, file = os.path.split(path)
        folders.setdefault(folder, {})[system.canonical(file)] = path
    best = []
    for files in folders.values():
        ranked = [*map(system.canonical, spellings), *_newest_first(files, versioned)]
        best += [files[file] for file in ranked if file in files][:1]
    return _distinct(best)


def _candidates(name: str, search: Sequence[str]) -> Iterator[str]:
    spellings, versioned = _spellings(name)
    for place in _places(search):
        for file in spellings:
            yield from files_in(place, file)
        try:
            listing = (system.index(place) or os.listdir(place)) if versioned else []
        except OSError:
            continue
        for file in _newest_first(listing, versioned):
            yield from files_in(place, file)


def _newest_first(files: Iterable[str], prefixes: tuple[str, ...]) -> list[str]:
    versions = {file: file.rpartition(".so.")[2].split(".") for file in files if file.startswith(prefixes)}
    numbered = [file for file, parts in versions.items() if all(map(str.isdecimal, parts))]
    return sorted(numbered, key=lambda file: [-int(part) for part in versions[file]])


def _files_starting_with(*prefixes: str) -> Iterator[str]:
    """Installed files, as RECORDs list them, less those that are for another machine."""
    import glob

    prefixes = tuple(map(system.canonical, prefixes))
    for folder in dict.fromkeys(f for f in sys.path if isinstance(f, str) and os.path.isabs(f)):
        # `python -m` puts the working directory on sys.path, which installs nothing there.
        if os.path.basename(folder) not in SITE_FOLDERS and is_same_file(folder, os.curdir):
            continue
        for record in sorted(glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD"))):
            for listed in _entries(record, prefixes):
                path = os.path.normpath(os.path.join(folder, listed))
                problem = examine(path)[1]
                if not problem or problem.kind not in (*FOREIGN, "not-found", "not-a-library"):
                    yield path


def copies_of(name: str) -> list[str]:
    """The different files that are installed under exactly this name."""
    wanted = system.canonical(name)
    paths = _files_starting_with(name)
    return _distinct(path for path in paths if system.canonical(os.path.basename(path)) == wanted)


def _distinct(paths: Iterable[str]) -> list[str]:
    """The first of each set of files with equal content."""
    kept: list[str] = []
    for path in paths:
        if not any(is_same_content(path, other) for other in kept):
            kept.append(path)
    return kept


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


def _entries(record: str, prefixes: tuple[str, ...]) -> list[str]:
    import csv

    try:
        with open_regular(record) as file:
            text = file.read().decode("utf-8", "surrogateescape")
        searchable = system.canonical(text)
        if not any(prefix in searchable for prefix in prefixes):  # spares parsing nearly all
            return []
        paths = [row[0] for row in csv.reader(text.splitlines()) if row and "\0" not in row[0]]
    except (OSError, csv.Error):  # one damaged distribution must not hide the others
        return []
    return [path for path in paths if system.canonical(os.path.basename(path)).startswith(prefixes)]
