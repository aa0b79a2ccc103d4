"""The one lifetime rule: something native is let go when the last reference to its claim is."""

from __future__ import annotations

import ctypes
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_add_reference = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


def immortalize(value: object) -> None:
    """Keep `value` past interpreter shutdown, for native code that runs until the very end."""
    _add_reference(value)


class _Release:
    __slots__ = ("function", "arguments")

    def __init__(self, function: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        self.function = function
        self.arguments = arguments

    # Default arguments, because module globals may be gone at shutdown.
    def __del__(
        self,
        exiting: Callable[[], bool] = sys.is_finalizing,
        keep: Callable[[object], object] = _add_reference,
    ) -> None:
        if exiting():
            keep(self.arguments)
        else:
            self.function(*self.arguments)


class Claim:
    """Calls `release(*arguments)` once nothing refers to it, except at interpreter exit."""

    __slots__ = ("_release", "_arguments", "_pending")

    def __init__(self, release: Callable[..., object], *arguments: Any) -> None:
        self._release = release
        self._arguments = arguments

    def __del__(self, pending: type[_Release] = _Release) -> None:
        # The cycle collector runs finalizers in no particular order, and a later one may still
        # use what is claimed here. An object created now dies only after all of them have run.
        if hasattr(self, "_arguments"):
            self._pending = pending(self._release, self._arguments)
