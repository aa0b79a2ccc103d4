"""Foresee that a library would register a global function whose name is taken.

The C++ exception then leaves a constructor, which aborts the process. The names that a library
registers are strings in its file, but so are those that it looks up, so only two plain cases count.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from pyrtmod.binary import open_regular
from pyrtmod.dso.dependencies import ALREADY_LOADED, Node
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem

_DEFINES = "TVMFFIFunctionSetGlobalFromMethodInfo"  # GlobalDef().def, which never overrides
_OVERRIDES = "TVMFFIFunctionSetGlobal"
_OTHER_USES_OF_A_NAME = ("TVMFFIFunctionGetGlobal", "TVMFFIType", "TVMFFIEnvMod")
_TEXT = re.compile(rb"[ -~]+")
_MAX_LISTED = 5


class _Registrar(NamedTuple):
    path: str
    soname: str | None
    exports: set[str]
    names: set[str]

    def is_build_of(self, node: Node) -> bool:
        if node.path == self.path or (self.soname and node.tables.soname == self.soname):
            return True
        return bool(self.exports) and _exports(node) == self.exports


_registrars: list[_Registrar] = []


def newcomers(tree: list[Node], copy: str | None = None) -> dict[Node, str]:
    """The libraries that define global functions and are yet to be mapped, with their files."""
    files = {}
    for node in tree:
        file = node.path if node.parent else copy or node.path
        if file and node.found_by != ALREADY_LOADED:
            imports = {symbol.name for symbol in node.tables.imports()}
            if _DEFINES in imports and _OVERRIDES not in imports and not system.is_mapped(file):
                files[node] = file
    return files


def has_registered(node: Node) -> bool:
    return any(registrar.path == node.path for registrar in _registrars)


def note_registered(files: dict[Node, str], new_names: Collection[str]) -> None:
    for node, file in files.items():
        names = _mentioned(file, new_names)
        _registrars.append(_Registrar(node.path or "", node.tables.soname, _exports(node), names))


def taken_name_problems(files: dict[Node, str], taken: Collection[str]) -> list[Problem]:
    problems = []
    for node, file in files.items():
        mentioned = _mentioned(file, taken) - _exports(node)
        imports = (symbol.name for symbol in node.tables.imports())
        if any(name.startswith(_OTHER_USES_OF_A_NAME) for name in imports):
            builds = [registrar for registrar in _registrars if registrar.is_build_of(node)]
            mentioned &= {name for registrar in builds for name in registrar.names}
        if mentioned:
            problem = _problem(mentioned)
            problems.append(node.as_dependency(problem) if node.parent else problem)
    return problems


def _problem(names: set[str]) -> Problem:
    shown = ", ".join(map(repr, sorted(names)[:_MAX_LISTED]))
    if len(names) > _MAX_LISTED:
        shown += f" and {len(names) - _MAX_LISTED} more"
    return Problem(
        "name-taken",
        f"it registers global functions whose names are taken, which aborts the process: {shown}",
        *(f"registered by: {r.path}" for r in _registrars if r.names & names),
        "load it with isolated=True, or give its functions other names",
    )


def _exports(node: Node) -> set[str]:
    return {symbol.name for symbol in node.tables.exports()}


def _mentioned(file: str, names: Collection[str]) -> set[str]:
    with open_regular(file) as stream:
        texts = (match[0].decode() for match in _TEXT.finditer(stream.read()))
        return set(names).intersection(texts)
