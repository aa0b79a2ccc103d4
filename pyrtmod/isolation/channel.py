"""Pickled messages over a pair of pipes."""

import os
import pickle
import time
from typing import Any

from pyrtmod.isolation.descriptors import Readiness, is_from_handler

_FIRST_READ = 1 << 12
_WATCH_SECONDS = 50e-6  # a quick reply comes sooner than an idle CPU would wake for it


class Disconnected(Exception):
    """The other side is gone. Unlike EOFError or OSError, no signal handler raises this."""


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
