"""Join the registry to libtvm_ffi's table of global functions, in both directions."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from ctypes import c_void_p, sizeof
from typing import Any

from pyrtmod import registry
from pyrtmod.arrays.staging import Policy
from pyrtmod.dso.dependencies import Node
from pyrtmod.dso.images import Request
from pyrtmod.errors import Problem, cannot_load
from pyrtmod.guards.claims import immortalize
from pyrtmod.guards.locks import ForkSafeLock
from pyrtmod.tvm import taken_names
from pyrtmod.tvm.codec import Reference
from pyrtmod.tvm.conventions import FFI, byte_array
from pyrtmod.tvm.native_object import reference_of
from pyrtmod.tvm.objects import RuntimeHost, offer_allocator
from pyrtmod.tvm.runtime import Runtime

_OWN_PREFIXES = ("runtime.module.", "runtime.resource.", "vm.builtin.")
# Importing TVM registers names in its namespaces, and aborts the process if one is taken.
_NOT_MIRRORED = (*_OWN_PREFIXES, "tvm.", "relax.")
_lock = ForkSafeLock()
_connected: list[Bridge] = []


class Bridge:
    """The native table has no miss hook, so each of the user's names gets a mirror there."""

    def __init__(self) -> None:
        self._host = RuntimeHost(FFI, Policy(1))
        self._mirrors: dict[str, Reference] = {}

    def find(self, name: str) -> Callable[..., Any] | None:
        found = None if name.startswith(_OWN_PREFIXES) else self._host.find_global(name)
        return self._host.as_function(name, found) if found else None

    def names(self) -> list[str]:
        name_at = self._native("ffi.FunctionListGlobalNamesFunctor")()
        names = map(name_at, range(name_at(-1)))
        return [name for name in names if not name.startswith(_OWN_PREFIXES)]

    def update(self, name: str) -> None:
        with _lock.held():
            if not registry.is_registered(name):
                self._withdraw(name)
            elif not name.startswith(_NOT_MIRRORED) and not self._host.find_global(name):
                self._mirror(name)

    def update_all(self) -> None:
        for name in registry.registered_names():
            self.update(name)

    @contextlib.contextmanager
    def withdrawn(self, may_register: bool) -> Iterator[None]:
        """Without mirrors: a constructor that registers a taken name aborts the process."""
        if not may_register:
            yield
            return
        with _lock.held():
            for name in list(self._mirrors):
                self._withdraw(name)
            try:
                yield
            finally:
                self.update_all()

    def taken(self) -> set[str]:
        """The names that a library cannot register. Mirrors give way to it."""
        with _lock.held():
            return set(self.names()).difference(self._mirrors)

    @contextlib.contextmanager
    def refusing_clashes(self, tree: list[Node], request: Request) -> Iterator[None]:
        """Around a load, with the mirrors withdrawn."""
        files = taken_names.newcomers(tree, request.copy)
        if not files:
            yield
            return
        before = self.taken()
        if problems := taken_names.taken_name_problems(files, before):
            raise cannot_load(request.path, *problems)
        yield
        taken_names.note_registered(files, self.taken() - before)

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
        module = self._native("ffi.SystemLib")("pyrtmod.nothing.")
        immortalize(module)
        return module

    def _native(self, name: str) -> Callable[..., Any]:
        function = self.find(name)
        assert function is not None, f"the runtime lacks {name}"
        return function

    def _mirror(self, name: str) -> None:
        def forward(*arguments: Any) -> Any:
            if not registry.is_registered(name):  # native code kept it past its removal
                raise registry.missing(name, registry.registered_names())
            return registry.get_global_func(name)(*arguments)

        mirror = Reference(self._host.release, self._host.wrap_callable(forward, None), None)
        key = byte_array(name.encode("utf-8", "surrogateescape"))
        self._host.runtime.call("TVMFFIFunctionSetGlobal", key, c_void_p(mirror.address), 0)
        self._mirrors[name] = mirror

    def _withdraw(self, name: str) -> None:
        mirror = self._mirrors.pop(name, None)
        current = mirror and self._host.find_global(name)
        if mirror and current and current.address == mirror.address:
            self._native("ffi.FunctionRemoveGlobal")(name)


def foreseen_clashes(tree: list[Node]) -> list[Problem]:
    """For a plan. It does not know of private copies, so it leaves a known file to the load."""
    if not _connected:
        return []
    files = taken_names.newcomers(tree)
    files = {node: file for node, file in files.items() if not taken_names.has_registered(node)}
    return taken_names.taken_name_problems(files, _connected[0].taken()) if files else []


def connect(runtime: Runtime) -> Bridge:
    with _lock.held():
        if not _connected:
            offer_allocator(runtime)
            bridge = Bridge()
            _connected.append(bridge)
            registry.add_resolver(bridge)
            registry.add_observer(bridge.update)
            bridge.update_all()
        return _connected[0]
