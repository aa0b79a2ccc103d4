"""A dependency whose name another file has taken: the system loader knows only one of each."""

from __future__ import annotations

from pyrtmod.binary import read_with_symbols
from pyrtmod.dso.dependencies import Node
from pyrtmod.dso.distributions import is_same_content
from pyrtmod.dso.fitness import examine
from pyrtmod.dso.images import Request
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem


def sharing_warnings(tree: list[Node]) -> list[str]:
    return [
        f"{tree[0].path} gets {node.path} for its dependency {node.name}, because that was loaded "
        f"first, and not {node.displaced}; pass own_dependencies=True or isolated=True to use "
        "its own"
        for node in tree
        if node.path and node.displaced and not is_same_content(node.path, node.displaced)
    ]


def obstacles(tree: list[Node]) -> list[Problem]:
    """Why `own_dependencies=True` could not take effect."""
    reasons = {node: _obstacle(node, node.rival, tree) for node in tree if node.rival}
    return [cannot_own(node, reason) for node, reason in reasons.items() if reason]


def cannot_own(node: Node, reason: str) -> Problem:
    return Problem(
        "shared-dependency",
        f"it cannot be bound to its own {node.path}, since {node.rival} is loaded under that name",
        reason,
        "load it with load_module(path, isolated=True), which gives it a process of its own",
    )


def _obstacle(node: Node, rival: str, tree: list[Node]) -> str | None:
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
    handle = system.open(path, Request(path))  # it is mapped already, so none of its code runs
    try:
        found = ((name, system.symbol(system.global_scope, name)) for name in names)
        return any(address and address == system.symbol(handle, name) for name, address in found)
    finally:
        system.close(handle)
