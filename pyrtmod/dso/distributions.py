"""The libraries among the files of installed distributions, as their RECORDs list them."""

from __future__ import annotations

import csv
import glob
import os
import sys
from collections.abc import Iterable, Iterator

from pyrtmod.binary import open_regular
from pyrtmod.dso.dependencies import is_same_content, is_same_file
from pyrtmod.dso.fitness import FOREIGN, examine
from pyrtmod.dso.systems import system

SITE_FOLDERS = ("site-packages", "dist-packages")


def files_starting_with(*prefixes: str) -> Iterator[str]:
    """Installed files, by how their names begin, less those that are for another machine."""
    prefixes = tuple(map(system.canonical, prefixes))
    for folder in _import_folders():
        for record in sorted(glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD"))):
            for listed in _entries(record, prefixes):
                path = os.path.normpath(os.path.join(folder, listed))
                problem = examine(path)[1]
                if not problem or problem.kind not in (*FOREIGN, "not-found", "not-a-library"):
                    yield path


def copies_of(name: str) -> list[str]:
    """The different files that are installed under exactly this name."""
    wanted = system.canonical(name)
    paths = files_starting_with(name)
    return distinct(path for path in paths if system.canonical(os.path.basename(path)) == wanted)


def distinct(paths: Iterable[str]) -> list[str]:
    """The first of each set of files with equal content."""
    kept: list[str] = []
    for path in paths:
        if not any(is_same_content(path, other) for other in kept):
            kept.append(path)
    return kept


def _import_folders() -> list[str]:
    """`python -m` puts the working directory on sys.path, which installs nothing there."""
    folders = (folder for folder in sys.path if isinstance(folder, str) and os.path.isabs(folder))
    return [
        folder
        for folder in dict.fromkeys(folders)
        if os.path.basename(folder) in SITE_FOLDERS or not is_same_file(folder, os.curdir)
    ]


def _entries(record: str, prefixes: tuple[str, ...]) -> list[str]:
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
