"""A claim whose release runs exactly once, whenever a signal comes."""

from __future__ import annotations

import ctypes
from _functools import partial  # type: ignore[import-not-found]  # `functools` is slow

from pyrtmod.errors import log_failure
from pyrtmod.guards import RepeatableClaim, python_api
from pyrtmod.guards.scopes import HeldSignals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_add_pending_call = python_api("Py_AddPendingCall", ctypes.c_int, ctypes.c_void_p, ctypes.py_object)
_ask_truth = python_api("PyObject_IsTrue", ctypes.c_int, ctypes.py_object)
_NativeFunction: type = ctypes._CFuncPtr  # type: ignore[attr-defined]
_postponed: list[_Postponed] = []


class Claim(RepeatableClaim):
    """Calls `release(*arguments)` once, when nothing refers to it, except at interpreter exit."""

    __slots__ = ()

    def __init__(self, release: Callable[..., object], *arguments: Any) -> None:
        once = map(partial.__call__, [partial(release, *arguments)])
        if isinstance(release, _NativeFunction):  # no handler runs in the middle of that
            super().__init__(next, once, None)
        else:
            super().__init__(_release_once, once)


def _release_once(once: Iterator[object]) -> None:
    with HeldSignals():
        try:
            next(once, None)
        except Exception as error:
            log_failure("releasing a native resource failed", error)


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
