"""Why a library does not load: the cause and the remedy. Runs only after a failure."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator

from pyrtmod.binary import Symbol, read_with_symbols
from pyrtmod.dso.c_library import c_library_problems, is_glibc
from pyrtmod.dso.demangle import MAX_TWIN_SEARCHES, demangle, twins
from pyrtmod.dso.dependencies import ALREADY_LOADED, Node, dependency_tree
from pyrtmod.dso.fitness import examine
from pyrtmod.dso.images import Request
from pyrtmod.dso.missing import missing_dependencies
from pyrtmod.dso.systems import system
from pyrtmod.dso.unresolved import find_unresolved
from pyrtmod.errors import LoadError, Problem, cannot_load, plural


def explain_failure(request: Request, system_text: str) -> LoadError:
    path, copy, supplied = request.path, request.copy, {*request.symbols, *request.services}
    binary, problem = examine(copy or path, read_with_symbols)
    if problem or binary is None:
        return cannot_load(path, *filter(None, [problem]), system_text=system_text)
    tree = dependency_tree(path, binary.tables, search=request.search, own=request.own_dependencies)
    try:
        problems = structure_problems(tree, copy) + list(_refusals(tree, system_text))
        binds_now = not (request.lazy and system.global_scope)
        if not problems and (binds_now or "symbol" in system_text):
            problems = symbol_problems(tree, find_unresolved(tree, supplied, root_file=copy))
    except LoadError as error:  # a symbol table turned out to be corrupt
        problems = error.problems
    return cannot_load(path, *problems, system_text=system_text)


def structure_problems(
    tree: list[Node],
    copy: str | None = None,
    explain_missing: Callable[[list[Node], list[Node]], list[Problem]] = missing_dependencies,
) -> list[Problem]:
    """Everything that stops a load before symbols are looked at."""
    if any(node.path is None or node.problem for node in tree):
        if problems := c_library_problems(tree):  # installing what it lacks would not help
            return problems
    problems = explain_missing(tree, [node for node in tree if node.path is None])
    problems += [node.as_dependency(node.problem) for node in tree if node.problem]
    for node in tree:
        problems += _missing_versions(node, tree)
        mapped = copy if copy and node is tree[0] else node.path
        if mapped and node.tables.no_dlopen and is_glibc() and not system.is_mapped(mapped):
            cause = f"{node.path} was linked with -z nodlopen, so it loads only as a program starts"
            remedy = f"relink it without that flag, or start Python with LD_PRELOAD={node.path}"
            problems.append(Problem("no-dlopen", cause, remedy))
        if mapped and node.found_by != ALREADY_LOADED and _is_noexec(mapped):
            cause = f"{mapped} is on a file system mounted noexec"
            remedy = "move it to another file system, or remount that one with exec"
            problems.append(Problem("noexec-mount", cause, remedy))
    return problems


def _missing_versions(node: Node, tree: list[Node]) -> Iterator[Problem]:
    needs = node.tables.versions_needed
    for name, position in node.links.items():
        provider = tree[position]
        offered = provider.tables.versions_defined
        lacking = [version for file, version in needs if file == name and version not in offered]
        if not lacking or not offered:  # the loader accepts a library with no versions at all
            continue
        family = lacking[0].rstrip("0123456789.")
        related = [version for version in offered if version.rstrip("0123456789.") == family]
        newest = max(related or offered, key=lambda v: [int(n) for n in re.findall(r"\d{1,9}", v)])
        if provider.found_by == ALREADY_LOADED:
            how = "it was already loaded in this process, so no other copy is considered"
            remedy = f"start Python with a newer {name}, or rebuild against this one"
        else:
            how = f"found by {provider.found_by}; it was not loaded before"
            remedy = f"install a newer {name}, or rebuild against this one"
        yield Problem(
            "missing-version",
            f"{node.name} needs version {', '.join(lacking)} of {name}",
            f"the copy in use offers up to {newest}: {provider.path}",
            how,
            remedy,
        )


def symbol_problems(
    tree: list[Node], unresolved: list[tuple[Node, Symbol]], remedy: str = system.symbol_remedy
) -> list[Problem]:
    if not unresolved:
        return []
    providers = {symbol.name: node for node in tree for symbol in node.tables.exports()}
    lines = [f"it needs {plural(len(unresolved), 'undefined symbol')}:"]
    for index, (node, symbol) in enumerate(unresolved):
        readable = demangle(symbol.name)
        mangled = symbol.name if readable != symbol.name else None
        user = f"needed by {node.name}" if node.parent else None
        notes = list(filter(None, [mangled, symbol.version, symbol.library, user]))
        lines.append(f"  {readable}" + (f"  [{', '.join(notes)}]" if notes else ""))
        for twin, difference in twins(symbol.name, providers) if index < MAX_TWIN_SEARCHES else ():
            lines.append(f"    found instead: {twin}: {difference}")
    return [*c_library_problems(tree), Problem("undefined-symbol", *lines, remedy)]


def stack_problems(tree: list[Node]) -> list[Problem]:
    return [
        Problem(
            "executable-stack",
            f"{node.path} asks for an executable stack, which glibc 2.41 and newer, "
            "and some security policies, refuse",
            "relink it with -Wl,-z,noexecstack, or run `patchelf --clear-execstack` on it",
        )
        for node in tree
        if node.tables.executable_stack
    ]


def _refusals(tree: list[Node], system_text: str) -> Iterator[Problem]:
    """Causes that depend on the state of the process, so that only the loader can tell."""
    if "executable stack" in system_text:
        yield from stack_problems(tree)
    if "static TLS" in system_text:
        users = [
            f"{node.name} has {node.tables.tls_bytes} bytes of thread-local data"
            for node in tree
            if node.tables.tls_bytes
            if node.found_by != ALREADY_LOADED
        ]
        yield Problem(
            "static-tls",
            "this process has run out of static thread-local storage (TLS)",
            *users,
            "load it earlier or with LD_PRELOAD, raise glibc.rtld.optional_static_tls in "
            "GLIBC_TUNABLES, or rebuild it with -ftls-model=global-dynamic",
        )


def _is_noexec(path: str) -> bool:
    if sys.platform != "linux" or not os.path.exists(path):
        return False
    return bool(os.statvfs(path).f_flag & os.ST_NOEXEC)
