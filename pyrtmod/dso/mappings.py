"""The libraries that this package has mapped, and the references that keep them so."""

from __future__ import annotations

import os

from pyrtmod.binary import read_with_symbols, signature_of
from pyrtmod.dso import DANGEROUS, examine
from pyrtmod.dso.systems import system
from pyrtmod.errors import LoadError, cannot_load
from pyrtmod.process.c_api import immortalize
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.process.references import RepeatableReference

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import abc
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.binary import Signature
    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.plan import LinkPlan

_MAX_CHECKED = 4096
_lock = ForkSafeLock()
_mappings: dict[str, Mapping] = {}
_checked: dict[str, Signature] = {}  # files that were found sound
_superseded: dict[str, list[Mapping]] = {}  # abandoned mappings whose file has been mapped afresh
# What an mapping keeps alive, its library may use until the process ends.
immortalize((_mappings, _superseded))

# Why a library stays mapped when its reference is dropped rather than closed.
REACHABLE = "it can be reached in ways that no reference follows"
NO_FUNCTION_TAKEN = "it is a plain C module that seems to be loaded for its effect"
NO_SYMBOL_ASKED = "it is a DSOLibrary that seems to be loaded for its effect"

if hasattr(os, "register_at_fork"):
    # The system loader's own state must not be copied halfway through a change.
    os.register_at_fork(before=lambda: _lock.held().acquire(), after_in_parent=lambda: _lock.held().release())


class Request:
    """Which library to open, and how. The flags are DSOLibrary's."""

    # The user's symbols must take effect. For the package's own, another runtime may stand in.
    symbols: abc.Mapping[str, int] = {}
    services: abc.Mapping[str, int] = {}
    symbol_owners: abc.Mapping[str, object] = {}
    plan: LinkPlan | None = None  # once it has been prepared for
    tree: Sequence[Node] = ()  # the files to use, where the system is not to choose them

    def __init__(
        self,
        path: str,
        symbols: abc.Mapping[str, object] | None = None,
        search: tuple[str, ...] = (),
        lazy: bool = True,
        local: bool = True,
        deepbind: bool = False,
        keep_loaded: bool = False,
        own_dependencies: bool = False,
        copy: str | None = None,  # a private copy to map in the file's place
    ) -> None:
        self.path, self.copy, self.search = path, copy, search
        self.lazy, self.local, self.deepbind = lazy, local, deepbind
        self.keep_loaded, self.own_dependencies = keep_loaded, own_dependencies
        if symbols is not None:
            from pyrtmod.dso.misfits import addresses_of

            self.symbols, self.symbol_owners = addresses_of(symbols), dict(symbols)

    def replace(self, **changes: object) -> Request:
        changed = Request(self.path)
        vars(changed).update(vars(self), **changes)
        return changed


class Mapping:
    """One mapped file. It stays listed while the system keeps it mapped, referenced or not."""

    handle = 0
    scope = 0  # the handle in which its symbols are looked up
    is_abandoned = False  # a pinned reference was dropped, so it stays for good
    is_global = is_copy = deepbind = False
    search: tuple[str, ...] = ()  # the folders that it was linked with
    own_files: Sequence[str] = ()  # dependencies that it has in place of loaded namesakes
    unresolved: list[str] | None = None  # as last seen, should the file go
    symbols: abc.Mapping[str, int] = {}
    services: abc.Mapping[str, int] = {}

    def __init__(self, file: str, signature: Signature | None) -> None:
        self.file = file
        self.path = file  # as the system loader knows it, which differs for a successor
        self.signature = signature
        self.calls_back = False  # whether it may hold a Python callback
        self.references: set[object] = set()
        self.handles: list[int] = []  # its own, and those of its stubs
        self.dependencies: dict[str, Signature] = {}  # their files when it was first linked
        self.kept: dict[Any, Any] = {}

    def is_current(self) -> bool:
        """Whether the file on disk is still the one that is mapped."""
        return os.path.exists(self.file) and signature_of(self.file) == self.signature

    def runs_by_itself(self) -> bool:
        """`dependencies.runs_by_itself` for a library that was opened without reading its tree."""
        files: list[str | None] = [self.file if self.is_current() else None]
        for file in files:
            binary = examine(file, read_with_symbols)[0] if file else None
            if binary is None or binary.tables.runs_by_itself():
                return True
            needed = [name for name in binary.tables.needed if not system.is_runtime(name)]
            files += {system.mapped_path(name) for name in needed}.difference(files)
        return False

    def is_same_file(self, signature: Signature | None) -> bool:
        """Whether it maps the very inode of `signature`, whatever that holds now."""
        if self.is_copy or not signature or not self.signature:
            return False
        return signature[:2] == self.signature[:2]


class LibraryReference(RepeatableReference):
    """Keeps an mapping mapped while anything refers to it, and afterwards if it has `pins`."""

    __slots__ = ("mapping", "path", "kept", "pins", "is_stale")

    def __init__(self, mapping: Mapping, path: str, is_stale: bool) -> None:
        self.mapping = mapping
        self.path = path
        self.is_stale = is_stale
        self.kept: dict[Any, Any] = {}
        self.pins: set[str] = set()
        token = object()
        super().__init__(_release, mapping, token, self.kept, self.pins, [])
        mapping.references.add(token)

    def find_symbol(self, name: str) -> int | None:
        return system.symbol(self.mapping.scope, name)

    def keep_callback(self, key: object, callback: Any) -> Any:
        """Keep the first callback given under `key` for as long as the library may call it."""
        self.mapping.calls_back = True
        return self.kept.setdefault(key, self.mapping.kept.get(key, callback))

    def keep_for_ever(self) -> None:
        with _lock.held():
            self.mapping.references.add("for ever")


def own_files_of(path: str) -> Sequence[str]:
    mapping = _mappings.get(path)
    return mapping.own_files if mapping else ()


def abandoned_builds(mapping: Mapping) -> list[Mapping]:
    return [old for old in (*_superseded.get(mapping.file, ()), mapping) if old.is_abandoned]


def check_file(path: str) -> tuple[str, Signature | None]:
    """Follow a linker script, and refuse a file that would crash the system loader."""
    try:
        signature = signature_of(path)
    except OSError:
        return path, None  # the system loader will say why
    if _checked.get(path) == signature:
        return path, signature
    binary, problem = examine(path)
    if problem and problem.kind in DANGEROUS:
        raise cannot_load(path, problem)
    if problem or binary is None:
        from pyrtmod.dso.search import follow_script

        target = follow_script(path)
        if target != path and follow_script(target) == target:
            return check_file(target)
        return path, signature
    if len(_checked) >= _MAX_CHECKED:
        _checked.clear()
    _checked[path] = signature
    return path, signature


def reference_library(request: Request) -> LibraryReference:
    mapped, signature = check_file(request.copy or request.path)
    if request.copy is None and mapped in _mappings:
        refuse_if_overwritten(mapped, signature)
    path = request.path if request.copy else mapped
    reference: LibraryReference | None
    try:
        with _lock.held():
            mapping = _mapping_for(mapped, signature, request)
            is_stale = signature not in (None, mapping.signature) and request.copy is None
            if is_stale:
                from pyrtmod.dso.misfits import warn_of_old_build

                warn_of_old_build(path)
            if request.symbols:
                from pyrtmod.dso.misfits import require_effect

                require_effect(request, mapping)
            # Referenced first: a finalizer may give up the only other reference at any moment.
            reference = LibraryReference(mapping, path, is_stale)
            _open(mapping, request.replace(copy=mapping.path) if mapping.is_copy else request)
            _mappings[mapped] = mapping
            return reference
    except LoadError:
        raise
    except OSError as error:
        system_text = str(error)
        reference = None
    from pyrtmod.dso.diagnose import explain_failure
    from pyrtmod.dso.plan import second_attempt

    if retry := second_attempt(request, system_text):
        return reference_library(retry)
    raise explain_failure(request.replace(path=path), system_text)


def _mapping_for(file: str, signature: Signature | None, request: Request) -> Mapping:
    mapping = _mappings.get(file)
    if mapping and mapping.is_abandoned and not mapping.references:
        from pyrtmod.dso.misfits import gives_way

        if gives_way(mapping, signature, request):
            _superseded.setdefault(file, []).append(_mappings.pop(file))
            mapping = None
    if mapping and (mapping.references or system.is_mapped(mapping.path)):
        return mapping
    mapping = Mapping(file, signature)
    if file in _superseded:
        from pyrtmod.dso.misfits import name_successor

        name_successor(mapping, _superseded[file])
    return mapping


def _open(mapping: Mapping, request: Request) -> None:
    is_special = request.symbols or request.copy or request.tree
    if (request.services and not mapping.services) or (is_special and not mapping.handle):
        from pyrtmod.process.call_state import HeldSignals

        with HeldSignals():  # a stub takes descriptors, and more than one step
            stub = system.open_stub(mapping.path, request, mapping.handles)
            if not mapping.handle:
                _open_file(mapping, request)
                mapping.own_files = [node.path for node in request.tree if node.path and node.conflicts_with]
                if stub and mapping.own_files:  # its own handle leads to their namesakes
                    mapping.scope = stub
            if stub:
                mapping.symbols, mapping.services = request.symbols or mapping.symbols, request.services
    elif not mapping.handle:
        _open_file(mapping, request)


def _open_file(mapping: Mapping, request: Request) -> None:
    mapping.deepbind, mapping.search, mapping.own_files = request.deepbind, request.search, ()
    mapping.scope = mapping.handle = system.open(mapping.path, request, mapping.handles)


def _release(mapping: Mapping, token: object, kept: dict[Any, Any], pins: set[str], closing: list[list[int]]) -> None:
    """A signal may cut this short anywhere, and it is then called again with the same `closing`."""
    with _lock.held():
        for key, callback in kept.items():
            if mapping.kept.setdefault(key, callback) is not callback:  # C may hold either one
                mapping.kept[id(callback)] = callback
        if pins:
            mapping.is_abandoned = True
        mapping.references.discard(token)
        if mapping.references or mapping.is_abandoned or not (mapping.handles or closing):
            return
        closing.append(mapping.handles)  # apart from the mapping, which a destructor may open again
        mapping.handle, mapping.services, mapping.handles = 0, {}, []
        is_gone = system.close(closing[0])
        if not mapping.references and (is_gone or not system.is_mapped(mapping.path)):
            _mappings.pop(mapping.file, None)


def refuse_if_overwritten(path: str, signature: Signature | None) -> None:
    """To be asked before the system loader is: it crashes on a mapping that was overwritten."""
    mapping = _mappings.get(path)
    if mapping and signature != mapping.signature and mapping.is_same_file(signature):
        from pyrtmod.dso.misfits import refuse_if_damaged

        refuse_if_damaged(mapping, signature)
