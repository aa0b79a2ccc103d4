"""`pyrtmod inspect`: print the report on a library, or on a package's native files."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyrtmod
from pyrtmod.catalog import ABIS
from pyrtmod.dso.paths import search_folders
from pyrtmod.errors import plural, printable
from pyrtmod.load.inspection import UNUSABLE, Dependency, Report
from pyrtmod.load.packages import FileReport, inspect_package

_MAX_LISTED = 40


def run(options: argparse.Namespace) -> int:
    if options.package is None:
        report = pyrtmod.inspect_library(options.library, search=options.search)
        fields, lines = _fields(report) | {"loadable": report.loadable}, _lines(report)
    else:
        name = options.package
        files = inspect_package(name, search_folders("inspect", options.search))
        fields, lines = ({"package": name, "files": [*map(_fields, files)]}, _package_lines(name, files))
        fields["loadable"] = not any(file.fails for file in files)
    print(json.dumps(fields, indent=2) if options.json else "\n".join(map(printable, lines)))
    return 0 if fields["loadable"] else 1


def _fields(report: Report | FileReport) -> dict[str, Any]:
    return vars(report) | {
        "dependencies": [vars(dependency) for dependency in report.dependencies],
        "problems": [{"kind": p.kind, "message": p.message} for p in report.problems],
    }


def _package_lines(name: str, reports: list[FileReport]) -> Iterator[str]:
    """A cause that many files share is spelled out for the first only."""
    yield f"{name}: {plural(len(reports), 'native file')}"
    explained = set()
    for report in reports:
        if report.problems:
            yield report.path
        for problem in report.problems:
            cause, *details = problem.message.split("\n")
            yield f"  {'skipped' if report.skipped else 'problem'} [{problem.kind}]: {cause}"
            is_shared = problem.kind == "missing-dependency" and cause in explained
            if not report.skipped and not is_shared:
                yield from (f"  {line}" for line in details)
            explained.add(cause)
    failing = sum(report.fails for report in reports)
    yield f"{plural(failing, 'file')} would not load" if failing else "no problem was found"


def _lines(report: Report) -> Iterator[str]:
    yield report.path
    if report.format:
        yield f"format: {report.format}, {report.processor}"
    if report.abi:
        yield f"calling convention: {report.abi} ({ABIS[report.abi][0]})"
    if report.abi != "c":
        yield from _section("functions", [name + report.signatures.get(name, "") for name in report.functions])
    yield from _section("exports", report.exports)
    if report.dependencies:
        yield "dependencies:"
        is_foreign = any(p.kind in ("wrong-processor", "wrong-format") for p in report.problems)
        yield from _tree(report.dependencies, is_searched=not is_foreign)
    yield from _section("own symbols, kept apart from those in the process", report.own_symbols)
    yield from _section("unresolved symbols", report.unresolved)
    for problem in report.problems:
        yield from f"problem [{problem.kind}]: {problem.message}".split("\n")
    unusable = sum(problem.kind == UNUSABLE for problem in report.problems)
    if not report.loadable:
        yield "it would not load"
    elif unusable:
        yield f"it would load, but {plural(unusable, 'function')} cannot run"
    else:
        yield "it would load"


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield f"{title} ({len(items)}):"
        yield from (f"  {item}" for item in items[:_MAX_LISTED])
    if len(items) > _MAX_LISTED:
        yield f"  and {len(items) - _MAX_LISTED} more, which --json lists"


def _tree(dependencies: list[Dependency], is_searched: bool) -> Iterator[str]:
    """Each library once, under the first that needs it."""
    children: dict[str, list[Dependency]] = {}
    for dependency in dependencies:
        children.setdefault(dependency.needed_by, []).append(dependency)
    pending = [(1, child) for child in reversed(children.pop(dependencies[0].needed_by))]
    while pending:
        depth, entry = pending.pop()
        where = " => not found" if is_searched else ""
        if entry.path:
            where = f" => {entry.path} ({entry.found_by})"
        yield "  " * depth + entry.name + where
        pending += [(depth + 1, child) for child in reversed(children.pop(entry.name, []))]
