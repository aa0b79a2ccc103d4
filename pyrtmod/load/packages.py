"""Checking an installed package file by file, as Python's own import would load each."""

from __future__ import annotations

import dataclasses
import functools
import importlib.machinery
import importlib.util
import os
import re
from typing import TYPE_CHECKING

from pyrtmod.dso import diagnose
from pyrtmod.dso.checks import FOREIGN, examine
from pyrtmod.dso.dependencies import dependency_tree
from pyrtmod.dso.nodes import BY_SEARCH, Node
from pyrtmod.dso.request import Request
from pyrtmod.dso.search import follow_script
from pyrtmod.dso.systems import system
from pyrtmod.dso.unresolved import find_unresolved
from pyrtmod.errors import LoadError, NotFoundError, Problem, did_you_mean
from pyrtmod.load.inspection import Dependency, dependencies_in

if TYPE_CHECKING:
    from importlib.metadata import Distribution

    from pyrtmod.binary.file_types import Binary

_PYTHON_TAG = re.compile(r"\.(cpython-|cp\d|pypy)[^.]*\.(so|pyd)$")
_SYMBOL_REMEDY = "install a build of the package that matches this Python and those libraries"
_NATIVE = re.compile(r"\.(so(\.\d[\w.]*)?|pyd|dll|dylib)$", re.IGNORECASE)
_PROJECT = re.compile(r"[\w.-]+")
_EXTRA = re.compile(r";.*\bextra\b")


@dataclasses.dataclass
class FileReport:
    """A file is `skipped` if it is meant for another system or Python; its problem says which."""

    path: str
    dependencies: list[Dependency] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)
    skipped: bool = False

    @property
    def fails(self) -> bool:
        return bool(self.problems) and not self.skipped


def inspect_package(name: str, search: tuple[str, ...] = ()) -> list[FileReport]:
    package = _Package(name, search)
    reports = [package.check(path) for path in package.files]
    if all(report.skipped for report in reports):  # then the wrong build was installed
        for report in reports:
            report.skipped = False
    return reports


class _Package:
    """Its files may count on one another, and on those of the distributions that it requires.

    Its Python code can load any of them first, and only running that code would tell.
    """

    def __init__(self, name: str, search: tuple[str, ...]) -> None:
        self._name = name
        self._search = search
        self.files = _native_files(name)

    def check(self, path: str) -> FileReport:
        report = FileReport(path)
        binary, problem = examine(follow_script(path))
        if problem := problem or _other_python(path):
            report.problems = [problem]
            report.skipped = problem.kind in (*FOREIGN, "wrong-python")
        elif binary:
            tree = self._as_imported(_tree(path, binary, self._search))
            report.dependencies = dependencies_in(tree)
            try:
                report.problems = self._problems(tree)
            except LoadError as error:  # a symbol table turned out to be corrupt
                report.problems = error.problems
        return report

    def _as_imported(self, tree: list[Node]) -> list[Node]:
        """An import has none of this package's own ways to find a dependency."""
        for node in tree[1:]:
            is_ours = node.provider or (node.is_supplied and node.rule != BY_SEARCH)
            if node.path is None or is_ours:
                node.candidates = [node.path] if node.path else node.candidates
                node.path = node.rule = node.problem = None
                if companion := self._companions.get(system.canonical(node.name)):
                    node.take(companion, "loaded by the package")
        return tree

    def _problems(self, tree: list[Node]) -> list[Problem]:
        problems = diagnose.structure_problems(tree, for_import=True)
        problems += diagnose.stack_problems(tree)
        if problems:  # every symbol of a missing library would be listed too
            return problems
        unresolved = [(node, symbol) for node, symbol in find_unresolved(tree) if symbol.name not in self._offered]
        return diagnose.symbol_problems(tree, unresolved, _SYMBOL_REMEDY)

    @functools.cached_property
    def _all_files(self) -> list[str]:
        return [*_required_files(self._name), *self.files]

    @functools.cached_property
    def _companions(self) -> dict[str, str]:
        """Files by the names under which the system loader would know them once loaded."""
        companions = {}
        for path in self._all_files:
            binary, problem = examine(path)
            if binary and not problem:
                for name in filter(None, [os.path.basename(path), binary.tables.soname]):
                    companions[system.canonical(name)] = path
        return companions

    @functools.cached_property
    def _offered(self) -> set[str]:
        """What those files and their dependencies export."""
        names: set[str] = set()
        seen = set()
        for path in set(self._companions.values()):
            binary, _ = examine(path)
            for node in _tree(path, binary) if binary else ():
                if node.path not in seen:
                    seen.add(node.path)
                    names.update(symbol.name for symbol in node.tables.exports())
        return names


def _tree(path: str, binary: Binary, search: tuple[str, ...] = ()) -> list[Node]:
    """By the system's rules, which are those of an import."""
    request = Request(path, search=search, deepbind=False, own_dependencies=False)
    return dependency_tree(request, binary, complete=True)


def _other_python(path: str) -> Problem | None:
    tag = _PYTHON_TAG.search(path)
    if not tag or tag[0] in importlib.machinery.EXTENSION_SUFFIXES:
        return None
    cause = f"it is an extension for another Python ({tag[0]}), so this one does not import it"
    return Problem("wrong-python", cause, "install the package again with this Python")


def _native_files(name: str) -> list[str]:
    """`name` is what one imports or what one installs. Links to one file count once."""
    if not name:
        raise ValueError("the name of a package must not be empty")
    places = _import_places(name)
    distributions = _owners(name)
    if not distributions and not places:
        from importlib import metadata

        known = metadata.packages_distributions()
        close = did_you_mean(name, {*known, *(n for names in known.values() for n in names if n)})
        raise NotFoundError(f"no package {name!r} is installed for this Python{close}")
    native = sorted(set(_native_among(places, distributions)))
    return sorted({os.path.realpath(path): path for path in native}.values())


def _required_files(name: str) -> list[str]:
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
    return _native_among(_import_places(top), distributions)


def _native_among(places: list[str], distributions: list[Distribution]) -> list[str]:
    paths = list(filter(os.path.isfile, places))
    for place in places:
        paths += [os.path.join(at, name) for at, _, names in os.walk(place) for name in names]
    for distribution in distributions:  # it also lists what lies beside the package: numpy.libs
        paths += [str(distribution.locate_file(file)) for file in distribution.files or ()]
    return [os.path.abspath(path) for path in paths if _NATIVE.search(path)]


def _owners(name: str) -> list[Distribution]:
    from importlib import metadata  # slow to import

    return _distributions(name) or [found for found in metadata.distributions() if name in _top_names(found)]


def _top_names(distribution: Distribution) -> set[str]:
    """Before Python 3.11, `packages_distributions` knows only those that setuptools declares."""
    paths = (distribution.read_text("RECORD") or "").splitlines()
    recorded = {path.partition("/")[0].partition(".")[0] for path in paths}
    return recorded.union((distribution.read_text("top_level.txt") or "").split())


def _distributions(name: str) -> list[Distribution]:
    from importlib import metadata  # slow to import

    try:
        return [metadata.distribution(name)]
    except metadata.PackageNotFoundError:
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
