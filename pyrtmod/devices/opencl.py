"""OpenCL devices, through the system's loader. Each has one queue, which runs in order."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import json
import re
import signal
import struct
import sys
from collections.abc import Iterator, Sequence
from ctypes import byref, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from itertools import starmap
from typing import Any

from pyrtmod.arrays.dtypes import OPENCL, Device
from pyrtmod.arrays.memory import ALIGNMENT, Driver, libc
from pyrtmod.arrays.tensor import Tensor, copy_of
from pyrtmod.dso import cache
from pyrtmod.dso.search import find_library
from pyrtmod.errors import CallError, LoadError, NotFoundError
from pyrtmod.process.locks import ForkSafeLock, after_fork
from pyrtmod.process.references import Reference
from pyrtmod.process.threads import os_threads

_TYPES = {"p": c_void_p, "u": c_uint32, "q": c_uint64, "z": c_size_t}
_PARAMETERS = {
    "GetPlatformIDs": "upp", "GetDeviceIDs": "pqupp", "GetDeviceInfo": "puzpp",
    "CreateContext": "pupppp", "CreateCommandQueue": "ppqp", "Finish": "p",
    "CreateBuffer": "pqzpp", "ReleaseMemObject": "p", "EnqueueFillBuffer": "pppzzzupp",
    "EnqueueReadBuffer": "ppuzzpupp", "EnqueueCopyBuffer": "pppzzzupp",
    "CreateProgramWithSource": "puppp", "CreateProgramWithBinary": "puppppp",
    "BuildProgram": "pupppp", "GetProgramBuildInfo": "ppuzpp", "GetProgramInfo": "puzpp",
    "ReleaseProgram": "p", "CreateKernel": "ppp", "GetKernelWorkGroupInfo": "ppuzpp",
    "ReleaseKernel": "p",
}  # fmt: skip
_GPU, _ANY_DEVICE, _READ_WRITE, _COPY_HOST_PTR = 4, 0xFFFFFFFF, 1, 32
_DEVICE_TYPE, _DEVICE_LOCAL_MEMORY = 0x1000, 0x1023
_DEVICE_NAME, _DRIVER_VERSION, _DEVICE_VERSION = 0x102B, 0x102D, 0x102F
_BINARY_SIZES, _BINARIES, _BUILD_LOG = 0x1165, 0x1166, 0x1183
_KERNEL_GROUP_SIZE, _KERNEL_LOCAL_MEMORY = 0x11B0, 0x11B2
_OUT_OF_MEMORY, _TOO_LARGE = {-4, -6, -61}, {-5, -54, -55, -63}
_MAX_FOUND = 64
_SIGACTION_BYTES = 320  # room for any system's
# Released memory is free only once the device has caught up, so it must not fall far behind.
_MAX_BYTES_AHEAD, _BYTES_PER_COMMAND = 256 << 20, 4096

_lock = ForkSafeLock()


class _Api:
    """The loader's functions, and the devices of all its platforms with the GPUs first."""

    def __init__(self) -> None:
        path = find_library("OpenCL")
        if path is None:
            raise NotFoundError(
                "OpenCL is not installed: the OpenCL library was not found; install your device's "
                "driver and a loader, such as Debian's ocl-icd-libopencl1"
            )
        self.library = ctypes.CDLL(path)
        self.is_forked = False
        after_fork(lambda: setattr(self, "is_forked", True))
        self._functions = {
            name: ctypes.CFUNCTYPE(
                c_void_p if name.startswith("Create") else c_int32, *map(_TYPES.__getitem__, letters)
            )((f"cl{name}", self.library))
            for name, letters in _PARAMETERS.items()
        }
        platforms = self._handles("GetPlatformIDs")
        self.devices = [d for p in platforms for d in self._handles("GetDeviceIDs", p, _ANY_DEVICE)]
        self.devices.sort(key=lambda d: not self.number("GetDeviceInfo", d, _DEVICE_TYPE) & _GPU)
        self.drivers: dict[int, OpenCL] = {}

    def require_unforked(self) -> None:
        if self.is_forked:
            raise CallError(
                "OpenCL cannot be used in a process that was forked after its first use; "
                "start workers with the 'spawn' method"
            )

    def call(self, name: str, *arguments: Any) -> None:
        self.require_unforked()
        _check(name, self._functions[name](*arguments))

    def create(self, name: str, *arguments: Any) -> int:
        self.require_unforked()
        status = c_int32()
        handle: int = self._functions[name](*arguments, byref(status))
        _check(name, status.value)
        return handle

    def release(self, name: str, handle: int) -> None:
        if not self.is_forked:
            self._functions[name](handle)

    def info(self, name: str, *arguments: int) -> bytes:
        size = c_size_t()
        self.call(name, *arguments, 0, None, byref(size))
        answer = ctypes.create_string_buffer(size.value)
        self.call(name, *arguments, size, answer, None)
        return answer.raw

    def number(self, name: str, *arguments: int) -> int:
        return int.from_bytes(self.info(name, *arguments), "little")

    def text(self, name: str, *arguments: int) -> str:
        return self.info(name, *arguments).decode(errors="replace").strip("\0\n ")

    def _handles(self, name: str, *arguments: int) -> list[int]:
        found = (c_void_p * _MAX_FOUND)()
        self._functions[name](*arguments, _MAX_FOUND, found, byref(c_uint32()))  # fails for none
        return list(filter(None, found))


_apis: list[_Api] = []  # one, from the first use


def _check(name: str, status: int) -> None:
    if status:
        kind = MemoryError if status in _OUT_OF_MEMORY else CallError
        raise kind(f"OpenCL's cl{name} failed with error {status}")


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


def driver_of(index: int) -> OpenCL:
    with _lock.held():
        if not _apis:
            with _signals_kept():
                _apis.append(_Api())
        api = _apis[0]
        if index not in api.drivers:
            if not 0 <= index < len(api.devices):
                names = [api.text("GetDeviceInfo", device, _DEVICE_NAME) for device in api.devices]
                found = ", ".join(f"opencl:{i} ({name})" for i, name in enumerate(names))
                hint = f"there is only {found}" if found else "install your device's OpenCL driver"
                raise NotFoundError(f"there is no device opencl:{index}; {hint}")
            with _signals_kept():
                api.drivers[index] = OpenCL(api, index)
        return api.drivers[index]


class _Buffer(Reference):
    __slots__ = ("address", "size")

    def __init__(self, driver: OpenCL, address: int, size: int) -> None:
        super().__init__(driver.release, address)
        self.address, self.size = address, size


class OpenCL(Driver):
    def __init__(self, api: _Api, index: int) -> None:
        super().__init__(Device(OPENCL, index))
        self.api, self.handle = api, api.devices[index]
        self.context = api.create("CreateContext", None, 1, byref(c_void_p(self.handle)), None, None)
        self.queue = api.create("CreateCommandQueue", self.context, self.handle, 0)
        self.epoch = object()  # within one, no handle comes to stand for another buffer
        self._bytes_ahead = 0
        # A driver's threads may crash if the process ends under them.
        atexit.register(api.release, "Finish", self.queue)

    def allocate(self, size: int, alignment: int = ALIGNMENT, zeroed: bool = False) -> _Buffer:
        buffer = self._create(size, None)
        if zeroed and size:
            self._enqueue("EnqueueFillBuffer", buffer.address, b"\0", 1, 0, size)
        return buffer

    def release(self, address: int) -> None:
        self.unwritten.discard(address)
        self.api.release("ReleaseMemObject", address)

    def transfer(self, tensor: Tensor, compact: int, gather: bool) -> None:
        if tensor.byte_strides:
            raise ValueError(f"{tensor} is not compact")
        if tensor.nbytes and gather:
            wait = True
            self._enqueue("EnqueueReadBuffer", tensor.address, wait, tensor.offset, tensor.nbytes, compact)
            self._bytes_ahead = 0
        elif tensor.nbytes:
            # A write would either wait for the queue, or read `compact` after we have returned.
            source = self._create(tensor.nbytes, compact)
            self._copy(tensor, source.address, 0)

    def copy(self, target: Tensor, source: Tensor) -> None:
        if source.address == target.address and abs(source.offset - target.offset) < source.nbytes:
            source = copy_of(source)  # OpenCL refuses an overlap
        if source.nbytes:
            self._copy(target, source.address, source.offset)

    def watch(self, tensor: Tensor) -> None:
        self.unwritten.add(tensor.address)

    def synchronize(self) -> None:
        self.api.call("Finish", self.queue)
        self._bytes_ahead = 0

    def keep_pace(self, size: int = 0) -> None:
        if self._bytes_ahead > _MAX_BYTES_AHEAD:
            self.synchronize()
        self._bytes_ahead += size + _BYTES_PER_COMMAND

    def _create(self, size: int, content: int | None) -> _Buffer:
        self.keep_pace(size)
        flags = _READ_WRITE | _COPY_HOST_PTR if content else _READ_WRITE
        try:
            address = self.api.create("CreateBuffer", self.context, flags, size or 1, content)
        except MemoryError as error:
            raise MemoryError(f"cannot allocate {size} bytes on {self}: {error}") from None
        self.epoch = object()
        return _Buffer(self, address, size)

    def _copy(self, target: Tensor, source: int, offset: int) -> None:
        self.unwritten.discard(target.address)
        self._enqueue("EnqueueCopyBuffer", source, target.address, offset, target.offset, target.nbytes)

    def _enqueue(self, name: str, *arguments: Any) -> None:
        self.keep_pace()
        self.api.call(name, self.queue, *arguments, 0, None, None)  # with no events

    def build(self, name: str, source: str) -> int:
        """A program, from the cache if this device and driver have built `source` before."""
        api, facts = self.api, (_DEVICE_NAME, _DEVICE_VERSION, _DRIVER_VERSION)
        device, platform, version = (api.text("GetDeviceInfo", self.handle, f) for f in facts)
        # PoCL 3.1 miscompiles barriers in loops with breaks, as in attention kernels; 7.1 does not.
        is_old_pocl = "PoCL" in platform and re.match(r"[0-6]\.", version)
        is_at_risk = is_old_pocl and "barrier(" in source and "break;" in source
        options = "-cl-opt-disable" if is_at_risk else ""
        key = cache.digest_of([json.dumps([source, options, device, platform, version]).encode()])
        with contextlib.suppress(OSError, LoadError, CallError, ValueError, TypeError):
            digest, stored = json.loads(cache.read_record(key))
            if cache.digest_of([binary := bytes.fromhex(stored)]) == digest:  # drivers trust it
                devices, sizes = byref(c_void_p(self.handle)), byref(c_size_t(len(binary)))
                contents = devices, sizes, byref(c_char_p(binary)), None
                return self._built(name, options, api.create("CreateProgramWithBinary", self.context, 1, *contents))
        texts = byref(c_char_p(source.encode()))
        program = self._built(name, options, api.create("CreateProgramWithSource", self.context, 1, texts, None))
        with contextlib.suppress(OSError, LoadError, CallError):
            room = ctypes.create_string_buffer(api.number("GetProgramInfo", program, _BINARY_SIZES))
            rooms = ctypes.pointer(room)
            api.call("GetProgramInfo", program, _BINARIES, ctypes.sizeof(rooms), byref(rooms), None)
            cache.write_record(key, json.dumps([cache.digest_of([room.raw]), room.raw.hex()]).encode())
        return program

    def _built(self, name: str, options: str, program: int) -> int:
        try:
            self.api.call("BuildProgram", program, 0, None, options.encode(), None, None)
        except CallError as error:
            log = self.api.text("GetProgramBuildInfo", program, self.handle, _BUILD_LOG)
            self.api.release("ReleaseProgram", program)
            raise CallError(f"{self} cannot build {name}: {error}\n{log}") from None
        return program


class Kernel:
    """A function of OpenCL C, with a `struct` letter for each parameter and Q for a buffer.

    `written` has the positions of the buffers that it may write to.
    """

    def __init__(
        self, driver: OpenCL, name: str, source: str, parameters: Sequence[str], written: Sequence[int]
    ) -> None:
        api = driver.api
        self._driver, self._name, self._written = driver, name, written
        program = driver.build(name, source)
        try:
            self._handle = api.create("CreateKernel", program, name.encode())
        finally:
            api.release("ReleaseProgram", program)  # the kernel holds it
        self._reference = Reference(api.release, "ReleaseKernel", self._handle)
        limit = api.number("GetDeviceInfo", driver.handle, _DEVICE_LOCAL_MEMORY)
        if (needed := self._fact(_KERNEL_LOCAL_MEMORY)) > limit:  # some drivers would abort
            raise CallError(f"{name} needs {needed} bytes of local memory, and {driver} has {limit}")
        # The native calls' arguments never change: they point to the words of a launch.
        layout = struct.Struct("6N" + "".join(f"{letter}0Q" for letter in parameters))
        self._pack, self._words = layout.pack_into, ctypes.create_string_buffer(layout.size)
        word = [byref(self._words, start) for start in range(0, layout.size, 8)]
        pointer = c_void_p.from_param
        kernel, sizes = pointer(self._handle), map(struct.calcsize, parameters)
        self._settings = [(kernel, i, pointer(size), word[6 + i]) for i, size in enumerate(sizes)]
        self._launch = pointer(driver.queue), kernel, 3, None, word[0], word[3], 0, None, None
        self._set = ctypes.PYFUNCTYPE(c_int32)(("clSetKernelArg", api.library))
        self._enqueue = ctypes.CFUNCTYPE(c_int32)(("clEnqueueNDRangeKernel", api.library))
        self._lock = os_threads.RLock()  # arguments are set first, as the kernel's state
        self._pending: tuple[Any, ...] = ()
        self._last: object = None
        self._epoch: object = None

    def launch(self, words: tuple[Any, ...]) -> None:
        """`words` has the threads along x, y and z, the same for one group, and the arguments."""
        driver = self._driver
        if driver.api.is_forked:
            driver.api.require_unforked()
        driver.keep_pace()
        if driver.unwritten:
            driver.unwritten.difference_update(words[6 + index] for index in self._written)
        with self._lock:
            interrupted = self._pending  # by a signal's handler or a finalizer
            try:
                self._pending = words
                status = self._set_arguments(words) or self._enqueue(*self._launch)
            finally:
                self._pending = interrupted
                if interrupted:
                    self._set_arguments(interrupted)
        if status in _TOO_LARGE:
            raise CallError(
                f"the launch of {self._name} is too large for {driver} (error {status}): it has "
                f"{words[:3]} threads in groups of {words[3:6]}, "
                f"and a group may have {self._fact(_KERNEL_GROUP_SIZE)}"
            )
        if status:
            _check(f"EnqueueNDRangeKernel for {self._name}", status)

    def _set_arguments(self, words: tuple[Any, ...]) -> int:
        if words is self._last and self._driver.epoch is self._epoch:
            return 0
        self._last, self._epoch = None, self._driver.epoch
        self._pack(self._words, 0, *words)
        status: int = min(starmap(self._set, self._settings), default=0)
        self._last = None if status else words
        return status

    def _fact(self, which: int) -> int:
        return self._driver.api.number("GetKernelWorkGroupInfo", self._handle, self._driver.handle, which)
