"""What parent and worker exchange: pickled messages over pipes, and arrays in shared memory."""

from __future__ import annotations

import ctypes
import mmap
import os
import pickle
import sys
import time
from collections.abc import Callable
from io import FileIO
from typing import Any, NamedTuple

from pyrtmod.isolation.descriptors import Readiness, avoiding_standard_streams, is_from_handler

KEPT_BYTES = 128 << 20  # of shared memory between calls, since fresh pages are slow to fill
_FIRST_READ = 1 << 12
_PAGE = 1 << 16
_WATCH_SECONDS = 50e-6  # a quick reply comes sooner than an idle CPU would wake for it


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
        data = self._read(_FIRST_READ)
        while len(data) < 8:
            data += self._read(_FIRST_READ)
        parts, missing = [data[8:]], int.from_bytes(data[:8], "little") + 8 - len(data)
        while missing > 0:
            parts.append(self._read(min(missing, 1 << 20)))
            missing -= len(parts[-1])
        return pickle.loads(b"".join(parts))

    def _read(self, size: int) -> bytes:
        data = os.read(self._incoming, size)
        if not data:
            raise Disconnected
        return data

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
