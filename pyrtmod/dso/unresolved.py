"""The symbols that a tree's libraries need and that nothing provides."""

from __future__ import annotations

from pyrtmod.dso.dependencies import tree_of
from pyrtmod.dso.request import Request
from pyrtmod.dso.systems import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from pyrtmod.binary.symbols import Symbol
    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.dso.nodes import Node

    Unresolved = list[tuple[Node, Symbol]]  # each with the library that needs it


def unresolved_in(mapping: Mapping) -> tuple[list[Node], Unresolved]:
    """For a library that is open: those of it and its dependencies, and the tree that they lie in."""
    if not system.global_scope or all(
        each.is_bound for each in mapping.with_dependencies() if each.is_ours or each is mapping
    ):
        return [], []
    tree = tree_of(mapping, Request(mapping.file))
    return tree, find_unresolved(tree, {*mapping.symbols, *mapping.services}, mapping.scope)


def find_unresolved(tree: list[Node], supplied: Container[str] = (), handle: int | None = None) -> Unresolved:
    """`supplied` names host symbols.

    With the `handle` of the loaded library, the system loader answers nearly every question.
    """
    if not system.global_scope:
        return _missing_from_dlls(tree)
    scopes = [system.global_scope] if handle is None else [handle, system.global_scope]
    absent = [
        (node, symbol)
        for node in tree
        # What other code brought in may draw on the scope of whatever it came with.
        if node.parent is None or node.mapping is None or (node.mapping.is_ours and not node.mapping.is_bound)
        for symbol in node.tables.imports()
        if not symbol.weak
        and symbol.name not in supplied
        and not (node.mapping and (symbol.name in node.mapping.symbols or symbol.name in node.mapping.services))
        and not (symbol.library and system.has_builtin(symbol.library))  # it has no file to read
        and all(system.symbol(scope, symbol.name, symbol.version) is None for scope in scopes)
        and not _is_defined(symbol, tree)
    ]
    # A symbol that nothing refers to is never looked up. GCC 13 leaves one in most C++.
    return relocated(absent, lazy=False)


def relocated(symbols: Unresolved, lazy: bool) -> Unresolved:
    """Those of `symbols` that a load resolves."""
    names = {node: node.tables.relocated(lazy) for node in {node for node, _ in symbols}}
    return [(node, symbol) for node, symbol in symbols if symbol.name in names[node]]


def names_of(unresolved: Unresolved) -> list[str]:
    return sorted({symbol.name for _, symbol in unresolved})


def _is_defined(wanted: Symbol, tree: list[Node]) -> bool:
    offered = (symbol for node in tree for symbol in node.tables.definitions(wanted.name))
    return any(wanted.version is None or symbol.version in (None, wanted.version) for symbol in offered)


def _missing_from_dlls(tree: list[Node]) -> Unresolved:
    return [
        (node, symbol)
        for node in tree
        if node.links and not node.is_loaded() and node.rule != "system"
        for symbol in node.tables.imports()
        if (provider := node.links[symbol.library or ""].tables).readable and not provider.definitions(symbol.name)
    ]
