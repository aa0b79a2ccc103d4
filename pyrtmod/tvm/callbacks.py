"""How a library enters Python: the C entry points, and serving a call to a Python function."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_int, c_void_p

from pyrtmod.arrays.staging import Policy
from pyrtmod.arrays.tensor import Tensor
from pyrtmod.arrays.transient import TransientTensors
from pyrtmod.process.c_api import immortalize
from pyrtmod.process.call_state import native_entry, run_callback, thread
from pyrtmod.process.signals import is_interruption
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.codec import Outgoing, call_on_cpu
from pyrtmod.tvm.host import current_host
from pyrtmod.tvm.kernel import given_arrays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.tvm.conventions import Value
    from pyrtmod.tvm.host import Caller

SafeCall = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_void_p)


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
    return address_of_thunk(signature(native_entry(function, report, on_failure)))


def address_of_thunk(thunk: Any) -> int:
    immortalize(thunk)
    return ctypes.c_size_t.from_buffer(thunk).value


def stop_if_interrupted() -> None:
    """A signal's handler that raised during this call ends it at the next service that may fail."""
    error = thread.scope.error if thread.scope else None
    if error is not None and is_interruption(error):
        raise error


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
