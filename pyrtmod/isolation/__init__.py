"""A module in a worker process, so that its crashes become exceptions.

This file has what parent and worker exchange: pickled messages over pipes, and arrays in shared memory. Each descriptor
is held by a FileIO. Closing one twice is harmless, so interrupted cleaning can start over, and it closes at once,
whereas gevent's `os.close` waits for the event loop.
"""

import ctypes
import itertools
import mmap
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from typing import Any, NamedTuple

KEPT_BYTES = 128 << 20  # of shared memory between calls, since fresh pages are slow to fill
_FIRST_READ = 1 << 12
_PAGE = 1 << 16
_WATCH_SECONDS = 50e-6  # a quick reply comes sooner than an idle CPU would wake for it

Route = tuple[int, ...]  # from the root through imports to a module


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


class Disconnected(Exception):
    """The other side is gone. Unlike EOFError or OSError, no signal handler raises this."""


class SharedArray(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: str


class SharedBytes(NamedTuple):
    """Memory for a plain C pointer."""

    offset: int


class RemoteObject(NamedTuple):
    """Something that stays in the worker."""

    key: int


class StructBytes(NamedTuple):
    content: bytes


def map_leaves(convert: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `convert` applied to all that is not a plain tuple, list or dict."""
    kind = getattr(type(value), "plain_type", type(value))  # a subclass may ask to count as plain
    if kind in (tuple, list):
        return kind(map_leaves(convert, item) for item in value)
    if kind is dict:
        return {map_leaves(convert, key): map_leaves(convert, item) for key, item in value.items()}
    return convert(value)


class Channel:
    """Strictly request and reply, so a read never runs into the next message."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._readiness = Readiness(incoming)

    def send(self, payload: bytes) -> None:
        message = len(payload).to_bytes(8, "little") + payload
        try:
            sent = os.write(self._outgoing, message)
            while sent < len(message):
                sent += os.write(self._outgoing, memoryview(message)[sent:])
        except OSError as error:
            if is_from_handler(error):
                raise
            raise Disconnected from error

    def receive(self) -> Any:
        data, missing = bytearray(), 8
        while missing > 0:
            part = os.read(self._incoming, min(missing + _FIRST_READ, 1 << 20))
            if not part:
                raise Disconnected
            data += part
            missing = 8 + int.from_bytes(data[:8], "little") - len(data)
        return pickle.loads(memoryview(data)[8:])

    def wait(self, seconds: float) -> bool:
        """Whether `receive` has something to report within `seconds`."""
        until = time.perf_counter() + _WATCH_SECONDS
        while time.perf_counter() < until:
            if self._readiness.wait(0):
                return True
        return self._readiness.wait(seconds)


class Arena:
    """Shared memory in a file with no name, so that it cannot outlive the two processes."""

    def __init__(self, file: FileIO) -> None:
        self._file = file
        self._is_oversized = False
        self.size = 0
        self.address = 0
        self.memory: object = None  # whatever views it must refer to this

    def grow(self, size: int) -> None:
        """For the parent. Earlier mappings stay valid."""
        if size > KEPT_BYTES:
            self._is_oversized = True
        if size > self.size:
            size = max(size + -size % _PAGE, min(2 * self.size, size + (64 << 20)))
            if sys.platform != "win32":  # there, mapping extends the file
                self._file.truncate(size)
            self.map(size)

    def trim(self) -> None:
        """For the parent: free the pages past KEPT_BYTES in both processes. Mappings stay valid."""
        # Windows cannot shorten a mapped file, but there it is on disk and can be paged out.
        if self._is_oversized and self.size > KEPT_BYTES and sys.platform != "win32":
            try:
                self._file.truncate(KEPT_BYTES)
            finally:
                self._file.truncate(self.size)
            self._is_oversized = False

    def map(self, size: int) -> None:
        if size > self.size:
            with avoiding_standard_streams():  # a mapping has a descriptor of its own
                first_byte = ctypes.c_char.from_buffer(mmap.mmap(self._file.fileno(), size))
            self.memory, self.address, self.size = first_byte, ctypes.addressof(first_byte), size

    def unmap(self) -> None:
        self.size, self.address, self.memory = 0, 0, None
