"""Find the symbols that a library needs and nothing provides."""

from __future__ import annotations

from pyrtmod.binary import read_with_symbols, relocated_names
from pyrtmod.dso import examine
from pyrtmod.dso.dependencies import dependency_tree
from pyrtmod.dso.systems import system
from pyrtmod.errors import LoadError, Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from pyrtmod.binary import Symbol
    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.images import LibraryClaim


def _tree_of(claim: LibraryClaim) -> list[Node]:
    """The dependency tree of a library that is loaded."""
    if system.has_builtin(claim.image.file):
        return []
    binary, problem = examine(claim.image.file, read_with_symbols)
    if binary is None:
        raise cannot_load(claim.path, *filter(None, [problem]))
    return dependency_tree(
        claim.path, binary.tables, prefer_loaded=False, search=claim.image.search
    )


def unresolved_in(claim: LibraryClaim, tree: list[Node]) -> list[tuple[Node, Symbol]]:
    image = claim.image
    unresolved = find_unresolved(tree, {*image.symbols, *image.services}, image.handle, image.file)
    image.unresolved = names_of(unresolved)
    return unresolved


def problems_of(claim: LibraryClaim) -> list[Problem]:
    """For a library that is loaded, and must have no unresolved symbols."""
    tree = _tree_of(claim)
    if not (unresolved := unresolved_in(claim, tree)):
        return []
    from pyrtmod.dso.diagnose import symbol_problems

    return symbol_problems(tree, unresolved)


def unresolved_names(claim: LibraryClaim) -> list[str]:
    image = claim.image
    if not image.is_current():
        if image.unresolved is not None:
            return list(image.unresolved)
        if image.signature is not None:
            cause = "the file that is mapped is no longer on disk, so its symbols cannot be read"
            raise LoadError(f"{claim.path}: {cause}", claim.path, [Problem("changed", cause)])
    return names_of(unresolved_in(claim, _tree_of(claim)))


def find_unresolved(
    tree: list[Node],
    supplied: Container[str] = (),
    handle: int | None = None,
    root_file: str | None = None,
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
    exports = [
        {s.name for s in node.tables.exports()} if node.tables.readable else None for node in tree
    ]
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
