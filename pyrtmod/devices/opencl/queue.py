"""A device's one command queue, which runs in order, and waiting for it."""

from __future__ import annotations

import atexit
import os
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_int32, c_size_t, sizeof
from typing import Any

from pyrtmod.arrays.allocator import release_idle
from pyrtmod.devices.opencl.api import CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, Api, check

# Released memory is free only once the device has caught up, so it must not fall far behind.
MAX_BYTES_AHEAD, BYTES_PER_COMMAND = 256 << 20, 4096
_SPIN_SECONDS = 0.001  # below this, the shortest sleep would be much of the wait
_OVERSLEEP, _MAX_SLEEP_SECONDS = 1 / 32, 0.002  # a wait ends late by at most this share of itself
_yield_processor = getattr(os, "sched_yield", lambda: time.sleep(0))


class Queue:
    """The context and command queue of the device `label`."""

    def __init__(self, api: Api, device: int, label: str) -> None:
        self.api, self.device, self.label = api, device, label
        self.context = api.create("clCreateContext", None, 1, byref(c_size_t(device)), None, None)
        self.handle = api.create("clCreateCommandQueue", self.context, device, 0)
        self.epoch = object()  # within one, no handle comes to stand for another buffer
        self.bytes_ahead = 0
        atexit.register(self._wait_at_exit)

    def enqueue(self, name: str, *arguments: Any) -> None:
        """Give the command `name`, which takes the queue first and its events last."""
        self.keep_pace()
        self.with_room(self.api.call, name, self.handle, *arguments, 0, None, None)

    def with_room(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Call `action`, and once more without the idle memory if it finds no room.

        Any command may find none, since drivers allocate a buffer as late as its first use.
        """
        try:
            return action(*arguments)
        except MemoryError:
            self.make_room()
        return action(*arguments)

    def make_room(self) -> None:
        release_idle()
        self.wait()

    def keep_pace(self, size: int = 0) -> None:
        """Count a command that holds `size` bytes, after waiting if too many are ahead of the device."""
        if self.bytes_ahead > MAX_BYTES_AHEAD:
            self.wait()
        self.bytes_ahead += size + BYTES_PER_COMMAND

    def wait(self) -> None:
        """Until the work so far is done."""
        self.run("clEnqueueMarkerWithWaitList")

    def run(self, name: str, *arguments: Any) -> None:
        """Give a command as `enqueue` does, and wait for it. This polls, since clFinish would hold back Ctrl-C."""
        api, event = self.api, c_size_t()
        try:
            api.call(name, self.handle, *arguments, 0, None, byref(event))
            api.call("clFlush", self.handle)
            self._await(event.value)
        finally:
            if event:
                api.call("clReleaseEvent", event.value)
        self.bytes_ahead = 0

    def release(self, once: Iterator[object]) -> bool:
        """Make the release that `once` holds, and say whether that was now. A forked child makes none."""
        return not self.api.is_forked and next(once, None) is not None

    def _await(self, event: int) -> None:
        state, start = c_int32(), time.perf_counter()
        question = event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), byref(state), None
        while True:
            self.api.call("clGetEventInfo", *question)
            if state.value <= CL_COMPLETE:
                check(f"work on {self.label}", state.value)
                return
            waited = time.perf_counter() - start
            if waited > _SPIN_SECONDS:
                time.sleep(min(waited * _OVERSLEEP, _MAX_SLEEP_SECONDS))
            else:
                _yield_processor()  # a driver's thread may be waiting for this very one

    def _wait_at_exit(self) -> None:
        """A driver's threads may crash if the process ends under them."""
        if not self.api.is_forked:
            self.wait()
