"""The services by which a library calls Python: it looks a name up, and calls the handle that it gets."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_int, c_void_p

from pyrtmod import registry
from pyrtmod.arrays.staging import Policy
from pyrtmod.arrays.tensor import Tensor
from pyrtmod.arrays.transient import TransientTensors
from pyrtmod.binary.reader import decode_name
from pyrtmod.errors import NotFoundError, did_you_mean
from pyrtmod.module import find_in
from pyrtmod.process.c_api import immortalize
from pyrtmod.process.call_state import run_callback, thread
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.any_list import AnyListScope
from pyrtmod.tvm.backend_api import entry_point, stop_if_interrupted
from pyrtmod.tvm.codec import Outgoing, call_on_cpu
from pyrtmod.tvm.host import current_caller, current_host
from pyrtmod.tvm.kernel import given_arrays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.tvm.conventions import Value
    from pyrtmod.tvm.host import Caller

SafeCall = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_void_p)
_NEVER_FREED = (1 << 32) + (1 << 30)  # reference counts
# A library keeps a handle while it is mapped, so handles are per name and last for ever.
_handles: dict[str, ctypes.Array[ctypes.c_int64]] = {}
_names: dict[int, str] = {}
immortalize(_handles)
_init_lock = ForkSafeLock()


def serve(function: Callable[..., Any], values: Sequence[Value], caller: Caller) -> Value:
    """Call `function` for a library, which gives and takes encoded values."""
    stop_if_interrupted()
    host, reference = caller
    host.last_service = object()
    arguments = [host.decode(value, reference, owned=False) for value in values]
    outgoing = Outgoing(host, reference, Policy(host.policy.alignment))
    pairs = zip(values, arguments, strict=True)
    # These may lie on the kernel's stack.
    outgoing.transient = [view for (code, _), view in pairs if code == codes.DLTENSOR and view]
    if host.launches:
        function = functools.partial(call_on_cpu, function)
    addresses = [view.address for view in outgoing.transient]
    lasting = [array for array in given_arrays() if _holds_any(array, addresses)] if addresses else ()
    with TransientTensors(outgoing.transient, lasting):
        result = run_callback(function, arguments)
        return host.hand_over(outgoing.encode_as("the callback's result", result), outgoing)


def _holds_any(array: Tensor, addresses: Sequence[int]) -> bool:
    return any(0 <= address - array.address < array.nbytes for address in addresses)


def serve_ffi(function: Callable[..., Any], caller: Caller, *call: int) -> None:
    arguments, count, result = call
    value = serve(function, codes.read_values(arguments, count), caller)
    if result:
        codes.Result.from_address(result)[:] = list(value)


def _find_callee(name: str) -> Callable[..., Any]:
    """As in TVM: the calling module's imports first, then the registry."""
    function = find_in(current_host().imports, name) or registry.get_global_func(name, True)
    if function is None:
        raise NotFoundError(
            f"the library calls {name!r}, which is in none of its imports and not registered; "
            f"add it with register_func{did_you_mean(name, registry.registered_names())}"
        )
    return function


def look_up(module: int, raw_name: bytes, out: int) -> int:
    name = decode_name(raw_name)
    if not isinstance(thread.scope, AnyListScope):  # whose model finds its own
        _find_callee(name)
    # Laid out as a tvm-ffi function object, in case TVM's runtime takes over this library.
    fresh = (ctypes.c_int64 * 5)(_NEVER_FREED, codes.FUNCTION, 0, _CALL_BY_NAME, 0)
    handle = ctypes.addressof(_handles.setdefault(name, fresh))
    _names[handle] = name
    c_void_p.from_address(out).value = handle
    return 0


def call_ffi(handle: int, *call: int) -> int:
    if handle in _names:
        # A device's launch has no time for a search or for decoding.
        name, scope = _names[handle], thread.scope
        if launch := current_host().launches.get(name):
            launch(call[0], call[1])
        elif not (isinstance(scope, AnyListScope) and scope.call_by_name(name, *call)):
            serve_ffi(_find_callee(name), current_caller("ffi"), *call)
        return 0
    safe_call = c_void_p.from_address(handle + codes.OBJECT_HEADER).value
    status: int = SafeCall(safe_call or 0)(handle, *call)
    return status


def call_packed(handle: int, words: int, kinds: int, count: int, result: int, result_kind: int) -> int:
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


_CALL_BY_NAME = entry_point(SafeCall, call_ffi)


def initialize_once(address: int, initialize: int) -> int:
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
