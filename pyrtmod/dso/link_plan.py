"""All that is decided about a library before it is opened."""

from __future__ import annotations

from pyrtmod.binary.elf_symbols import SymbolTables
from pyrtmod.dso.checks import DANGEROUS
from pyrtmod.dso.dependencies import dependency_tree
from pyrtmod.dso.mappings import exclusively, mapping_named
from pyrtmod.dso.own_symbols import clashes, in_newest_builds, overridden, own_nodes
from pyrtmod.dso.paths import is_of_the_system, is_same_content
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem, plural

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from pyrtmod.binary.symbols import Symbol
    from pyrtmod.dso.nodes import Node, Provider

_OPENMP_ENTRY = "__kmpc_fork_call"
_MAX_LISTED = 20
_ISOLATE = "load it with load_module(path, isolated=True), which gives it a process of its own"


class LinkPlan:
    """A value: making one runs no code of any library. Loading carries it out; inspection reports it.

    A calling convention gives the arguments. `services` names the imports that it supplies, which a global
    definition replaces unless it asks for `deepbind`. `pins` are its reasons to leave the library mapped
    when that is dropped. `unread` is an export that only the convention reads, and from the file, such as
    a model's weights. Its pages are not copied to memory.
    """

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
        unread: Symbol | None = None,
    ) -> None:
        self.unread = range(unread.address, unread.address + unread.size) if unread else range(0)
        self.services, self.deepbind, self.keep_loaded, self.pins = services, deepbind, keep_loaded, pins
        wanted = {node.provider: node.path for node in tree if node.provider} | dict(preloads)
        self.preloads = {provider: path for provider, path in wanted.items() if path}
        self._given_problems = [*problems, *(provider.missing() for provider, path in wanted.items() if not path)]
        exclusively(self._decide, tree)

    def renew(self) -> None:
        """Decide again, since libraries have come or gone."""
        root = self.tree[0]
        exclusively(self._decide, dependency_tree(root.request, root.binary))

    def _decide(self, tree: list[Node]) -> None:
        self.tree, self.request = tree, tree[0].request
        self.new = [node for node in tree if node.is_new() and not node.problem]
        # Reasons not to try. A dependency that seems to be missing is none: the system may find it.
        self.problems = self._given_problems + [
            node.as_dependency(node.problem) for node in tree if node.problem and node.problem.kind in DANGEROUS
        ]
        self.clashes: dict[str, int] = {}  # own definitions that a global one, at this address, would replace
        self.statics: set[str] = set()  # those of C++ that are kept apart from another library's
        self.bindings: dict[str, int] = {}  # imports that get this address, whatever else defines them
        self.changes: dict[Node, dict[int, bytes]] = {}  # files of which a copy is mapped, with these bytes in it
        self.first: list[Node] = []  # dependencies that get loads of their own beforehand
        self.helpers: list[Node] = []  # what the new libraries may open by themselves
        self.binds_now = False  # whether a library that becomes global later could still capture a call
        self._check_symbols_option()
        if not tree[0].is_new():
            return
        self._decide_dependencies()
        if system.format == "ELF" and tree[0].binary and not self.problems:
            self._decide_own_symbols(tree[0].binary.head)
            self._decide_helpers()

    def _check_symbols_option(self) -> None:
        request, mapping = self.request, self.tree[0].mapping
        if request.deepbind and system.format == "ELF" and not system.can_deepbind:
            self.problems.append(Problem("unsupported", "deepbind=True needs glibc"))
        if not request.symbols:
            return
        if not system.supplies_symbols:
            cause = "symbols= needs Linux with musl, or with glibc 2.28 or newer"
            self.problems.append(Problem("unsupported", cause, "pass callbacks as arguments instead"))
        elif mapping and mapping.symbols != request.symbols:
            cause = "it is already mapped with other symbols, and its users share that mapping"
            remedy = "close the other user of this library first, or load a copy of the file"
            self.problems.append(Problem("already-mapped", cause, remedy))
        elif not system.can_deepbind:
            for name, address in request.symbols.items():
                if system.global_symbol(name) not in (None, address):
                    cause = f"symbols[{name!r}] would lose to a global symbol, and only glibc can prevent that"
                    self.problems.append(
                        Problem("replaced-symbol", cause, "build the library with another name for it")
                    )

    def _decide_dependencies(self) -> None:
        """Where another library has a dependency's name, the loader must be told which file to bind."""
        for node in self.tree[1:]:
            users = [user for user in self.new if node in user.links.values()]
            other = node.namesake if node.is_displacing() else node.occupant if node.is_new() else None
            if other is None or not users:
                continue
            if not system.takes_stubs:
                cause = f"it cannot be bound to its own {node.path}, since {other.file} is loaded under that name"
                reason = "this system's loader cannot tell the two apart; own_dependencies=False accepts the other"
                self.problems.append(Problem("shared-dependency", cause, reason, _ISOLATE))
            elif system.can_deepbind and node.is_displacing():
                # glibc checks a user's versions in the first library of the name, whichever it binds to.
                offered = other.tables.versions_defined if other.is_ours or other.is_current() else ()
                for user in users:
                    needs = user.tables.versions_needed
                    lacking = [need for need in needs if user.links.get(need[0]) is node and need[1] not in offered]
                    if lacking and isinstance(user.tables, SymbolTables):
                        self.changes.setdefault(user, {}).update(user.tables.versions_as_weak(lacking))

    def _decide_own_symbols(self, model: bytes) -> None:
        own = own_nodes(self.tree)
        if any(node.tables.mentions(_OPENMP_ENTRY) for node in self.new) and system.supplies_symbols:
            from pyrtmod.dso.openmp import bind_to_first

            self.bindings, problems = bind_to_first(self.tree, _OPENMP_ENTRY, model)
            self.problems += problems
        if self.request.deepbind is False:
            return
        new = [node.tables for node in own if node.is_new()]
        self.binds_now = len(own) > 1 or any(tables.has_replaceable() for tables in new)
        self.first = overridden(self.tree)
        if system.can_deepbind and system.supplies_symbols:
            self.bindings |= in_newest_builds(self.tree)
        if self.request.deepbind is None:
            self.clashes = clashes(self.tree, self.new)
        if self.clashes and not (system.can_deepbind and system.supplies_symbols):
            self.problems.append(_replaced_symbols(self.clashes))
        if system.can_deepbind and system.supplies_symbols and any(tables.has_unique_symbols() for tables in new):
            from pyrtmod.dso.statics import taken_statics

            self.statics, bindings = taken_statics(self.tree, model)
            self.bindings |= bindings
            for node in own if self.statics else ():
                if node.is_new() and isinstance(node.tables, SymbolTables):
                    if changes := node.tables.unique_as_weak(self.statics):
                        self.changes.setdefault(node, {}).update(changes)

    def _decide_helpers(self) -> None:
        for node in self.new if system.takes_stubs else ():
            # The system's own libraries know where theirs are.
            is_in_doubt = self.request.search or not is_of_the_system(node.path or "")
            if is_in_doubt and not system.is_runtime(node.name) and node.tables.mentions("dlopen"):
                from pyrtmod.dso.helpers import helpers_of

                self.helpers += helpers_of(node, self.tree + self.helpers)
        for helper in self.helpers if self.request.own_dependencies is not False else ():
            other = mapping_named(helper.name)
            if other and other.is_dependency and not is_same_content(other.file, helper.path or ""):
                cause = f"it opens {helper.name} by itself, and would get {other.file} in place of {helper.path}"
                reason = "that is loaded under the name; own_dependencies=False accepts it"
                self.problems.append(Problem("shared-dependency", cause, reason, _ISOLATE))


def _replaced_symbols(clashing: Mapping[str, int]) -> Problem:
    from pyrtmod.dso.demangle import demangle

    lines = [f"  {demangle(name)}: {system.file_at(clashing[name])}" for name in sorted(clashing)[:_MAX_LISTED]]
    if len(clashing) > _MAX_LISTED:
        lines.append(f"  and {len(clashing) - _MAX_LISTED} more")
    cause = (
        f"{plural(len(clashing), 'symbol')} of its own would be replaced, which only glibc 2.28 and newer can prevent:"
    )
    remedy = "link it with -Wl,-Bsymbolic, rename them, or accept the other definitions with deepbind=False"
    return Problem("replaced-symbol", cause, *lines, remedy)
