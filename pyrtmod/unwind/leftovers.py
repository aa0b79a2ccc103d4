"""What a stopped library leaves unfinished in libc and libstdc++, which go on serving other code."""

from __future__ import annotations

import ctypes
from ctypes import PYFUNCTYPE, c_int, c_size_t, c_void_p
from itertools import chain, filterfalse, starmap

from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.posix import bind, libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_LC_GLOBAL_LOCALE = -1
_EXCEPTION_GLOBALS_BYTES = 12  # `__cxa_eh_globals`: a pointer and a count

_flush = bind("fflush", c_int, c_void_p, library=ctypes.CDLL(None))  # it may block, so it releases the GIL
_lock_list, _unlock_list = (bind(name, None, library=libc) for name in ("_IO_list_lock", "_IO_list_unlock"))
_first_stream = bind("_IO_iter_begin", c_void_p, library=libc)
_next_stream = bind("_IO_iter_next", c_void_p, c_void_p, library=libc)
_bytes_pending = bind("__fpending", c_size_t, c_void_p, library=libc)
_fails_to_lock = bind("ftrylockfile", c_int, c_void_p, library=libc)
_unlock = bind("funlockfile", None, c_void_p, library=libc)
_use_locale = bind("uselocale", c_void_p, c_void_p, library=libc)


def flush_streams() -> None:
    """As `exit` would. Output that stayed in a buffer would later be written over that of a fresh copy.

    `fflush(NULL)` would wait for every stream that a thread is reading. The steps are lazy, so that no Python code
    runs, and no other thread gets the GIL, while glibc's list is locked.
    """
    streams: list[int] = []
    locked: list[int] = []
    steps = (
        starmap(_lock_list, [()]),
        map(streams.extend, [filter(None, chain(starmap(_first_stream, [()]), map(_next_stream, streams)))]),
        map(locked.extend, [filterfalse(_fails_to_lock, filter(_bytes_pending, streams))]),
        starmap(_unlock_list, [()]),
        map(_flush, locked),
        map(_unlock, locked),
    )
    list(chain(*steps))


def reset_thread(files: Iterable[str]) -> None:
    """Undo a locale that C has set for this thread, and forget the C++ exceptions that `files` were handling."""
    _use_locale(_LC_GLOBAL_LOCALE)
    for get_globals in filter(None, {system.symbol_in(file, "__cxa_get_globals") for file in files}):
        ctypes.memset(PYFUNCTYPE(c_void_p)(get_globals)(), 0, _EXCEPTION_GLOBALS_BYTES)
