"""Join the registry to libtvm_ffi's table of global functions, in both directions.

A library that registers a name which is taken there throws from a constructor, and that aborts the
process. So the mirrors give way to it, and other clashes are foreseen.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection
from ctypes import c_void_p, sizeof
from typing import Any, NamedTuple

from pyrtmod import registry
from pyrtmod.dso.link_plan import LinkPlan
from pyrtmod.dso.mappings import LibraryReference
from pyrtmod.dso.nodes import Node
from pyrtmod.dso.open import open_library
from pyrtmod.dso.request import Request
from pyrtmod.errors import Problem, cannot_load
from pyrtmod.process.c_api import immortalize
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.tvm.codec import ObjectReference
from pyrtmod.tvm.conventions import byte_array
from pyrtmod.tvm.ffi.classes import reference_of
from pyrtmod.tvm.ffi.hooks import offer_allocator
from pyrtmod.tvm.ffi.objects import SHARED_HOST as host

_OWN_PREFIXES = ("runtime.module.", "runtime.resource.", "vm.builtin.")
# Importing TVM registers names in its namespaces, and aborts the process if one is taken.
_NOT_MIRRORED = (*_OWN_PREFIXES, "tvm.", "relax.")
_DEFINES = "TVMFFIFunctionSetGlobalFromMethodInfo"  # GlobalDef().def, which never overrides
_OVERRIDES = "TVMFFIFunctionSetGlobal"
_OTHER_USES_OF_A_NAME = ("TVMFFIFunctionGetGlobal", "TVMFFIType", "TVMFFIEnvMod")
_TEXT = re.compile(rb"[ -~]+")
_MAX_LISTED = 5
_lock = ForkSafeLock()
_connected: list[Bridge] = []
_registrars: list[_Registrar] = []


class Bridge:
    """The native table has no miss hook, so each of the user's names gets a mirror there."""

    def __init__(self) -> None:
        self._mirrors: dict[str, ObjectReference] = {}

    def find(self, name: str) -> Callable[..., Any] | None:
        found = None if name.startswith(_OWN_PREFIXES) else host.find_global(name)
        return host.as_function(name, found) if found else None

    def names(self) -> list[str]:
        name_at = host.call_own("ffi.FunctionListGlobalNamesFunctor")
        names = map(name_at, range(name_at(-1)))
        return [name for name in names if not name.startswith(_OWN_PREFIXES)]

    def update(self, name: str) -> None:
        with _lock.held():
            if not registry.is_registered(name):
                self._withdraw(name)
            elif not name.startswith(_NOT_MIRRORED) and not host.find_global(name):
                self._mirror(name)

    def update_all(self) -> None:
        for name in registry.registered_names():
            self.update(name)

    def taken(self) -> set[str]:
        """The names that a library cannot register."""
        with _lock.held():
            return set(self.names()).difference(self._mirrors)

    def open(self, plan: LinkPlan, request: Request) -> LibraryReference:
        if not plan.keep_loaded:  # it registers nothing
            return open_library(request)
        with _lock.held():
            for name in list(self._mirrors):
                self._withdraw(name)
            try:
                plan.renew()  # another thread may have loaded it meanwhile
                return self._open_unless_clashing(_newcomers(plan.tree), request)
            finally:
                self.update_all()

    def _open_unless_clashing(self, nodes: list[Node], request: Request) -> LibraryReference:
        if not nodes:
            return open_library(request)
        before = self.taken()
        if problems := _clashes(nodes, before):
            raise cannot_load(request.path, *problems)
        reference = open_library(request)
        added = self.taken() - before
        for node in nodes:
            names = _mentioned(node, added)
            _registrars.append(_Registrar(node.path, node.tables.soname, _exports(node), names))
        return reference

    def fill_context(self, address: int) -> None:
        """Give generated code a module to look names up in, should it ask the runtime itself.

        This one is empty, so the runtime goes on to its table of global functions.
        """
        slot = c_void_p.from_address(address)
        if not slot.value:  # otherwise another runtime loaded it first
            # It wants the C++ object, whose pointer to virtual functions precedes the header.
            slot.value = reference_of(self._empty_module).address - sizeof(c_void_p)

    @functools.cached_property
    def _empty_module(self) -> Any:
        module = host.call_own("ffi.SystemLib", "pyrtmod.nothing.")
        immortalize(module)
        return module

    def _mirror(self, name: str) -> None:
        def forward(*arguments: Any) -> Any:
            if not registry.is_registered(name):  # native code kept it past its removal
                raise registry.missing(name, registry.registered_names())
            return registry.get_global_func(name)(*arguments)

        mirror = ObjectReference(host.release, host.wrap_callable(forward, None), None)
        key = byte_array(name.encode("utf-8", "surrogateescape"))
        host.runtime.call("TVMFFIFunctionSetGlobal", key, c_void_p(mirror.address), 0)
        self._mirrors[name] = mirror

    def _withdraw(self, name: str) -> None:
        mirror = self._mirrors.pop(name, None)
        current = mirror and host.find_global(name)
        if mirror and current and current.address == mirror.address:
            host.call_own("ffi.FunctionRemoveGlobal", name)


def connect() -> Bridge:
    with _lock.held():
        if not _connected:
            offer_allocator(host.runtime)
            bridge = Bridge()
            _connected.append(bridge)
            registry.add_resolver(bridge)
            registry.add_observer(bridge.update)
            bridge.update_all()
        return _connected[0]


def foreseen_clashes(tree: list[Node]) -> list[Problem]:
    """For a plan. A file that has registered names already is left to the load, which holds the lock."""
    if not _connected:
        return []
    known = {registrar.path for registrar in _registrars}
    nodes = [node for node in _newcomers(tree) if node.path not in known]
    return _clashes(nodes, _connected[0].taken()) if nodes else []


class _Registrar(NamedTuple):
    """A library that has registered `names`."""

    path: str | None
    soname: str | None
    exports: set[str]
    names: set[str]

    def is_build_of(self, node: Node) -> bool:
        if node.path == self.path or (self.soname and node.tables.soname == self.soname):
            return True
        return bool(self.exports) and _exports(node) == self.exports


def _newcomers(tree: list[Node]) -> list[Node]:
    """The libraries that define global functions and are yet to be mapped."""
    imports = {node: {symbol.name for symbol in node.tables.imports()} for node in tree if node.is_new()}
    return [node for node, names in imports.items() if _DEFINES in names and _OVERRIDES not in names]


def _clashes(nodes: list[Node], taken: Collection[str]) -> list[Problem]:
    """The names that a library registers are strings in its file.

    So are those that it looks up, so only two plain cases count.
    """
    problems = []
    for node in nodes:
        mentioned = _mentioned(node, taken) - _exports(node)
        imports = (symbol.name for symbol in node.tables.imports())
        if any(name.startswith(_OTHER_USES_OF_A_NAME) for name in imports):
            builds = [registrar for registrar in _registrars if registrar.is_build_of(node)]
            mentioned &= {name for registrar in builds for name in registrar.names}
        if mentioned:
            problems.append(node.blame(_problem(mentioned)))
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


def _mentioned(node: Node, names: Collection[str]) -> set[str]:
    with node.open() as stream:
        texts = (match[0].decode() for match in _TEXT.finditer(stream.read()))
        return set(names).intersection(texts)
