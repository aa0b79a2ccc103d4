"""Thunks whose library is gone. It may have handed them on, so they last as their functions do."""

from __future__ import annotations

import sys
from _weakref import ref
from types import BuiltinMethodType, MethodType, MethodWrapperType

from pyrtmod.arrays import loans
from pyrtmod.guards.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable
    from typing import Any

    from pyrtmod.cabi.thunks import Thunk

_lock = ForkSafeLock()
_homes: dict[int, _Home] = {}


class _Home(loans.Loan):
    """The thunks of one object: a callable, or the object that methods are bound to."""

    def __init__(self, owner: object) -> None:
        self.thunks: dict[Hashable, list[Thunk]] = {}
        self._key = id(owner)
        self._kept = None
        try:
            self.owner: Callable[[], Any] = ref(owner)
        except TypeError:  # it has no weak references, so it is kept until nothing else keeps it
            self._kept = owner
            self.owner = lambda: self._kept

    def is_returned(self) -> bool:
        if self._kept is None:
            return self.owner() is None
        return sys.getrefcount(self._kept) <= 2  # the attribute and the argument

    def settle(self) -> None:
        with _lock.held():
            if _homes.get(self._key) is self:
                del _homes[self._key]
        self._kept = None
        self.thunks.clear()


def _parts(function: Any) -> tuple[object, Any]:
    """The object that stands for its life, and which method of that it is, if it is one."""
    if isinstance(function, MethodType):
        return function.__self__, function.__func__
    if isinstance(function, (BuiltinMethodType, MethodWrapperType)):
        owner, name = function.__self__, function.__name__
        if owner is not None and getattr(owner, name, None) == function:
            return owner, name
    return function, None


def _joined(owner: Any, method: Any) -> Any:
    if owner is None or method is None:
        return owner
    return getattr(owner, method) if isinstance(method, str) else MethodType(method, owner)


def _key(kind: Hashable, method: Any) -> Hashable:
    return kind, method if isinstance(method, str) else id(method)


def shelter(thunk: Thunk, function: Callable[..., Any], kind: Hashable) -> None:
    """Keep `thunk` for as long as `function` lives, without keeping `function` alive."""
    owner, method = _parts(function)
    with _lock.held():
        home = _homes.get(id(owner))
        if home is None or home.owner() is not owner:
            home = _homes[id(owner)] = _Home(owner)
            loans.lend(home, lasting=True)
        find_owner = home.owner
        thunk.target.find = lambda: _joined(find_owner(), method)
        home.thunks.setdefault(_key(kind, method), []).append(thunk)


def adopt(function: Callable[..., Any], kind: Hashable) -> Thunk | None:
    """Take a sheltered thunk back, so that loading a library again and again piles up none."""
    owner, method = _parts(function)
    with _lock.held():
        home = _homes.get(id(owner))
        thunks = home.thunks.get(_key(kind, method)) if home and home.owner() is owner else None
        if not thunks:
            return None
        thunks[-1].target.find = lambda: function
        return thunks.pop()
