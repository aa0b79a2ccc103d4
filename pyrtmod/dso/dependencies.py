"""Which file a load takes for each dependency, and which symbols none of them provides."""

from __future__ import annotations

import functools
import os

from pyrtmod import registry
from pyrtmod.binary import Tables, read_with_symbols, relocated_names, signature_of
from pyrtmod.dso import FOREIGN, examine, is_bare
from pyrtmod.dso.search import copies_of, environment_folders, files_in, folders_in, is_same_file
from pyrtmod.dso.systems import system
from pyrtmod.errors import LoadError, Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterable, Iterator
    from typing import Protocol

    from pyrtmod.binary import Binary, Signature, Symbol
    from pyrtmod.dso.mappings import LibraryReference

    class Provider(Protocol):
        """Supplies one library that the system would not find, by loading it beforehand."""

        title: str

        def find(self) -> str | None: ...
        def load(self, path: str) -> object: ...
        def missing(self) -> Problem: ...


ALREADY_LOADED = "already loaded"
_BY_SEARCH = "search="
_MAX_LIBRARIES = 4096


class Node:
    """A library in a dependency tree. `path` is None if no file was found for `name`."""

    def __init__(self, name: str, parent: Node | None = None) -> None:
        self.name = name
        self.parent = parent
        self.path: str | None = None
        self.found_by: str | None = None
        self.provider: Provider | None = None
        self.tables = Tables()
        self.problem: Problem | None = None
        self.searched: list[str] = []
        self.links: dict[str, int] = {}  # needed names to positions in the tree
        self.search: tuple[str, ...] = parent.search if parent else ()
        self.is_supplied = False  # its file lies where the system loader would not take it from
        self.candidates: list[str] = []  # different installed files, of which none was taken
        self.displaced: str | None = None  # the file that it would be, were its name not loaded
        self.conflicts_with: str | None = None  # the loaded file of its name, which it is to go before

    def is_loaded(self) -> bool:
        return self.found_by == ALREADY_LOADED

    def is_chosen(self) -> bool:
        """Whether the user's options picked its file."""
        return self.found_by == _BY_SEARCH or self.conflicts_with is not None

    def take(self, path: str, found_by: str) -> None:
        self.path, self.found_by = path, found_by
        binary, self.problem = examine(path, _read)
        if binary:
            self.tables = binary.tables

    def ancestry(self) -> Iterator[Node]:
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def chain(self) -> str:
        return " -> ".join(reversed([node.name for node in self.ancestry()]))

    def as_dependency(self, problem: Problem) -> Problem:
        """A problem of this file, as one of the library that needs it."""
        cause, *remedy = problem.message.split("\n  ")
        lines = f"its dependency {self.path} is unusable: {cause}", f"needed by: {self.chain()}"
        return Problem(problem.kind, *lines, *remedy)


def dependency_tree(
    path: str, tables: Tables, prefer_loaded: bool = True, *, search: tuple[str, ...] = (), own: bool = False
) -> list[Node]:
    """The library and all that it needs, breadth first, as the loader goes.

    With `prefer_loaded`, libraries that are in this process already win, as they would in a load.
    `search` and `own` are the options `search` and `own_dependencies`.
    """
    root = Node(os.path.basename(path))
    root.path, root.tables, root.search = path, tables, search
    tree = [root]
    positions = {tables.soname: 0}
    for node in tree:
        if node.problem or len(tree) > _MAX_LIBRARIES:
            continue
        required = [*node.tables.needed, *node.tables.filters]
        for name in (*required, *node.tables.auxiliaries):
            if system.canonical(name) not in positions:
                found = find_dependency(name, node, prefer_loaded)
                is_fallback = found.is_supplied and not found.is_chosen()
                if name not in required and (found.path is None or is_fallback):
                    continue  # the system loads the library without it
                if prefer_loaded and found.is_loaded():
                    found = _settle_namesake(found, own)
                positions[system.canonical(name)] = len(tree)
                positions.setdefault(found.tables.soname, len(tree))  # it answers to both
                tree.append(found)
            node.links[name] = positions[system.canonical(name)]
    return tree


def runs_by_itself(tree: list[Node]) -> bool:
    """Whether the library or a dependency can run with no call from Python in progress.

    A dependency that is loaded already counts too, since its other users may go first.
    """

    def could_go_with_it(node: Node) -> bool:
        names = [library.name for library in node.ancestry() if library.parent]
        return not any(map(_is_meant_to_be_shared, names))

    return any(node.tables.runs_by_itself() for node in tree if could_go_with_it(node))


def find_dependency(name: str, parent: Node, prefer_loaded: bool) -> Node:
    node = Node(name, parent)
    if system.has_builtin(name):
        node.path, node.found_by = name, "system"
        return node
    ways = (_take_loaded, _search) if prefer_loaded else (_search, _take_loaded)
    if any(way(node) for way in ways):
        return node
    if name in registry.PROVIDERS:
        provider = node.provider = registry.imported(registry.PROVIDERS[name])
        if path := provider.find():
            node.take(path, provider.title)
    elif _can_be_supplied(node):
        node.is_supplied = _search_in(node, _fallback_places()) or _take_installed(node)
    return node


def _can_be_supplied(node: Node) -> bool:
    assert node.parent
    return bool(node.name) and is_bare(node.name) and not node.parent.is_loaded()


def _is_meant_to_be_shared(name: str) -> bool:
    return system.is_runtime(name) or name in registry.PROVIDERS


def _settle_namesake(node: Node, own: bool) -> Node:
    """Compare a loaded dependency with the file that a search would have given."""
    if _is_meant_to_be_shared(node.name):
        return node
    searched = Node(node.name, node.parent)
    if _can_be_supplied(node):
        is_found = _search(searched)
    else:  # its user is bound already, which matters only if the caller asked for another file
        is_found = _search_given_folders(searched) and not system.is_mapped(searched.path or "")
    if not is_found or is_same_file(searched.path or "", node.path or ""):
        return node
    if own:
        searched.conflicts_with = node.path
        return searched
    node.displaced = searched.path
    return node


def _take_loaded(node: Node) -> bool:
    path = system.mapped_path(node.name) if node.name and is_bare(node.name) else None
    if path is not None:
        node.take(path, ALREADY_LOADED)
        node.problem = None  # what became of its file since does not matter
    return path is not None


def _search(node: Node) -> bool:
    assert node.parent
    node.is_supplied = _can_be_supplied(node) and _search_given_folders(node)
    return node.is_supplied or _search_in(node, system.candidates(node.name, node.parent))


def _search_given_folders(node: Node) -> bool:
    return _search_in(node, [(_BY_SEARCH, _with_variants(node.search))])


def _search_in(node: Node, rules: Iterable[tuple[str, list[str]]]) -> bool:
    for rule, places in rules:
        for place in places:
            is_mistaken = rule == _BY_SEARCH and not os.path.isdir(place)
            note = f"{rule}; there is no such folder" if is_mistaken else rule
            for path in filter(os.path.isfile, files_in(place, os.path.basename(node.name))):
                problem = examine(path, _read)[1]
                if problem is None or problem.kind not in (*FOREIGN, "unreadable"):
                    node.take(path, rule)
                    return True
                note = f"{rule}; passed over: {problem.message.splitlines()[0]}"
            node.searched.append(f"{place or os.curdir} ({note})")
    return False


def _fallback_places() -> Iterator[tuple[str, list[str]]]:
    yield "PYRTMOD_LIBRARY_PATH", _with_variants(folders_in("PYRTMOD_LIBRARY_PATH"))
    yield "environment", _with_variants(environment_folders())
    for variable in system.start_variables:  # as they are now
        yield variable, _with_variants(folders_in(variable))


def _with_variants(folders: Iterable[str]) -> list[str]:
    return [variant for folder in folders for variant in system.with_variants(folder)]


def _take_installed(node: Node) -> bool:
    copies = copies_of(node.name)
    if len(copies) == 1:
        node.take(copies[0], "installed distribution")
        return True
    node.candidates = copies
    node.searched.append("the files of installed distributions")
    return False


def _read(path: str) -> Binary:
    return _read_version(path, signature_of(path))


@functools.lru_cache(16)  # nearly every library needs the same few
def _read_version(path: str, signature: Signature) -> Binary:
    return read_with_symbols(path)


def _tree_of(reference: LibraryReference) -> list[Node]:
    """The dependency tree of a library that is loaded."""
    if system.has_builtin(reference.mapping.file):
        return []
    binary, problem = examine(reference.mapping.file, read_with_symbols)
    if binary is None:
        raise cannot_load(reference.path, *filter(None, [problem]))
    return dependency_tree(reference.path, binary.tables, prefer_loaded=False, search=reference.mapping.search)


def unresolved_in(reference: LibraryReference, tree: list[Node]) -> list[tuple[Node, Symbol]]:
    mapping = reference.mapping
    unresolved = find_unresolved(tree, {*mapping.symbols, *mapping.services}, mapping.handle, mapping.file)
    mapping.unresolved = names_of(unresolved)
    return unresolved


def problems_of(reference: LibraryReference) -> list[Problem]:
    """For a library that is loaded, and must have no unresolved symbols."""
    tree = _tree_of(reference)
    if not (unresolved := unresolved_in(reference, tree)):
        return []
    from pyrtmod.dso.diagnose import symbol_problems

    return symbol_problems(tree, unresolved)


def unresolved_names(reference: LibraryReference) -> list[str]:
    mapping = reference.mapping
    if not mapping.is_current():
        if mapping.unresolved is not None:
            return list(mapping.unresolved)
        if mapping.signature is not None:
            cause = "the file that is mapped is no longer on disk, so its symbols cannot be read"
            raise LoadError(f"{reference.path}: {cause}", reference.path, [Problem("changed", cause)])
    return names_of(unresolved_in(reference, _tree_of(reference)))


def find_unresolved(
    tree: list[Node], supplied: Container[str] = (), handle: int | None = None, root_file: str | None = None
) -> list[tuple[Node, Symbol]]:
    """Each unresolved symbol with the library that needs it.

    `supplied` names host symbols. With the `handle` of the loaded library, the system loader
    answers nearly every question, and the dependencies' exports need not be decoded.
    `root_file` is a copy that stands for the library's own file.
    """
    if not system.global_scope:
        return [] if handle else _missing_from_dlls(tree)
    scopes = [system.global_scope] if handle is None else [handle, system.global_scope]
    doubtful = [
        (node, symbol)
        for node in tree
        # What another library brought in may draw on that one's scope.
        if not node.is_loaded()
        for symbol in node.tables.imports()
        if not symbol.weak
        and symbol.name not in supplied
        and not (symbol.library and system.has_builtin(symbol.library))  # it has no file to read
        and all(system.symbol(s, symbol.name, symbol.version) is None for s in scopes)
    ]
    wanted = {symbol.name for _, symbol in doubtful}
    versions: dict[str, set[str | None]] = {}
    for node in tree if wanted else ():
        for symbol in node.tables.exports():
            if symbol.name in wanted:
                versions.setdefault(symbol.name, set()).add(symbol.version)
    absent = [(node, s) for node, s in doubtful if not _satisfies(versions.get(s.name), s.version)]
    # A symbol that nothing refers to is never looked up. GCC 13 leaves one in most C++.
    return relocated(absent, lazy=False, root_file=root_file)


def relocated(
    symbols: list[tuple[Node, Symbol]], lazy: bool, root_file: str | None = None
) -> list[tuple[Node, Symbol]]:
    """Those of `symbols` that a load resolves, or all where a file can no longer tell."""
    names: dict[Node, set[str] | None] = {}
    for node in {node for node, _ in symbols}:
        path = node.path if node.parent else root_file or node.path
        try:
            names[node] = relocated_names(path or "", lazy)
        except OSError:
            names[node] = None
    return [(n, s) for n, s in symbols if (known := names[n]) is None or s.name in known]


def _satisfies(offered: set[str | None] | None, wanted: str | None) -> bool:
    return offered is not None and (wanted is None or wanted in offered or None in offered)


def _missing_from_dlls(tree: list[Node]) -> list[tuple[Node, Symbol]]:
    exports = [{s.name for s in node.tables.exports()} if node.tables.readable else None for node in tree]
    missing = []
    for node in tree:
        if node.links and not node.is_loaded() and node.found_by != "system":
            for symbol in node.tables.imports():
                offered = exports[node.links[symbol.library or ""]]
                if offered is not None and symbol.name not in offered:
                    missing.append((node, symbol))
    return missing


def names_of(unresolved: list[tuple[Node, Symbol]]) -> list[str]:
    return sorted({symbol.name for _, symbol in unresolved})
