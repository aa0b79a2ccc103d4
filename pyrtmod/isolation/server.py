"""Inside the worker: open one module, and answer requests until the parent goes."""

import ctypes
import inspect
import itertools
import os
import pickle
import sys
import warnings
from io import FileIO
from typing import Any

from pyrtmod.arrays.dtypes import DataType, Device
from pyrtmod.arrays.tensor import Tensor, view
from pyrtmod.cabi.declaration import Declaration
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.scope import Definitions
from pyrtmod.cabi.types import Pointer, Record
from pyrtmod.dso.cache import PrivateCopy
from pyrtmod.errors import CallError, NotFoundError
from pyrtmod.isolation.channel import Channel, Disconnected
from pyrtmod.isolation.messages import RemoteObject, Route, SharedArray, SharedBytes, StructBytes, map_leaves
from pyrtmod.isolation.shared_memory import SharedMemory
from pyrtmod.load.library import open_module
from pyrtmod.module import Module, NativeModule, follow
from pyrtmod.resources.handle import Handle, release_all

_CROSSES_BY_VALUE = (type(None), int, float, complex, str, bytes, Tensor, Device)
_ACCESS_VIOLATION = 0xC0000005


class _Unowned:
    """The owner of pointers that were declared without release=."""

    def release(self, values: list[int]) -> None:
        """They belong to the library."""


class Server:
    """Each public method is a request."""

    def __init__(self, shared: SharedMemory) -> None:
        self._shared = shared
        self._root = Module()
        self._functions: dict[int, tuple[Any, Declaration | None]] = {}
        self._objects: dict[int, Any] = {}
        self._keys = itertools.count(1)

    def open(self, path: str, copy: tuple[str, str] | None, options: Any) -> Any:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self._root = open_module(path, PrivateCopy.of_entry(path, *copy) if copy else None, options)
        return self._outline(self._root), [(str(w.message), w.category) for w in caught]

    def _outline(self, module: Module) -> tuple[Any, ...]:
        names = module.function_names()
        imports = [self._outline(child) for child in module.imported_modules]
        return names, module.entry_name if isinstance(module, NativeModule) else "main", imports

    def fetch(self, key: int, route: Route, selector: Any, dropped: list[int]) -> Any:
        for unused in dropped:
            self._functions.pop(unused, None)
        if isinstance(selector, str):
            function = follow(self._root, route)[selector]
        else:
            module = self._c_module(route)
            function = module.make_declared(Declaration.from_record(module.scope, selector))
        # A plugin's module may hand out plain callables.
        details = {name: getattr(function, name, None) for name in ("policy", "input_names")}
        if hasattr(function, "profile"):  # a model's
            details["signature"] = inspect.signature(function)
        declaration = getattr(function, "declaration", None)
        self._functions[key] = function, declaration
        return function.__doc__, details, declaration and declaration.record(by_layout=True)

    def adopt(self, route: Route, stored: dict[str, Any]) -> None:
        self._c_module(route).adopt(Definitions(stored))

    def require_variable(self, route: Route, name: str) -> None:
        self._c_module(route).require_variable(name)

    def get_variable(self, route: Route, name: str) -> Any:
        value = self._c_module(route).variable(name).get()
        return value if isinstance(value, _CROSSES_BY_VALUE) else ctypes.string_at(value)

    def set_variable(self, route: Route, name: str, value: Any) -> None:
        self._c_module(route).variable(name).set(value)

    def _c_module(self, route: Route) -> CModule:
        module = follow(self._root, route)
        if not isinstance(module, CModule):
            raise TypeError("the isolated module is a model, which has no C names")
        return module

    def call(self, key: int, arguments: Any, named: Any, shared_size: int | None) -> Any:
        """`shared_size` is None if the arguments are plain values."""
        function, declaration = self._functions[key]
        if shared_size is not None:
            self._shared.map(shared_size)
            arguments, named = map_leaves(self._incoming, (arguments, named))
        if declaration is None:
            return map_leaves(self._outgoing, function(*arguments, **named)), None
        if shared_size is not None:
            arguments = [
                declaration.parameters[position].ctype.from_buffer_copy(value.content)
                if isinstance(value, StructBytes)
                else value
                for position, value in enumerate(arguments)  # a variadic call has extra ones
            ]
        result = function(*arguments)
        errno = ctypes.get_errno() if declaration.errno else None
        if isinstance(declaration.result, Record):
            return StructBytes(bytes(result)), errno
        if isinstance(declaration.result, Pointer) and not isinstance(result, (Handle, bytes, str)):
            result = result and Handle(result, _Unowned())
        return self._outgoing(result), errno

    def profile(self, key: int, arguments: Any, named: Any, shared_size: int | None) -> Any:
        self._shared.map(shared_size or 0)
        arguments, named = map_leaves(self._incoming, (arguments, named))
        return self._functions[key][0].profile(*arguments, **named), None

    def release(self, keys: list[int]) -> None:
        objects = [self._objects.pop(key, None) for key in keys]
        release_all(item for item in objects if isinstance(item, Handle))

    def read(self, key: int, size: int) -> bytes:
        return self._pointer(key).read(size)

    def write(self, key: int, data: bytes) -> None:
        self._pointer(key).write(data)

    def _pointer(self, key: int) -> Handle:
        target = self._objects[key]
        return target if isinstance(target, Handle) else Handle(target, _Unowned())

    def _incoming(self, value: Any) -> Any:
        shared = self._shared
        if isinstance(value, SharedArray):
            return view(shared.memory, shared.address + value.offset, value.shape, DataType(value.dtype))
        if isinstance(value, SharedBytes):
            return shared.address + value.offset
        return self._objects[value.key] if isinstance(value, RemoteObject) else value

    def _outgoing(self, value: Any) -> Any:
        if isinstance(value, _CROSSES_BY_VALUE):
            return value
        key = next(self._keys)
        self._objects[key] = value
        return RemoteObject(key)

    def finish(self) -> None:
        self.release(list(self._objects)[::-1])


def _failure(error: Exception) -> bytes:
    if sys.platform == "win32" and isinstance(error, OSError) and str(error).startswith("exception: "):
        os._exit(ctypes.c_int(_ACCESS_VIOLATION).value)  # ctypes caught a crash; the state is lost
    if isinstance(error, NotFoundError) and "register_func" in str(error):
        error = NotFoundError(f"{error} (functions registered in the parent do not reach an isolated module)")
    try:
        payload = pickle.dumps((False, error))
        pickle.loads(payload)
    except Exception:
        payload = pickle.dumps((False, CallError(f"{type(error).__name__}: {error}")))
    return payload


def _answer(server: Server, method: str, *arguments: Any) -> bytes:
    worker = os.getpid()
    try:
        return pickle.dumps((True, getattr(server, method)(*arguments)), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return _failure(error)
    finally:
        if os.getpid() != worker:  # the library forked, and its child must not answer too
            os._exit(0)


def serve(requests: int, replies: int, memory: int) -> None:
    channel = Channel(requests, replies)
    server = Server(SharedMemory(FileIO(memory, "r+", closefd=False)))
    try:
        channel.send(pickle.dumps((True, None)))
        while True:  # no variable holds a message, which may be large, until the next one
            channel.send(_answer(server, *channel.receive()))
    except Disconnected:
        server.finish()
