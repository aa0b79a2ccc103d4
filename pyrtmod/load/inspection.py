"""Say what a library is and what a load would do with it, running none of its code."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from pyrtmod.binary.library_file import LibraryFile
from pyrtmod.dso import diagnose
from pyrtmod.dso.checks import FOREIGN, examine
from pyrtmod.dso.dependencies import dependency_tree
from pyrtmod.dso.link_plan import LinkPlan
from pyrtmod.dso.nodes import ALREADY_LOADED, Node, search_as_the_system, search_given_folders
from pyrtmod.dso.paths import is_same_file, normalize, search_folders
from pyrtmod.dso.request import Request
from pyrtmod.dso.search import follow_script, locate, not_found
from pyrtmod.dso.unresolved import find_unresolved, names_of, relocated
from pyrtmod.errors import LoadError, Problem, require_flags
from pyrtmod.load.library import choose_abi, open_as_read

if TYPE_CHECKING:
    from pyrtmod.dso.paths import Folders, Name

_LAZY = "unresolved-function"
UNUSABLE = "unusable-function"
_STILL_LOADABLE = (_LAZY, UNUSABLE)


@dataclasses.dataclass(frozen=True)
class Dependency:
    """A library called `name`, which the library `needed_by` needs.

    `path` is its file, and `found_by` the rule that found it. Both are None if it is missing.
    """

    name: str
    needed_by: str
    path: str | None = None
    found_by: str | None = None


@dataclasses.dataclass
class Report:
    """What `inspect_library` found.

    - `path`, `format`, `processor`, `abi`: the file, what it was built for, and its calling convention.
    - `exports`: the symbols that it defines.
    - `functions`: each function that its Module would offer, with the names of the inputs if it is a model's.
    - `signatures`: a model's functions as text, with shapes and dtypes.
    - `dependencies`: a `Dependency` for each library that it needs.
    - `unresolved`: the functions that it calls and nothing provides.
    - `own_symbols`: its definitions that a load would keep apart from the process's of the same name.
    - `problems`: a `Problem` for each thing that is wrong.
    """

    path: str
    format: str | None = None
    processor: str | None = None
    abi: str | None = None
    exports: list[str] = dataclasses.field(default_factory=list)
    functions: dict[str, list[str] | None] = dataclasses.field(default_factory=dict)
    dependencies: list[Dependency] = dataclasses.field(default_factory=list)
    unresolved: list[str] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)
    signatures: dict[str, str] = dataclasses.field(default_factory=dict)
    own_symbols: list[str] = dataclasses.field(default_factory=list)

    @property
    def loadable(self) -> bool:
        """Whether `load_module` would succeed, perhaps with a warning."""
        return all(problem.kind in _STILL_LOADABLE for problem in self.problems)


def inspect_library(
    path: Name, *, search: Folders = None, deepbind: bool | None = None, own_dependencies: bool | None = None
) -> Report:
    """A `Report` on what loading a library would do. None of the library's code is run.

    The options are those of `DSOLibrary`. A missing or broken file raises nothing: it is among the report's
    problems.

    >>> report = inspect_library("z")
    >>> report.abi, "crc32" in report.exports, report.problems
    ('c', True, [])
    """
    name = normalize(path)
    folders = search_folders("inspect_library", search)
    require_flags("inspect_library", deepbind=deepbind, own_dependencies=own_dependencies)
    found = locate(name, folders)
    if found is None:
        return Report(name, problems=[not_found(name, folders)])
    report = Report(follow_script(found))
    binary, problem = examine(report.path)
    report.problems += filter(None, [problem])
    if binary is not None and binary.header is not None:
        report.format, report.processor = binary.header.format, binary.header.processor
        request = Request(report.path, search=folders, deepbind=deepbind, own_dependencies=own_dependencies)
        try:
            with LibraryFile(report.path, binary, lambda: open_as_read(report.path, binary)) as file:
                _describe(report, file, request)
        except LoadError as error:
            report.problems += error.problems
    return report


def _describe(report: Report, file: LibraryFile, request: Request) -> None:
    tables = file.tables
    report.exports = sorted(file.exports)
    abi = choose_abi(file, {})
    report.abi = abi.name if tables.readable else None
    # If it is not for this machine, its dependencies would not be found here.
    if any(problem.kind in FOREIGN or not tables.readable for problem in report.problems):
        own = tables.soname or report.path
        report.dependencies = [Dependency(name, own) for name in tables.needed]
    else:
        _report_plan(report, abi.plan(dependency_tree(request, file.binary, complete=True)))
    outline = sorted(abi.outline(file).items())
    report.functions = {name: None if inputs is None else list(inputs) for name, inputs in outline}
    report.signatures = {name: str(inputs) for name, inputs in outline if inputs is not None}
    obstacles = sorted(abi.obstacles(file).items())
    report.problems += [Problem(UNUSABLE, f"{name} {reason}") for name, reason in obstacles]


def dependencies_in(tree: list[Node]) -> list[Dependency]:
    return [Dependency(node.name, node.parent.name, node.path, _found_by(node)) for node in tree if node.parent]


def _found_by(node: Node) -> str | None:
    """A file is called already loaded only if a search would not have given it too."""
    if node.rule or not node.is_loaded():
        return node.rule
    searched = Node(node.name, node.request, node.parent)
    is_found = search_given_folders(searched) or search_as_the_system(searched)
    return searched.rule if is_found and is_same_file(searched.path or "", node.path or "") else ALREADY_LOADED


def _report_plan(report: Report, plan: LinkPlan) -> None:
    """The plan's own problems, or else those that the system loader would meet in running it."""
    tree = plan.tree
    report.dependencies = dependencies_in(tree + plan.helpers)
    report.own_symbols = sorted({*plan.clashes, *plan.statics})
    report.problems = report.problems or plan.problems or diagnose.structure_problems(tree)
    report.problems += diagnose.stack_problems(tree)
    if not report.loadable:  # every symbol of a missing library would be listed too
        return
    unresolved = find_unresolved(tree, set(plan.services))
    report.unresolved = names_of(unresolved)
    is_fatal = bool(relocated(unresolved, lazy=True))
    for problem in diagnose.symbol_problems(tree, unresolved):
        if not is_fatal:
            problem.kind = _LAZY
        report.problems.append(problem)
