"""The C functions that TVM's generated code expects of its host, written in Python.

A library takes service X either as an undefined symbol X or through a pointer slot named __X.
Most libraries need few, so each service's file is imported when a library asks for it.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from ctypes import c_char_p, c_float, c_int, c_uint16, c_uint64, c_void_p

from pyrtmod.catalog import imported
from pyrtmod.errors import CallError
from pyrtmod.process.c_api import immortalize
from pyrtmod.process.call_state import native_entry, thread
from pyrtmod.process.signals import is_interruption
from pyrtmod.tvm.conventions import exception_for, text_of
from pyrtmod.tvm.host import current_host, tell_tvm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from pyrtmod.dso.mappings import LibraryReference


def report(error: BaseException) -> None:
    """Carry what a service raised to whoever called the library."""
    current_host().report(error)


def entry_point(
    signature: Any,
    function: Callable[..., Any],
    on_failure: int | None = -1,
    report: Callable[[BaseException], None] = report,
) -> int:
    """The address of a C function that runs `function` and reports what it raises."""
    return _address_of_thunk(signature(native_entry(function, report, on_failure)))


def _address_of_thunk(thunk: Any) -> int:
    immortalize(thunk)
    return ctypes.c_size_t.from_buffer(thunk).value


def stop_if_interrupted() -> None:
    """A signal's handler that raised during this call ends it at the next service that may fail."""
    error = thread.scope.error if thread.scope else None
    if error is not None and is_interruption(error):
        raise error


def _set_reason(error: BaseException) -> None:
    """Say why the call is about to fail. It may have no scope, so an interrupt travels this way too."""
    if thread.reported is None or not is_interruption(thread.reported):
        thread.reported = error


def _set_last_error(message: bytes) -> None:
    _set_reason(CallError(text_of(message)))


def _set_error(kind: bytes, message: bytes) -> None:
    error = exception_for(text_of(kind), text_of(message))
    _set_reason(error)
    tell_tvm(error)


def _set_error_from_parts(kind: bytes, parts: int, count: int) -> None:
    texts = (c_char_p * count).from_address(parts) if count else ()
    _set_error(kind, b"".join(filter(None, texts)))


def _float_to_half(value: float) -> int:
    try:
        return int.from_bytes(struct.pack("<e", value), "little")
    except OverflowError:
        return 0xFC00 if value < 0 else 0x7C00


def _half_to_float(bits: int) -> float:
    return float(struct.unpack("<e", bits.to_bytes(2, "little"))[0])


def _status(function: str | Callable[..., Any], *parameters: Any) -> tuple[Any, ...]:
    return function, -1, c_int, *parameters


_P = c_void_p
_UNWRAPPED = object()  # the function is safe for C to enter as it is
# Name: the function, its result on failure, its result type and its parameter types.
_REPORTERS: dict[str, tuple[Any, ...]] = {
    "TVMAPISetLastError": (_set_last_error, None, None, c_char_p),
    "TVMFFIErrorSetRaisedFromCStr": (_set_error, None, None, c_char_p, c_char_p),
    "TVMFFIErrorSetRaisedFromCStrParts": (_set_error_from_parts, None, None, c_char_p, _P, c_int),
}
_SERVICES = _REPORTERS | {
    "TVMBackendAllocWorkspace": ("pyrtmod.tvm.workspace:allocate", _UNWRAPPED, _P, c_int, c_int, c_uint64),
    "TVMBackendFreeWorkspace": ("pyrtmod.tvm.workspace:free", _UNWRAPPED, c_int, c_int, c_int, _P),
    "TVMBackendParallelLaunch": _status("pyrtmod.tvm.thread_pool:launch", _P, _P, c_int),
    "TVMBackendParallelBarrier": _status("pyrtmod.tvm.thread_pool:barrier", c_int, _P),
    "TVMBackendGetFuncFromEnv": _status("pyrtmod.tvm.callbacks:look_up", _P, c_char_p, _P),
    "TVMFFIEnvModLookupFromImports": _status("pyrtmod.tvm.callbacks:look_up", _P, c_char_p, _P),
    "TVMFFIHandleInitOnce": _status("pyrtmod.tvm.callbacks:initialize_once", _P, _P),
    "TVMFFIFunctionCall": _status("pyrtmod.tvm.callbacks:call_ffi", _P, _P, c_int, _P),
    "TVMFuncCall": _status("pyrtmod.tvm.callbacks:call_packed", _P, _P, _P, c_int, _P, _P),
    "TVMBackendAnyListSetPackedArg": _status("pyrtmod.tvm.any_list:set_packed_arg", _P, c_int, _P, c_int),
    "TVMBackendAnyListMoveFromPackedReturn": _status(
        "pyrtmod.tvm.any_list:move_from_packed_return", _P, c_int, _P, c_int
    ),
    "TVMBackendAnyListResetItem": _status("pyrtmod.tvm.any_list:reset_item", _P, c_int),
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
    entry, on_failure, *signature = _SERVICES[name]
    function, prototype = imported(entry), ctypes.CFUNCTYPE(*signature)
    if on_failure is _UNWRAPPED:
        return _address_of_thunk(prototype(function))
    return entry_point(prototype, function, on_failure, _set_reason if name in _REPORTERS else report)


def slots_among(exports: Iterable[str]) -> list[str]:
    """The services that a library wants through pointer slots."""
    return [name[2:] for name in exports if name.startswith("__") and name[2:] in _SERVICES]


def calls_back(services: Iterable[str]) -> bool:
    """Whether a library that uses these services runs Python in a call that succeeds."""
    return any(name not in _REPORTERS for name in services)


def fill_slots(reference: LibraryReference, services: Iterable[str]) -> None:
    for name in services:
        address = reference.find_symbol("__" + name)
        slot = c_void_p.from_address(address) if address else None
        if slot is not None and not slot.value:  # otherwise another runtime loaded it first
            slot.value = address_of(name)
