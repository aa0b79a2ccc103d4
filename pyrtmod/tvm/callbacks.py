"""Calls from a library back into Python."""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_void_p

from pyrtmod import registry
from pyrtmod.arrays.staging import Policy
from pyrtmod.arrays.tensor import expire
from pyrtmod.binary import decode_name
from pyrtmod.errors import NotFoundError, did_you_mean
from pyrtmod.guards import thread
from pyrtmod.guards.claims import immortalize
from pyrtmod.guards.scopes import deliver_signals, run_callback
from pyrtmod.module import find_in
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.codec import Host, Outgoing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.dso.images import LibraryClaim
    from pyrtmod.tvm.conventions import Value

    Context = tuple[Host, LibraryClaim | None]

SafeCall = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_void_p)
_NEVER_FREED = (1 << 32) + (1 << 30)  # reference counts
_NO_CALLER = {
    name: (Host(convention, Policy(convention.alignment)), None)
    for name, convention in codes.CONVENTIONS.items()
}
# A library keeps a handle while it is mapped, so handles are per name and last for ever.
_handles: dict[str, ctypes.Array[ctypes.c_int64]] = {}
_names: dict[int, str] = {}
immortalize(_handles)


def context(abi: str = "ffi") -> Context:
    """The host and mapping of the call that is in progress on this thread."""
    scope = thread.scope
    current: Context | None = scope.context if scope else None
    return current if current and current[0].convention.name == abi else _NO_CALLER[abi]


def current_host() -> Host:
    scope = thread.scope
    host: Host = (scope.context if scope and scope.context else _NO_CALLER["ffi"])[0]
    return host


def entry_point(signature: Any, function: Callable[..., Any], on_failure: int | None = -1) -> int:
    """The address of a C function that runs `function` and reports what it raises."""

    def enter(*arguments: Any) -> Any:
        try:
            return function(*arguments) or 0
        except BaseException as error:
            try:
                current_host().report(error)
            except BaseException:  # whatever happens, C must get a status
                pass
            return on_failure

    thunk = signature(enter)
    immortalize(thunk)
    return ctypes.c_size_t.from_buffer(thunk).value


def serve(function: Callable[..., Any], values: Sequence[Value], caller: Context) -> Value:
    host, claim = caller
    host.last_service = object()
    arguments = [host.decode(value, claim, owned=False) for value in values]
    outgoing = Outgoing(host, claim, Policy(host.policy.alignment))
    pairs = zip(values, arguments, strict=True)
    # These may lie on the kernel's stack.
    outgoing.transient = [view for (code, _), view in pairs if code == codes.DLTENSOR and view]
    try:
        deliver_signals()  # Ctrl-C stops a kernel, which has a status to say so
        result = run_callback(function, arguments)
        return host.hand_over(outgoing.encode_as("the callback's result", result), outgoing)
    finally:
        for view in outgoing.transient:
            expire(view)


def serve_ffi(function: Callable[..., Any], caller: Context, *call: int) -> None:
    arguments, count, result = call
    value = serve(function, codes.read_values(arguments, count), caller)
    if result:
        codes.Result.from_address(result)[:] = list(value)


def find_callee(name: str) -> Callable[..., Any]:
    """As in TVM: the calling module's imports first, then the registry."""
    function = find_in(current_host().imports, name) or registry.get_global_func(name, True)
    if function is None:
        raise NotFoundError(
            f"the library calls {name!r}, which is in none of its imports and not registered; "
            f"add it with register_func{did_you_mean(name, registry.registered_names())}"
        )
    return function


def look_up(module: int, raw_name: bytes, out: int) -> None:
    name = decode_name(raw_name)
    find_callee(name)
    # Laid out as a tvm-ffi function object, in case TVM's runtime takes over this library.
    fresh = (ctypes.c_int64 * 5)(_NEVER_FREED, codes.FUNCTION, 0, _CALL_BY_NAME, 0)
    handle = ctypes.addressof(_handles.setdefault(name, fresh))
    _names[handle] = name
    c_void_p.from_address(out).value = handle


def call_ffi(handle: int, *call: int) -> int:
    if handle in _names:
        # A device's launch has no time for a search or for decoding.
        if launch := current_host().launches.get(_names[handle]):
            launch(call[0], call[1])
        else:
            serve_ffi(find_callee(_names[handle]), context("ffi"), *call)
        return 0
    safe_call = c_void_p.from_address(handle + codes.OBJECT_HEADER).value
    status: int = SafeCall(safe_call or 0)(handle, *call)
    return status


def call_packed(
    handle: int, words: int, kinds: int, count: int, result: int, result_kind: int
) -> None:
    caller = context("packed")
    convention = caller[0].convention
    values = [
        (
            convention.incoming(c_int.from_address(kinds + 4 * i).value),
            ctypes.c_int64.from_address(words + 8 * i).value,
        )
        for i in range(count)
    ]
    code, word = serve(find_callee(_names[handle]), values, caller)
    ctypes.c_int64.from_address(result).value = word
    c_int.from_address(result_kind).value = convention.outgoing(code)


_CALL_BY_NAME = entry_point(SafeCall, call_ffi)
