"""A library's dependency tree: for each name its file, and whether a library that is mapped can stand for that.

The tree is made as if the library were alone in the process. A mapping then stands for a file if it holds
that file's present content, and is itself bound to what stands for the file's own dependencies.
"""

from __future__ import annotations

import os

from pyrtmod.dso.checks import examine
from pyrtmod.dso.mappings import exclusively, generation, mapping_named, mappings_of
from pyrtmod.dso.memory_files import MemoryFiles
from pyrtmod.dso.nodes import BY_SEARCH, Node, search_as_the_system, search_elsewhere, search_given_folders
from pyrtmod.dso.own_symbols import clashes
from pyrtmod.dso.paths import is_bare, is_installed, is_same_content
from pyrtmod.dso.request import Request
from pyrtmod.dso.systems import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from pyrtmod.binary.file_types import Binary
    from pyrtmod.dso.mappings import Mapping

_MAX_LIBRARIES = 4096
_DEFAULT_RULES = ("ld.so.cache", "system", "interpreter's RPATH")  # which say nothing of what a library ships


def dependency_tree(request: Request, binary: Binary | None, complete: bool = False) -> list[Node]:
    """The library, which was read as `binary`, and all that it needs: breadth first, as the loader goes.

    What a runtime that is mapped needs in turn is left out, unless the tree is to be `complete`.
    """
    if system.takes_stubs:
        MemoryFiles.prepare_for_disk()
    return exclusively(_make_tree, request, binary, complete)


def libraries_of(path: str) -> list[Node]:
    """The whole tree of a file, as a load with no options would have it."""
    return dependency_tree(Request(path), examine(path)[0], complete=True)


def tree_of(mapping: Mapping, request: Request) -> list[Node]:
    """The tree of a library that is loaded, as it is bound."""
    root = Node(os.path.basename(mapping.file), request)
    _settle(root, mapping)
    return exclusively(_choose_mappings, exclusively(_grow, root, (), True))


def _make_tree(request: Request, binary: Binary | None, complete: bool) -> list[Node]:
    not_shared: set[str] = set()
    while True:
        tree = _grow(_root(request, binary), not_shared, complete)
        lacking = {node.name for node in tree if node.own_file and not _serves(node, tree)}
        if lacking <= not_shared:
            break
        not_shared |= lacking
    _choose_mappings(tree)
    while tree[0].mapping and not _is_bound_as_asked(tree[0].mapping, tree):
        tree[0].options.remove(tree[0].mapping)
        _choose_mappings(tree)
    tree[0].generation = generation()
    return tree


def _root(request: Request, binary: Binary | None) -> Node:
    root = Node(request.known_as or os.path.basename(request.path), request)
    root.path, root.binary, root.is_builtin = request.path, binary, system.has_builtin(request.path)
    root.namesake = mapping_named(request.known_as) if request.known_as else None
    if copy := request.private_copy:
        root.occupant = mapping_named(request.path) if os.path.isfile(request.path) else None
        root.options = list(filter(_can_serve, mappings_of((request.path, copy.digest))))
        return root
    _find_options(root)
    root.options = [mapping for mapping in root.options if mapping.digest is None]
    is_the_only_one = root.is_builtin or (root.is_singleton and is_installed(request.path))
    if root.occupant and is_the_only_one and _can_serve(root.occupant):
        root.options = [root.occupant]
    root.is_settled = bool(root.options) and is_installed(request.path)
    return root


def _grow(root: Node, not_shared: Container[str], complete: bool) -> list[Node]:
    tree = [root]
    by_name = {root.tables.soname: root}
    for node in tree:
        is_done = node.parent and node.is_settled and not complete and system.is_runtime(node.name)
        if is_done or node.problem or len(tree) > _MAX_LIBRARIES:
            continue
        tables = node.tables
        required = [*tables.needed, *tables.filters]
        for name in (*required, *tables.auxiliaries):
            if system.canonical(name) not in by_name:
                found = _find(name, node, name in not_shared)
                if name not in required and (found.path is None or (found.is_supplied and found.rule != BY_SEARCH)):
                    continue  # the system loads the library without it
                by_name[system.canonical(name)] = found
                if found.binary:
                    by_name.setdefault(found.tables.soname, found)  # it answers to both
                tree.append(found)
            node.links[name] = by_name[system.canonical(name)]
    return tree


def _find(name: str, parent: Node, insists: bool) -> Node:
    node = Node(name, parent.request, parent)
    if system.has_builtin(name):
        node.path, node.rule, node.is_builtin = name, "system", True
        return node
    loaded = node.namesake = mapping_named(name) if is_bare(name) or os.path.isabs(name) else None
    if loaded and (node.request.own_dependencies is False or (node.is_singleton and _can_serve(loaded))):
        _settle(node, loaded)
    elif search_given_folders(node):
        _compare(node, insists)
    elif parent.is_settled and (bound := parent.options[0].dependency(name)):
        _settle(node, bound)
    elif search_as_the_system(node):
        _compare(node, insists)
    elif loaded and os.path.isfile(loaded.file) and not (_can_serve(loaded) and loaded.is_current()):
        node.take(loaded.file, None)
        _find_options(node)
    elif loaded:
        _settle(node, loaded)
    else:
        search_elsewhere(node)
        _find_options(node)
    return node


def _settle(node: Node, mapping: Mapping) -> None:
    node.path, node.options, node.is_settled = mapping.file, [mapping], True
    node.rule = node.problem = None
    node.is_supplied = False


def _can_serve(mapping: Mapping) -> bool:
    return mapping.stop_cause is None or not mapping.is_replaceable


def _find_options(node: Node) -> None:
    """The mappings that hold the node's file as it is now."""
    if node.path is None or node.problem:
        return
    revision = node.binary.revision if node.binary else None
    node.occupant = mapping_named(node.path)
    known = [*(mappings_of(revision[:2]) if revision else ()), *filter(None, [node.occupant])]
    node.options = [m for m in dict.fromkeys(known) if _can_serve(m) and m.holds(node.path, revision)]
    if node.parent and not is_bare(node.name):
        node.namesake = node.occupant


def _compare(node: Node, insists: bool) -> None:
    """A search gave a file. Decide whether the library that is mapped under its name will do."""
    _find_options(node)
    loaded, path = node.namesake, node.path or ""
    if loaded in node.options:
        node.options.sort(key=lambda mapping: mapping is not loaded)
    elif loaded and _can_serve(loaded) and (loaded.is_current() or not os.path.exists(loaded.file)):
        if is_same_content(loaded.file, path):
            node.options.append(loaded)
        elif node.request.own_dependencies is None and not insists and not node.options and not node.problem:
            # A library that was loaded by hand is meant to stand for the system's.
            if _is_global(loaded) or (node.rule in _DEFAULT_RULES and not loaded.is_dependency):
                node.own_file, node.binary = node.binary, None
                _settle(node, loaded)
    node.is_settled = node.is_settled or (bool(node.options) and is_installed(path))


def _is_global(mapping: Mapping) -> bool:
    names = (symbol.name for symbol in mapping.tables.exports() if symbol.is_function and not symbol.weak)
    found = (system.global_symbol(name) for name, _ in zip(names, range(8), strict=False))
    return any(address and system.file_at(address) == mapping.name for address in found)


def _serves(node: Node, tree: list[Node]) -> bool:
    """Whether the mapping that stands in for a node's own file has all that the tree needs of that."""
    assert node.own_file
    own, other = node.own_file.tables, node.options[0]
    for user in (user for user in tree if node in user.links.values()):
        versions = {version for library, version in user.tables.versions_needed if user.links.get(library) is node}
        needed = (symbol for symbol in user.tables.imports() if own.definitions(symbol.name))
        if not versions.issubset(other.tables.versions_defined) or not all(
            system.symbol_in(other.path, symbol.name, symbol.version) for symbol in needed
        ):
            return False
    return True


def _choose_mappings(tree: list[Node]) -> list[Node]:
    is_stable = False
    while not is_stable:  # a file that must be mapped anew takes its users with it, and there may be circles
        is_stable = True
        for node in reversed(tree):
            fitting = [mapping for mapping in node.options if _is_bound_to_links(mapping, node)]
            if len(fitting) < len(node.options):
                if not fitting and node.binary is None:
                    node.take(node.options[0].file, node.rule)
                    node.occupant = node.options[0]
                node.options, is_stable = fitting, False
    for node in tree:
        user = node.parent.mapping if node.parent else None
        node.mapping = (user and user.dependency(node.name)) or next(iter(node.options), None)
        if node.mapping and node.parent and node.mapping.file != node.path:
            is_same = node.binary and node.mapping.revision == node.binary.revision
            node.path, node.rule = (node.path, node.rule) if is_same else (node.mapping.file, None)
    return tree


def _is_bound_to_links(mapping: Mapping, node: Node) -> bool:
    for name, child in node.links.items():
        if child.path is None or child.is_builtin or child.provider:
            continue
        if not child.options:
            return False
        is_chosen = child.rule or node.request.own_dependencies is False  # otherwise any of that name will do
        bound = mapping.dependency(name) if is_chosen else None
        if bound and bound not in child.options:
            return False
    return True


def _is_bound_as_asked(mapping: Mapping, tree: list[Node]) -> bool:
    """Whether the root's mapping has the symbols that this request would give it."""
    request = tree[0].request
    if request.symbols and request.symbols != mapping.symbols:
        return not (mapping.is_ours and not mapping.references)  # one that is in use is refused them instead
    if mapping.deepbind is request.deepbind or (is_installed(mapping.file) and not mapping.is_ours):
        return True
    wants_own, has_own = request.deepbind is not False, mapping.deepbind is not False
    return wants_own == has_own or not clashes(tree, tree[:1])
