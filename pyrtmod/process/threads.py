"""Threads that are the operating system's own."""

from __future__ import annotations

import _thread
import ctypes
import os
import sys
from ctypes import byref, c_size_t, c_void_p

from pyrtmod.process.c_api import immortalize, python_api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


_STACK_BYTES = 8 << 20  # Linux's usual size; musl and macOS would give far less
_Routine = ctypes.CFUNCTYPE(c_void_p, c_void_p)


def _unpatched(module: Any) -> Any:
    """A built-in module anew. gevent and eventlet replace the members of the imported one."""
    fresh = module.__spec__.loader.create_module(module.__spec__)
    module.__spec__.loader.exec_module(fresh)
    return fresh


os_threads = _unpatched(_thread)
ThreadLocal: Any = vars(os_threads)["_local"]
in_subinterpreter = (
    python_api("PyInterpreterState_Get", ctypes.c_void_p)() != python_api("PyInterpreterState_Main", ctypes.c_void_p)()
)


def start_thread(serve: Callable[[], None]) -> None:
    """Run `serve` on a thread that nothing waits for, or raise OSError."""
    routine = _Routine(lambda _: serve())
    immortalize(routine)
    _start(routine)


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
