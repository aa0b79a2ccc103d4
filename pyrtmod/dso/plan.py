"""All that is decided about a library before it is opened, and carrying that out."""

from __future__ import annotations

from pyrtmod.binary import read_with_symbols
from pyrtmod.dso import DANGEROUS, examine
from pyrtmod.dso.dependencies import Node, dependency_tree
from pyrtmod.dso.mappings import Request, check_file, own_files_of
from pyrtmod.dso.search import is_same_content
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem, cannot_load, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from pyrtmod.dso.dependencies import Provider


class LinkPlan:
    """A value: making one runs no code of any library. Loading runs it; inspection reports it."""

    def __init__(
        self,
        tree: list[Node],
        *,
        services: Sequence[str] = (),
        preloads: Mapping[Provider, str | None] = {},
        deepbind: bool = False,
        keep_loaded: bool = False,
        pins: Sequence[str] = (),
        problems: Sequence[Problem] = (),
    ) -> None:
        self.tree = tree
        self.services = services  # undefined symbols that the calling convention supplies
        self.deepbind = deepbind
        self.keep_loaded = keep_loaded
        self.pins = pins  # the convention's reasons to leave it mapped when it is dropped
        wanted = {node.provider: node.path for node in tree if node.provider} | dict(preloads)
        self.preloads = {provider: path for provider, path in wanted.items() if path}
        # Reasons not to try. A dependency that seems to be missing is none: the system may find it.
        self.problems = list(problems)
        self.problems += [provider.missing() for provider, path in wanted.items() if not path]
        for node in tree:
            if node.problem and node.problem.kind in DANGEROUS:
                self.problems.append(node.as_dependency(node.problem))
        for node in tree:
            if node.conflicts_with and (reason := _obstacle(node, node.conflicts_with, tree)):
                self.problems.append(_cannot_own(node, reason))
        self.warnings = [
            f"{tree[0].path} gets {node.path} for its dependency {node.name}, because that was "
            f"loaded first, and not {node.displaced}; pass own_dependencies=True or isolated=True "
            "to use its own"
            for node in tree
            if node.path and node.displaced and not is_same_content(node.path, node.displaced)
        ]


def plan_for(request: Request) -> LinkPlan | None:
    """The plan of a library with no calling convention, or None if its own file is unfit."""
    path = request.path if request.copy else check_file(request.path)[0]
    binary, problem = examine(request.copy or path, read_with_symbols)
    if binary is None or problem:
        return None
    search, own = request.search, request.own_dependencies
    return LinkPlan(dependency_tree(path, binary.tables, search=search, own=own))


def prepare(plan: LinkPlan, request: Request, system_text: str = "") -> Request:
    """Do all that comes before opening, and give the request that follows the plan."""
    if problems := plan.problems:
        raise cannot_load(request.path, *problems, system_text=system_text)
    _require_own_binding(plan, request)
    if not own_files_of(request.copy or plan.tree[0].path or ""):
        for message in plan.warnings:
            warn(message)
    for provider, library in plan.preloads.items():
        provider.load(library)
    # Unless the user chose files, the system has the first turn: it may know better than the plan.
    is_chosen = any(node.is_chosen() for node in plan.tree)
    return request.replace(
        plan=plan,
        tree=plan.tree if is_chosen else (),
        deepbind=request.deepbind or plan.deepbind,
        keep_loaded=request.keep_loaded or plan.keep_loaded,
    )


def second_attempt(request: Request, system_text: str) -> Request | None:
    """After a refusal: the request again, with the dependencies that the system did not find."""
    plan = None if request.tree else request.plan or plan_for(request)
    if plan is None:
        return None
    is_supplied = any(node.is_supplied for node in plan.tree)
    if request.plan is None and (is_supplied or plan.preloads):
        request = prepare(plan, request, system_text)
    elif not is_supplied:
        return None
    return request.replace(tree=plan.tree if is_supplied else ())


def _require_own_binding(plan: LinkPlan, request: Request) -> None:
    path = request.copy or plan.tree[0].path or ""
    for node in (node for node in plan.tree if node.conflicts_with):
        if not request.local:
            reason = "local=False would make that file's symbols global, and they would win"
        elif system.is_mapped(path) and node.path not in own_files_of(path):
            reason = "the library itself is mapped already, and bound to that file"
        else:
            continue
        raise cannot_load(request.path, _cannot_own(node, reason))


def _cannot_own(node: Node, reason: str) -> Problem:
    """The system loader knows only one library of each name."""
    return Problem(
        "shared-dependency",
        f"it cannot be bound to its own {node.path}, since {node.conflicts_with} is loaded under that name",
        reason,
        "load it with load_module(path, isolated=True), which gives it a process of its own",
    )


def _obstacle(node: Node, rival: str, tree: list[Node]) -> str | None:
    """Why `own_dependencies=True` could not take effect."""
    if not system.supplies_symbols:
        return "this system's loader cannot tell the two apart"
    if node.parent and node.parent.is_loaded():
        return f"{node.parent.path} is mapped already, and bound to that file"
    binary = examine(rival, read_with_symbols)[0]
    if binary is None:
        return "that file can no longer be read, so there is no telling which of them would win"
    needs = (need for user in tree for need in user.tables.versions_needed)
    wanted = {version for name, version in needs if name == node.name}
    if lacking := wanted.difference(binary.tables.versions_defined):
        return f"the loader checks versions in that file, which lacks {', '.join(sorted(lacking))}"
    own = {symbol.name for symbol in node.tables.exports()}
    if _is_global(rival, [s.name for s in binary.tables.exports() if s.name in own]):
        return "that file's symbols are global, so they would win"
    return None


def _is_global(path: str, names: list[str]) -> bool:
    handles: list[int] = []
    try:
        handle = system.open(path, Request(path), handles)  # it is mapped, so no code of it runs
        found = ((name, system.symbol(system.global_scope, name)) for name in names)
        return any(address and address == system.symbol(handle, name) for name, address in found)
    finally:
        system.close(handles)
