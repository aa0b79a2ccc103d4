"""Look for a library that is named without a folder."""

from __future__ import annotations

import os

from pyrtmod.dso.fitness import FOREIGN, examine
from pyrtmod.dso.search import (
    LIBRARY_SUFFIXES,
    clean_folders,
    environment_folders,
    files_in,
    folders_in,
    split_suffix,
)
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence


def places(search: Sequence[str] = ()) -> list[str]:
    """Where bare names are looked for, in order. Installed distributions come after these."""
    own = [*search, *folders_in("PYRTMOD_LIBRARY_PATH"), *environment_folders()]
    return clean_folders(own + system.library_places())


def why_not_found(name: str, search: Sequence[str]) -> Problem:
    if len(installed := _installed(name)) > 1:
        cause = f"{len(installed)} different libraries of that name are installed"
        return Problem("ambiguous", cause, *choices_among(installed, search))
    if os.path.lexists(name):
        remedy = f"the working directory is never searched; write ./{name} to load the file there"
    else:
        remedy = "install it, give its path, or add its folder to search= or PYRTMOD_LIBRARY_PATH"
    searched = f"searched: {', '.join(places(search))}, installed distributions"
    return Problem("not-found", "no library of that name was found", searched, remedy)


def choices_among(paths: list[str], search: Sequence[str]) -> list[str]:
    return [f"for {path}, pass search={[*search, os.path.dirname(path)]!r}" for path in paths]


def find_file(name: str, search: Sequence[str]) -> str | None:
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
    from pyrtmod.dso.distributions import distinct, files_starting_with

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
    for place in places(search):
        for file in spellings:
            yield from files_in(place, file)
        try:
            listing = (system.index(place) or os.listdir(place)) if versioned else []
        except OSError:
            continue
        for file in _newest_first(listing, versioned):
            yield from files_in(place, file)


def _newest_first(files: Iterable[str], prefixes: tuple[str, ...]) -> list[str]:
    versions = {
        file: file.rpartition(".so.")[2].split(".") for file in files if file.startswith(prefixes)
    }
    numbered = [file for file, parts in versions.items() if all(map(str.isdecimal, parts))]
    return sorted(numbered, key=lambda file: [-int(part) for part in versions[file]])
