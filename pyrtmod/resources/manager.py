"""Resources kept by container and name, so that they outlive the code that made them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from pyrtmod.errors import NotFoundError, did_you_mean, log_failure
from pyrtmod.process.call_state import HeldSignals
from pyrtmod.process.finalizers import finalizer
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.resources import Handle, release_all


class _Entry:
    def __init__(self, resource: Any, manager: ResourceManager) -> None:
        self.resource = resource
        self.users: set[object] = {manager}


class ResourceManager:
    """A thread-safe table of resources. One that has a `close()` method is closed when deleted.

    >>> resources = ResourceManager()
    >>> resources.create("demo", "log", [])
    >>> with resources.lookup("demo", "log") as log:
    ...     log.append("used")
    >>> resources.cleanup("demo")
    """

    def __init__(self) -> None:
        self._containers: dict[str, dict[str, _Entry]] = {}
        self._lock = ForkSafeLock()

    def create(self, container: str, name: str, resource: Any) -> None:
        """Take ownership of `resource`. If the name is taken, it stays the caller's."""
        for parameter, value in (("container", container), ("name", name)):
            if not isinstance(value, str):
                raise TypeError(f"create(): {parameter} must be a str, not {type(value).__name__}")
        with self._lock.held():
            entries = self._containers.setdefault(container, {})
            if name in entries:
                raise ValueError(f"resource {name!r} already exists in container {container!r}")
            entries[name] = _Entry(resource, self)

    def lookup(self, container: str, name: str) -> contextlib.AbstractContextManager[Any]:
        """The resource, which stays open for the `with` block even if it is deleted meanwhile."""
        self._find(container, name)
        return self._use(container, name)

    def delete(self, container: str, name: str) -> None:
        """Forget the resource, and close it when its last user leaves."""
        with HeldSignals():
            with self._lock.held():
                entry = self._find(container, name)
                del self._containers[container][name]
                if not self._containers[container]:
                    del self._containers[container]
            self._leave([entry], self)

    def cleanup(self, container: str) -> None:
        """Delete everything in `container`, if there is anything, the newest first."""
        with HeldSignals():
            with self._lock.held():
                entries = self._containers.pop(container, {})
            self._leave(list(reversed(entries.values())), self)

    @contextlib.contextmanager
    def _use(self, container: str, name: str) -> Iterator[Any]:
        user = object()
        used: list[_Entry] = []
        visit = finalizer(self._end_visit, used, user)  # should Ctrl-C cut the `finally` short
        try:
            with self._lock.held():
                used.append(entry := self._find(container, name))
                entry.users.add(user)
            yield entry.resource
        finally:
            self._end_visit(used, user)
            del visit

    def _end_visit(self, used: list[_Entry], user: object) -> None:
        if used:
            with HeldSignals():
                self._leave([used.pop()], user)

    def _find(self, container: str, name: str) -> _Entry:
        with self._lock.held():
            entries = self._containers.get(container)
            if entries is None:
                hint = did_you_mean(str(container), self._containers)
                raise NotFoundError(f"no resource {name!r}: there is no container {container!r}{hint}")
            if name not in entries:
                hint = did_you_mean(str(name), entries)
                raise NotFoundError(f"no resource {name!r} in container {container!r}{hint}")
            return entries[name]

    def _leave(self, entries: list[_Entry], user: object) -> None:
        with self._lock.held():
            for entry in entries:
                entry.users.discard(user)
            unused = [entry.resource for entry in entries if not entry.users]
        handles = [resource for resource in unused if isinstance(resource, Handle)]
        for resource in unused:
            if hasattr(resource, "close") and not isinstance(resource, Handle):
                try:
                    resource.close()
                except Exception as error:
                    log_failure(f"closing the resource {resource!r} failed", error)
        release_all(handles)


_default = ResourceManager()


def default_resources() -> ResourceManager:
    """The process-wide manager, which `runtime.resource.get_serialized` serves."""
    return _default


def get_serialized(container: str, name: str) -> bytes:
    """The bytes that a resource of the default manager gives from its `serialize()` method."""
    with _default.lookup(container, name) as resource:
        what = f"resource {name!r} in container {container!r} cannot be serialized"
        if not callable(getattr(resource, "serialize", None)):
            raise TypeError(f"{what}: {type(resource).__name__} has no serialize() method")
        data = resource.serialize()
        if not isinstance(data, (bytes, bytearray, memoryview)):
            raise TypeError(f"{what}: serialize() returned {type(data).__name__}, not bytes")
        return bytes(data)
