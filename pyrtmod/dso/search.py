"""From a name as people type it to a file, in folders or among those of installed distributions."""

from __future__ import annotations

import os
import sys

from pyrtmod.binary.reader import open_regular
from pyrtmod.dso.checks import FOREIGN, examine
from pyrtmod.dso.paths import (
    LIBRARY_SUFFIXES,
    clean_folders,
    folders_in,
    is_bare,
    normalize,
    search_folders,
    split_suffix,
)
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from pyrtmod.dso.paths import Folders, Name

_MAX_SCRIPT_DEPTH = 8


def find_library(name: Name, *, search: Folders = None) -> str | None:
    """The path of the file that a load of `name` would open, or None if there is no single such file.

    `search` gives folders to look in first. Nothing is loaded.
    """
    path = locate(normalize(name), search_folders("find_library", search))
    if path is None or not (os.path.isfile(path) or system.has_builtin(path)):
        return None
    return follow_script(path)


def files_in(place: str, name: str) -> list[str]:
    """The paths that a folder or an index has for `name`. They need not exist."""
    index = system.index(place)
    return [os.path.join(place, name)] if index is None else index.get(name, [])


def with_variants(folders: Iterable[str]) -> list[str]:
    """Each folder, after those within it that hold builds for this very processor."""
    return [variant for folder in folders for variant in system.with_variants(folder)]


def environment_folders() -> list[str]:
    folders = []
    for prefix in (sys.prefix, sys.base_prefix, os.environ.get("CONDA_PREFIX")):
        if prefix and prefix != "/usr":  # the system's own comes in its turn
            folders += system.environment_folders(prefix)
    return clean_folders(folders)


def resolve(name: str, search: Sequence[str] = ()) -> str:
    """The library's file for a normalized name; LoadError if a search finds nothing."""
    path = locate(name, search)
    if path is None:
        raise cannot_load(name, not_found(name, search))
    return follow_script(path)


def locate(name: str, search: Sequence[str] = ()) -> str | None:
    return _find_file(name, search) if is_bare(name) else name


def follow_script(path: str) -> str:
    """The library that a GNU ld script stands for. Any other file stands for itself, as do scripts in a circle."""
    target = path
    for _ in range(_MAX_SCRIPT_DEPTH):
        binary = examine(target)[0]
        if binary is None or binary.header:
            return target
        from pyrtmod.binary.ld_script import MAX_SCRIPT_BYTES, script_inputs

        with open_regular(target) as file:
            inputs = script_inputs(file.read(MAX_SCRIPT_BYTES))
        if not inputs:
            return target
        beside = os.path.join(os.path.dirname(target), inputs[0])
        target = beside if os.path.exists(beside) or not is_bare(inputs[0]) else locate(inputs[0]) or beside
    return path


def _places(search: Sequence[str]) -> list[str]:
    """Where bare names are looked for, in order. Installed distributions come after these."""
    own = [*search, *folders_in("PYRTMOD_LIBRARY_PATH"), *environment_folders()]
    return with_variants(clean_folders(own + system.library_places()))


def not_found(name: str, search: Sequence[str]) -> Problem:
    if len(installed := _installed(name)) > 1:
        cause = f"{len(installed)} different libraries of that name are installed"
        return Problem("ambiguous", cause, *choices_among(installed, search))
    if os.path.lexists(name):
        remedy = f"the working directory is never searched; write ./{name} to load the file there"
    else:
        remedy = "install it, give its path, or add its folder to search= or PYRTMOD_LIBRARY_PATH"
    searched = f"searched: {', '.join(_places(search))}, installed distributions, pkg-config's packages"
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
    # A file that was passed over is given so that the error says what is wrong with it, not that it is absent.
    return _from_pkg_config(name, search) or passed_over


def _from_pkg_config(name: str, search: Sequence[str]) -> str | None:
    from pyrtmod.dso.pkg_config import libraries_named

    for link_name, folders in libraries_named(name):
        for path in _candidates(link_name, [*search, *folders]):
            if os.path.isfile(path) and not examine(follow_script(path))[1]:
                return path
    return None


def _spellings(name: str) -> tuple[list[str], tuple[str, ...]]:
    """The file names that a bare name may stand for, and how those with a version begin."""
    spellings = [name]
    if split_suffix(name)[1] not in LIBRARY_SUFFIXES:
        spellings += [f"{lib}{name}{suffix}" for suffix in system.suffixes for lib in ("lib", "")]
    # Without a development package there is libz.so.1 but no libz.so.
    return spellings, tuple(f"{spelling}." for spelling in spellings if spelling.endswith(".so"))


def _installed(name: str) -> list[str]:
    """The different files of installed distributions that a bare name may stand for."""
    from pyrtmod.dso.wheels import distinct, files_starting_with

    spellings, versioned = _spellings(name)
    spellings = [file for file in spellings if split_suffix(file)[1] in LIBRARY_SUFFIXES]
    folders: dict[str, dict[str, str]] = {}
    for path in files_starting_with(*spellings):
        folder, file = os.path.split(path)
        folders.setdefault(folder, {})[system.canonical(file)] = path
    best = []
    for files in folders.values():
        ranked = [*map(system.canonical, spellings), *_newest_first(files, versioned)]
        best += [files[file] for file in ranked if file in files][:1]
    return distinct(best)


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
    yield from system.frameworks(name, search)


def _newest_first(files: Iterable[str], prefixes: tuple[str, ...]) -> list[str]:
    versions = {file: file.rpartition(".so.")[2].split(".") for file in files if file.startswith(prefixes)}
    numbered = [file for file, parts in versions.items() if all(map(str.isdecimal, parts))]
    return sorted(numbered, key=lambda file: [-int(part) for part in versions[file]])
