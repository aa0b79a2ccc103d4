"""The C functions that TVM's generated code expects of its host, written in Python.

A library takes service X either as an undefined symbol X or through a pointer slot named __X.
One of them calls a function by name, which is how a library calls back into Python.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from ctypes import c_char_p, c_float, c_int, c_uint16, c_uint64, c_void_p

from pyrtmod import registry
from pyrtmod.binary import decode_name
from pyrtmod.errors import CallError, NotFoundError, did_you_mean
from pyrtmod.module import find_in
from pyrtmod.process.c_api import immortalize
from pyrtmod.process.call_state import thread
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.process.signals import is_interruption
from pyrtmod.tvm import any_list, thread_pool, workspace
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.callbacks import SafeCall, address_of_thunk, entry_point, report, serve, serve_ffi, stop_if_interrupted
from pyrtmod.tvm.conventions import exception_for, text_of
from pyrtmod.tvm.host import current_caller, current_host, tell_tvm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from pyrtmod.dso.mappings import LibraryReference

_NEVER_FREED = (1 << 32) + (1 << 30)  # reference counts
# A library keeps a handle while it is mapped, so handles are per name and last for ever.
_handles: dict[str, ctypes.Array[ctypes.c_int64]] = {}
_names: dict[int, str] = {}
immortalize(_handles)
_init_lock = ForkSafeLock()


def _find_callee(name: str) -> Callable[..., Any]:
    """As in TVM: the calling module's imports first, then the registry."""
    function = find_in(current_host().imports, name) or registry.get_global_func(name, True)
    if function is None:
        raise NotFoundError(
            f"the library calls {name!r}, which is in none of its imports and not registered; "
            f"add it with register_func{did_you_mean(name, registry.registered_names())}"
        )
    return function


def _look_up(module: int, raw_name: bytes, out: int) -> int:
    name = decode_name(raw_name)
    if not isinstance(thread.scope, any_list.AnyListScope):  # whose model finds its own
        _find_callee(name)
    # Laid out as a tvm-ffi function object, in case TVM's runtime takes over this library.
    fresh = (ctypes.c_int64 * 5)(_NEVER_FREED, codes.FUNCTION, 0, _CALL_BY_NAME, 0)
    handle = ctypes.addressof(_handles.setdefault(name, fresh))
    _names[handle] = name
    c_void_p.from_address(out).value = handle
    return 0


def _call_ffi(handle: int, *call: int) -> int:
    if handle in _names:
        # A device's launch has no time for a search or for decoding.
        name, scope = _names[handle], thread.scope
        if launch := current_host().launches.get(name):
            launch(call[0], call[1])
        elif not (isinstance(scope, any_list.AnyListScope) and scope.call_by_name(name, *call)):
            serve_ffi(_find_callee(name), current_caller("ffi"), *call)
        return 0
    safe_call = c_void_p.from_address(handle + codes.OBJECT_HEADER).value
    status: int = SafeCall(safe_call or 0)(handle, *call)
    return status


def _call_packed(handle: int, words: int, kinds: int, count: int, result: int, result_kind: int) -> int:
    caller = current_caller("packed")
    convention = caller[0].convention
    values = [
        (convention.incoming(c_int.from_address(kinds + 4 * i).value), ctypes.c_int64.from_address(words + 8 * i).value)
        for i in range(count)
    ]
    code, word = serve(_find_callee(_names[handle]), values, caller)
    ctypes.c_int64.from_address(result).value = word
    c_int.from_address(result_kind).value = convention.outgoing(code)
    return 0


_CALL_BY_NAME = entry_point(SafeCall, _call_ffi)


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


def _launch(task: int, closure: int, count: int) -> int:
    stop_if_interrupted()
    thread_pool.launch(current_host(), task, closure, count)
    return 0


def _barrier(task_id: int, group: int) -> int:
    thread_pool.barrier(task_id, group)
    return 0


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
_UNWRAPPED = object()  # the function is safe for C to enter as it is
# Name: the function, its result on failure, its result type and its parameter types.
_REPORTERS: dict[str, tuple[Any, ...]] = {
    "TVMAPISetLastError": (_set_last_error, None, None, c_char_p),
    "TVMFFIErrorSetRaisedFromCStr": (_set_error, None, None, c_char_p, c_char_p),
    "TVMFFIErrorSetRaisedFromCStrParts": (_set_error_from_parts, None, None, c_char_p, _P, c_int),
}
_SERVICES = _REPORTERS | {
    "TVMBackendAllocWorkspace": (workspace.allocate, _UNWRAPPED, _P, c_int, c_int, c_uint64),
    "TVMBackendFreeWorkspace": (workspace.free, _UNWRAPPED, c_int, c_int, c_int, _P),
    "TVMBackendParallelLaunch": _status(_launch, _P, _P, c_int),
    "TVMBackendParallelBarrier": _status(_barrier, c_int, _P),
    "TVMBackendGetFuncFromEnv": _status(_look_up, _P, c_char_p, _P),
    "TVMFFIEnvModLookupFromImports": _status(_look_up, _P, c_char_p, _P),
    "TVMFFIHandleInitOnce": _status(_initialize_once, _P, _P),
    "TVMFFIFunctionCall": _status(_call_ffi, _P, _P, c_int, _P),
    "TVMFuncCall": _status(_call_packed, _P, _P, _P, c_int, _P, _P),
    "TVMBackendAnyListSetPackedArg": _status(any_list.set_packed_arg, _P, c_int, _P, c_int),
    "TVMBackendAnyListMoveFromPackedReturn": _status(any_list.move_from_packed_return, _P, c_int, _P, c_int),
    "TVMBackendAnyListResetItem": _status(any_list.reset_item, _P, c_int),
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
    prototype = ctypes.CFUNCTYPE(*signature)
    if on_failure is _UNWRAPPED:
        return address_of_thunk(prototype(function))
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
