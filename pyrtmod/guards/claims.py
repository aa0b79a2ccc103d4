"""The one lifetime rule: something native is let go when the last reference to its claim is."""

from __future__ import annotations

import ctypes
import sys
from _functools import partial  # type: ignore[import-not-found]  # `functools` is slow

from pyrtmod.errors import log_failure
from pyrtmod.guards import HeldSignals, python_api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator
    from typing import Any

_add_reference = python_api("Py_IncRef", None, ctypes.py_object)
_add_pending_call = python_api("Py_AddPendingCall", ctypes.c_int, ctypes.c_void_p, ctypes.py_object)
_ask_truth = python_api("PyObject_IsTrue", ctypes.c_int, ctypes.py_object)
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
    """Calls `release(*arguments)` once nothing refers to it, except at interpreter exit."""

    __slots__ = ("_finalizer", "_last_finalizer")

    def __init__(self, release: Callable[..., object], *arguments: Any) -> None:
        self._last_finalizer: list[object] = []
        is_native = isinstance(release, ctypes._CFuncPtr)  # type: ignore[attr-defined]
        once = map(partial.__call__, [partial(release, *arguments)])
        self._finalizer = finalizer(_outlast_the_rest, self._last_finalizer, once, is_native)


# Default arguments, because module globals may be gone at shutdown.
def _outlast_the_rest(
    holder: list[object],
    once: Iterator[object],
    is_native: bool,
    exiting: Callable[[], bool] = sys.is_finalizing,
    keep: Callable[[object], object] = _add_reference,
) -> None:
    # The cycle collector runs finalizers in no particular order, and a later one may still
    # use what is claimed here. An object created now dies only after all of them have run.
    if exiting():
        keep(once)
    else:
        holder.append(last := _await_death(_release, (once, is_native)))
        next(last)


def _release(
    once: Iterator[object],
    is_native: bool,
    exiting: Callable[[], bool] = sys.is_finalizing,
    keep: Callable[[object], object] = _add_reference,
) -> None:
    if exiting():
        keep(once)
    elif is_native:  # no handler runs in the middle of that
        next(once, None)
    else:
        with HeldSignals():
            try:
                next(once, None)
            except Exception as error:
                log_failure("releasing a native resource failed", error)
