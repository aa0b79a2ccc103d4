"""The libraries in this process, and the references that keep those that this package opened."""

from __future__ import annotations

import os

from pyrtmod.binary.reader import revision_of
from pyrtmod.binary.symbols import Tables
from pyrtmod.dso.checks import examine
from pyrtmod.dso.paths import is_installed
from pyrtmod.dso.systems import system
from pyrtmod.process.c_api import immortalize
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.process.references import RepeatableReference
from pyrtmod.process.signals import finish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import abc
    from collections.abc import Callable, Sequence
    from typing import Any, TypeVar

    from pyrtmod.binary.reader import Revision
    from pyrtmod.dso.private_pages import PrivatePages

    T = TypeVar("T")

# Why a library stays mapped when its reference is dropped rather than closed.
REACHABLE = "it can be reached in ways that no reference follows"
NO_FUNCTION_TAKEN = "it is a plain C module that seems to be loaded for its effect"
NO_SYMBOL_ASKED = "it is a DSOLibrary that seems to be loaded for its effect"

_lock = ForkSafeLock()
_by_name: dict[str, Mapping] = {}
_by_source: dict[object, dict[Mapping, None]] = {}  # by inode, and private copies also by path and digest
_global: dict[Mapping, None] = {}  # those that this package made so, the first one first
_unreferenced: list[Mapping] = []  # which are yet to be closed
_closing: list[int] = []
_is_busy = False
_changes = 0
# What a mapping keeps alive, its library may use until the process ends.
immortalize(_by_name)

if hasattr(os, "register_at_fork"):
    # The system loader's own state must not be copied halfway through a change.
    os.register_at_fork(before=lambda: _lock.held().acquire(), after_in_parent=lambda: _lock.held().release())


class Mapping:
    """One build of a file, as it is mapped. It stays listed while the system keeps it, referenced or not."""

    is_ours = False  # otherwise other code mapped it, such as ctypes or an import
    is_copy = False
    is_dependency = False  # whether it came with another library
    aliases: Sequence[str] = ()  # the names of stubs that stand for it
    digest: str | None = None  # of the private copy that it maps
    pages: PrivatePages | None = None

    # How it was linked.
    deepbind: bool | None = False  # the option
    is_bound = False  # whether all its imports were resolved as it loaded
    symbols: abc.Mapping[str, int] = {}
    services: abc.Mapping[str, int] = {}
    statics: abc.Mapping[str, int | None] = {}  # those of C++ that it has apart from other libraries

    # How it is held.
    handle = 0
    scope = 0  # the handle in which its symbols are looked up
    is_abandoned = False  # a pinned reference was dropped, so it stays for good
    stop_cause: str | None = None  # why it must not be called any more
    is_replaceable = True  # whether, once it is stopped, a load may map its file again

    def __init__(self, file: str, revision: Revision | None, tables: Tables | None = None) -> None:
        self.file = file
        self.name = file  # as the system loader reports it
        self.path = file  # by which the system loader can be asked for it
        self.revision = revision  # of the file that was mapped, if that is known
        self.dependencies: dict[str, Mapping] = {}  # by the names that it needs; known if it is ours
        self.references: dict[object, Callable[[], Any] | None] = {}  # each with a weak reference to its user
        self.handles: list[int] = []  # its own, and those of its stubs
        self.companions: list[LibraryReference] = []  # what was opened for it in loads of their own
        self.kept: dict[Any, Any] = {}
        self._tables = tables

    @property
    def tables(self) -> Tables:
        if self._tables is None:
            binary = examine(self.file)[0]
            self._tables = binary.tables if binary else Tables()
        return self._tables

    def is_mapped(self) -> bool:
        if self.handle:
            return True
        # Once it is gone, its path may lead to another mapping of the file.
        return _by_name.get(self.name) is self and (not system.unloads or system.mapped_path(self.path) == self.name)

    def holds(self, file: str, revision: Revision | None) -> bool:
        """Whether this is what mapping `file`, which now has that revision, would give."""
        if revision is None:
            return False
        if self.revision is None and not self.is_ours and self._maps(file):
            self.file, self.revision = file, revision
            _index(self)
        known = self.revision
        if known and known != revision and known[:3] == revision[:3]:  # perhaps it was only touched
            if is_installed(file) or (self.pages and self.pages.match_file(self.path)):
                self.revision = revision
        return self.revision == revision

    def _maps(self, file: str) -> bool:
        """The loader knows a file by its inode too, so it is asked under a name that it has not seen."""
        spelling = system.respell(file)
        if spelling is None:
            return True  # there is no telling
        if system.mapped_path(spelling) != self.name:
            return False
        binary = None if is_installed(file) else examine(file)[0]
        return binary is None or not system.was_overwritten(self.path, binary.tables)

    def is_current(self) -> bool:
        """Whether the file on disk is still the one that is mapped."""
        try:
            return self.holds(self.file, revision_of(self.file))
        except OSError:
            return False

    def dependency(self, name: str) -> Mapping | None:
        """The library that it is bound to for a name that it needs."""
        return self.dependencies.get(name) or mapping_named(name)

    def with_dependencies(self) -> list[Mapping]:
        """Itself, and those that it is known to be bound to at any depth."""
        found = [self]
        for mapping in found:
            found += [other for other in dict.fromkeys(mapping.dependencies.values()) if other not in found]
        return found

    def with_dependents(self) -> list[Mapping]:
        """Itself, and those that are known to be bound to it at any depth."""
        return [other for other in dict.fromkeys([self, *_by_name.values()]) if self in other.with_dependencies()]

    def runs_by_itself(self) -> bool:
        """Whether it or a dependency can run with no call from Python in progress."""
        found = [self]
        for mapping in found:
            if mapping.tables.runs_by_itself():
                return True
            needed = (name for name in mapping.tables.needed if not system.is_passive(name))
            found += {other for other in map(mapping.dependency, needed) if other}.difference(found)
        return False

    def stop(self, cause: str, is_replaceable: bool = True) -> None:
        """Make every later call into it, or into a library that needs it, raise ClosedError with this cause.

        It is never unmapped. If it `is_replaceable`, the next load of its file maps a fresh copy.
        """
        for mapping in self.with_dependents():
            if mapping.stop_cause is None:
                mapping.stop_cause, mapping.is_replaceable, mapping.is_abandoned = cause, is_replaceable, True
                for find_user in list(mapping.references.values()):
                    if user := find_user and find_user():
                        user.stop()


def mapping_named(name: str) -> Mapping | None:
    """The mapped library that the system loader would take for a name or a path, whoever loaded it."""
    reported = system.mapped_path(name) if name else None
    if not reported:
        return None
    return _by_name.get(reported) or _by_name.setdefault(reported, Mapping(reported, None))


def is_name_taken(name: str) -> bool:
    return name in _by_name and _by_name[name].is_mapped()


def mappings_of(source: object) -> list[Mapping]:
    """Those of a device and inode, or of a private copy's path and digest. The oldest comes first."""
    return [mapping for mapping in list(_by_source.get(source, ())) if mapping.is_mapped()]


def register(mapping: Mapping) -> None:
    """List one that was just mapped."""
    global _changes
    _changes += 1
    if (gone := _by_name.get(mapping.name)) and gone is not mapping:
        _forget(gone)
    _by_name.update(dict.fromkeys([mapping.name, *mapping.aliases], mapping))
    _index(mapping)


def _sources(mapping: Mapping) -> list[object]:
    inode = [mapping.revision[:2]] if mapping.revision else []
    return [*inode, (mapping.file, mapping.digest)] if mapping.digest else [*inode]


def _index(mapping: Mapping) -> None:
    for source in _sources(mapping):
        _by_source.setdefault(source, {})[mapping] = None


def _forget(mapping: Mapping) -> None:
    if mapping.pages:
        mapping.pages.release_file()
    _global.pop(mapping, None)
    for source in _sources(mapping):
        if (listed := _by_source.get(source)) is not None:
            listed.pop(mapping, None)
            if not listed:
                del _by_source[source]
    for name in (*mapping.aliases, mapping.name):
        if _by_name.get(name) is mapping:
            del _by_name[name]


def make_global(mapping: Mapping) -> None:
    system.make_global(mapping.path)
    _global[mapping] = None


def is_global(mapping: Mapping) -> bool:
    """Whether this package has made it so."""
    return mapping in _global


def superseded_globals() -> dict[str, Mapping]:
    """By the name of a global library, the newer build of its file that is global too, and yet comes after it."""
    listed = list(_global)
    newest = {mapping.file: mapping for mapping in listed}
    return {mapping.name: newest[mapping.file] for mapping in listed if newest[mapping.file] is not mapping}


def generation() -> int:
    """A number that changes whenever this package maps or unmaps anything, which outdates a plan."""
    return _changes


def exclusively(act: Callable[..., T], *arguments: Any) -> T:
    """Call `act` while this package maps and unmaps nothing else, not even for a finalizer on this thread."""
    global _is_busy
    with _lock.held():
        was_busy = _is_busy
        try:
            _is_busy = True
            return act(*arguments)
        finally:
            try:
                if _unreferenced and not was_busy:
                    finish(_close_unreferenced)
            finally:
                _is_busy = was_busy


class LibraryReference(RepeatableReference):
    """Keeps a library mapped while anything refers to it, and afterwards if it has `pins`."""

    __slots__ = ("mapping", "path", "kept", "pins", "token")

    def __init__(self, mapping: Mapping, path: str) -> None:
        self.mapping = mapping
        self.path = path
        self.kept: dict[Any, Any] = {}
        self.pins: set[str] = set()
        self.token = object()
        state = mapping, self.token, self.kept, self.pins
        super().__init__(exclusively, _release, *state, when_found=lambda: exclusively(_save_what_is_kept, *state))
        mapping.references[self.token] = None

    def find_symbol(self, name: str) -> int | None:
        """The address of a name in the library or its dependencies, as `dlsym` gives it."""
        return system.symbol(self.mapping.scope, name)

    def keep_callback(self, key: object, callback: Any) -> Any:
        """Keep the first callback given under `key` for as long as the library may call it."""
        return self.kept.setdefault(key, self.mapping.kept.get(key, callback))

    def keep_for_ever(self) -> None:
        self.mapping.is_abandoned = True
        self.mapping.references["for ever"] = None


def _save_what_is_kept(mapping: Mapping, token: object, kept: dict[Any, Any], pins: set[str]) -> None:
    """The cycle collector would release all that `kept` refers to, though a library that stays may still use it."""
    if pins or mapping.is_abandoned or not system.unloads:
        _release(mapping, token, kept, pins)
    elif kept and (len(mapping.references) > 1 or not mapping.is_ours or len(mapping.with_dependents()) > 1):
        _hand_over(mapping, kept)


def _hand_over(mapping: Mapping, kept: dict[Any, Any]) -> None:
    for key, callback in kept.items():
        if mapping.kept.setdefault(key, callback) is not callback:  # C may hold either one
            mapping.kept[id(callback)] = callback


def _release(mapping: Mapping, token: object, kept: dict[Any, Any], pins: set[str]) -> None:
    """A signal may cut this short anywhere, and it is then called again."""
    _hand_over(mapping, kept)
    if pins:
        mapping.is_abandoned = True
    mapping.references.pop(token, None)
    _unreferenced.append(mapping)


def _close_unreferenced() -> None:
    global _changes
    while _unreferenced:
        mapping = _unreferenced[0]
        if not (mapping.references or mapping.is_abandoned) and (system.unloads or not mapping.handle):
            _changes += 1
            # The handles are set apart from the mapping, which a destructor may open again.
            _closing[:], mapping.handles, mapping.handle = _closing + mapping.handles, [], 0
            system.close(_closing)
            for each in mapping.with_dependencies():
                if not (each.references or system.is_runtime(each.name) or each.is_mapped()):
                    each.companions.clear()
                    _forget(each)
            if not mapping.is_ours:  # the stub that served it is gone
                mapping.services = {}
        del _unreferenced[0]
