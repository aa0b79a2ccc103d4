"""The `Driver` of an OpenCL device: its buffers, and finding it by number."""

from __future__ import annotations

import contextlib
import ctypes
import signal
import sys
from collections.abc import Iterator, Sequence
from ctypes import c_void_p
from typing import TYPE_CHECKING

from pyrtmod.arrays.allocator import ALIGNMENT, Allocation, libc
from pyrtmod.arrays.buffers import bytes_at
from pyrtmod.arrays.driver import Driver
from pyrtmod.arrays.dtypes import OPENCL, Device
from pyrtmod.devices.opencl import api as cl
from pyrtmod.devices.opencl.kernel import DeviceKernel
from pyrtmod.devices.opencl.queue import Queue
from pyrtmod.errors import NotFoundError
from pyrtmod.process.locks import ForkSafeLock

if TYPE_CHECKING:
    from pyrtmod.arrays.driver import Launch

_NOT_BLOCKING, _BLOCKING = 0, 1
_MAX_RELAYED_BYTES = 256 << 10
_SIGACTION_BYTES = 320  # room for any system's

_lock = ForkSafeLock()
_api: cl.Api | None = None  # from the first use
_drivers: dict[int, OpenCL] = {}


def driver_of(index: int) -> OpenCL:
    """The driver of `opencl:index`. Raises NotFoundError."""
    global _api
    with _lock.held():
        if index not in _drivers:
            with _signals_kept():
                _api = _api or cl.Api()
                _drivers[index] = OpenCL(_api, index)
        return _drivers[index]


@contextlib.contextmanager
def _signals_kept() -> Iterator[None]:
    """PoCL's compiler takes over Ctrl-C and more as it starts. Only faults are a driver's own."""
    saved = {}
    if sys.platform != "win32":
        for number in set(range(1, 32)) - {signal.SIGFPE, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL}:
            saved[number] = action = ctypes.create_string_buffer(_SIGACTION_BYTES)
            libc.sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in saved.items():
            libc.sigaction(number, action, None)


class OpenCL(Driver):
    """An address is a cl_mem."""

    def __init__(self, api: cl.Api, index: int) -> None:
        super().__init__(Device(OPENCL, index))
        if not 0 <= index < len(api.devices):
            names = [api.text("clGetDeviceInfo", device, cl.CL_DEVICE_NAME) for device in api.devices]
            found = ", ".join(f"opencl:{i} ({name})" for i, name in enumerate(names))
            hint = f"there is only {found}" if found else "install your device's OpenCL driver"
            raise NotFoundError(f"there is no device {self}; {hint}")
        self.queue = Queue(api, api.devices[index], str(self))
        self._relays: dict[int, bytearray] = {}  # where reads in progress go
        self._release_buffer = api.releaser("clReleaseMemObject")
        self._free_bytes = api.number("clGetDeviceInfo", self.queue.device, cl.CL_DEVICE_GLOBAL_MEM_SIZE)

    def allocate(self, size: int, alignment: int = ALIGNMENT, zeroed: bool = False) -> Allocation:
        buffer = self._create(size, None)
        if zeroed and size:
            self.queue.enqueue("clEnqueueFillBuffer", buffer.address, b"\0", 1, 0, size)
        return buffer

    def read(self, address: int, offset: int, target: int, size: int) -> None:
        # After Ctrl-C the device must not go on to write to `target`, which may be freed.
        queue = self.queue
        if size > _MAX_RELAYED_BYTES:
            queue.wait()
            queue.enqueue("clEnqueueReadBuffer", address, _BLOCKING, offset, size, c_void_p(target))
            return
        # Two round trips would cost more than a copy. An interrupted read keeps its relay for good.
        relay = bytearray(size)
        self._relays[id(relay)] = relay
        queue.with_room(queue.run, "clEnqueueReadBuffer", address, _NOT_BLOCKING, offset, size, relay)
        del self._relays[id(relay)]
        bytes_at(target, size)[:] = relay

    def write(self, address: int, offset: int, source: int, size: int) -> None:
        # clEnqueueWriteBuffer would either wait for the queue, or read `source` after we have returned.
        uploaded = self._create(size, c_void_p(source))
        self.copy(address, offset, uploaded.address, 0, size)

    def copy(self, target: int, target_offset: int, source: int, source_offset: int, size: int) -> None:
        self.unwritten.discard(target)
        self.queue.enqueue("clEnqueueCopyBuffer", source, target, source_offset, target_offset, size)

    def watch(self, address: int) -> None:
        self.unwritten.add(address)

    def synchronize(self) -> None:
        self.queue.wait()

    def build(self, name: str, source: str, parameters: Sequence[str], written: Sequence[int]) -> Launch:
        return DeviceKernel(self.queue, name, source, parameters, written, self.unwritten).launch

    def _create(self, size: int, content: c_void_p | None) -> Allocation:
        queue, flags = self.queue, cl.CL_MEM_READ_WRITE | (cl.CL_MEM_COPY_HOST_PTR if content else 0)
        if size > self._free_bytes:  # the driver may only say so when it is too late to try again
            queue.make_room()
        queue.keep_pace(size)
        try:
            address = queue.with_room(queue.api.create, "clCreateBuffer", queue.context, flags, size or 1, content)
        except MemoryError as error:
            raise MemoryError(f"cannot allocate {size} bytes on {self}: {error}") from None
        buffer = Allocation(self._release, map(self._release_buffer, [address]), address, size)
        buffer.address, buffer.size = address, size
        self._free_bytes -= size
        queue.epoch = object()
        return buffer

    def _release(self, once: Iterator[object], address: int, size: int) -> None:
        self.unwritten.discard(address)
        if self.queue.release(once):
            self._free_bytes += size
