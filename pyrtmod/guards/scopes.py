"""State for one native call that may call back into Python.

ctypes swallows an exception that leaves a callback and hands C an arbitrary result. A signal
handler can raise on entry to a callback, before any `try`. So while a scope is open, signals are
only recorded, and their handlers run where the exception can be caught.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds an enum lookup to every call
from _thread import _local

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType
    from typing import Any

# The signals whose handlers customarily raise: Ctrl-C, shutdown and timeouts.
_DEFERRED = [getattr(_signal, n) for n in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(_signal, n)]


class _ThreadState(_local):
    scope: CallScope | None = None
    reported: BaseException | None = None  # what native code last gave as its reason to fail
    is_foreign = False  # whether native code, not Python, started this thread's current work
    interruptible = False


thread = _ThreadState()
_handlers: dict[int, Callable[[int, FrameType | None], object]] = {}


def _on_signal(number: int, frame: FrameType | None) -> None:
    scope = thread.scope
    if scope is not None and not thread.interruptible:
        scope.signals.append(number)
        return
    interruptible, thread.interruptible = thread.interruptible, False
    _handlers[number](number, frame)
    thread.interruptible = interruptible


class CallScope:
    """Open around a native call with `with`; pool threads share their launcher's scope."""

    __slots__ = ("context", "error", "kept", "signals", "active", "_outer", "_replaced")

    def __init__(self, context: Any = None) -> None:
        self.context = context
        self.error: BaseException | None = None
        self.kept: dict[Any, Any] = {}  # whatever must live until the call ends
        self.signals: list[int] = []
        self.active = False

    def __enter__(self) -> CallScope:
        self._replaced: list[int] = []
        self._outer = thread.scope, thread.interruptible
        try:
            self.active = True
            thread.scope, thread.interruptible = self, False
            self._defer_signals()
        except BaseException:  # a signal came before its handler was replaced
            self.__exit__()
            raise
        return self

    def _defer_signals(self) -> None:
        for number in _DEFERRED:
            handler = _signal.getsignal(number)
            if handler is not _on_signal and callable(handler):
                _handlers[number] = handler
                try:
                    _signal.signal(number, _on_signal)
                except ValueError:  # not the main thread, so no handler runs here
                    return
                self._replaced.append(number)

    def __exit__(self, *exception: object) -> None:
        self.active = False
        self.kept.clear()
        self.error = self.context = None
        try:
            for number in reversed(self._replaced):
                current = _signal.signal(number, _handlers[number])
                if current is not _on_signal:  # a callback installed a handler of its own
                    _signal.signal(number, current)
        finally:
            thread.scope, thread.interruptible = self._outer
        self.deliver_signals()

    def fail(self, error: BaseException) -> None:
        """Remember the first exception of this call."""
        if self.error is None:
            self.error = error

    def deliver_signals(self) -> None:
        """Run the handlers of signals that have arrived, if this is the thread they came to."""
        if self.signals and is_main_thread():
            while self.signals:
                number = self.signals.pop(0)
                _handlers[number](number, None)


def is_main_thread() -> bool:
    import threading

    return threading.current_thread() is threading.main_thread()


def run_callback(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Run the user's code inside a native call, open to Ctrl-C. The caller catches everything."""
    was_foreign = thread.is_foreign
    thread.is_foreign = was_foreign or thread.scope is None
    try:
        if thread.scope is not None:
            thread.scope.deliver_signals()
        thread.interruptible = True
        return function(*arguments)
    finally:
        thread.interruptible = False
        thread.is_foreign = was_foreign
