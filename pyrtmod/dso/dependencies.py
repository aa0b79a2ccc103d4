"""Work out which file the system loader picks for each dependency, without loading any."""

from __future__ import annotations

import functools
import os

from pyrtmod import registry
from pyrtmod.binary import read_with_symbols, signature_of
from pyrtmod.binary.records import Tables
from pyrtmod.dso.fitness import FOREIGN, examine
from pyrtmod.dso.search import files_in, is_bare
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Protocol

    from pyrtmod.binary import Binary, Signature

    class Provider(Protocol):
        """Supplies one library that the system would not find, by loading it beforehand."""

        title: str

        def find(self) -> str | None: ...
        def load(self, path: str) -> object: ...
        def missing(self) -> Problem: ...


ALREADY_LOADED = "already loaded"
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


def dependency_tree(path: str, tables: Tables, prefer_loaded: bool = True) -> list[Node]:
    """The library and all that it needs, breadth first, as the loader goes.

    With `prefer_loaded`, libraries that are in this process already win, as they would in a load.
    """
    root = Node(os.path.basename(path))
    root.path, root.tables = path, tables
    tree = [root]
    positions = {tables.soname: 0}
    for node in tree:
        if node.problem or len(tree) > _MAX_LIBRARIES:
            continue
        for name in node.tables.needed:
            position = node.links[name] = positions.setdefault(system.canonical(name), len(tree))
            if position == len(tree):
                tree.append(find_dependency(name, node, prefer_loaded))
    return tree


def runs_by_itself(tree: list[Node]) -> bool:
    """Whether the library or a dependency can run with no call from Python in progress.

    A dependency that is loaded already counts too, since its other users may go first.
    """

    def could_go_with_it(node: Node) -> bool:
        names = [library.name for library in node.ancestry() if library.parent]
        return not any(system.is_runtime(name) or name in registry.PROVIDERS for name in names)

    return any(node.tables.runs_by_itself() for node in tree if could_go_with_it(node))


def find_dependency(name: str, parent: Node, prefer_loaded: bool) -> Node:
    node = Node(name, parent)
    if system.has_builtin(name):
        node.path, node.found_by = name, "system"
        return node
    ways = (_take_loaded, _search) if prefer_loaded else (_search, _take_loaded)
    if not any(way(node) for way in ways) and name in registry.PROVIDERS:
        provider = node.provider = registry.imported(registry.PROVIDERS[name])
        if path := provider.find():
            node.take(path, provider.title)
    return node


def _take_loaded(node: Node) -> bool:
    path = system.mapped_path(node.name) if node.name and is_bare(node.name) else None
    if path is not None:
        node.take(path, ALREADY_LOADED)
        node.problem = None  # what became of its file since does not matter
    return path is not None


def _search(node: Node) -> bool:
    assert node.parent
    for rule, places in system.candidates(node.name, node.parent):
        for place in places:
            note = rule
            for path in filter(os.path.isfile, files_in(place, os.path.basename(node.name))):
                problem = examine(path, _read)[1]
                if problem is None or problem.kind not in (*FOREIGN, "unreadable"):
                    node.take(path, rule)
                    return True
                note = f"{rule}; passed over: {problem.message.splitlines()[0]}"
            node.searched.append(f"{place or os.curdir} ({note})")
    return False


def _read(path: str) -> Binary:
    return _read_version(path, signature_of(path))


@functools.lru_cache(16)  # nearly every library needs the same few
def _read_version(path: str, signature: Signature) -> Binary:
    return read_with_symbols(path)
