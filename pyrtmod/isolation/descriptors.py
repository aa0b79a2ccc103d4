"""Opening and waiting on file descriptors, so that no signal handler's exception can leak one.

Each descriptor is held by a FileIO. Closing one twice is harmless, so interrupted cleaning can start over, and it
closes at once, whereas gevent's `os.close` waits for the event loop.
"""

import ctypes
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from typing import Any

from pyrtmod.dso.memory_files import add_memory_file


def when_consumed(function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    """The call's result, for `list.extend`, which stores it before a signal handler can raise."""
    return itertools.starmap(function, [arguments])


def is_from_handler(error: OSError) -> bool:
    """For an error caught right around a system call: whether a signal handler raised it."""
    return error.__traceback__ is not None and error.__traceback__.tb_next is not None


@contextmanager
def avoiding_standard_streams() -> Iterator[None]:
    """What is opened meanwhile is not numbered 0 to 2, where stray output would end up in it."""
    fillers: list[FileIO] = []
    try:
        while not fillers or fillers[-1].fileno() <= 2:
            fillers.extend(when_consumed(FileIO, os.devnull, "r+"))
        yield
    finally:
        for filler in fillers:
            filler.close()


def add_pipe(files: list[FileIO]) -> list[FileIO]:
    """Gives the reading and the writing end."""
    files.extend(map(FileIO, itertools.chain.from_iterable(when_consumed(os.pipe)), ("r", "w")))
    return files[-2:]


def add_nameless_file(files: list[FileIO]) -> FileIO:
    if add_memory_file(files, "pyrtmod-arrays"):
        return files[-1]
    import tempfile  # slow to import, and Linux never gets here

    with tempfile.TemporaryFile() as file:
        files.extend(map(FileIO, when_consumed(os.dup, file.fileno()), ["r+"]))
    return files[-1]


if sys.platform == "win32":
    import _winapi
    import msvcrt

    class Readiness:
        """Windows cannot wait on an anonymous pipe, only peek."""

        def __init__(self, descriptor: int) -> None:
            self._descriptor = descriptor

        def wait(self, seconds: float) -> bool:
            started = time.monotonic()
            while True:
                try:
                    if _winapi.PeekNamedPipe(msvcrt.get_osfhandle(self._descriptor))[0]:
                        return True
                except OSError as error:
                    if is_from_handler(error):
                        raise
                    return True
                waited = time.monotonic() - started
                if waited >= seconds:
                    return False
                time.sleep(min(waited / 10, 0.01))

else:
    # Not select.poll: gevent's would run other greenlets while this thread holds a worker's lock.
    _poll = ctypes.CDLL(None).poll
    _POLLIN = 1
    _ONE = ctypes.c_ulong(1)

    class _PollEntry(ctypes.Structure):
        _fields_ = (("fd", ctypes.c_int), ("events", ctypes.c_short), ("revents", ctypes.c_short))

    class Readiness:
        """Waits until a pipe has data or is closed at its other end."""

        def __init__(self, descriptor: int) -> None:
            self._entry = ctypes.byref(_PollEntry(descriptor, _POLLIN))

        def wait(self, seconds: float) -> bool:
            if not seconds:
                return bool(_poll(self._entry, _ONE, 0) > 0)
            deadline = time.monotonic() + seconds
            while (left := deadline - time.monotonic()) > 0:  # again after a signal
                if _poll(self._entry, _ONE, int(1000 * left) + 1) > 0:
                    return True
            return False
