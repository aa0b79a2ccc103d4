"""Handle: a native resource that is released exactly once."""

from __future__ import annotations

import ctypes

from pyrtmod.errors import ClosedError, plural
from pyrtmod.process.finalizers import finalizer
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.process.signals import finish, log_unless_interruption

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, Protocol

    class Owner(Protocol):
        def release(self, values: list[Any]) -> object: ...


_lock = ForkSafeLock()


class RemoteOwner:
    """An owner in another process. Its handles hold keys and not addresses, and end with it."""

    @property
    def is_gone(self) -> bool:
        raise NotImplementedError

    def read(self, key: int, size: int) -> bytes:
        raise NotImplementedError

    def write(self, key: int, data: bytes) -> None:
        raise NotImplementedError


class Resource:
    """A handle's state, apart from it so that its finalizer can have it too.

    A call takes no lock to use it. It adds an item to `users` and only then reads `closed`, while
    closing does the two in the other order. Afterwards it pops the item, and settles if it is closed.
    """

    __slots__ = ("value", "owner", "users", "closed", "is_claimed", "size", "argument", "kind")

    def __init__(self, value: Any, owner: Owner) -> None:
        self.value = value
        self.owner: Any = owner  # None once nothing is left to release
        self.users: list[None] = []
        self.closed = self.is_claimed = False
        # Of a pointer that C returned: the bytes behind it, what ctypes passes, and what its checks depend on.
        self.size: int | None = None
        self.argument: Any = None
        self.kind: object = None

    def settle(self) -> None:
        """It is closed, so release it, unless a call still uses it or another thread does so."""
        with _lock.held():
            is_due = not (self.is_claimed or self.users)
            self.is_claimed |= is_due
        if is_due:
            self.release()

    def release(self) -> None:
        """For the one caller that may: the last user of a closed handle, or its finalizer."""
        # No signal handler can run between taking the owner and calling it.
        owner, self.owner, self.closed = self.owner, None, True
        try:
            if owner is not None:
                owner.release([self.value])
        except Exception as error:
            log_unless_interruption(f"{owner!r} failed to release 1 value(s)", error)


class Handle:
    """Owns `value`, and releases it once: at `close()`, at the end of a `with` block, or when collected.

    `Module.own` and functions that are declared with `release` make handles. Those pass for their pointer, and have
    its fields and elements. To make your own, give an `owner` whose `release(values)` frees a list of values. Using
    a released handle raises ClosedError.
    """

    # Dunders, which C reserves, since the handle of a structure also has that structure's fields.
    __slots__ = ("__resource__", "__finalizer__", "__weakref__")

    def __init__(self, value: Any, owner: Owner) -> None:
        if not callable(getattr(owner, "release", None)):
            raise TypeError(f"Handle(): owner must have a release(values) method, and {owner!r} has none")
        self.__resource__ = Resource(value, owner)
        self.__finalizer__ = finalizer(self.__resource__.release)

    @property
    def value(self) -> Any:
        """What the handle owns. Raises ClosedError once that is released."""
        self._require_open()
        return self.__resource__.value

    @property
    def closed(self) -> bool:
        """Whether the handle was released or detached, or its worker is gone."""
        owner = self.__resource__.owner
        return self.__resource__.closed or (isinstance(owner, RemoteOwner) and owner.is_gone)

    def close(self) -> None:
        """Release the resource now, or when the calls that are using it return. Closing again does nothing."""
        self.__resource__.closed = True
        self.__resource__.settle()

    def detach(self) -> Any:
        """Give up ownership and return the value, which you must now free. Raises ClosedError if it was released."""
        with _lock.held():
            value = self.value
            self.__resource__.closed, self.__resource__.owner = True, None
        return value

    def read(self, size: int) -> bytes:
        """A copy of `size` bytes from where the handle points.

        Raises ValueError if that is more than is known to be allocated, and TypeError if the value is not a
        pointer.
        """
        if not isinstance(size, int) or size < 0:
            raise ValueError(f"read(): size must be an int of 0 or more, not {size!r}")
        with InUse() as in_use:
            if isinstance(owner := in_use.add(self), RemoteOwner):
                return owner.read(self.__resource__.value, size)
            return ctypes.string_at(_address_with_room(self, size, "read"), size)

    def write(self, data: Any) -> None:
        """Copy a buffer to where the handle points. It raises what `read` does."""
        content = memoryview(data).tobytes()
        with InUse() as in_use:
            if isinstance(owner := in_use.add(self), RemoteOwner):
                owner.write(self.__resource__.value, content)
            else:
                ctypes.memmove(_address_with_room(self, len(content), "write"), content, len(content))

    def __enter__(self) -> Handle:
        self._require_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return "<Handle (released)>" if self.closed else f"<Handle {self.value!r}>"

    def __reduce__(self) -> str:
        raise TypeError("a Handle cannot be pickled or copied: its resource has one owner")

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(local_address(self))

    def _require_open(self) -> None:
        if self.__resource__.closed:
            raise ClosedError("the handle was released")
        if self.closed:
            raise ClosedError("the handle's worker process is gone")


def owner_of(handle: Handle) -> object:
    return handle.__resource__.owner


def local_address(handle: Handle) -> int:
    """The handle as a pointer in this process."""
    value = handle.value
    if isinstance(handle.__resource__.owner, RemoteOwner):
        raise TypeError("the handle belongs to an isolated module's process")
    if isinstance(value, (ctypes.c_void_p, ctypes._Pointer)):
        value = ctypes.cast(value, ctypes.c_void_p).value
    if not isinstance(value, int) or value <= 0:
        raise TypeError(f"the handle holds {value!r}, which is not a pointer")
    return value


def _address_with_room(handle: Handle, size: int, method: str) -> int:
    if (room := handle.__resource__.size) is not None and size > room:
        raise ValueError(f"{method}(): the handle has {plural(room, 'byte')}, not {size}")
    return local_address(handle)


class InUse(list[Handle]):
    """The handles that a call is using, whose release waits until its `with` block ends."""

    __slots__ = ()

    def add(self, handle: Handle) -> object:
        """Gives its owner."""
        resource = handle.__resource__
        self += (handle,)  # no signal's handler runs between this and the next line's effect
        resource.users.append(None)
        owner = resource.owner
        handle._require_open()
        return owner

    def __enter__(self) -> InUse:
        return self

    def __exit__(self, *exception: object) -> None:
        for handle in self:
            resource = handle.__resource__
            resource.users.pop()
            if resource.closed:
                resource.settle()


def release_all(handles: Iterable[Handle]) -> None:
    """Release many handles, with one call for each owner. A failure goes to the `pyrtmod` logger, and the rest go
    on.
    """
    handles = list(handles)
    for handle in handles:
        if not isinstance(handle, Handle):
            raise TypeError(f"release_all() takes Handles, not {type(handle).__name__}")
    batches: dict[int, tuple[Owner, list[Any]]] = {}
    finish(_release_in_batches, handles, batches)


def _release_in_batches(handles: list[Handle], batches: dict[int, tuple[Owner, list[Any]]]) -> None:
    """If this is interrupted, each value is still its handle's, or in `batches`, or with its owner."""
    with _lock.held():
        for handle in handles:
            resource = handle.__resource__
            resource.closed = True
            if resource.owner is not None and not (resource.is_claimed or resource.users):
                _, values = batches.setdefault(id(resource.owner), (resource.owner, []))
                resource.owner = None
                values.append(resource.value)
    for key, (owner, values) in list(batches.items()):
        del batches[key]
        try:
            owner.release(values)
        except Exception as error:
            log_unless_interruption(f"{owner!r} failed to release {len(values)} value(s)", error)
