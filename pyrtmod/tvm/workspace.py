"""Scratch memory for kernels: TVMBackendAllocWorkspace and TVMBackendFreeWorkspace.

A failing kernel frees nothing, so the call's scope owns the workspaces that are in use. A language
model takes hundreds of small ones for each token, so C enters the functions for those directly.
"""

from __future__ import annotations

from collections import deque

from pyrtmod.arrays.allocator import Block
from pyrtmod.arrays.driver import driver_for
from pyrtmod.arrays.dtypes import CPU, Device
from pyrtmod.arrays.pool import Storage
from pyrtmod.errors import CallError
from pyrtmod.process.call_state import CallScope, native_entry, thread
from pyrtmod.process.signals import uninterrupted_entry
from pyrtmod.tvm.backend_api import report
from pyrtmod.tvm.device_workspace import take_workspace
from pyrtmod.tvm.host import current_host

_SMALL_BYTES = 32 << 10  # with one size, any spare block will do
_MAX_ALIGNMENT = 4096  # the most that `alignment=` can ask
_spare: deque[Block] = deque(maxlen=32)
_NO_CALL = CallScope()  # owns those of calls that pyrtmod did not make


@uninterrupted_entry
def allocate(device_type: int, index: int, size: int) -> int:
    try:
        try:
            if _spare and device_type == CPU and size <= _SMALL_BYTES:
                block = _spare.pop()
                (thread.scope or _NO_CALL).kept[block.address] = block
                return block.address
        except IndexError:  # another thread took the last one
            pass
        except BaseException as interruption:  # no reason to give the kernel NULL
            (thread.scope or _NO_CALL).error = interruption
        address: int = _allocate_new(device_type, index, size)
        return address
    except BaseException as interruption:
        (thread.scope or _NO_CALL).error = interruption
        return 0


@uninterrupted_entry
def free(device_type: int, index: int, address: int) -> int:
    try:
        block = (thread.scope or _NO_CALL).kept.pop(address, None)
        if type(block) is Block:
            _spare.append(block)
    except BaseException as interruption:
        (thread.scope or _NO_CALL).error = interruption
    return 0


def _take(device_type: int, index: int, size: int) -> int:
    is_small = device_type == CPU and size <= _SMALL_BYTES
    block = Block(_SMALL_BYTES, _MAX_ALIGNMENT) if is_small else _from_pool(Device(device_type, index), size)
    (thread.scope or _NO_CALL).kept[block.address] = block
    return block.address


_allocate_new = native_entry(_take, report, 0)


def _from_pool(device: Device, size: int) -> Storage:
    try:
        driver = driver_for(device)
    except ValueError as error:
        raise CallError(f"the kernel wants memory on device type {device[0]}: {error}") from None
    host = current_host()
    host.last_service = object()
    return take_workspace(host.pool_on(driver), size)
