"""What to say of a dependency for which there is no file, or more than one."""

from __future__ import annotations

import os
import sys

from pyrtmod.dso.bare_names import choices_among
from pyrtmod.dso.dependencies import Node
from pyrtmod.dso.distributions import SITE_FOLDERS
from pyrtmod.dso.search import absolute, is_bare
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem

_MAX_FOLDERS_SCANNED = 20_000


def missing_dependencies(tree: list[Node], nodes: list[Node]) -> list[Problem]:
    """A problem for each of `nodes`, which have no path."""
    root = tree[0]
    names = {node.name for node in nodes if is_bare(node.name) and not node.candidates}
    copies = _nearby_copies(names, root)
    # One list for all of them, so that the first remedy is the only one needed.
    folders = list(dict.fromkeys([*root.search, *map(os.path.dirname, copies.values())]))
    return [
        _ambiguous(node) if node.candidates else _missing(node, copies.get(node.name), folders)
        for node in nodes
    ]


def _ambiguous(node: Node) -> Problem:
    return Problem(
        "ambiguous-dependency",
        f"its dependency {node.name} is installed as {len(node.candidates)} different files",
        f"needed by: {node.chain()}",
        *choices_among(node.candidates, node.search),
    )


def _missing(node: Node, copy: str | None, folders: list[str]) -> Problem:
    lines = [f"its dependency {node.name} was not found", f"needed by: {node.chain()}"]
    lines += [f"searched: {place}" for place in dict.fromkeys(node.searched)]
    if copy:
        lines.append(f"a copy lies at {copy}, which is not taken unasked")
        lines.append(f"to use it, pass search={folders!r}")
    elif is_bare(node.name):
        lines.append("if it is on this machine, pass its folder in search=[...]")
    return Problem("missing-dependency", *lines, *system.dependency_remedy(copy is not None))


def _nearby_copies(names: set[str], root: Node) -> dict[str, str]:
    """Files with these names beside the library, in the working directory or in site-packages."""
    beside = os.path.dirname(root.path or "")
    found: dict[str, str] = {}
    for folder in (beside, os.path.join(beside, "lib"), os.curdir):
        for name in sorted(names):
            path = os.path.join(folder, name)
            if os.path.isfile(path) and os.path.dirname(absolute(path)) not in root.search:
                found.setdefault(name, absolute(path))
    budget = iter(range(_MAX_FOLDERS_SCANNED))
    for site in (folder for folder in sys.path if os.path.basename(folder) in SITE_FOLDERS):
        for _, (folder, subfolders, files) in zip(budget, os.walk(site), strict=False):
            if len(found) == len(names):
                return found
            subfolders[:] = [name for name in subfolders if name not in ("__pycache__", "include")]
            for name in sorted(names.intersection(files)):
                found.setdefault(name, os.path.join(folder, name))
    return found
