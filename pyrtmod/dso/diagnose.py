"""Why a library does not load: the cause and the remedy."""

import os
import re
import sys
from collections.abc import Iterator

from pyrtmod.binary.file_types import Binary
from pyrtmod.binary.symbols import Symbol
from pyrtmod.dso.checks import examine
from pyrtmod.dso.demangle import demangle, twins
from pyrtmod.dso.dependencies import dependency_tree, tree_of
from pyrtmod.dso.mappings import Mapping
from pyrtmod.dso.nodes import Node
from pyrtmod.dso.paths import SITE_FOLDERS, absolute, is_bare
from pyrtmod.dso.request import Request
from pyrtmod.dso.search import choices_among
from pyrtmod.dso.systems import system
from pyrtmod.dso.unresolved import find_unresolved
from pyrtmod.errors import LoadError, Problem, UnresolvedSymbolWarning, cannot_load, plural, printable, warn
from pyrtmod.process.libc import CAN_UNWIND

_MAX_FOLDERS_SCANNED = 20_000
_WHEELS = {"glibc": "manylinux", "musl": "musllinux"}
_MAX_NAMES_IN_WARNING = 100
_SUPPLY = "Supply what it lacks with symbols=, or refuse such libraries with lazy=False."
_MAX_TWIN_SEARCHES = 50  # each goes through all exports


def explain_failure(request: Request, binary: Binary | None, system_text: str) -> LoadError:
    """`binary` is None if the library's own file is unfit."""
    path, supplied = request.path, {*request.symbols, *request.services}
    if binary is None:
        return cannot_load(path, *filter(None, [examine(path, request.read)[1]]), system_text=system_text)
    tree = dependency_tree(request, binary, complete=True)
    try:
        problems = structure_problems(tree) + list(_refusals(tree, system_text))
        binds_now = not (request.lazy and system.global_scope)
        if not problems and (binds_now or "symbol" in system_text):
            problems = symbol_problems(tree, find_unresolved(tree, supplied))
    except LoadError as error:  # a symbol table turned out to be corrupt
        problems = error.problems
    return cannot_load(path, *problems, system_text=system_text)


def structure_problems(tree: list[Node], for_import: bool = False) -> list[Problem]:
    """Everything that stops a load before symbols are looked at."""
    if any(node.path is None or node.problem for node in tree):
        if problems := _c_library_problems(tree):  # installing what it lacks would not help
            return problems
    problems = _missing_dependencies(tree, for_import)
    problems += [node.as_dependency(node.problem) for node in tree if node.problem]
    for node in tree:
        problems += _missing_versions(node)
        copy = None if node.parent else node.request.private_copy
        mapped = copy.path if copy else node.path
        if mapped and node.tables.no_dlopen and system.c_library == "glibc" and not system.is_mapped(mapped):
            cause = f"{node.path} was linked with -z nodlopen, so it loads only as a program starts"
            remedy = f"relink it without that flag, or start Python with LD_PRELOAD={node.path}"
            problems.append(Problem("no-dlopen", cause, remedy))
        if mapped and not node.is_loaded() and _is_noexec(mapped):
            cause = f"{mapped} is on a file system mounted noexec"
            remedy = "move it to another file system, or remount that one with exec"
            problems.append(Problem("noexec-mount", cause, remedy))
    return problems


def _missing_versions(node: Node) -> Iterator[Problem]:
    needs = node.tables.versions_needed
    for name, provider in node.links.items() if node.is_new() else ():
        offered = provider.tables.versions_defined
        lacking = [version for file, version in needs if file == name and version not in offered]
        if not lacking or not offered:  # the loader accepts a library with no versions at all
            continue
        family = lacking[0].rstrip("0123456789.")
        related = [version for version in offered if version.rstrip("0123456789.") == family]
        newest = max(related or offered, key=lambda v: [int(n) for n in re.findall(r"\d{1,9}", v)])
        if provider.is_loaded():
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
    exports = _exports_of(tree)
    lines = [f"it needs {plural(len(unresolved), 'undefined symbol')}:"]
    for index, (node, symbol) in enumerate(unresolved):
        readable = demangle(symbol.name)
        mangled = symbol.name if readable != symbol.name else None
        user = f"needed by {node.name}" if node.parent else None
        notes = list(filter(None, [mangled, symbol.version, symbol.library, user]))
        lines.append(f"  {readable}" + (f"  [{', '.join(notes)}]" if notes else ""))
        for twin, difference in twins(symbol.name, exports) if index < _MAX_TWIN_SEARCHES else ():
            lines.append(f"    found instead: {twin}: {difference}")
    return [*_c_library_problems(tree), Problem("undefined-symbol", *lines, remedy)]


def warn_of_unresolved(tree: list[Node], names: list[str]) -> None:
    shown = ", ".join(printable(demangle(name)) for name in names[:_MAX_NAMES_IN_WARNING])
    if len(names) > _MAX_NAMES_IN_WARNING:
        shown += f" and {len(names) - _MAX_NAMES_IN_WARNING} more"
    effect = "in a call raises NotFoundError and stops the library" if CAN_UNWIND else "ends the process"
    cause = f"{tree[0].path} calls functions that nothing provides: {shown}. Reaching one {effect}. {_SUPPLY}"
    warn("\n  ".join([cause, *_why_unresolved(tree, names)]), UnresolvedSymbolWarning)


def explain_unresolved(user: Mapping, name: str) -> list[str]:
    """For a function that `user` has reached: the cause, and then the other lines of the message."""
    cause = f"{user.file} called {printable(demangle(name))}, which nothing provides"
    return [cause, *_why_unresolved(tree_of(user, Request(user.file)), [name]), _SUPPLY]


def _why_unresolved(tree: list[Node], names: list[str]) -> list[str]:
    exports = _exports_of(tree)
    found = (twin for name in names[:_MAX_TWIN_SEARCHES] for twin in twins(name, exports))
    lines = [printable(f"found instead: {twin}: {difference}") for twin, difference in found]
    return lines + [problem.message for problem in _c_library_problems(tree)]


def _exports_of(tree: list[Node]) -> list[str]:
    return list(dict.fromkeys(symbol.name for node in tree for symbol in node.tables.exports()))


def stack_problems(tree: list[Node], was_refused: bool = False) -> list[Problem]:
    return [
        Problem(
            "executable-stack",
            f"{node.path} asks for an executable stack, which glibc 2.41 and newer, and some security policies, refuse",
            "relink it with -Wl,-z,noexecstack, or run `patchelf --clear-execstack` on it",
        )
        for node in tree
        if node.tables.executable_stack and (was_refused or system.refuses_executable_stack)
    ]


def _refusals(tree: list[Node], system_text: str) -> Iterator[Problem]:
    """Causes that depend on the state of the process, so that only the loader can tell."""
    if "executable stack" in system_text:
        yield from stack_problems(tree, was_refused=True)
    if "static TLS" in system_text:
        users = [
            f"{node.name} has {node.tables.tls_bytes} bytes of thread-local data"
            for node in tree
            if node.tables.tls_bytes
            if not node.is_loaded()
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


def _missing_dependencies(tree: list[Node], for_import: bool) -> list[Problem]:
    """An import has none of this package's own ways to find a dependency."""
    root, nodes = tree[0], [node for node in tree if node.path is None]
    names = {node.name for node in nodes if is_bare(node.name) and not node.candidates}
    copies = {} if for_import else _nearby_copies(names, root)
    # One list for all of them, so that the first remedy is the only one needed.
    folders = list(dict.fromkeys([*root.request.search, *map(os.path.dirname, copies.values())]))
    problems = []
    for node in nodes:
        kind, state, others = "missing-dependency", "was not found", node.candidates
        if for_import:
            lines = [f"a copy lies at {copy}, where an import does not look" for copy in others]
            lines.append(system.dependency_remedy(bool(others), for_import))
        elif others:
            kind, state = "ambiguous-dependency", f"is installed as {len(others)} different files"
            lines = choices_among(others, node.request.search)
        else:
            lines = [f"searched: {place}" for place in dict.fromkeys(node.searched)]
            if node.name in copies:
                lines.append(f"a copy lies at {copies[node.name]}, which is not taken unasked")
                lines.append(f"to use it, pass search={folders!r}")
            elif is_bare(node.name):
                lines.append("if it is on this machine, pass its folder in search=[...]")
            lines.append(system.dependency_remedy(node.name in copies, for_import))
        cause = f"its dependency {node.name} {state}"
        problems.append(Problem(kind, cause, f"needed by: {node.chain()}", *lines))
    return problems


def _nearby_copies(names: set[str], root: Node) -> dict[str, str]:
    """Files with these names beside the library, in the working directory or in site-packages."""
    beside = os.path.dirname(root.path or "")
    found: dict[str, str] = {}
    for folder in (beside, os.path.join(beside, "lib"), os.curdir):
        for name in sorted(names):
            path = os.path.join(folder, name)
            if os.path.isfile(path) and os.path.dirname(absolute(path)) not in root.request.search:
                found.setdefault(name, absolute(path))
    budget = iter(range(_MAX_FOLDERS_SCANNED))
    for site in (folder for folder in sys.path if os.path.basename(folder) in SITE_FOLDERS):
        for _, (folder, subfolders, files) in zip(budget, os.walk(site), strict=False):
            if len(found) == len(names):
                return found
            subfolders[:] = [name for name in subfolders if name not in ("__pycache__", "include")]
            for name in sorted(names.intersection(files)):
                found.setdefault(name, os.path.join(folder, name))
    return found


def _c_library_named(name: str) -> str | None:
    if name == "libc.so" or name.startswith(("libc.musl-", "ld-musl-")):
        return "musl"
    return "glibc" if name == "libc.so.6" or name.startswith("ld-linux") else None


def _c_library_problems(tree: list[Node]) -> list[Problem]:
    """To be asked only once something is missing: musl runs many a library built for glibc."""
    own = system.c_library
    if own is None:
        return []
    for node in tree:
        for name in () if node.is_loaded() else node.tables.needed:
            if (other := _c_library_named(name)) not in (None, own):
                problem = Problem(
                    "wrong-c-library",
                    f"it was built for another C library, {other} (it needs {name}), and this Python runs on {own}",
                    f"get the build for {own} (of a wheel, the {_WHEELS[own]} one), or rebuild it",
                )
                return [node.blame(problem)]
    return []
