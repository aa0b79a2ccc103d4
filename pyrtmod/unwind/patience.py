"""Calling a C function that may wait for ever, for a lock that was held when a call was left."""

from __future__ import annotations

import ctypes
import time
from ctypes import byref, c_int, c_long, c_size_t, c_void_p

from pyrtmod.dso.systems.posix import bind

_PATIENCE_SECONDS = 3

_process = ctypes.CDLL(None)  # its calls release the GIL, which the function may need
_create = bind("pthread_create", c_int, c_void_p, c_void_p, c_void_p, c_void_p, library=_process)
_join_until = bind("pthread_timedjoin_np", c_int, c_size_t, c_void_p, c_void_p, library=_process)


def returns_in_time(function: int, argument: int) -> bool:
    """It runs on a thread of its own, which is left behind if it does not."""
    thread = c_size_t()
    deadline = (c_long * 2)(*divmod(time.time_ns() + _PATIENCE_SECONDS * 10**9, 10**9))  # a `timespec`
    return not _create(byref(thread), None, function, argument) and not _join_until(thread, None, deadline)
