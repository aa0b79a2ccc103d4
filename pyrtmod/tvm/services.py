"""The C functions that TVM's generated code expects of its host, written in Python.

A library takes service X either as an undefined symbol X or through a pointer slot named __X.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from ctypes import c_char_p, c_float, c_int, c_uint16, c_uint64, c_void_p

from pyrtmod.arrays.dtypes import CPU, Device
from pyrtmod.arrays.memory import driver_for
from pyrtmod.errors import CallError
from pyrtmod.guards import ForkSafeLock, thread
from pyrtmod.guards.scopes import deliver_signals
from pyrtmod.tvm import callbacks, pool
from pyrtmod.tvm.callbacks import current_host
from pyrtmod.tvm.codec import tell_tvm
from pyrtmod.tvm.failures import exception_for, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from pyrtmod.dso.images import LibraryClaim

_unscoped_workspaces: dict[Any, Any] = {}
_init_lock = ForkSafeLock()


def _set_last_error(message: bytes) -> None:
    thread.reported = CallError(text_of(message))


def _set_error(kind: bytes, message: bytes) -> None:
    thread.reported = error = exception_for(text_of(kind), text_of(message))
    tell_tvm(error)


def _set_error_from_parts(kind: bytes, parts: int, count: int) -> None:
    texts = (c_char_p * count).from_address(parts) if count else ()
    _set_error(kind, b"".join(filter(None, texts)))


def _workspaces() -> dict[Any, Any]:
    # A failing kernel frees nothing, so the call's scope owns its workspaces.
    return thread.scope.kept if thread.scope else _unscoped_workspaces


def _allocate_workspace(device: int, index: int, size: int, code: int, bits: int) -> int:
    host = current_host()
    try:
        pool = host.pool if device == CPU else host.pool_on(driver_for(Device(device, index)))
    except ValueError as error:
        raise CallError(f"the kernel wants memory on device type {device}: {error}") from None
    block, host.last_service = pool.take(size), object()
    _workspaces()[block.address] = block
    return block.address


def _free_workspace(device: int, index: int, address: int) -> None:
    _workspaces().pop(address, None)


def _launch(task: int, closure: int, count: int) -> None:
    deliver_signals()  # Ctrl-C stops a kernel at its next region
    pool.launch(current_host(), task, closure, count)


def _initialize_once(address: int, initialize: int) -> int:
    handle = c_void_p.from_address(address)
    if not handle:
        with _init_lock.held():
            if not handle:
                created = c_void_p()
                status: int = ctypes.CFUNCTYPE(c_int)(initialize)(ctypes.byref(created))
                if status:
                    return status
                handle.value = created.value
    return 0


def _float_to_half(value: float) -> int:
    try:
        return int.from_bytes(struct.pack("<e", value), "little")
    except OverflowError:
        return 0xFC00 if value < 0 else 0x7C00


def _half_to_float(bits: int) -> float:
    return float(struct.unpack("<e", bits.to_bytes(2, "little"))[0])


def _status(function: Callable[..., Any], *parameters: Any) -> tuple[Any, ...]:
    return function, -1, c_int, *parameters


_P = c_void_p
# Name: the function, its result on failure, its result type and its parameter types.
_REPORTERS: dict[str, tuple[Any, ...]] = {
    "TVMAPISetLastError": (_set_last_error, None, None, c_char_p),
    "TVMFFIErrorSetRaisedFromCStr": (_set_error, None, None, c_char_p, c_char_p),
    "TVMFFIErrorSetRaisedFromCStrParts": (_set_error_from_parts, None, None, c_char_p, _P, c_int),
}
_SERVICES = _REPORTERS | {
    "TVMBackendAllocWorkspace": (_allocate_workspace, 0, _P, c_int, c_int, c_uint64, c_int, c_int),
    "TVMBackendFreeWorkspace": _status(_free_workspace, c_int, c_int, _P),
    "TVMBackendParallelLaunch": _status(_launch, _P, _P, c_int),
    "TVMBackendParallelBarrier": _status(lambda task, group: pool.barrier(group), c_int, _P),
    "TVMBackendGetFuncFromEnv": _status(callbacks.look_up, _P, c_char_p, _P),
    "TVMFFIEnvModLookupFromImports": _status(callbacks.look_up, _P, c_char_p, _P),
    "TVMFFIHandleInitOnce": _status(_initialize_once, _P, _P),
    "TVMFFIFunctionCall": _status(callbacks.call_ffi, _P, _P, c_int, _P),
    "TVMFuncCall": _status(callbacks.call_packed, _P, _P, _P, c_int, _P, _P),
    # A system library announces its functions as it loads; they are found by name anyway.
    "TVMBackendRegisterSystemLibSymbol": _status(lambda name, address: 0, _P, _P),
    # TVM before 0.11 leaves float16 conversion to the host.
    "__gnu_f2h_ieee": (_float_to_half, 0, c_uint16, c_float),
    "__gnu_h2f_ieee": (_half_to_float, 0, c_float, c_uint16),
}


def is_service(name: str) -> bool:
    return name in _SERVICES


@functools.cache
def address_of(name: str) -> int:
    function, on_failure, *signature = _SERVICES[name]
    return callbacks.entry_point(ctypes.CFUNCTYPE(*signature), function, on_failure)


def slots_among(exports: Iterable[str]) -> list[str]:
    """The services that a library wants through pointer slots."""
    return [name[2:] for name in exports if name.startswith("__") and name[2:] in _SERVICES]


def calls_back(services: Iterable[str]) -> bool:
    """Whether a library that uses these services runs Python in a call that succeeds."""
    return any(name not in _REPORTERS for name in services)


def fill_slots(claim: LibraryClaim, services: Iterable[str]) -> None:
    for name in services:
        address = claim.find_symbol("__" + name)
        slot = c_void_p.from_address(address) if address else None
        if slot is not None and not slot.value:  # otherwise another runtime loaded it first
            slot.value = address_of(name)
