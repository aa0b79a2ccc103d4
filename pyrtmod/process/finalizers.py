"""Work that is done when an object dies, whenever a signal comes."""

from __future__ import annotations

import ctypes
from _functools import partial  # type: ignore[import-not-found]  # `functools` is slow

from pyrtmod.process.c_api import python_api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any


_add_pending_call = python_api("Py_AddPendingCall", ctypes.c_int, ctypes.c_void_p, ctypes.py_object)
_ask_truth = python_api("PyObject_IsTrue", ctypes.c_int, ctypes.py_object)
_postponed: list[_Postponed] = []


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


def raise_when_dropped(error: BaseException) -> object:
    return WhenDropped(_add_pending_call, _ask_truth, _Postponed(error))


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
        raise_when_dropped(interruption)
