"""A thread's state around native calls: the call scope, and the signals that it holds back.

ctypes swallows an exception that leaves a callback and hands C an arbitrary result. A signal
handler can raise on entry to a callback, before any `try`. So while a scope is open, signals are
only recorded, and their handlers run where the exception can be caught.

Threads are the operating system's own. `threading` gives a greenlet under gevent, and in some
releases refuses while `atexit` runs.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import sys
from struct import Struct
from time import monotonic

from pyrtmod.process.c_api import python_api
from pyrtmod.process.signals import is_interruption, is_main_thread, run_pending_handlers, uninterrupted_entry
from pyrtmod.process.threads import ThreadLocal, in_subinterpreter, os_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType
    from typing import Any

    Handler = Callable[[int, FrameType | None], object]


class _ThreadState(ThreadLocal):  # type: ignore[misc]
    scope: CallScope | None = None  # of the native call in progress
    reported: BaseException | None = None  # what native code last gave as its reason to fail
    is_foreign = False  # whether native code, not Python, started this thread's current work
    hold: HeldSignals | None = None


class _StateByThreadId:
    """ctypes may run a subinterpreter's callbacks in the main one, which has other locals."""

    def __getattr__(self, name: str) -> Any:
        return vars(self).get(f"{os_threads.get_ident()}.{name}", getattr(_ThreadState, name))

    def __setattr__(self, name: str, value: object) -> None:
        vars(self)[f"{os_threads.get_ident()}.{name}"] = value


thread: _ThreadState = _StateByThreadId() if in_subinterpreter else _ThreadState()  # type: ignore[assignment]


# The signals whose handlers customarily raise: Ctrl-C, shutdown and timeouts.
_HELD = [getattr(_signal, n) for n in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(_signal, n)]


if sys.platform == "win32":
    _get_action = python_api("PyOS_getsig", ctypes.c_void_p, ctypes.c_int)
    _set_action = python_api("PyOS_setsig", ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)

    def _set_python_handler(number: int, handler: Handler) -> None:
        """Change what Python runs for a signal, and leave C's handler as it is."""
        action = _get_action(number)
        try:
            _signal.signal(number, handler)
        finally:
            _set_action(number, action)

else:
    _sigaction = ctypes.pythonapi["sigaction"]
    _Action = ctypes.c_size_t * 40  # room for any system's `struct sigaction`
    # Its handler, first signals and flags. glibc leaves the rest of the 128-byte mask undefined.
    _settings_of = Struct("PII120xi").unpack_from
    _found = _Action()
    _found_pointer = ctypes.byref(_found)
    _pythons_settings: list[object] = []  # what `signal.signal` installs, once that has been seen

    def _set_python_handler(number: int, handler: Handler) -> None:
        """Change what Python runs for a signal, and leave C's handler and flags as they are."""
        _sigaction(number, None, _found_pointer)
        if _settings_of(_found) in _pythons_settings:
            _signal.signal(number, handler)
            return
        # Python installs its own action too. The signal waits until C's is back.
        action, pythons = _Action(), _Action()
        _sigaction(number, None, action)
        was_blocked = number in _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
        try:
            _signal.pthread_sigmask(_signal.SIG_BLOCK, (number,))
            try:
                _signal.signal(number, handler)
            except BaseException:
                _sigaction(number, action, None)
                raise
            _sigaction(number, action, pythons)
            _pythons_settings[:] = [_settings_of(pythons)]
        finally:
            if not was_blocked:
                _signal.pthread_sigmask(_signal.SIG_UNBLOCK, (number,))


class _StandIn:
    """Takes a Python handler's place while signals are held."""

    __slots__ = ("number", "handler")

    def __init__(self, number: int, handler: Handler) -> None:
        self.number = number
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        hold = thread.hold
        if hold is None or hold.is_overdue():
            self.run(frame)
        else:
            hold.waiting.append((self, monotonic()))

    def run(self, frame: FrameType | None = None) -> None:
        self.handler(self.number, frame or sys._getframe())


class HeldSignals:
    """In its `with` block signals are only recorded. Their Python handlers run at its end."""

    __slots__ = ("active", "waiting", "_outer", "_stand_ins")

    patience = 1.0  # seconds after which another signal gets through, should the block be stuck

    def __enter__(self) -> Any:
        self.waiting: list[tuple[_StandIn, float]] = []
        self._stand_ins: list[_StandIn] = []
        self._outer = thread.hold
        try:
            self.active, thread.hold = True, self
            if is_main_thread():
                self._replace_handlers()
        except BaseException:  # a signal came before its handler was replaced
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._put_handlers_back()
        except BaseException:  # from a handler that is back already
            self._put_handlers_back()
            raise
        finally:
            # Greenlets that switch inside their blocks end them in any order.
            self.active, outer = False, self._outer
            thread.hold = outer = outer if outer is not None and outer.active else None
            if outer is not None:
                outer.waiting += self.waiting
            elif self.waiting:
                self.deliver_signals()

    # These loops are not inlined: from Python 3.13, a `try` may not cover a loop's jump back.

    def _replace_handlers(self) -> None:
        for number in _HELD:
            handler = _signal.getsignal(number)
            if callable(handler) and type(handler) is not _StandIn:
                self._stand_ins.append(stand_in := _StandIn(number, handler))
                _set_python_handler(number, stand_in)

    def _put_handlers_back(self) -> None:
        for stand_in in self._stand_ins:
            if _signal.getsignal(stand_in.number) is stand_in:  # or the block installed another
                _set_python_handler(stand_in.number, stand_in.handler)

    def is_overdue(self) -> bool:
        return bool(self.waiting) and monotonic() - self.waiting[0][1] > self.patience

    def deliver_signals(self) -> None:
        """Run the handlers of the signals so far, all of them even if one raises."""
        while self.waiting:
            stand_in, _ = self.waiting.pop(0)
            try:
                stand_in.run()
            except BaseException:
                self.waiting[:] = [entry for entry in self.waiting if entry[0] is not stand_in]
                self.deliver_signals()
                raise


class CallScope:
    """Open around a native call with `with`; pool threads share their launcher's scope."""

    __slots__ = ("context", "error", "kept", "active", "_outer")

    def __init__(self, context: Any = None) -> None:
        self.context = context
        self.error: BaseException | None = None
        self.kept: dict[Any, Any] = {}  # whatever must live until the call ends

    def __enter__(self) -> CallScope:
        self._outer, self.active = thread.scope, True
        thread.scope = self
        return self

    @uninterrupted_entry
    def __exit__(self, *exception: object) -> None:
        try:
            # Greenlets that switch inside their blocks end them in any order.
            thread.scope = outer = self._outer  # before any branch, where Python 3.10 runs handlers too
            self.active = False
            if outer is not None and not outer.active:
                thread.scope = None
        finally:
            self.error = self.context = None
            self.kept.clear()

    def fail(self, error: BaseException) -> None:
        """Remember the first exception of this call, or the interrupt that came after it."""
        if self.error is None:
            self.error = error
        elif error is not self.error and is_interruption(error) and not isinstance(self.error, KeyboardInterrupt):
            error.__context__ = self.error
            self.error = error


def native_entry(
    run: Callable[..., Any], report: Callable[[BaseException], object], on_error: object
) -> Callable[..., Any]:
    """`run` as a function that ctypes may call from C, since no exception ever leaves it.

    If `run` raises, `report` gets the exception and C gets `on_error`. A signal that came while C
    ran is not `run`'s failure: `report` gets what its handler raised, and `run` goes ahead.
    """

    def enter(*arguments: Any) -> Any:
        try:
            try:
                run_pending_handlers()
            except BaseException as interruption:
                report(interruption)
            return run(*arguments)
        except BaseException as error:
            try:
                report(error)
            except BaseException as interruption:  # there is no call in here, so no third one
                if thread.scope is not None:
                    thread.scope.error = interruption
            return on_error

    return uninterrupted_entry(enter)


def run_callback(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Run the user's code inside a native call. The caller catches everything."""
    scope, was_foreign = thread.scope, thread.is_foreign
    try:
        thread.is_foreign = was_foreign or scope is None
        return function(*arguments)
    finally:
        thread.scope, thread.is_foreign = scope, was_foreign
