"""What parent and worker exchange: pickled messages over pipes, and arrays in shared memory."""

from __future__ import annotations

import ctypes
import mmap
import os
import pickle
import select
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

_FIRST_READ = 1 << 12
_PAGE = 1 << 16
_WATCH_SECONDS = 50e-6  # a quick reply comes sooner than an idle CPU would wake for it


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
    if type(value) in (tuple, list):
        return type(value)(map_leaves(convert, item) for item in value)
    if type(value) is dict:
        return {map_leaves(convert, key): map_leaves(convert, item) for key, item in value.items()}
    return convert(value)


class Channel:
    """Strictly request and reply, so a read never runs into the next message."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        if sys.platform != "win32":
            self._poll = select.poll()
            self._poll.register(incoming, select.POLLIN)

    def send(self, payload: bytes) -> None:
        message = len(payload).to_bytes(8, "little") + payload
        sent = os.write(self._outgoing, message)
        while sent < len(message):
            sent += os.write(self._outgoing, memoryview(message)[sent:])

    def receive(self) -> Any:
        """The next message; EOFError if the other side is gone."""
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
            raise EOFError
        return data

    def wait(self, seconds: float) -> bool:
        """Whether `receive` has something to report within `seconds`."""
        if sys.platform != "win32":
            until = time.perf_counter() + _WATCH_SECONDS
            while time.perf_counter() < until:
                if self._poll.poll(0):
                    return True
            return bool(self._poll.poll(1000 * seconds))
        else:  # Windows cannot wait on an anonymous pipe, only peek
            import _winapi
            import msvcrt

            started = time.monotonic()
            while (waited := time.monotonic() - started) < seconds:
                try:
                    if _winapi.PeekNamedPipe(msvcrt.get_osfhandle(self._incoming))[0]:
                        return True
                except OSError:
                    return True
                time.sleep(min(waited / 10, 0.01))
            return False


class Arena:
    """Shared memory in a file with no name, so that it cannot outlive the two processes."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.size = 0
        self.address = 0
        self.memory: object = None  # whatever views it must refer to this

    def grow(self, size: int) -> None:
        """For the parent. Earlier mappings stay valid."""
        if size > self.size:
            size = max(size + -size % _PAGE, min(2 * self.size, size + (64 << 20)))
            if sys.platform != "win32":  # there, mapping extends the file
                os.ftruncate(self._descriptor, size)
            self.map(size)

    def map(self, size: int) -> None:
        if size > self.size:
            first_byte = ctypes.c_char.from_buffer(mmap.mmap(self._descriptor, size))
            self.memory, self.address, self.size = first_byte, ctypes.addressof(first_byte), size
