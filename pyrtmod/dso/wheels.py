"""The libraries among the files of installed distributions, as their RECORDs list them."""

from __future__ import annotations

import os
import sys

from pyrtmod.binary.reader import open_regular, revision_of
from pyrtmod.dso.checks import FOREIGN, examine
from pyrtmod.dso.paths import SITE_FOLDERS, is_same_content, is_same_file
from pyrtmod.dso.systems import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from pyrtmod.binary.reader import Revision

_MARKS = (b".so", b".dll", b".dylib", b".dso")
_listed: dict[str, tuple[Revision, list[str]]] = {}  # by RECORD


def files_starting_with(*prefixes: str) -> Iterator[str]:
    """Less those that are for another machine."""
    prefixes = tuple(map(system.canonical, prefixes))
    for folder in dict.fromkeys(f for f in sys.path if isinstance(f, str) and os.path.isabs(f)):
        # `python -m` puts the working directory on sys.path, which installs nothing there.
        if os.path.basename(folder) not in SITE_FOLDERS and is_same_file(folder, os.curdir):
            continue
        for listed in _libraries_in(folder):
            if system.canonical(os.path.basename(listed)).startswith(prefixes):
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


def _libraries_in(folder: str) -> Iterator[str]:
    try:
        distributions = sorted(name for name in os.listdir(folder) if name.endswith(".dist-info"))
    except OSError:
        return
    for distribution in distributions:
        record = os.path.join(folder, distribution, "RECORD")
        try:
            revision = revision_of(record)
            if record not in _listed or _listed[record][0] != revision:
                with open_regular(record) as file:
                    _listed[record] = revision, _entries(file.read())
        except OSError:  # one damaged distribution must not hide the others
            continue
        yield from _listed[record][1]


def _entries(record: bytes) -> list[str]:
    """The first field of each row that may name a library. A RECORD is CSV, and few of its rows do."""
    searchable, starts = record.lower(), set()
    for mark in _MARKS:
        place = -1
        while (place := searchable.find(mark, place + 1)) >= 0:
            starts.add(record.rfind(b"\n", 0, place) + 1)
    paths = []
    for start in sorted(starts):
        end = record.find(b"\n", start)
        row = record[start : end if end >= 0 else None].decode("utf-8-sig", "surrogateescape").rstrip("\r")
        paths.append(row[1:].partition('",')[0].replace('""', '"') if row.startswith('"') else row.partition(",")[0])
    return [path for path in paths if "\0" not in path]
