"""The operating system's own threads: the state of each, and starting one.

`threading` gives a greenlet under gevent, and in some releases refuses while `atexit` runs.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import ctypes
import os
import sys
from ctypes import byref, c_size_t, c_void_p

from pyrtmod.guards import after_fork, immortalize, python_api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.guards.scopes import CallScope, HeldSignals

_STACK_BYTES = 8 << 20  # Linux's usual size; musl and macOS would give far less
_Routine = ctypes.CFUNCTYPE(c_void_p, c_void_p)


def _unpatched(module: Any) -> Any:
    """A built-in module anew. gevent and eventlet replace the members of the imported one."""
    fresh = module.__spec__.loader.create_module(module.__spec__)
    module.__spec__.loader.exec_module(fresh)
    return fresh


os_threads = _unpatched(_thread)
_ThreadLocal: Any = vars(os_threads)["_local"]
in_subinterpreter = (
    python_api("PyInterpreterState_Get", ctypes.c_void_p)()
    != python_api("PyInterpreterState_Main", ctypes.c_void_p)()
)


class _ThreadState(_ThreadLocal):  # type: ignore[misc]
    scope: CallScope | None = None  # of the native call in progress
    reported: BaseException | None = None  # what native code last gave as its reason to fail
    is_foreign = False  # whether native code, not Python, started this thread's current work
    hold: HeldSignals | None = None
    is_main: bool | None = None  # None until it is asked


class _StateByThreadId:
    """ctypes may run a subinterpreter's callbacks in the main one, which has other locals."""

    def __getattr__(self, name: str) -> Any:
        return vars(self).get(f"{os_threads.get_ident()}.{name}", getattr(_ThreadState, name))

    def __setattr__(self, name: str, value: object) -> None:
        vars(self)[f"{os_threads.get_ident()}.{name}"] = value


thread: _ThreadState = _StateByThreadId() if in_subinterpreter else _ThreadState()  # type: ignore[assignment]
after_fork(lambda: setattr(thread, "is_main", None))


def is_main_thread() -> bool:
    """Whether this is the main thread of the main interpreter, which runs signal handlers."""
    if thread.is_main is None:
        try:
            _signal.signal(_signal.SIGINT, None)  # the thread is checked first, then the handler
        except (TypeError, ValueError) as refusal:
            thread.is_main = isinstance(refusal, TypeError)
    return bool(thread.is_main)


def start_thread(serve: Callable[[], None]) -> None:
    """Run `serve` on a thread that nothing waits for, or raise OSError."""
    routine = _Routine(lambda _: serve())
    _start(routine)
    immortalize(routine)


if sys.platform == "win32":

    def _start(routine: object) -> None:
        runtime = ctypes.CDLL("ucrtbase", use_errno=True)
        if runtime["_beginthread"](routine, 0, None) == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

else:

    def _start(routine: object) -> None:
        process = ctypes.CDLL(None)
        attributes = (c_size_t * 32)()  # room for any system's pthread_attr_t
        process.pthread_attr_init(attributes)
        process.pthread_attr_setstacksize(attributes, c_size_t(_STACK_BYTES))
        error = process.pthread_create(byref(c_void_p()), attributes, routine, None)
        process.pthread_attr_destroy(attributes)
        if error:
            raise OSError(error, os.strerror(error))
