"""Inside the worker: open one module, and answer requests until the parent goes."""

import ctypes
import inspect
import os
import pickle
import sys
import warnings
from io import FileIO
from typing import Any

from pyrtmod.cabi.definitions import Definitions
from pyrtmod.cabi.ffi.casts import memory_behind
from pyrtmod.cabi.ffi.ctypes_types import RECORDS, type_of_class
from pyrtmod.cabi.ffi.declaration import Declaration
from pyrtmod.cabi.ffi.keep_alive import is_initializer
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.types.records import Record
from pyrtmod.dso.cache import PrivateCopy
from pyrtmod.errors import CallError, NotFoundError
from pyrtmod.isolation.channel import Channel, Disconnected
from pyrtmod.isolation.messages import (
    PLAIN_NUMBERS,
    CopiedData,
    MacroName,
    RemoteInitializer,
    Reply,
    Route,
    name_of_class,
)
from pyrtmod.isolation.objects import ObjectTable
from pyrtmod.isolation.operations import OPERATIONS, as_read, require_storable
from pyrtmod.isolation.shared_memory import SharedMemory
from pyrtmod.load.library import open_module
from pyrtmod.module import Module, NativeModule, follow
from pyrtmod.resources.handle import Handle

_ACCESS_VIOLATION = 0xC0000005


class _Unowned:
    """The owner of pointers that were declared without release=."""

    def release(self, values: list[int]) -> None:
        """They belong to the library."""


class Server:
    """Each public method is a request. Those that take or give the user's values are made through `run`."""

    def __init__(self, shared: SharedMemory) -> None:
        self._shared = shared
        self._root = Module()
        self.objects = ObjectTable(shared, lambda spelling: self._root.type(spelling))

    def open(self, path: str, copy: tuple[str, str] | None, options: Any) -> Any:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self._root = open_module(path, PrivateCopy.of_entry(path, *copy) if copy else None, options)
        return self._outline(self._root), [(str(w.message), w.category) for w in caught]

    def _outline(self, module: Module) -> tuple[Any, ...]:
        names = module.function_names()
        imports = [self._outline(child) for child in module.imported_modules]
        return names, module.entry_name if isinstance(module, NativeModule) else "main", imports

    def _c_module(self, route: Route) -> CModule:
        module = follow(self._root, route)
        if not isinstance(module, CModule):
            raise TypeError("the isolated module is a model, which has no C names")
        return module

    def adopt(self, route: Route, stored: dict[str, Any]) -> None:
        self._c_module(route).adopt(Definitions(stored))

    def declare(self, route: Route, record: Any) -> None:
        """For macros and release=, which find a declared function by its name."""
        module = self._c_module(route)
        module.add_declared(Declaration.from_record(module.scope, record))

    def fetch(self, route: Route, selector: Any) -> Any:
        """A macro, or a function by its name or its declaration: its key, and what its stand-in must know."""
        if isinstance(selector, MacroName):
            macro = self._c_module(route).make_macro(*selector)
            return self.objects.add(macro), {"doc": macro.__doc__, "signature": inspect.signature(macro)}
        if isinstance(selector, str):
            function = follow(self._root, route)[selector]
        else:
            module = self._c_module(route)
            function = module.make_declared(Declaration.from_record(module.scope, selector))
        if declaration := getattr(function, "declaration", None):
            return self.objects.add(function), {"record": declaration.record(by_layout=True)}
        # A plugin's module may hand out plain callables.
        details = {name: getattr(function, name, None) for name in ("policy", "input_names")}
        if hasattr(function, "profile"):  # a model's
            details["signature"] = inspect.signature(function)
        return self.objects.add(function), details | {"doc": function.__doc__}

    def require_variable(self, route: Route, name: str) -> None:
        self._c_module(route).require_variable(name)

    def new_list(self) -> int:
        return self.objects.add([])

    def release(self, keys: list[int]) -> None:
        self.objects.release(keys)

    def read(self, key: int, size: int) -> bytes:
        return self._handle(key).read(size)

    def write(self, key: int, data: bytes) -> None:
        self._handle(key).write(data)

    def _handle(self, key: int) -> Handle:
        target = self.objects[key]
        return target if isinstance(target, Handle) else Handle(memory_behind(target).address, _Unowned())

    def run(self, method: str, arguments: Any, shared_size: int | None, errno: int) -> Reply:
        """Run one of the methods below. `shared_size` is None for plain numbers."""
        if shared_size is not None:
            self._shared.map(shared_size)
            arguments = self.objects.incoming(arguments)
        ctypes.set_errno(errno)
        result = getattr(self, method)(*arguments)
        errno = ctypes.get_errno()
        if type(result) not in PLAIN_NUMBERS and method != "profile":  # which is plain data too
            # What C returns may point into the arguments. A model's results keep what they need by themselves.
            result = self.objects.outgoing(result, None if method == "call_kernel" else arguments)
        return result, errno, {} if shared_size is None else self.objects.moved()

    def call_kernel(self, key: int, arguments: Any, named: Any) -> Any:
        return self.objects[key](*arguments, **named)

    def profile(self, key: int, arguments: Any, named: Any) -> Any:
        return self.objects[key].profile(*arguments, **named)

    def call_with_numbers(self, key: int, arguments: Any) -> Any:
        """For a C function that takes and returns nothing else, which is the call that must cost least."""
        return self.objects[key](*arguments)

    def call_declared(self, key: int, arguments: Any, copies_result: bool) -> Any:
        function = self.objects[key]
        declaration = function.declaration
        arguments = [
            declaration.conversions.parameters[position].cls.from_buffer_copy(value.content)
            if isinstance(value, CopiedData)
            else value
            for position, value in enumerate(arguments)
        ]
        result = function(*arguments)
        if copies_result and isinstance(declaration.result, Record):
            return CopiedData(bytes(result))
        return as_read(result, declaration.result)

    def call_untyped(self, function: Any, arguments: Any) -> Any:
        if not callable(function):
            raise TypeError("only a pointer to a function can be called")
        return as_read(function(*arguments), function.declaration.result)

    def call_macro(self, key: int, arguments: Any) -> Any:
        result, type = self.objects[key].call_typed(*arguments)
        if is_initializer(result):
            return RemoteInitializer()
        if inspect.isclass(result):
            return name_of_class(result)
        is_own_value = isinstance(result, RECORDS) and result._b_base_ is None  # and no view of C's memory
        if is_own_value and isinstance(type, Record) and not type.holds_pointers():
            return CopiedData(bytes(result), name_of_class(result.__class__))
        return as_read(result, type)

    def initialize(self, key: int, arguments: Any, cls: Any) -> Any:
        return self.objects[key](*arguments).__initialize__(type_of_class(cls))

    def apply(self, operation: str, data: Any, *operands: Any) -> Any:
        return OPERATIONS[operation](data, *operands)

    def get_variable(self, route: Route, name: str) -> Any:
        module = self._c_module(route)
        return as_read(module.variable(name).get(), module.scope.find(name).type)

    def set_variable(self, route: Route, name: str, value: Any) -> None:
        module = self._c_module(route)
        require_storable(value, module.scope.find(name).type)
        module.variable(name).set(value)

    def cast(self, route: Route, type: Any, value: Any) -> Any:
        module = self._c_module(route)
        require_storable(value, target := module.c_type(type))
        return as_read(module.make_cast(target, value), target)

    def own(self, route: Route, pointer: Any, release: Any) -> Any:
        return self._c_module(route).own(pointer, release=release)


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


def _answer(server: Server, dropped: list[int] | None, method: str, *arguments: Any) -> bytes:
    worker = os.getpid()
    try:
        if dropped:
            server.release(dropped)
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
        server.objects.release_everything()
