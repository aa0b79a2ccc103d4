"""Build OpenCL C for a device, or take what it built before from the cache."""

from __future__ import annotations

import contextlib
import ctypes
import json
import re
from ctypes import byref, c_char_p, c_size_t

from pyrtmod.devices.opencl import api as cl
from pyrtmod.devices.opencl.queue import Queue
from pyrtmod.dso import cache
from pyrtmod.errors import CallError, LoadError


def build_program(queue: Queue, name: str, source: str) -> int:
    """A cl_program that the caller releases. Raises CallError, with the driver's log."""
    facts = cl.CL_DEVICE_NAME, cl.CL_DEVICE_VERSION, cl.CL_DRIVER_VERSION
    device, platform, version = (queue.api.text("clGetDeviceInfo", queue.device, fact) for fact in facts)
    options = options_for(source, platform, version)
    key = cache.digest_of([json.dumps([source, options, device, platform, version]).encode()])
    with contextlib.suppress(OSError, LoadError, CallError, ValueError, TypeError):
        return _built(queue, name, options, _from_cache(queue, key))
    texts = byref(c_char_p(source.encode()))
    program = _built(queue, name, options, queue.api.create("clCreateProgramWithSource", queue.context, 1, texts, None))
    with contextlib.suppress(OSError, LoadError, CallError):
        _store(queue, key, program)
    return program


def options_for(source: str, device_version: str, driver_version: str) -> str:
    """PoCL 3.1 miscompiles barriers in loops with breaks, as in attention kernels; 7.1 does not."""
    is_old_pocl = "pocl" in device_version.lower() and re.match(r"[0-6]\.", driver_version)
    return "-cl-opt-disable" if is_old_pocl and "barrier(" in source and "break;" in source else ""


def _from_cache(queue: Queue, key: str) -> int:
    digest, stored = json.loads(cache.read_record(key))
    binary = bytes.fromhex(stored)
    if cache.digest_of([binary]) != digest:  # drivers trust what they are given
        raise ValueError("the cached program is damaged")
    devices, lengths, binaries = byref(c_size_t(queue.device)), byref(c_size_t(len(binary))), byref(c_char_p(binary))
    return queue.api.create("clCreateProgramWithBinary", queue.context, 1, devices, lengths, binaries, None)


def _store(queue: Queue, key: str, program: int) -> None:
    room = ctypes.create_string_buffer(queue.api.number("clGetProgramInfo", program, cl.CL_PROGRAM_BINARY_SIZES))
    rooms = (c_size_t * 1)(ctypes.addressof(room))
    queue.api.call("clGetProgramInfo", program, cl.CL_PROGRAM_BINARIES, ctypes.sizeof(rooms), rooms, None)
    cache.write_record(key, json.dumps([cache.digest_of([room.raw]), room.raw.hex()]).encode())


def _built(queue: Queue, name: str, options: str, program: int) -> int:
    try:
        queue.api.call("clBuildProgram", program, 0, None, options, None, None)
    except CallError as error:
        log = queue.api.text("clGetProgramBuildInfo", program, queue.device, cl.CL_PROGRAM_BUILD_LOG)
        queue.api.call("clReleaseProgram", program)
        raise CallError(f"{queue.label} cannot build {name}: {error}\n{log}") from None
    return program
