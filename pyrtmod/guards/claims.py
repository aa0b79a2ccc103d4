"""The one lifetime rule: something native is let go when the last reference to its claim is."""

from __future__ import annotations

import ctypes
import sys
from _functools import partial  # type: ignore[import-not-found]  # `functools` is slow
from _weakref import ref

from pyrtmod import guards
from pyrtmod.errors import log_failure
from pyrtmod.guards import python_api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator
    from typing import Any

_add_reference = python_api("Py_IncRef", None, ctypes.py_object)
_add_pending_call = python_api("Py_AddPendingCall", ctypes.c_int, ctypes.c_void_p, ctypes.py_object)
_ask_truth = python_api("PyObject_IsTrue", ctypes.c_int, ctypes.py_object)
_NativeFunction: type = ctypes._CFuncPtr  # type: ignore[attr-defined]
_postponed: list[_Postponed] = []


def immortalize(value: object) -> None:
    """Keep `value` past interpreter shutdown, for native code that runs until the very end."""
    _add_reference(value)


class WhenDropped(partial):  # type: ignore[misc]
    """Makes its call when it is dropped. If that is to a built-in, no signal can come between."""

    __slots__ = ()
    __del__ = partial.__call__


class _Postponed:
    """An exception for the main thread, which Python raises by asking for this object's truth."""

    def __init__(self, error: BaseException) -> None:
        self._error = error
        _postponed.append(self)

    def __bool__(self) -> bool:
        _postponed.remove(self)
        raise self._error.with_traceback(None)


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
        # Handlers run after a call but not after a drop, so this is not raised in here again.
        WhenDropped(_add_pending_call, _ask_truth, _Postponed(interruption))


class Claim:
    """Calls `release(*arguments)` once nothing refers to it, except at interpreter exit.

    The cycle collector runs finalizers in no particular order, and a later one may still use what
    is claimed here. So there the claim's own only makes a last one, which dies after them all.
    """

    __slots__ = ("_finalizer", "_last")

    is_repeatable = False  # whether `release` may be cut short by a signal and then called again

    def __init__(self, release: Callable[..., object], *arguments: Any) -> None:
        last: list[Any] = []
        self._last = last
        if isinstance(release, _NativeFunction):  # no handler runs in the middle of that
            made_once = map(partial.__call__, [partial(WhenDropped, release, *arguments)])
            self._finalizer = finalizer(_let_go, last.extend, (made_once,))
            return
        if not self.is_repeatable:
            once = map(partial.__call__, [partial(release, *arguments)])
            release, arguments = _release_once, (once, guards.HeldSignals)
        self._finalizer = finalizer(_let_go, release, arguments, last)
        # Only the collector clears this reference before the finalizer runs. It does so early only
        # for one with a callback, and surely only for an object no older than the finalizer.
        witness: set[None] = set()
        last += witness, ref(witness, id)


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


def _release_once(once: Iterator[object], held_signals: type[guards.HeldSignals]) -> None:
    with held_signals():
        try:
            next(once, None)
        except Exception as error:
            log_failure("releasing a native resource failed", error)
