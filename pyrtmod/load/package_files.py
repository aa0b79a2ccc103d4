"""The native files of an installed package, found without importing any of it."""

from __future__ import annotations

import importlib.machinery
import importlib.metadata
import importlib.util
import os
import re
from collections.abc import Iterator

from pyrtmod.errors import NotFoundError, did_you_mean

_NATIVE = re.compile(r"\.(so(\.\d[\w.]*)?|pyd|dll|dylib)$", re.IGNORECASE)
_PROJECT = re.compile(r"[\w.-]+")
_EXTRA = re.compile(r";.*\bextra\b")


def native_files(name: str) -> list[str]:
    """`name` is what one imports or what one installs. Links to one file count once."""
    if not name:
        raise ValueError("the name of a package must not be empty")
    places = _import_places(name)
    distributions = _owners(name)
    if not distributions and not places:
        known = importlib.metadata.packages_distributions()
        close = did_you_mean(name, {*known, *(n for names in known.values() for n in names if n)})
        raise NotFoundError(f"no package {name!r} is installed for this Python{close}")
    paths = [path for place in places for path in _files_under(place)]
    for distribution in distributions:  # it also lists what lies beside the package: numpy.libs
        paths += _files_of(distribution)
    native = sorted({os.path.abspath(path) for path in paths if _NATIVE.search(path)})
    return sorted({os.path.realpath(path): path for path in native}.values())


def required_files(name: str) -> list[str]:
    """Those that importing it may load first: of its top package, and of all that that requires."""
    top = name if _distributions(name) else name.partition(".")[0]
    distributions = _owners(top)
    seen = set()
    for distribution in distributions:
        for requirement in distribution.requires or ():
            required = _PROJECT.match(requirement)
            if required and required[0] not in seen and not _EXTRA.search(requirement):
                seen.add(required[0])
                distributions += _distributions(required[0])
    paths = [path for place in _import_places(top) for path in _files_under(place)]
    paths += [path for distribution in distributions for path in _files_of(distribution)]
    return [os.path.abspath(path) for path in paths if _NATIVE.search(path)]


def _owners(name: str) -> list[importlib.metadata.Distribution]:
    return _distributions(name) or [
        found for found in importlib.metadata.distributions() if name in _top_names(found)
    ]


def _top_names(distribution: importlib.metadata.Distribution) -> set[str]:
    """Before Python 3.11, `packages_distributions` knows only those that setuptools declares."""
    paths = (distribution.read_text("RECORD") or "").splitlines()
    recorded = {path.partition("/")[0].partition(".")[0] for path in paths}
    return recorded.union((distribution.read_text("top_level.txt") or "").split())


def _files_of(distribution: importlib.metadata.Distribution) -> list[str]:
    return [str(distribution.locate_file(file)) for file in distribution.files or ()]


def _distributions(name: str) -> list[importlib.metadata.Distribution]:
    try:
        return [importlib.metadata.distribution(name)]
    except importlib.metadata.PackageNotFoundError:
        return []


def _import_places(name: str) -> list[str]:
    """A package's folders or a module's file. `find_spec` would import a dotted name's parents."""
    top, *parts = name.split(".")
    if not all(part.isidentifier() for part in (top, *parts)):
        return []
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # a module such as __main__, which has no spec
        return []
    if spec is None:
        return []
    places = list(spec.submodule_search_locations or [spec.origin or top])
    endings = "", *importlib.machinery.all_suffixes()
    for part in parts:
        paths = (os.path.join(place, part + ending) for place in places for ending in endings)
        places = list(filter(os.path.exists, paths))
    return places


def _files_under(place: str) -> Iterator[str]:
    if os.path.isfile(place):
        yield place
    for folder, _, names in os.walk(place):
        yield from (os.path.join(folder, name) for name in names)
