"""What keeps native code safe among threads, forks, signals and the collector.

This file has what every library needs: locks, and the one lifetime rule, by which something native
is let go when the last reference to its claim is. The other guards are imported on first use.
"""

from __future__ import annotations

import ctypes
import os
import sys
from _thread import RLock
from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    """A function of Python's C API, without changing the types that others set on `pythonapi`."""
    function = ctypes.pythonapi[name]  # a new object, unlike the attribute
    function.restype, function.argtypes = result, parameters
    return function


_add_reference = python_api("Py_IncRef", None, ctypes.py_object)
_forks = 0


class ForkSafeLock:
    """A lock that a forked child never inherits in the locked state.

    Use it as `with lock.held():`. It is re-entrant, since finalizers can run anywhere.
    """

    __slots__ = ("_by_process",)

    def __init__(self) -> None:
        self._by_process: dict[int, RLock] = {}

    def held(self) -> RLock:
        return self._by_process.get(_forks) or self._by_process.setdefault(_forks, RLock())


def after_fork(reset: Callable[[], object]) -> None:
    """Run `reset` in every forked child, where the platform can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def _count_fork() -> None:
    global _forks
    _forks += 1


after_fork(_count_fork)


def immortalize(value: object) -> None:
    """Keep `value` past interpreter shutdown, for native code that runs until the very end."""
    _add_reference(value)


def finalizer(act: Callable[..., object], *arguments: Any) -> object:
    """An object that calls `act(*arguments)` when it dies, and loses no Ctrl-C in doing so.

    A signal handler can raise on entry to `__del__`, which skips its work and drops the exception.
    A generator is inside its `try` already. An interrupted `act` is called again, so it must
    bear that, and it must raise nothing of its own.
    """
    waiting = _await_death(act, arguments)
    next(waiting)
    return waiting


def _await_death(act: Callable[..., object], arguments: tuple[Any, ...]) -> Generator[None]:
    try:
        try:
            yield
        except GeneratorExit:
            pass
        act(*arguments)
    except (RecursionError, MemoryError):
        raise
    except BaseException as interruption:
        act(*arguments)
        from pyrtmod.guards.claims import raise_when_dropped

        # Handlers run after a call but not after a drop, so this is not raised in here again.
        raise_when_dropped(interruption)


class RepeatableClaim:
    """Calls `release(*arguments)` once nothing refers to it, except at interpreter exit.

    If a signal cuts the release short, it is called again. `Claim` is for those that must not be.
    """

    __slots__ = ("_finalizer", "_last")

    def __init__(self, release: Callable[..., object], *arguments: Any) -> None:
        # The cycle collector runs finalizers in no particular order, and a later one may still use
        # what is claimed here. So there this one only makes a last one, which dies after them all.
        self._last: list[Any] = []
        self._finalizer = finalizer(_let_go, release, arguments, self._last)
        # Only the collector clears this reference before the finalizer runs. It surely does so
        # only for one that has a callback, to an object no older than the finalizer.
        witness: set[None] = set()
        self._last += witness, ref(witness, id)


# Default arguments, because module globals may be gone at shutdown.
def _let_go(
    release: Callable[..., object],
    arguments: tuple[Any, ...],
    last: list[Any] | None = None,
    exiting: Callable[[], bool] = sys.is_finalizing,
    keep: Callable[[object], object] = _add_reference,
) -> None:
    if exiting():
        keep((release, arguments))
    elif last and last[1]() is None:
        last.append(finalizer(_let_go, release, arguments))
    else:
        release(*arguments)
