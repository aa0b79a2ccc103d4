"""What `inspect --package` prints."""

from __future__ import annotations

import json
from collections.abc import Iterator

from pyrtmod.dso.search import search_folders
from pyrtmod.errors import plural, printable
from pyrtmod.load.packages import FileReport, inspect_package


def show(name: str, search: list[str] | None, as_json: bool) -> int:
    reports = inspect_package(name, search_folders("inspect", search))
    is_loadable = not any(report.fails for report in reports)
    if as_json:
        files = list(map(_fields, reports))
        print(json.dumps({"package": name, "files": files, "loadable": is_loadable}, indent=2))
    else:
        print("\n".join(map(printable, _lines(name, reports))))
    return 0 if is_loadable else 1


def _fields(report: FileReport) -> dict[str, object]:
    return vars(report) | {
        "dependencies": [vars(dependency) for dependency in report.dependencies],
        "problems": [{"kind": p.kind, "message": p.message} for p in report.problems],
    }


def _lines(name: str, reports: list[FileReport]) -> Iterator[str]:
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
