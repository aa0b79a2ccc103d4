"""Find libtvm_ffi and bind its C API. The tvm_ffi package is never imported."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from ctypes import byref, c_void_p
from typing import Any

from pyrtmod.arrays import loans
from pyrtmod.dso.open import open_library
from pyrtmod.dso.paths import folders_in
from pyrtmod.dso.request import Request
from pyrtmod.dso.systems import system
from pyrtmod.errors import CallError, Problem, cannot_load
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.symbols import RUNTIME_NAMES

_FILE_NAME = RUNTIME_NAMES[sys.platform == "win32"]
_SUPPORTED_SERIES = (0, 1)
_INSTALL = "run `pip install apache-tvm-ffi`, or add the runtime's folder to PYRTMOD_LIBRARY_PATH"
_lock = ForkSafeLock()
_attached: list[Runtime] = []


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
