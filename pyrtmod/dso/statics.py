"""C++ statics of inline functions and templates, of which glibc keeps one per name in the whole process.

Here a library shares those only with its own dependencies. Where another library has one of the name, a copy
is mapped in which the symbol is weak rather than unique.
"""

from __future__ import annotations

from pyrtmod.dso.own_symbols import is_shared_name, own_nodes
from pyrtmod.dso.stubs import find_anywhere
from pyrtmod.dso.systems import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.nodes import Node


def taken_statics(tree: list[Node], model: bytes) -> tuple[set[str], dict[str, int]]:
    """The statics to keep apart, and those to bind to a dependency's, which the loader would pass over."""
    own = own_nodes(tree)
    statics = {
        symbol.name: symbol
        for node in own
        if node.is_new()
        for symbol in node.tables.replaceable()
        if symbol.unique and not is_shared_name(symbol.name)
    }
    apart, bindings = set(), {}
    hosts: set[str | None] | None = None
    loaded = [node.mapping for node in tree if node.mapping]
    for name, address in find_anywhere(model, list(statics)).items() if statics else ():
        if dependency := next((mapping for mapping in loaded if mapping.tables.definitions(name)), None):
            in_use = dependency.statics.get(name) or system.symbol_in(dependency.path, name)
            if in_use and in_use != address and not statics[name].thread_local:
                bindings[name] = in_use
        elif system.global_symbol(name) is None:
            apart.add(name)
        else:
            hosts = _hosts(own) if hosts is None else hosts
            if system.file_at(address) not in hosts and not system.is_in_program(address):
                apart.add(name)
    return apart, bindings


def _hosts(own: list[Node]) -> set[str | None]:
    """The global libraries that count as dependencies: the preloaded ones, and those that it takes imports from."""
    imports = (symbol for node in own if node.is_new() for symbol in node.tables.imports() if not symbol.version)
    foreign = (symbol.name for symbol in imports if not any(node.tables.definitions(symbol.name) for node in own))
    addresses = filter(None, map(system.global_symbol, foreign))
    return {*map(system.file_at, addresses), *system.preloaded()}
