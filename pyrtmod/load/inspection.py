"""Say what a library is and whether it would load, running none of its code."""

from __future__ import annotations

import dataclasses
import os
from typing import TYPE_CHECKING

from pyrtmod.binary import open_regular, read_with_symbols
from pyrtmod.binary.library_file import LibraryFile
from pyrtmod.dso import FOREIGN, diagnose, examine
from pyrtmod.dso.dependencies import Node, dependency_tree, find_dependency
from pyrtmod.dso.plan import LinkPlan
from pyrtmod.dso.search import follow_script, locate, normalize, not_found, search_folders
from pyrtmod.dso.unresolved import find_unresolved, names_of, relocated
from pyrtmod.errors import LoadError, Problem
from pyrtmod.load.library import choose_abi

if TYPE_CHECKING:
    from pyrtmod.dso.search import Folders, Name

_LAZY = "unresolved-function"
_SHARED = "shared-dependency"
UNUSABLE = "unusable-function"
_STILL_LOADABLE = (_LAZY, UNUSABLE, diagnose.REPLACED, _SHARED)


@dataclasses.dataclass(frozen=True)
class Dependency:
    """A library that is needed at some depth. `path` and `found_by` are None if it is missing."""

    name: str
    needed_by: str
    path: str | None = None
    found_by: str | None = None


@dataclasses.dataclass
class Report:
    """`functions` is what a Module would offer: each name, and its inputs if it is a model's."""

    path: str
    format: str | None = None
    processor: str | None = None
    abi: str | None = None
    exports: list[str] = dataclasses.field(default_factory=list)
    functions: dict[str, list[str] | None] = dataclasses.field(default_factory=dict)
    dependencies: list[Dependency] = dataclasses.field(default_factory=list)
    unresolved: list[str] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)

    @property
    def loadable(self) -> bool:
        """Whether `load_module` would succeed, perhaps with a warning."""
        return all(problem.kind in _STILL_LOADABLE for problem in self.problems)


def inspect_library(path: Name, *, search: Folders = None) -> Report:
    """A report on a library. A file that is missing or broken is reported, not raised.

    `search` is the option of `load_module`.

    >>> report = inspect_library("z")
    >>> report.abi, "crc32" in report.exports, report.problems
    ('c', True, [])
    """
    name = normalize(path)
    folders = search_folders("inspect_library", search)
    found = locate(name, folders)
    if found is None:
        return Report(name, problems=[not_found(name, folders)])
    report = Report(follow_script(found))
    binary, problem = examine(report.path, read_with_symbols)
    report.problems += filter(None, [problem])
    if binary is not None and binary.header is not None:
        report.format, report.processor = binary.header.format, binary.header.processor
        try:
            with open_regular(report.path) as stream:
                _describe(report, LibraryFile(report.path, stream), folders)
        except LoadError as error:
            report.problems += error.problems
    return report


def _describe(report: Report, file: LibraryFile, search: tuple[str, ...]) -> None:
    tables = file.tables
    report.exports = sorted(file.exports)
    abi = choose_abi(file, {})
    report.abi = abi.name if tables.readable else None
    # If it is not for this machine, its dependencies would not be found here.
    if any(problem.kind in FOREIGN or not tables.readable for problem in report.problems):
        own = tables.soname or report.path
        report.dependencies = [Dependency(name, own) for name in tables.needed]
    else:
        _report_plan(report, abi.plan(dependency_tree(report.path, tables, search=search)))
    outline = sorted(abi.outline(file).items())
    report.functions = {name: None if inputs is None else list(inputs) for name, inputs in outline}
    obstacles = sorted(abi.obstacles(file).items())
    report.problems += [Problem(UNUSABLE, f"{name} {reason}") for name, reason in obstacles]


def dependencies_in(tree: list[Node]) -> list[Dependency]:
    return [_as_dependency(node, node.parent) for node in tree if node.parent]


def _as_dependency(node: Node, parent: Node) -> Dependency:
    """A file is called already loaded only if a search would not have given it too."""
    if node.is_loaded():
        searched = find_dependency(node.name, parent, prefer_loaded=False)
        if os.path.realpath(searched.path or "") == os.path.realpath(node.path or ""):
            node = searched
    return Dependency(node.name, parent.name, node.path, node.found_by)


def _report_plan(report: Report, plan: LinkPlan) -> None:
    """The plan's own problems, or else those that the system loader would meet in running it."""
    tree = plan.tree
    report.dependencies = dependencies_in(tree)
    report.problems = report.problems or plan.problems or diagnose.structure_problems(tree)
    report.problems += diagnose.stack_problems(tree)
    report.problems += [Problem(_SHARED, *text.split("\n  ")) for text in plan.warnings]
    if not report.loadable:  # every symbol of a missing library would be listed too
        return
    unresolved = find_unresolved(tree, set(plan.services))
    report.unresolved = names_of(unresolved)
    is_fatal = bool(relocated(unresolved, lazy=True))
    for problem in diagnose.symbol_problems(tree, unresolved):
        if not is_fatal:
            problem.kind = _LAZY
        report.problems.append(problem)
    if not plan.deepbind:
        report.problems += diagnose.replacement_problems(tree[0])
