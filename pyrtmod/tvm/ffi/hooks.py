"""The hooks by which libtvm_ffi asks its host for tensors, and whether to stop."""

from __future__ import annotations

import ctypes
import functools
import sys
from ctypes import c_void_p
from typing import Any

from pyrtmod.arrays.dlpack import read_layout
from pyrtmod.arrays.tensor import allocate, lend
from pyrtmod.process.call_state import CallScope, thread
from pyrtmod.process.signals import finish, is_interruption, is_main_thread, uninterrupted_entry
from pyrtmod.tvm.backend_api import entry_point
from pyrtmod.tvm.ffi.runtime import Runtime, loaded_runtime

_borrowers: set[CallScope] = set()  # all on the main thread, where alone Python handles signals


def offer_allocator(runtime: Runtime) -> None:
    """Let C++ allocate its own outputs with TVMFFIEnvTensorAlloc, unless someone else does."""
    getter = runtime.address("TVMFFIEnvGetDLPackManagedTensorAllocator")
    if getter and not ctypes.CFUNCTYPE(c_void_p)(getter)():
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *[c_void_p] * 4)
        allocator = c_void_p(entry_point(signature, _allocate_output))
        runtime.call("TVMFFIEnvSetDLPackManagedTensorAllocator", allocator, 1, None)


def _allocate_output(prototype: int, out: int, context: int, set_error: int) -> int:
    try:
        _, shape, dtype, _ = read_layout(prototype, has_data=False)
        c_void_p.from_address(out).value = lend(allocate(shape, dtype), versioned=True).address
    except Exception as error:
        if is_interruption(error):
            raise
        texts = (text.encode(errors="replace") for text in (type(error).__name__, str(error)))
        ctypes.CFUNCTYPE(None)(set_error)(c_void_p(context), *texts)
        return -1
    return 0


class InterruptibleScope(CallScope):
    """Answers TVMFFIEnvCheckSignals, by which long-running C++ asks whether to stop.

    The runtime has one hook for the process. The tvm_ffi package sets it to PyErr_CheckSignals,
    which leaves an exception set where ctypes expects none. So each call borrows the hook.
    """

    __slots__ = ()

    def __enter__(self) -> CallScope:
        try:
            if is_main_thread():
                _borrowers.add(self)
                _registrar()(_HOOK, _CHECK)
            return CallScope.__enter__(self)
        except BaseException:
            self._give_back()
            raise

    @uninterrupted_entry
    def __exit__(self, *exception: object) -> None:
        try:
            finish(self._give_back)
        finally:
            CallScope.__exit__(self)

    def _give_back(self) -> None:
        if _borrowers == {self}:
            is_shared = "tvm_ffi.core" in sys.modules
            _registrar()(_HOOK, _PYTHONS_CHECK if is_shared else _NEVER_STOP)
        _borrowers.discard(self)


def _check_signals() -> int:
    """Its entry point has run the handlers, and put what they raised in the scope."""
    scope = thread.scope
    if scope is None:
        return 0
    return -1 if scope.error is not None and is_interruption(scope.error) else 0


def _of_python(name: str) -> c_void_p:
    return ctypes.cast(ctypes.pythonapi[name], c_void_p)


@functools.cache
def _registrar() -> Any:
    address = loaded_runtime().address("TVMFFIEnvRegisterCAPI") or 0
    register = ctypes.PYFUNCTYPE(ctypes.c_int)(address)
    for name in ("PyGILState_Ensure", "PyGILState_Release"):  # it calls these around the hook
        register(name.encode(), _of_python(name))
    return register


_HOOK = b"PyErr_CheckSignals"
_CHECK = c_void_p(entry_point(ctypes.CFUNCTYPE(ctypes.c_int), _check_signals))
_PYTHONS_CHECK = _of_python("PyErr_CheckSignals")
# It gives 0 and runs no handler. NULL would crash a thread that has tested the hook already.
_NEVER_STOP = _of_python("PyErr_Occurred")
