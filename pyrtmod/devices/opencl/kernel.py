"""A built function of OpenCL C, and its launches."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_uint64, sizeof
from typing import Any

from pyrtmod.devices.opencl import api as cl
from pyrtmod.devices.opencl.program import build_program
from pyrtmod.devices.opencl.queue import Queue
from pyrtmod.errors import CallError
from pyrtmod.process.references import RepeatableReference
from pyrtmod.process.threads import os_threads

_AXES = 3
_EXTENTS = 2 * _AXES  # a launch begins with the threads of the whole and of one group
_TOO_LARGE = {
    cl.CL_OUT_OF_RESOURCES, cl.CL_INVALID_WORK_GROUP_SIZE, cl.CL_INVALID_WORK_ITEM_SIZE, cl.CL_INVALID_GLOBAL_WORK_SIZE,
}  # fmt: skip


class DeviceKernel:
    """What `Driver.build` describes. A launch takes what it may write to out of `unwritten`."""

    def __init__(
        self,
        queue: Queue,
        name: str,
        source: str,
        parameters: Sequence[str],
        written: Sequence[int],
        unwritten: set[int],
    ) -> None:
        api = queue.api
        self._queue, self._name, self._unwritten = queue, name, unwritten
        self._written = [_EXTENTS + index for index in written]
        program = build_program(queue, name, source)
        try:
            self._handle = api.create("clCreateKernel", program, name)
        finally:
            api.call("clReleaseProgram", program)  # the kernel holds it
        self._reference = RepeatableReference(queue.release, map(api.releaser("clReleaseKernel"), [self._handle]))
        limit = api.number("clGetDeviceInfo", queue.device, cl.CL_DEVICE_LOCAL_MEM_SIZE)
        if (needed := self._fact(cl.CL_KERNEL_LOCAL_MEM_SIZE)) > limit:  # some drivers would abort
            raise CallError(f"{name} needs {needed} bytes of local memory, and {queue.label} has {limit}")
        self._bind(parameters)
        self._lock = os_threads.RLock()  # arguments are set first, as the kernel's state
        self._pending: tuple[Any, ...] = ()
        self._last: tuple[Any, ...] = ()  # the launch whose arguments the kernel has
        self._epoch: object = None

    def _bind(self, parameters: Sequence[str]) -> None:
        """The native calls' arguments never change: they point to the words of a launch."""
        api, layout = self._queue.api, struct.Struct(f"{_EXTENTS}N" + "".join(f"{each}0Q" for each in parameters))
        self._pack, self._words = layout.pack_into, bytearray(layout.size)
        extents = c_size_t * _AXES
        threads, group = extents.from_buffer(self._words), extents.from_buffer(self._words, sizeof(extents))
        self._enqueue = api.function("clEnqueueNDRangeKernel").bind(
            self._queue.handle, self._handle, _AXES, None, threads, group, 0, None, None
        )
        values = (c_uint64.from_buffer(self._words, at) for at in range(2 * sizeof(extents), layout.size, 8))
        set_argument, sizes = api.function("clSetKernelArg"), [struct.calcsize(each) for each in parameters]
        self._setters = [
            (_EXTENTS + index, set_argument.bind(self._handle, index, sizes[index], byref(value)))
            for index, value in enumerate(values)
        ]

    def launch(self, words: tuple[Any, ...]) -> None:
        """Queue one run. `words` has the threads along each axis, those of one group, and the arguments."""
        queue = self._queue
        if queue.api.is_forked:
            raise cl.forked()
        queue.keep_pace()
        if self._unwritten:
            for position in self._written:
                self._unwritten.discard(words[position])
        status = self._try_launch(words)
        if status in cl.OUT_OF_MEMORY:
            queue.make_room()
            status = self._try_launch(words)
        if status in _TOO_LARGE:
            raise CallError(
                f"the launch of {self._name} is too large for {queue.label} (error {status}): it has "
                f"{words[:_AXES]} threads in groups of {words[_AXES:_EXTENTS]}, "
                f"and a group may have {self._fact(cl.CL_KERNEL_WORK_GROUP_SIZE)}"
            )
        if status:
            cl.check(f"launch of {self._name}", status)

    def _try_launch(self, words: tuple[Any, ...]) -> int:
        with self._lock:
            interrupted = self._pending  # by a signal's handler or a finalizer
            try:
                self._pending = words
                status: int = self._set_arguments(words) or self._enqueue()
                return status
            finally:
                self._pending = interrupted
                if interrupted:
                    self._set_arguments(interrupted)

    def _set_arguments(self, words: tuple[Any, ...]) -> int:
        """Those that differ from the last launch's."""
        epoch = self._queue.epoch
        last = self._last if epoch is self._epoch else ()
        if words is last:
            return 0
        self._last, self._epoch = (), epoch
        self._pack(self._words, 0, *words)
        for position, setter in self._setters:
            word = words[position]
            if not last or word != last[position] or not word:  # 0.0 equals -0.0
                status: int = setter()
                if status:
                    return status
        self._last = words
        return 0

    def _fact(self, which: int) -> int:
        return self._queue.api.number("clGetKernelWorkGroupInfo", self._handle, self._queue.device, which)
