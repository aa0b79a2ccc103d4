"""Opening a library: planning the link, carrying that out, and explaining a refusal."""

from __future__ import annotations

import os

from pyrtmod.dso.checks import DANGEROUS, examine
from pyrtmod.dso.dependencies import dependency_tree
from pyrtmod.dso.link_plan import LinkPlan
from pyrtmod.dso.mappings import REACHABLE, LibraryReference, Mapping, exclusively, generation, make_global, register
from pyrtmod.dso.paths import is_bare
from pyrtmod.dso.search import resolve
from pyrtmod.dso.systems import system
from pyrtmod.errors import LoadError, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import abc

    from pyrtmod.binary.file_types import Binary
    from pyrtmod.dso.nodes import Node
    from pyrtmod.dso.request import Request

_opening: set[str | None] = set()  # the files whose loads are under way, on the thread that has the lock


def open_library(request: Request, *pins: str) -> LibraryReference:
    """Raises LoadError. `pins` are reasons to leave the library mapped if the reference is dropped."""
    plan: LinkPlan | None = request.plan
    if plan is None:
        request, binary = _checked(request)
        plan = LinkPlan(dependency_tree(request, binary))
        load_preloads(plan)
    try:
        reference = exclusively(_open, plan, request)
    except LoadError:
        raise
    except OSError as error:
        system_text = str(error)
    else:
        reference.pins.update(pins)
        return reference
    from pyrtmod.dso.diagnose import explain_failure

    raise explain_failure(request, plan.tree[0].binary, system_text)


def load_preloads(plan: LinkPlan) -> None:
    """Refuse a plan that has problems, and else load what its providers supply."""
    if plan.problems:
        raise cannot_load(plan.request.path, *plan.problems)
    for provider, library in plan.preloads.items():
        provider.load(library)


def _checked(request: Request) -> tuple[Request, Binary | None]:
    """Find the file and read it. One that is unfit but harmless goes on to the system loader, for its words."""
    binary, problem = (None, None) if is_bare(request.path) else examine(request.path, request.read)
    if (problem or binary is None) and not request.private_copy:  # a bare name, or perhaps a linker script
        request = request.replace(path=resolve(request.path, request.search))
        binary, problem = examine(request.path)
    if problem and (problem.kind in DANGEROUS or (system.is_lenient and binary and binary.header)):
        raise cannot_load(request.path, problem)
    return request, None if problem else binary


def _open(plan: LinkPlan, request: Request) -> LibraryReference:
    outer = request.path in _opening
    try:
        _opening.add(request.path)
        reference = _open_with_companions(plan, request)
    finally:
        if not outer:
            _opening.discard(request.path)
    mapping = reference.mapping
    if not request.lazy and not mapping.is_bound:  # opening a mapped library again with RTLD_NOW checks nothing
        from pyrtmod.dso.diagnose import symbol_problems
        from pyrtmod.dso.unresolved import unresolved_in

        if problems := symbol_problems(*unresolved_in(mapping)):
            del reference
            raise cannot_load(request.path, *problems)
    if not request.local:
        # Never the stub: host symbols stay private. Its own dependencies go before their namesakes.
        for node in [*(node for node in plan.tree[1:] if node.is_displacing()), plan.tree[0]]:
            make_global(_mapping_of(node, mapping))
        reference.pins.add(REACHABLE)  # other libraries may bind to it at any time
    if request.keep_loaded or plan.keep_loaded:
        reference.keep_for_ever()
    return reference


def _mapping_of(node: Node, root: Mapping) -> Mapping:
    return _mapping_of(node.parent, root).dependencies.get(node.name, root) if node.parent else root


def _open_with_companions(plan: LinkPlan, request: Request) -> LibraryReference:
    """Some dependencies get loads of their own first, and so do helpers, unless they need the library."""
    _update(plan)
    linked = {node.name for node in plan.new} | {plan.tree[0].tables.soname}
    companions = [_open_companion(node, request, is_linked=True) for node in reversed(plan.first)]
    helpers = {
        helper: None if linked.intersection(helper.tables.needed) else _open_companion(helper, request, is_linked=False)
        for helper in plan.helpers
    }
    _update(plan)
    reference = _link(plan, request)
    companions += [early or _open_companion(helper, request, is_linked=False) for helper, early in helpers.items()]
    reference.mapping.companions += filter(None, companions)
    return reference


def _update(plan: LinkPlan) -> None:
    if plan.tree[0].generation != generation():
        plan.renew()
    if plan.problems:
        raise cannot_load(plan.request.path, *plan.problems)


def _open_companion(node: Node, request: Request, is_linked: bool) -> LibraryReference | None:
    """None if it does not load by itself. A dependency then loads with its user, and a helper may never be used."""
    if node.path in _opening:
        return None
    found = (other for other in node.subtree()[1:] if other.path and other.rule in ("RPATH", "RUNPATH"))
    search = (*request.search, *(os.path.dirname(other.path or "") for other in found))
    known_as = node.name if is_bare(node.name) else None
    own = request.replace(path=node.path, search=search, known_as=known_as, lazy=not is_linked, local=True)
    own = own.replace(plan=None, private_copy=None, keep_loaded=False)
    try:
        return open_library(own if is_linked else own.replace(symbols={}, symbol_owners={}, services={}))
    except LoadError:
        return None


def _link(plan: LinkPlan, request: Request) -> LibraryReference:
    mappings = _mappings_for(plan, request)
    root = mappings[plan.tree[0]]
    # Referenced first, so that a load which is cut short is closed again.
    reference = LibraryReference(root, request.path)
    was_open = bool(root.handle)
    try:
        if plan.tree[0].mapping is None:
            _map(plan, request, mappings)
        elif system.takes_stubs:
            from pyrtmod.dso.elf_linking import reopen

            reopen(plan, root, request.services)
        elif not was_open:
            root.scope = root.handle = system.open(root.path, root.handles)
    except BaseException:
        del reference  # now, and not with the traceback
        raise
    if not was_open and system.global_scope:
        _watch_runtimes(root)
    for node, mapping in mappings.items():
        if mapping.stop_cause:  # one that cannot be replaced, whose new users are of no use either
            mapping.stop(mapping.stop_cause, is_replaceable=False)
        elif plan.statics and node.mapping is None:
            mapping.statics = {name: system.symbol(root.scope, name) for name in plan.statics}
    return reference


def _mappings_for(plan: LinkPlan, request: Request) -> dict[Node, Mapping]:
    """For each file of the tree, the mapping that it has or is about to get."""
    mappings = {}
    for node in plan.tree:
        if node.mapping:
            mappings[node] = node.mapping
        elif node.parent is None or node in plan.new:
            copy = None if node.parent else request.private_copy
            revision = copy.revision if copy else node.binary.revision if node.binary else None
            mapping = mappings[node] = Mapping(node.path or "", revision, node.tables)
            mapping.is_ours, mapping.digest = True, copy.digest if copy else None
            mapping.is_dependency = bool(node.parent or request.known_as)
            mapping.deepbind, mapping.symbols, mapping.services = request.deepbind, request.symbols, request.services
    for node, mapping in mappings.items():
        if node.mapping is None:
            mapping.dependencies = {name: mappings[child] for name, child in node.links.items() if child in mappings}
    return mappings


def _map(plan: LinkPlan, request: Request, mappings: abc.Mapping[Node, Mapping]) -> None:
    imports = {**(request.services if plan.deepbind else {}), **plan.bindings}
    for address in plan.bindings.values():
        system.pin(address)
    if not request.symbols:
        _map_now_or_lazily(plan, request, mappings, imports)
        return
    from pyrtmod.dso.host_symbols import callbacks_for
    from pyrtmod.process.call_state import CallScope

    callbacks = callbacks_for(request.symbol_owners)
    for mapping in (mapping for node, mapping in mappings.items() if node.mapping is None):
        mapping.kept["symbols"] = callbacks, request.symbol_owners
    imports |= {**request.symbols, **{name: closure.address for name, closure in callbacks.items()}}
    with CallScope() as scope:  # a constructor may call them
        _map_now_or_lazily(plan, request, mappings, imports)
        if scope.error is not None:
            raise scope.error


def _map_now_or_lazily(
    plan: LinkPlan, request: Request, mappings: abc.Mapping[Node, Mapping], imports: abc.Mapping[str, int]
) -> None:
    """What is bound at once can no longer be captured by a library that becomes global. So that is tried first."""
    if not request.lazy or plan.binds_now or imports or request.services or system.is_lenient:
        try:
            _attempt(plan, request, mappings, imports, lazy=False)
        except LoadError:
            raise
        except OSError as refusal:
            if not request.lazy or "symbol" not in str(refusal) or (system.is_lenient and _lacks_data(plan, request)):
                raise
        else:
            for node in plan.new:
                mappings[node].is_bound = True
            return
    _attempt(plan, request, mappings, imports, lazy=True)


def _lacks_data(plan: LinkPlan, request: Request) -> bool:
    """Whether something is undefined that is not merely a function to be called."""
    from pyrtmod.dso.unresolved import find_unresolved, relocated

    tree = dependency_tree(plan.request, plan.tree[0].binary, complete=True)
    return bool(relocated(find_unresolved(tree, {*request.symbols, *request.services}), lazy=True))


def _attempt(
    plan: LinkPlan, request: Request, mappings: abc.Mapping[Node, Mapping], imports: abc.Mapping[str, int], lazy: bool
) -> None:
    root = plan.tree[0]
    if system.takes_stubs and root.binary:
        from pyrtmod.dso.elf_linking import ElfLink

        ElfLink(plan, mappings, lazy).run(imports, request.services)
        return
    mapping = mappings[root]
    if root.binary and (root.occupant or request.private_copy):
        from pyrtmod.dso.copies import copy_of
        from pyrtmod.dso.memory_files import MemoryFiles

        with MemoryFiles() as files:
            mapping.path, mapping.is_copy = copy_of(root, {}, files), True
    is_chosen = mapping.is_copy or any(node.is_supplied for node in plan.new)
    files_first = (
        [node.path or "" for node in _leaves_first(root, {root}) if node.rule != "system"] if is_chosen else []
    )
    folder = os.path.dirname(mapping.file)
    mapping.scope = mapping.handle = system.open_after(files_first, folder, mapping.path, mapping.handles, lazy)
    for each in (each for node, each in mappings.items() if node.mapping is None):
        if name := system.mapped_path(each.path):
            each.name = name
            register(each)


def _leaves_first(node: Node, seen: set[Node]) -> abc.Iterator[Node]:
    """The new libraries under `node`, each after those that it needs."""
    for child in node.links.values():
        if child not in seen and child.is_new():
            seen.add(child)
            yield from _leaves_first(child, seen)
            yield child


def _watch_runtimes(mapping: Mapping) -> None:
    if openmp := system.symbol(mapping.scope, "omp_get_max_threads"):
        from pyrtmod.dso.forks import watch_openmp

        system.pin(openmp)  # its threads outlive the library that started them
        watch_openmp(mapping)
    if go := system.symbol(mapping.scope, "_cgo_topofstack"):
        from pyrtmod.dso.forks import watch_go

        watch_go(mapping, go)
