"""Run a link plan: what happens between asking for a library and the system loader's turn."""

from __future__ import annotations

from pyrtmod.binary import read_with_symbols
from pyrtmod.dso.dependencies import dependency_tree
from pyrtmod.dso.fitness import examine
from pyrtmod.dso.images import check_file, own_files_of
from pyrtmod.dso.plan import LinkPlan
from pyrtmod.dso.systems import system
from pyrtmod.errors import cannot_load, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.images import Request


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
    for node in (node for node in plan.tree if node.rival):
        from pyrtmod.dso.namesakes import cannot_own

        if not request.local:
            reason = "local=False would make that file's symbols global, and they would win"
        elif system.is_mapped(path) and node.path not in own_files_of(path):
            reason = "the library itself is mapped already, and bound to that file"
        else:
            continue
        raise cannot_load(request.path, cannot_own(node, reason))
