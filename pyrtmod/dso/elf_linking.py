"""Carrying out a link plan with glibc or musl: each decision becomes a path, a stub or a fixup."""

from __future__ import annotations

import os
from _thread import _count as count_python_threads

from pyrtmod.binary.elf import ElfTables
from pyrtmod.dso.fixups import Fixups
from pyrtmod.dso.mappings import is_name_taken, register
from pyrtmod.dso.memory_files import MemoryFiles
from pyrtmod.dso.own_symbols import shared_addresses
from pyrtmod.dso.paths import is_bare, is_installed
from pyrtmod.dso.private_pages import PrivatePages
from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.posix import link_map, link_map_of, name_of
from pyrtmod.errors import Problem, cannot_load
from pyrtmod.process.signals import finish
from pyrtmod.process.threads import in_subinterpreter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import abc

    from pyrtmod.dso.disguise import Disguises
    from pyrtmod.dso.link_plan import LinkPlan
    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.dso.nodes import Node
    from pyrtmod.dso.stubs import Stubs

_ASK_FOR_ORIGIN = ("dlopen", "dlmopen", "dlinfo")


class ElfLink:
    """One attempt to map a plan's new libraries. `mappings` has one for each file of its tree."""

    def __init__(self, plan: LinkPlan, mappings: abc.Mapping[Node, Mapping], lazy: bool) -> None:
        self._plan, self._mappings, self._lazy = plan, mappings, lazy
        self._root = mappings[plan.tree[0]]
        self._files, self._fixups = MemoryFiles(), Fixups()
        self._disguises: Disguises | None = None
        self._aliases: dict[Node, str] = {}

    def run(self, imports: abc.Mapping[str, int], services: abc.Mapping[str, int]) -> None:
        """`imports` win over every other definition, and `services` over those that are not global."""
        with self._files:
            try:
                for node in self._plan.new:
                    self._choose_path(node, self._mappings[node])
                for mapping in self._new_mappings():
                    if mapping.pages:
                        base = self._fixups.field(mapping.path, "base")
                        self._fixups.steps += mapping.pages.steps(base, self._files)
                self._open(imports, services)
                self._record()
            finally:
                if self._disguises:
                    finish(self._disguises.restore)
        for mapping in self._new_mappings():
            if mapping.pages:
                mapping.pages.require_moved()

    def _new_mappings(self) -> list[Mapping]:
        return [self._mappings[node] for node in self._plan.new]

    def _choose_path(self, node: Node, mapping: Mapping) -> None:
        """The loader knows a library by its path and by its inode, and must know this one by neither."""
        changes, file = self._plan.changes.get(node, {}), mapping.file
        mapping.path = file
        mapping.is_copy = bool(changes or mapping.digest)
        if not mapping.is_copy and (node.occupant or is_name_taken(file)):
            mapping.path = system.respell(file) or file
            mapping.is_copy = system.is_mapped(mapping.path)
        if mapping.is_copy:
            from pyrtmod.dso.copies import copy_of
            from pyrtmod.dso.disguise import Disguises

            copy = copy_of(node, changes, self._files)
            self._disguises = self._disguises or Disguises(self._fixups)
            needs_origin = node.tables.imports_any(*_ASK_FOR_ORIGIN) or "$" in "".join(node.tables.needed)
            mapping.path = self._disguises.path_for(copy, file, needs_origin and system.can_deepbind)
            if not system.unloads:  # musl opens a library's path whenever it is asked for it
                mapping.kept["its file"] = self._files.hand_over(), node.request.private_copy
        elif not is_installed(file) and isinstance(node.tables, ElfTables):
            if mapping.pages:  # from an earlier attempt
                mapping.pages.release_file()
            mapping.pages = PrivatePages(file, node.tables, range(0) if node.parent else self._plan.unread)
            mapping.pages.hold_file(mapping.revision)

    def _open(self, imports: abc.Mapping[str, int], services: abc.Mapping[str, int]) -> None:
        plan, root, request = self._plan, self._root, self._plan.request
        must_deepbind = self._must_deepbind(imports)
        symbols: dict[tuple[str, str | None], int] = {}
        if must_deepbind and not request.deepbind:
            shared = shared_addresses(plan.tree, own_wins=request.deepbind is None)
            symbols = {key: at for key, at in shared.items() if key[0] not in imports and key[0] not in plan.statics}
        symbols = {(name, None): at for name, at in services.items()} | symbols
        symbols |= {(name, None): at for name, at in imports.items()}
        deep = must_deepbind or bool(request.deepbind)
        is_early = self._fixups_must_be_early()
        folders = request.search if any(node.tables.mentions("dlopen") for node in plan.new) else ()
        if symbols or is_early or folders or self._needs_listing():
            stubs = self._stubs()
            first = [stubs.calling(self._fixups.constructor())] if is_early else []
            listing = self._listing()
            if not system.can_deepbind and any(node.is_displacing() for node in plan.tree):
                first.append(stubs.needing(listing[::-1]))  # musl runs constructors from first to last
            stub = stubs.needing([*first, *self._namers(stubs), *listing], symbols, folders)
            system.open(stub, root.handles, self._lazy, deep)
        root.scope = root.handle = system.open(root.path, root.handles, self._lazy, deep)
        if self._aliases or any(node.is_displacing() for node in plan.tree[1:]):  # its handle leads to others
            root.scope = system.open(self._stubs().needing(self._listing()), root.handles)

    def _stubs(self) -> Stubs:
        from pyrtmod.dso.stubs import Stubs

        binary = self._plan.tree[0].binary
        assert binary
        return Stubs(binary.head, self._files)

    def _must_deepbind(self, imports: abc.Mapping[str, int]) -> bool:
        """Whether a global definition could get a reference that is not meant for it, now or later."""
        plan = self._plan
        if not (system.can_deepbind and system.supplies_symbols):
            return False
        if plan.clashes or any(map(system.global_symbol, [*imports, *plan.statics])):
            return True
        replaces = any(node.is_displacing() or (node.occupant and node.is_new()) for node in plan.tree)
        return (replaces and plan.request.deepbind is None) or (self._lazy and (plan.binds_now or bool(imports)))

    def _fixups_must_be_early(self) -> bool:
        """A constructor may start a thread, whose writes a later copy of its pages would lose, or ask for its path."""
        if not self._fixups.steps or in_subinterpreter:  # where a callback waits for the GIL that its caller holds
            return False
        return any(node.tables.has_constructors for node in self._plan.new)

    def _needs_listing(self) -> bool:
        """Whether the loader's own search would not lead to every file of the tree."""
        if self._plan.request.known_as:
            return True
        has_copy = self._disguises is not None  # whose `$ORIGIN` is not yet its own
        return any(
            node.is_supplied
            or node.is_displacing()
            or (node.namesake is None and (has_copy or self._mappings[node].path != node.path))
            for node in self._mappings
            if node.parent
        )

    def _listing(self) -> list[str]:
        """The tree's files, in the order in which their symbols are looked up."""
        nodes = [node for node in self._plan.tree if node in self._mappings]
        if any(node.is_displacing() for node in nodes):
            # glibc orders constructors by the names that libraries need, and else from last to first.
            nodes = [node for node in _users_first(nodes[0], set()) if node in self._mappings]
        # A loaded library goes by its name if it can, since its file may be gone.
        return [
            node.name if node.mapping and node.mapping is node.namesake else self._mappings[node].path for node in nodes
        ]

    def _namers(self, stubs: Stubs) -> list[str]:
        """Stubs through which each file has the name that it is needed by, before anything asks for that."""
        by_folder: dict[str, list[str]] = {}
        for node, mapping in self._mappings.items():
            is_needed = node.parent or node.request.known_as
            if not is_needed or node.namesake:
                continue
            if mapping.is_copy and node.name != node.tables.soname:
                self._aliases[node] = stubs.alias(node.name, mapping.path)
            elif not mapping.is_copy and is_bare(node.name):
                by_folder.setdefault(os.path.dirname(node.path or ""), []).append(node.name)
        return [*self._aliases.values(), *(stubs.finding(names, folder) for folder, names in by_folder.items())]

    def _record(self) -> None:
        found = {
            node: link_map_of(mapping.handle) if mapping is self._root else link_map(mapping.path)
            for node, mapping in zip(self._plan.new, self._new_mappings(), strict=True)
        }
        self._fixups.finish({self._mappings[node].path: record for node, record in found.items() if record})
        for node, record in found.items():
            mapping = self._mappings[node]
            if record is None:  # the system took another file than was foreseen
                if mapping.pages:
                    mapping.pages.release_file()
                mapping.pages = None
                continue
            mapping.name = name_of(record)
            if system.unloads:
                mapping.path = mapping.name
            mapping.aliases = [self._aliases[node]] if node in self._aliases else []
            register(mapping)


def _users_first(node: Node, seen: set[Node]) -> list[Node]:
    """A subtree, with each library before all that it needs."""
    seen.add(node)
    order: list[Node] = []
    for child in reversed(node.links.values()):
        if child not in seen:
            order = _users_first(child, seen) + order
    return [node, *order]


def reopen(plan: LinkPlan, mapping: Mapping, services: abc.Mapping[str, int]) -> None:
    """Take handles on a library that is mapped already, and give it what it can still be given."""
    tree, is_first = plan.tree, not mapping.handle
    if is_first:
        mapping.scope = mapping.handle = system.open(mapping.path, mapping.handles)
    lacking = {name: address for name, address in services.items() if name not in mapping.services}
    has_other_scope = is_first and any(node.is_displacing() for node in tree[1:])
    with MemoryFiles() as files:
        if (lacking or has_other_scope) and tree[0].binary:
            from pyrtmod.dso.stubs import Stubs

            stubs = Stubs(tree[0].binary.head, files)
            if has_other_scope:
                paths = [node.mapping.path for node in tree if node.mapping]
                mapping.scope = system.open(stubs.needing(paths), mapping.handles)
            if lacking:
                _serve_late(mapping, lacking, stubs)
    _adopt(mapping, plan.unread)


def _serve_late(mapping: Mapping, services: abc.Mapping[str, int], stubs: Stubs) -> None:
    """glibc adds a stub to the scope of a library that is mapped, for the functions that it has yet to call."""
    if system.can_deepbind:
        system.open(stubs.needing([mapping.path], {(name, None): at for name, at in services.items()}), mapping.handles)
        mapping.services = {**mapping.services, **services}
    elif missing := [
        name for name in services if not (system.global_symbol(name) or system.symbol(mapping.scope, name))
    ]:
        cause = f"it is already mapped without {', '.join(missing)}, and musl binds a file only once"
        remedy = f"load {os.path.basename(mapping.file)} this way first, or load a copy of it"
        raise cannot_load(mapping.file, Problem("already-mapped", cause, remedy))


def _adopt(mapping: Mapping, unread: range) -> None:
    """Move the pages of a library that other code mapped, if no thread can be writing to them."""
    if mapping.is_ours or mapping.pages or is_installed(mapping.file) or not isinstance(mapping.tables, ElfTables):
        return
    if mapping.revision and not count_python_threads() and not mapping.runs_by_itself():
        mapping.pages = PrivatePages(mapping.file, mapping.tables, unread)
        mapping.pages.hold_file(mapping.revision)
        mapping.pages.move(mapping.handle)
