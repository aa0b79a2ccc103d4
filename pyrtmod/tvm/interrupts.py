"""Answer TVMFFIEnvCheckSignals, by which long-running C++ asks whether to stop.

The runtime has one hook for the process. The tvm_ffi package sets it to PyErr_CheckSignals, which
sees nothing while a call's scope holds signals back. So each call borrows the hook.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from ctypes import c_void_p

from pyrtmod.guards import is_main_thread, thread
from pyrtmod.guards.scopes import CallScope, deliver_signals
from pyrtmod.tvm import callbacks
from pyrtmod.tvm.runtime import loaded_runtime

_HOOK = b"PyErr_CheckSignals"
_borrowers: set[CallScope] = set()  # all on the main thread, where alone Python handles signals


class InterruptibleScope(CallScope):
    __slots__ = ()

    def __enter__(self) -> CallScope:
        super().__enter__()
        if is_main_thread():
            _borrowers.add(self)
            _registrar()(_HOOK, _CHECK)
        return self

    def __exit__(self, *exception: object) -> None:
        if self in _borrowers:
            _borrowers.remove(self)
            if not _borrowers:
                is_shared = "tvm_ffi.core" in sys.modules
                _registrar()(_HOOK, _PYTHONS_CHECK if is_shared else _NEVER_STOP)
        super().__exit__(*exception)


def _check() -> int:
    scope = thread.scope
    if scope is None:
        return 0
    try:
        deliver_signals()
    except BaseException as error:
        scope.fail(error)
    return -1 if scope.error is not None and scope.is_interruption(scope.error) else 0


def _of_python(name: str) -> c_void_p:
    return ctypes.cast(ctypes.pythonapi[name], c_void_p)


@functools.cache
def _registrar() -> Callable[[bytes, c_void_p], int]:
    address = loaded_runtime().address("TVMFFIEnvRegisterCAPI") or 0
    register = ctypes.PYFUNCTYPE(ctypes.c_int)(address)
    for name in ("PyGILState_Ensure", "PyGILState_Release"):  # it calls these around the hook
        register(name.encode(), _of_python(name))
    return register


_CHECK = c_void_p(callbacks.entry_point(ctypes.CFUNCTYPE(ctypes.c_int), _check))
_PYTHONS_CHECK = _of_python("PyErr_CheckSignals")
# It gives 0 and runs no handler. NULL would crash a thread that has tested the hook already.
_NEVER_STOP = _of_python("PyErr_Occurred")
