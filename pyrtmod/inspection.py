"""Say what a library is and whether it would load, running none of its code."""

from __future__ import annotations

import dataclasses
from typing import IO, TYPE_CHECKING

from pyrtmod.binary.reader import Binary, open_regular
from pyrtmod.dso import diagnose
from pyrtmod.dso.dependencies import dependency_tree
from pyrtmod.dso.fitness import examine
from pyrtmod.dso.host_symbols import glibc_version
from pyrtmod.dso.search import follow_script, locate, normalize, not_found
from pyrtmod.dso.unresolved import find_unresolved, names_of, relocated
from pyrtmod.errors import LoadError, Problem
from pyrtmod.library_file import LibraryFile
from pyrtmod.module import Module
from pyrtmod.tvm.detect import RUNTIME_NAMES
from pyrtmod.tvm.linking import Needs
from pyrtmod.tvm.models.model import ModelModule
from pyrtmod.tvm.runtime import find_runtime, missing_runtime

if TYPE_CHECKING:
    from pyrtmod.dso.search import Name

_LAZY = "unresolved-function"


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
        return all(problem.kind == _LAZY for problem in self.problems)


def inspect_library(path: Name) -> Report:
    """A report on a library. A file that is missing or broken is reported, not raised.

    >>> report = inspect_library("z")
    >>> report.abi, "crc32" in report.exports, report.problems
    ('c', True, [])
    """
    name = normalize(path)
    found = locate(name)
    if found is None:
        return Report(name, problems=[not_found(name)])
    report = Report(follow_script(found))
    binary, problem = examine(report.path, with_symbols=True)
    report.problems += filter(None, [problem])
    if binary is not None and binary.header is not None:
        report.format, report.processor = binary.header.format, binary.header.processor
        try:
            with open_regular(report.path) as file:
                _describe(report, file, binary)
        except LoadError as error:
            report.problems += error.problems
    return report


def _describe(report: Report, file: IO[bytes], binary: Binary) -> None:
    tables = binary.tables
    report.exports = sorted({symbol.name for symbol in tables.exports()})
    described = LibraryFile(report.path, file, tables)
    report.abi = described.abi if tables.readable else None
    if report.problems:  # not for this machine, so its dependencies would not be found here
        own = tables.soname or report.path
        report.dependencies = [Dependency(name, own) for name in tables.needed]
    else:
        _check_linking(report, binary, described)
    report.functions = dict.fromkeys(sorted(described.functions))
    described.declarations()
    root = described.modules(Module(), outline=True)[0]
    if isinstance(root, ModelModule):
        report.functions = {name: list(inputs) for name, inputs in sorted(root._signatures.items())}


def _check_linking(report: Report, binary: Binary, described: LibraryFile) -> None:
    tree = dependency_tree(report.path, binary, prefer_loaded=False)
    needs = Needs(described.abi, binary.tables, described.exports)
    runtime_is_missing = False
    if needs.runtime or any(node.name in RUNTIME_NAMES for node in tree):
        runtime = find_runtime(tree)
        runtime_is_missing = runtime is None
        if runtime:
            known = dict.fromkeys(RUNTIME_NAMES, (runtime, "tvm-ffi runtime"))
            tree = dependency_tree(report.path, binary, prefer_loaded=False, known=known)
    report.dependencies = [
        Dependency(node.name, node.parent.name, node.path, node.found_by)
        for node in tree
        if node.parent
    ]
    report.problems += (
        [missing_runtime()] if runtime_is_missing else diagnose.structure_problems(tree)
    )
    if glibc_version() >= (2, 41):
        report.problems += diagnose.stack_problems(tree)
    if report.problems:  # every symbol of a missing library would be listed too
        return
    supplied = needs.symbols + needs.from_runtime if described.abi != "c" else []
    unresolved = find_unresolved(tree, set(supplied))
    report.unresolved = names_of(unresolved)
    for problem in diagnose.symbol_problems(tree, unresolved):
        if not relocated(unresolved, lazy=True):
            problem.kind = _LAZY
        report.problems.append(problem)
