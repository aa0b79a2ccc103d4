"""State for one native call that may call back into Python.

ctypes swallows an exception that leaves a callback and hands C an arbitrary result. A signal
handler can raise on entry to a callback, before any `try`. So while a scope is open, signals are
only recorded, and their handlers run where the exception can be caught.
"""

from __future__ import annotations

from pyrtmod.guards import HeldSignals
from pyrtmod.guards import thread as thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any


class CallScope(HeldSignals):
    """Open around a native call with `with`; pool threads share their launcher's scope."""

    __slots__ = ("context", "error", "interruption", "kept", "_outer_scope")

    patience = float("inf")

    def __init__(self, context: Any = None) -> None:
        self.context = context
        self.error: BaseException | None = None
        self.interruption: BaseException | None = None  # what a signal's handler last raised
        self.kept: dict[Any, Any] = {}  # whatever must live until the call ends

    def __enter__(self) -> CallScope:
        self._outer_scope = thread.scope
        HeldSignals.__enter__(self)
        thread.scope = self
        return self

    def __exit__(self, *exception: object) -> None:
        self.kept.clear()
        outer = self._outer_scope
        thread.scope = outer if outer is not None and outer.active else None
        if self.interruption is not None and thread.scope is not None:
            thread.scope.interruption = self.interruption
        self.error = self.interruption = self.context = None
        HeldSignals.__exit__(self)

    def is_interruption(self, error: BaseException) -> bool:
        return error is self.interruption or isinstance(error, KeyboardInterrupt)

    def fail(self, error: BaseException) -> None:
        """Remember the first exception of this call, or the interrupt that came after it."""
        if self.error is None:
            self.error = error
        elif self.is_interruption(error) and not isinstance(self.error, KeyboardInterrupt):
            if error is not self.error:
                error.__context__ = self.error
            self.error = error


def deliver_signals() -> None:
    """Run the handlers of signals that came to this thread during its native call."""
    if thread.hold is not None and thread.hold.waiting:
        thread.hold.deliver_signals()


def run_callback(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Run the user's code inside a native call, open to Ctrl-C. The caller catches everything."""
    scope, hold, was_foreign = thread.scope, thread.hold, thread.is_foreign
    thread.is_foreign = was_foreign or scope is None
    try:
        thread.hold = None
        return function(*arguments)
    finally:
        thread.scope, thread.hold, thread.is_foreign = scope, hold, was_foreign
