"""The part of OpenCL's C interface that is used here, and the loaded library behind it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import byref, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any

from pyrtmod.errors import CallError, LoadError, NotFoundError
from pyrtmod.load.entry import load_module
from pyrtmod.process.locks import after_fork

LIBRARY = "OpenCL"
# Handles are pointers in CL/cl.h. Here they are integers, since a tensor keeps one as its address.
_PROTOTYPES = """
typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_bitfield;
typedef uintptr_t cl_platform_id, cl_device_id, cl_context, cl_command_queue, cl_event, cl_mem, cl_program, cl_kernel;

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id *platforms, cl_uint *found);
cl_int clGetDeviceIDs(cl_platform_id, cl_bitfield type, cl_uint room, cl_device_id *devices, cl_uint *found);
cl_int clGetDeviceInfo(cl_device_id, cl_uint what, size_t room, void *value, size_t *needed);
cl_context clCreateContext(
    const intptr_t *properties, cl_uint count, const cl_device_id *devices, void *notify, void *data, cl_int *status);

cl_command_queue clCreateCommandQueue(cl_context, cl_device_id, cl_bitfield properties, cl_int *status);
cl_int clEnqueueMarkerWithWaitList(cl_command_queue, cl_uint waits, const cl_event *after, cl_event *event);
cl_int clFlush(cl_command_queue);
cl_int clGetEventInfo(cl_event, cl_uint what, size_t room, void *value, size_t *needed);
cl_int clReleaseEvent(cl_event);

cl_mem clCreateBuffer(cl_context, cl_bitfield flags, size_t size, void *content, cl_int *status);
cl_int clReleaseMemObject(cl_mem);
cl_int clEnqueueFillBuffer(
    cl_command_queue, cl_mem, const void *pattern, size_t pattern_size, size_t offset, size_t size,
    cl_uint waits, const cl_event *after, cl_event *event);
cl_int clEnqueueReadBuffer(
    cl_command_queue, cl_mem, cl_uint blocking, size_t offset, size_t size, void *target,
    cl_uint waits, const cl_event *after, cl_event *event);
cl_int clEnqueueCopyBuffer(
    cl_command_queue, cl_mem source, cl_mem target, size_t source_offset, size_t target_offset, size_t size,
    cl_uint waits, const cl_event *after, cl_event *event);

cl_program clCreateProgramWithSource(
    cl_context, cl_uint count, const void *texts, const size_t *lengths, cl_int *status);
cl_program clCreateProgramWithBinary(
    cl_context, cl_uint count, const cl_device_id *devices, const size_t *lengths, const void *binaries,
    cl_int *statuses, cl_int *status);
cl_int clBuildProgram(
    cl_program, cl_uint count, const cl_device_id *devices, const char *options, void *notify, void *data);
cl_int clGetProgramBuildInfo(cl_program, cl_device_id, cl_uint what, size_t room, void *value, size_t *needed);
cl_int clGetProgramInfo(cl_program, cl_uint what, size_t room, void *value, size_t *needed);
cl_int clReleaseProgram(cl_program);

cl_kernel clCreateKernel(cl_program, const char *name, cl_int *status);
cl_int clGetKernelWorkGroupInfo(cl_kernel, cl_device_id, cl_uint what, size_t room, void *value, size_t *needed);
cl_int clSetKernelArg(cl_kernel, cl_uint index, size_t size, const void *value);
cl_int clEnqueueNDRangeKernel(
    cl_command_queue, cl_kernel, cl_uint axes, const size_t *offsets, const size_t *threads, const size_t *group,
    cl_uint waits, const cl_event *after, cl_event *event);
cl_int clReleaseKernel(cl_kernel);
"""

CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ALL = 4, 0xFFFFFFFF
CL_MEM_READ_WRITE, CL_MEM_COPY_HOST_PTR = 1, 32
CL_COMPLETE = 0

CL_DEVICE_TYPE = 0x1000
CL_DEVICE_GLOBAL_MEM_SIZE = 0x101F
CL_DEVICE_LOCAL_MEM_SIZE = 0x1023
CL_DEVICE_NAME = 0x102B
CL_DRIVER_VERSION = 0x102D
CL_DEVICE_VERSION = 0x102F
CL_PROGRAM_BINARY_SIZES = 0x1165
CL_PROGRAM_BINARIES = 0x1166
CL_PROGRAM_BUILD_LOG = 0x1183
CL_KERNEL_WORK_GROUP_SIZE = 0x11B0
CL_KERNEL_LOCAL_MEM_SIZE = 0x11B2
CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3

CL_MEM_OBJECT_ALLOCATION_FAILURE = -4
CL_OUT_OF_RESOURCES = -5
CL_OUT_OF_HOST_MEMORY = -6
CL_INVALID_WORK_GROUP_SIZE = -54
CL_INVALID_WORK_ITEM_SIZE = -55
CL_INVALID_BUFFER_SIZE = -61
CL_INVALID_GLOBAL_WORK_SIZE = -63
OUT_OF_MEMORY = {CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_INVALID_BUFFER_SIZE}

_MAX_FOUND = 64


def check(what: str, status: int) -> None:
    """Raise MemoryError or CallError for any status but success."""
    if status:
        kind = MemoryError if status in OUT_OF_MEMORY else CallError
        raise kind(f"OpenCL's {what} failed with error {status}")


class Api:
    """The loader's functions, and the devices of all its platforms with the GPUs first."""

    def __init__(self) -> None:
        try:
            self._module: Any = load_module(LIBRARY)
        except LoadError as error:
            if error.problems[0].kind != "not-found":
                raise
            raise NotFoundError(
                "OpenCL is not installed: the OpenCL library was not found; install your device's "
                "driver and a loader, such as Debian's ocl-icd-libopencl1"
            ) from None
        self._module.define(_PROTOTYPES)
        self._functions: dict[str, Any] = {}
        self.is_forked = False
        after_fork(lambda: setattr(self, "is_forked", True))
        self.devices = [
            device
            for platform in self._handles("clGetPlatformIDs")
            for device in self._handles("clGetDeviceIDs", platform, CL_DEVICE_TYPE_ALL)
        ]
        self.devices.sort(key=lambda d: not self.number("clGetDeviceInfo", d, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU)

    def function(self, name: str) -> Any:
        """Raises CallError in a forked child, where the driver's threads are gone."""
        if self.is_forked:
            raise forked()
        return self._functions.get(name) or self._functions.setdefault(name, self._module[name])

    def releaser(self, name: str) -> Callable[[int], object]:
        """A clRelease function with no Python in it, so that no signal can cut it short."""
        return ctypes.CFUNCTYPE(c_int32, c_void_p)(self._module.library.get_symbol(name))

    def call(self, name: str, *arguments: Any) -> None:
        check(name, self.function(name)(*arguments))

    def create(self, name: str, *arguments: Any) -> int:
        """Call a function that returns a handle, and gives its status through its last parameter."""
        status = c_int32()
        handle: int = self.function(name)(*arguments, byref(status))
        check(name, status.value)
        return handle

    def number(self, name: str, *arguments: int) -> int:
        """The answer of a clGet...Info function."""
        return int.from_bytes(self._info(name, *arguments), "little")

    def text(self, name: str, *arguments: int) -> str:
        """The answer of a clGet...Info function."""
        return self._info(name, *arguments).decode(errors="replace").strip("\0\n ")

    def _info(self, name: str, *arguments: int) -> bytes:
        size = c_size_t()
        self.call(name, *arguments, 0, None, byref(size))
        answer = ctypes.create_string_buffer(size.value)
        self.call(name, *arguments, size.value, answer, None)
        return answer.raw

    def _handles(self, name: str, *arguments: int) -> list[int]:
        found = (c_size_t * _MAX_FOUND)()
        self.function(name)(*arguments, _MAX_FOUND, found, byref(c_uint32()))  # it fails if there is none
        return list(filter(None, found))


def forked() -> CallError:
    return CallError(
        "OpenCL cannot be used in a process that was forked after its first use; start workers with the 'spawn' method"
    )
