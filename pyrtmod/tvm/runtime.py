"""Find libtvm_ffi, bind its C API and fill its hooks. The tvm_ffi package is never imported."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from ctypes import byref, c_void_p
from typing import Any

from pyrtmod.arrays import loans
from pyrtmod.arrays.dlpack import read_layout
from pyrtmod.arrays.tensor import allocate, lend
from pyrtmod.dso.library import open_library
from pyrtmod.dso.mappings import Request
from pyrtmod.dso.search import folders_in
from pyrtmod.dso.systems import system
from pyrtmod.errors import CallError, Problem, cannot_load
from pyrtmod.process.call_state import CallScope, thread
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.process.signals import is_interruption, is_main_thread
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.detect import RUNTIME_NAMES
from pyrtmod.tvm.services import entry_point

_FILE_NAME = RUNTIME_NAMES[sys.platform == "win32"]
_SUPPORTED_SERIES = (0, 1)
_INSTALL = "run `pip install apache-tvm-ffi`, or add the runtime's folder to PYRTMOD_LIBRARY_PATH"
_lock = ForkSafeLock()
_attached: list[Runtime] = []
_borrowers: set[CallScope] = set()  # all on the main thread, where alone Python handles signals


class Proxy(loans.Loan):
    """A native object that stands for a Python one.

    It has no deleter, which might run anywhere. This loan owns one count on it instead, and is
    returned when that is the only one left.
    """

    __slots__ = ("_runtime", "_address", "_header", "value", "context")

    def __init__(self, runtime: Runtime, address: int, value: Any, context: Any = None) -> None:
        self._runtime = runtime
        self._address = address
        self._header = codes.header_at(address)
        self.value = value
        self.context = context
        runtime.proxies[address] = self
        loans.lend(self)

    def is_returned(self) -> bool:
        return bool(self._header.strong_count == 1)

    def settle(self) -> None:
        del self._runtime.proxies[self._address]
        self._runtime.release(self._address)


class Runtime:
    def __init__(self, path: str) -> None:
        self._reference = open_library(Request(path))
        self.path = self._reference.path
        version = (ctypes.c_uint32 * 3)()
        get_version = self._reference.find_symbol("TVMFFIGetVersion")
        if get_version:
            codes.NativeFunction(get_version)(version)
        if tuple(version[:2]) != _SUPPORTED_SERIES:
            found = ".".join(map(str, version)) if get_version else "too old to say"
            cause = f"this tvm-ffi runtime's version is {found}, and 0.1.x is supported"
            remedy = "run `pip install 'apache-tvm-ffi>=0.1.12,<0.2'`"
            del self._reference
            raise cannot_load(path, Problem("runtime-version", cause, remedy))
        self._reference.keep_for_ever()
        self.function = functools.cache(self._function)
        self.proxies: dict[int, Proxy] = {}
        self.retain = ctypes.PYFUNCTYPE(None, c_void_p)(self.address("TVMFFIObjectIncRef") or 0)
        self.release = ctypes.CFUNCTYPE(None, c_void_p)(self.address("TVMFFIObjectDecRef") or 0)

    def address(self, name: str) -> int | None:
        return self._reference.find_symbol(name)

    def _function(self, name: str) -> Any:
        address = self.address(name)
        if not address:
            raise self.lacks(name)
        return codes.NativeFunction(address)

    def lacks(self, name: str) -> CallError:
        return CallError(f"{self.path} lacks {name}; upgrade apache-tvm-ffi")

    def call(self, name: str, *arguments: Any) -> None:
        if self.function(name)(*arguments):
            raise self.take_error() or CallError(f"{name} failed")

    def create(self, name: str, *arguments: Any) -> int:
        """Call an API function whose last parameter receives an owned object."""
        created = c_void_p()
        self.call(name, *arguments, byref(created))
        return created.value or 0

    def set_error(self, error: BaseException) -> None:
        """Raise `error` in native code, so that it comes back out as the same exception."""
        try:
            texts = type(error).__name__, str(error), ""
        except Exception:  # its own __str__ failed
            texts = type(error).__name__, "", ""
        arrays = (codes.byte_array(text.encode(errors="replace")) for text in texts)
        address = self.create("TVMFFIErrorCreate", *arrays)
        self.function("TVMFFIErrorSetRaised")(c_void_p(address))
        Proxy(self, address, error)

    def take_error(self) -> BaseException | None:
        raised = c_void_p()
        self.function("TVMFFIErrorMoveFromRaised")(byref(raised))
        if not raised.value:
            return None
        try:
            if raised.value in self.proxies:
                original: BaseException = self.proxies[raised.value].value
                return original
            cell = raised.value + codes.OBJECT_HEADER
            fields = (codes.read_bytes(cell + 16 * field) for field in range(3))
            return codes.exception_for(*map(codes.text_of, fields))
        finally:
            self.release(raised)


class _Provider:
    """Supplies the process's one runtime to libraries whose own search would not find it."""

    title = "tvm-ffi runtime"

    def find(self) -> str | None:
        wheels = [os.path.join(f, "tvm_ffi", "lib") for f in sys.path if os.path.isabs(f)]
        paths = (os.path.join(f, _FILE_NAME) for f in folders_in("PYRTMOD_LIBRARY_PATH") + wheels)
        return system.mapped_path(_FILE_NAME) or next(filter(os.path.isfile, paths), None)

    def load(self, path: str) -> Runtime:
        with _lock.held():
            if not _attached:
                _attached.append(Runtime(os.path.abspath(path)))
            return _attached[0]

    def missing(self) -> Problem:
        cause = f"it needs the tvm-ffi runtime, {_FILE_NAME}, which was not found"
        return Problem("missing-dependency", cause, _INSTALL)


PROVIDER = _Provider()


def is_runtime_loaded() -> bool:
    return bool(_attached or system.mapped_path(_FILE_NAME))


def loaded_runtime() -> Runtime:
    if _attached:
        return _attached[0]
    return PROVIDER.load(system.mapped_path(_FILE_NAME) or _FILE_NAME)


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
        texts = (text.encode(errors="replace") for text in (type(error).__name__, str(error)))
        ctypes.CFUNCTYPE(None)(set_error)(c_void_p(context), *texts)
        return -1
    return 0


class InterruptibleScope(CallScope):
    """Answers TVMFFIEnvCheckSignals, by which long-running C++ asks whether to stop.

    The runtime has one hook for the process. The tvm_ffi package sets it to PyErr_CheckSignals,
    which sees nothing while a call's scope holds signals back. So each call borrows the hook.
    """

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


def _check_signals() -> int:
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
