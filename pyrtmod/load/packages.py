"""Check every native file of an installed package, as Python's own import would load it."""

from __future__ import annotations

import dataclasses
import functools
import importlib.machinery
import os
import re

from pyrtmod.binary import read_with_symbols
from pyrtmod.dso import diagnose
from pyrtmod.dso.dependencies import Node, dependency_tree
from pyrtmod.dso.fitness import FOREIGN, examine
from pyrtmod.dso.search import follow_script
from pyrtmod.dso.systems import system
from pyrtmod.dso.unresolved import find_unresolved
from pyrtmod.errors import LoadError, Problem
from pyrtmod.load.inspection import Dependency, dependencies_in
from pyrtmod.load.package_files import native_files, required_files

_PYTHON_TAG = re.compile(r"\.(cpython-|cp\d|pypy)[^.]*\.(so|pyd)$")
_SYMBOL_REMEDY = "install a build of the package that matches this Python and those libraries"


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
        self.files = native_files(name)

    def check(self, path: str) -> FileReport:
        report = FileReport(path)
        binary, problem = examine(follow_script(path), read_with_symbols)
        if problem := problem or _other_python(path):
            report.problems = [problem]
            report.skipped = problem.kind in (*FOREIGN, "wrong-python")
        elif binary:
            tree = self._as_imported(dependency_tree(path, binary.tables, search=self._search))
            report.dependencies = dependencies_in(tree)
            try:
                report.problems = self._problems(tree)
            except LoadError as error:  # a symbol table turned out to be corrupt
                report.problems = error.problems
        return report

    def _as_imported(self, tree: list[Node]) -> list[Node]:
        """An import has none of this package's own ways to find a dependency."""
        for node in tree[1:]:
            is_ours = node.provider or (node.is_supplied and not node.is_chosen())
            if node.path is None or is_ours:
                node.candidates = [node.path] if node.path else node.candidates
                node.path, node.found_by, node.problem = None, None, None
                if companion := self._companions.get(system.canonical(node.name)):
                    node.take(companion, "loaded by the package")
        return tree

    def _problems(self, tree: list[Node]) -> list[Problem]:
        problems = diagnose.structure_problems(tree, explain_missing=_missing)
        if system.refuses_executable_stack:
            problems += diagnose.stack_problems(tree)
        if problems:  # every symbol of a missing library would be listed too
            return problems
        unresolved = [
            (node, symbol)
            for node, symbol in find_unresolved(tree)
            if symbol.name not in self._offered
        ]
        return diagnose.symbol_problems(tree, unresolved, _SYMBOL_REMEDY)

    @functools.cached_property
    def _all_files(self) -> list[str]:
        return [*required_files(self._name), *self.files]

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
            binary, _ = examine(path, read_with_symbols)
            for node in dependency_tree(path, binary.tables) if binary else ():
                if node.path not in seen:
                    seen.add(node.path)
                    names.update(symbol.name for symbol in node.tables.exports())
        return names


def _missing(tree: list[Node], nodes: list[Node]) -> list[Problem]:
    return [
        Problem(
            "missing-dependency",
            f"its dependency {node.name} was not found",
            f"needed by: {node.chain()}",
            *(f"a copy lies at {copy}, where an import does not look" for copy in node.candidates),
            *system.dependency_remedy(bool(node.candidates), for_import=True),
        )
        for node in nodes
    ]


def _other_python(path: str) -> Problem | None:
    tag = _PYTHON_TAG.search(path)
    if not tag or tag[0] in importlib.machinery.EXTENSION_SUFFIXES:
        return None
    cause = f"it is an extension for another Python ({tag[0]}), so this one does not import it"
    return Problem("wrong-python", cause, "install the package again with this Python")
