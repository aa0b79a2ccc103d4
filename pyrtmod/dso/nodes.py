"""One library in a dependency tree, and the search for its file."""

from __future__ import annotations

import os
from _weakref import ref

from pyrtmod import catalog
from pyrtmod.binary.reader import open_regular
from pyrtmod.binary.symbols import Tables
from pyrtmod.dso.checks import FOREIGN, examine
from pyrtmod.dso.paths import clean_folders, folders_in, is_bare
from pyrtmod.dso.search import environment_folders, files_in, with_variants
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import IO, Protocol

    from pyrtmod.binary.file_types import Binary
    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.dso.request import Request

    class Provider(Protocol):
        """Supplies one library that the system would not find, by loading it beforehand."""

        title: str

        def find(self) -> str | None: ...
        def load(self, path: str) -> object: ...
        def missing(self) -> Problem: ...


ALREADY_LOADED = "already loaded"
BY_SEARCH = "search="


class Node:
    """`path` is None if no file was found for `name`."""

    path: str | None = None
    binary: Binary | None = None
    problem: Problem | None = None
    rule: str | None = None  # by which a search gave `path`; None if it was taken for being loaded
    provider: Provider | None = None
    is_supplied = False  # its file lies where the system loader would not take it from
    is_builtin = False  # the system serves it with no file behind it

    mapping: Mapping | None = None  # what a load would use, if it would not map the file
    namesake: Mapping | None = None  # what the system loader would take for `name`
    occupant: Mapping | None = None  # what the system loader would take for `path`
    own_file: Binary | None = None  # what a search gave, if another library is shared in its place
    is_settled = False  # it is taken with the dependencies that it is bound to, and those are not searched for
    generation = 0  # for a root, that of the mappings when its tree was made

    def __init__(self, name: str, request: Request, parent: Node | None = None) -> None:
        self.name = name
        self.request = request
        self._parent = ref(parent) if parent else None  # so that a tree, and its private copy, go at once
        self.is_singleton = system.is_singleton(name)
        self.links: dict[str, Node] = {}  # by the names that it needs
        self.options: list[Mapping] = []  # those that could be its `mapping`
        self.searched: list[str] = []
        self.candidates: list[str] = []  # different installed files, of which none was taken

    @property
    def parent(self) -> Node | None:
        """The first library that needs it, for as long as their tree is kept."""
        return self._parent() if self._parent else None

    @property
    def tables(self) -> Tables:
        if self.binary:
            return self.binary.tables
        return self.options[0].tables if self.options else Tables()

    @property
    def found_by(self) -> str | None:
        return ALREADY_LOADED if self.mapping and self.parent else self.rule

    def is_loaded(self) -> bool:
        return self.mapping is not None

    def is_new(self) -> bool:
        """Whether a load would map its file."""
        return self.path is not None and self.mapping is None and not self.is_builtin

    def is_displacing(self) -> bool:
        """Whether another library answers to its name."""
        return self.namesake is not None and self.namesake is not self.mapping

    def take(self, path: str, rule: str | None) -> None:
        self.path, self.rule = path, rule
        self.binary, self.problem = examine(path)

    def open(self) -> IO[bytes]:
        """The file that a load would map."""
        copy = None if self.parent else self.request.private_copy
        return copy.reader() if copy else open_regular(self.path or "")

    def ancestry(self) -> Iterator[Node]:
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def subtree(self) -> list[Node]:
        """Itself and all that it needs, breadth first."""
        found = [self]
        for node in found:
            found += [child for child in dict.fromkeys(node.links.values()) if child not in found]
        return found

    def chain(self) -> str:
        return " -> ".join(reversed([node.name for node in self.ancestry()]))

    def blame(self, problem: Problem) -> Problem:
        """A problem of this file, as one of the library that is being loaded."""
        return self.as_dependency(problem) if self.parent else problem

    def as_dependency(self, problem: Problem) -> Problem:
        cause, *remedy = problem.message.split("\n  ")
        lines = f"its dependency {self.path} is unusable: {cause}", f"needed by: {self.chain()}"
        return Problem(problem.kind, *lines, *remedy)


def search_given_folders(node: Node) -> bool:
    folders = node.request.search if _can_be_supplied(node) else ()
    node.is_supplied = _search_in(node, [(BY_SEARCH, with_variants(folders))])
    return node.is_supplied


def search_as_the_system(node: Node) -> bool:
    users = [(user.path or "", user.tables) for user in node.ancestry() if user is not node]
    return _search_in(node, system.candidates(node.name, users))


def search_elsewhere(node: Node, in_packages: bool = True) -> None:
    """For a file that the system would not find."""
    if node.name in catalog.PROVIDERS:
        provider = node.provider = catalog.imported(catalog.PROVIDERS[node.name])
        if path := provider.find():
            node.take(path, provider.title)
    elif _can_be_supplied(node):
        node.is_supplied = _search_in(node, fallback_places()) or _take_installed(node)
        if in_packages and not node.is_supplied:
            node.is_supplied = _search_in(node, _package_places(node))


def fallback_places() -> Iterator[tuple[str, list[str]]]:
    yield "PYRTMOD_LIBRARY_PATH", with_variants(folders_in("PYRTMOD_LIBRARY_PATH"))
    yield "environment", with_variants(environment_folders())
    yield "LD_LIBRARY_PATH", with_variants(clean_folders(system.late_library_path()))


def _package_places(node: Node) -> Iterator[tuple[str, list[str]]]:
    """The -L folders of the pkg-config packages of the libraries that need it."""
    from pyrtmod.dso.pkg_config import library_folders

    return (("pkg-config", library_folders(user.path)) for user in node.ancestry() if user.path)


def _can_be_supplied(node: Node) -> bool:
    return bool(node.name) and is_bare(node.name)


def _search_in(node: Node, rules: Iterable[tuple[str, list[str]]]) -> bool:
    for rule, places in rules:
        for place in places:
            is_mistaken = rule == BY_SEARCH and not os.path.isdir(place)
            note = f"{rule}; there is no such folder" if is_mistaken else rule
            for path in filter(os.path.isfile, files_in(place, os.path.basename(node.name))):
                problem = examine(path)[1]
                if problem is None or problem.kind not in (*FOREIGN, "unreadable"):
                    node.take(os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path, rule)
                    return True
                note = f"{rule}; passed over: {problem.message.splitlines()[0]}"
            node.searched.append(f"{place or os.curdir} ({note})")
    return False


def _take_installed(node: Node) -> bool:
    from pyrtmod.dso.wheels import copies_of

    copies = copies_of(node.name)
    if len(copies) == 1:
        node.take(copies[0], "installed distribution")
        return True
    node.candidates = copies
    node.searched.append("the files of installed distributions")
    return False
