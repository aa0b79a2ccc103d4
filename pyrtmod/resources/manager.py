"""Resources kept by container and name, so that they outlive the code that made them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from pyrtmod.errors import NotFoundError, did_you_mean
from pyrtmod.process.finalizers import finalizer
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.process.signals import finish, log_unless_interruption
from pyrtmod.resources.handle import Handle, release_all


class _Entry:
    def __init__(self, resource: Any, manager: ResourceManager) -> None:
        self.resource = resource
        self.users: set[object] = {manager}
        self._unclosed = {"resource": resource}

    def close(self) -> None:
        """Close the resource, unless another thread or an earlier call has."""
        try:
            resource = self._unclosed["resource"]
            del self._unclosed["resource"]  # atomic like `pop`, but no signal handler runs after it
        except KeyError:
            return
        try:
            resource.close()
        except Exception as error:
            log_unless_interruption(f"closing the resource {resource!r} failed", error)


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
        """Take ownership of `resource`. Raises ValueError if the name is taken, and the resource then stays yours."""
        for parameter, value in (("container", container), ("name", name)):
            if not isinstance(value, str):
                raise TypeError(f"create(): {parameter} must be a str, not {type(value).__name__}")
        with self._lock.held():
            entries = self._containers.setdefault(container, {})
            if name in entries:
                raise ValueError(f"resource {name!r} already exists in container {container!r}")
            entries[name] = _Entry(resource, self)

    def lookup(self, container: str, name: str) -> contextlib.AbstractContextManager[Any]:
        """The resource, for a `with` block. It stays open during the block, even if it is deleted meanwhile.

        Raises NotFoundError if there is none.
        """
        self._find(container, name)
        return self._use(container, name)

    def delete(self, container: str, name: str) -> None:
        """Forget the resource, and close it when its last user leaves. Raises NotFoundError if there is none."""
        finish(self._forget, container, {name: self._find(container, name)})

    def cleanup(self, container: str) -> None:
        """Delete everything in `container`, if there is anything, the newest first."""
        with self._lock.held():
            entries = dict(reversed(self._containers.get(container, {}).items()))
        finish(self._forget, container, entries)

    def _forget(self, container: str, entries: dict[str, _Entry]) -> None:
        with self._lock.held():
            present = self._containers.get(container, {})
            for name, entry in entries.items():
                if present.get(name) is entry:
                    del present[name]
            if not present:
                self._containers.pop(container, None)
        self._leave(list(entries.values()), self)

    @contextlib.contextmanager
    def _use(self, container: str, name: str) -> Iterator[Any]:
        user = object()
        used: list[_Entry] = []
        visit = finalizer(self._leave, used, user)  # should Ctrl-C cut the `finally` short
        try:
            with self._lock.held():
                used.append(entry := self._find(container, name))
                entry.users.add(user)
            yield entry.resource
        finally:
            self._leave(used, user)
            del visit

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
        """Close the entries whose last user this was. It may be called again after an interrupt."""
        with self._lock.held():
            for entry in entries:
                entry.users.discard(user)
            unused = [entry for entry in entries if not entry.users]
        for entry in unused:
            if hasattr(entry.resource, "close") and not isinstance(entry.resource, Handle):
                entry.close()
        release_all(entry.resource for entry in unused if isinstance(entry.resource, Handle))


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


FUNCTIONS = {"runtime.resource.get_serialized": get_serialized}
