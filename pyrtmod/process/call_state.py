"""A thread's state around native calls, and the way into Python for a callback.

ctypes swallows an exception that leaves a callback, and hands C an arbitrary result. So a callback
catches everything, and leaves it in the `CallScope` of the call that is waiting, which raises it.
"""

from __future__ import annotations

from pyrtmod.process.signals import is_interruption, run_pending_handlers, uninterrupted_entry
from pyrtmod.process.threads import ThreadLocal, in_subinterpreter, os_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import CodeType, FrameType
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])


class _ThreadState(ThreadLocal):  # type: ignore[misc]
    scope: CallScope | None = None  # of the native call in progress
    reported: BaseException | None = None  # what native code last gave as its reason to fail
    is_foreign = False  # whether native code, not Python, started this thread's current work


class _StateByThreadId:
    """ctypes may run a subinterpreter's callbacks in the main one, which has other locals."""

    def __getattr__(self, name: str) -> Any:
        return vars(self).get(f"{os_threads.get_ident()}.{name}", getattr(_ThreadState, name))

    def __setattr__(self, name: str, value: object) -> None:
        vars(self)[f"{os_threads.get_ident()}.{name}"] = value


thread: _ThreadState = _StateByThreadId() if in_subinterpreter else _ThreadState()  # type: ignore[assignment]


class LongJump(BaseException):
    """A `longjmp` of C's on its way through Python. It goes on when the callback ends, even if this is caught."""


class _Callbacks:
    """C's ways into Python, for those who must know when a `longjmp` could cross one."""

    def __init__(self) -> None:
        self.exist = False
        self.running: dict[object, None] = {}  # a token for each run on any thread, once there is an `on_change`
        self.on_change: Callable[[], None] | None = None
        self._waiting: Sequence[Callable[[], None]] = ()

    def when_one_exists(self, act: Callable[[], None]) -> None:
        """Call `act` as the next one is made."""
        self._waiting = [*self._waiting, act]

    def note_one(self) -> None:
        self.exist = True
        for act in self._waiting:
            act()
        self._waiting = ()  # only now, so that another thread's first callback cannot run before that is done

    def note_unseen(self) -> None:
        """There is one whose beginnings and ends cannot be seen. It counts as running from now on."""
        self.running[self] = None
        self.note_one()
        if self.on_change is not None:
            self.on_change()


callbacks = _Callbacks()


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


_status_readers: dict[int, CodeType] = {}


def reads_status(function: F) -> F:
    """Mark one whose native calls all return 0 for success, and whose failures are taken from `thread.reported`.

    Such a call can be ended early by making it return another status.
    """
    _status_readers[id(function.__code__)] = function.__code__
    return function


def is_reading_status(frame: FrameType) -> bool:
    return id(frame.f_code) in _status_readers


def native_entry(
    run: Callable[..., Any], report: Callable[[BaseException], object], on_error: object
) -> Callable[..., Any]:
    """`run` as a function that ctypes may call from C, since no exception ever leaves it.

    If `run` raises, `report` gets the exception and C gets `on_error`. A signal that came while C
    ran is not `run`'s failure: `report` gets what its handler raised, and `run` goes ahead.
    """

    def enter(*arguments: Any) -> Any:
        try:  # Python 3.10 runs handlers on entering an `except`, so those need a `try` around them too
            try:
                try:
                    run_pending_handlers()
                except BaseException as interruption:
                    report(interruption)
                if (on_change := callbacks.on_change) is None:
                    return run(*arguments)
                callbacks.running[token := object()] = None
                try:
                    on_change()
                    return run(*arguments)
                finally:
                    del callbacks.running[token]
                    on_change()
            except LongJump:
                return on_error
            except BaseException as error:
                report(error)
                return on_error
        except BaseException as interruption:
            try:
                report(interruption)
            except BaseException:  # there is no call in here, so nothing more can be raised
                if thread.scope is not None:
                    thread.scope.error = interruption
            return on_error

    callbacks.note_one()
    return uninterrupted_entry(enter)


def is_entered_from_c(frame: FrameType | None) -> bool:
    """Whether it, or a frame below it, is that of a `native_entry`."""
    while frame is not None and not (frame.f_globals is globals() and frame.f_code.co_name == "enter"):
        frame = frame.f_back
    return frame is not None


def run_callback(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Run the user's code inside a native call. The caller catches everything."""
    scope, was_foreign = thread.scope, thread.is_foreign
    try:
        thread.is_foreign = was_foreign or scope is None
        return function(*arguments)
    finally:
        thread.scope, thread.is_foreign = scope, was_foreign
