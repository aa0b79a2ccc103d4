"""Work out which file the system loader picks for each dependency, without loading any."""

from __future__ import annotations

import os
import sys

from pyrtmod.binary.reader import signature_of
from pyrtmod.dso.backend import system
from pyrtmod.dso.fitness import FOREIGN, examine
from pyrtmod.dso.search import LOADER_CACHE, is_bare, loader_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from pyrtmod.binary.reader import Binary, Signature
    from pyrtmod.errors import Problem

ALREADY_LOADED = "already loaded"
_MAX_LIBRARIES = 4096
_MAX_REMEMBERED = 16
_remembered: dict[Signature, Binary] = {}  # nearly every library needs the same few


class Node:
    """A library in a dependency tree. `path` is None if no file was found for `name`."""

    def __init__(self, name: str, parent: Node | None = None) -> None:
        self.name = name
        self.parent = parent
        self.path: str | None = None
        self.found_by: str | None = None
        self.binary: Binary | None = None
        self.problem: Problem | None = None
        self.searched: list[str] = []
        self.links: dict[str, int] = {}  # needed names to positions in the tree

    def take(self, path: str, found_by: str) -> None:
        self.path, self.found_by = path, found_by
        self.binary, self.problem = _examine(path)

    def ancestry(self) -> Iterator[Node]:
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def chain(self) -> str:
        return " -> ".join(reversed([node.name for node in self.ancestry()]))


def dependency_tree(
    path: str,
    binary: Binary,
    prefer_loaded: bool = True,
    known: Mapping[str, tuple[str, str]] | None = None,
) -> list[Node]:
    """The library and all that it needs, breadth first, as the loader goes.

    With `prefer_loaded`, libraries that are in this process already win, as they would in a load.
    `known` has the path, and how it was found, of libraries that would be loaded beforehand.
    """
    root = Node(os.path.basename(path))
    root.path, root.binary = path, binary
    tree = [root]
    positions = {binary.tables.soname: 0}
    for node in tree:
        if node.binary is None or node.problem or len(tree) > _MAX_LIBRARIES:
            continue
        for name in node.binary.tables.needed:
            key = name.lower() if system.FORMAT == "PE" else name
            if key not in positions:
                positions[key] = len(tree)
                tree.append(Node(name, node))
                if known and name in known:
                    tree[-1].take(*known[name])
                else:
                    _find(tree[-1], prefer_loaded)
            node.links[name] = positions[key]
    return tree


def expand_folders(search_path: str, library_path: str) -> list[str]:
    """The folders in an RPATH or RUNPATH of the library at `library_path`."""
    values = {"ORIGIN": os.path.dirname(library_path), "PLATFORM": os.uname().machine}
    values["LIB"] = next((f[1:] for f in system.system_folders() if os.path.isdir(f)), "lib")
    folders = search_path.split(":")
    for token, value in values.items():
        folders = [f.replace(f"${{{token}}}", value).replace(f"${token}", value) for f in folders]
    return folders


def library_path_at_start() -> str:
    """LD_LIBRARY_PATH as the loader read it; changing it in a running process has no effect."""
    try:
        with open("/proc/self/environ", "rb") as file:
            variables = b"\0" + file.read()
    except OSError:
        return os.environ.get("LD_LIBRARY_PATH", "")
    return os.fsdecode(variables.partition(b"\0LD_LIBRARY_PATH=")[2].partition(b"\0")[0])


def _find(node: Node, prefer_loaded: bool) -> None:
    assert node.parent
    if system.has_builtin(node.name):
        node.path, node.found_by = node.name, "system"
        return
    if prefer_loaded and _take_loaded(node):
        return
    for found_by, place, path in _candidates(node.name, node.parent):
        if not os.path.isfile(path):
            node.searched.append(f"{place} ({found_by})")
            continue
        problem = _examine(path)[1]
        if problem is None or problem.kind not in (*FOREIGN, "unreadable"):
            node.take(path, found_by)
            return
        reason = problem.message.partition("\n")[0]
        node.searched.append(f"{place} ({found_by}; passed over: {reason})")
    _take_loaded(node)


def _examine(path: str) -> tuple[Binary | None, Problem | None]:
    try:
        signature = signature_of(path)
    except OSError:
        return examine(path)
    if known := _remembered.get(signature):
        return known, None
    binary, problem = examine(path, with_symbols=True)
    if binary and not problem:
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        _remembered[signature] = binary
    return binary, problem


def _take_loaded(node: Node) -> bool:
    path = system.mapped_path(node.name) if node.name and is_bare(node.name) else None
    if path is not None:
        node.take(path, ALREADY_LOADED)
        node.problem = None  # what became of its file since does not matter
    return path is not None


def _candidates(name: str, parent: Node) -> Iterator[tuple[str, str, str]]:
    """The rule, the place and the path of each file that the loader tries, in its order."""
    if system.FORMAT == "ELF" and not is_bare(name):
        path = ":".join(expand_folders(name, parent.path or ""))
        yield "path", os.path.dirname(path), path
        return
    rules = _windows_rules(parent) if system.FORMAT == "PE" else _glibc_rules(parent)
    for rule, folders in rules:
        for folder in folders:
            if folder == LOADER_CACHE:
                for path in loader_cache().get(name, [""]):
                    yield rule, folder, path
            else:
                yield rule, folder or os.curdir, os.path.join(folder, name)


def _glibc_rules(parent: Node) -> Iterator[tuple[str, list[str]]]:
    assert parent.binary and parent.path
    runpath = parent.binary.tables.runpath
    if runpath is None:  # an RPATH serves a whole subtree, unless a RUNPATH overrides it
        for node in parent.ancestry():
            assert node.binary and node.path
            tables = node.binary.tables
            if tables.rpath and tables.runpath is None:
                yield "RPATH", expand_folders(tables.rpath, node.path)
    variable = library_path_at_start()
    if variable:
        yield "LD_LIBRARY_PATH", variable.replace(";", ":").split(":")
    if runpath:
        yield "RUNPATH", expand_folders(runpath, parent.path)
    yield "ld.so.cache", [LOADER_CACHE]
    yield "system", [folder for folder in system.system_folders() if os.path.isdir(folder)]


def _windows_rules(parent: Node) -> Iterator[tuple[str, list[str]]]:
    *_, root = parent.ancestry()
    yield "library folder", [os.path.dirname(root.path or "")]
    yield "application folder", [sys.base_prefix]
    yield "system", system.system_folders()
