"""The Module interface to a library in a worker process, and what of a call can cross to it."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyrtmod.arrays.dtypes import DataType, Device
from pyrtmod.arrays.memory import ALIGNMENT, address_of, bytes_at
from pyrtmod.arrays.staging import Policy, Staging, identity
from pyrtmod.arrays.tensor import Tensor, as_tensor, is_foreign_dtype, plain_scalar, view
from pyrtmod.cabi.declaration import Declaration, require_lengths
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.scope import Definitions, Export
from pyrtmod.cabi.types import (
    Array,
    Char,
    CString,
    CType,
    Float,
    FunctionPointer,
    Integer,
    Pointer,
    Record,
    TensorPointer,
)
from pyrtmod.cabi.types.base import FUNCTION_POINTER, element_of, fields_of
from pyrtmod.cabi.types.functions import NativeFunction
from pyrtmod.cabi.types.pointers import Memory, is_marker
from pyrtmod.dso.cache import PrivateCopy
from pyrtmod.errors import ARGUMENT_ERRORS, ClosedError, in_context, warn
from pyrtmod.function import Function
from pyrtmod.isolation import RemoteObject, Route, SharedArray, SharedBytes, StructBytes, map_leaves
from pyrtmod.isolation.worker import Worker
from pyrtmod.module import Module, imports_of
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.process.references import Reference
from pyrtmod.resources import Handle, InUse, owner_of

_NUMBERS = frozenset((int, float, bool, type(None)))
_TERMINATOR = 8  # zero bytes after each buffer, since C may rely on those that end a bytes object
_ISSUED = "_issued"  # set on a user's c_void_p: the worker that filled it, and with what
_NO_ADDRESSES = "a raw address means nothing to an isolated module; pass the object itself, or a Handle"
_NO_CALLBACKS = "a callback cannot cross into an isolated module's process"
_keys = itertools.count()


def open_isolated(path: str, copy: PrivateCopy | None, options: Mapping[str, Any]) -> Module:
    supervisor = _Supervisor(path, copy, options)
    return IsolatedModule(supervisor, (), supervisor.start())


class _Supervisor:
    """Keeps a worker running: after a crash, the next use starts a fresh one."""

    def __init__(self, path: str, copy: PrivateCopy | None, options: Mapping[str, Any]) -> None:
        self.path, self._copy, self._options = path, copy, options
        self.is_closed = False
        self.dropped: deque[int] = deque()  # functions that the worker need no longer keep
        self._lock = ForkSafeLock()
        self._worker: Worker | None = None
        self._definitions: dict[Route, Any] = {}  # by route, for the next worker too

    def start(self) -> Any:
        worker = Worker(self.path, self._options.get("timeout"))
        try:
            if self._copy:
                self._copy.restore()
            entry = self._copy and (self._copy.digest, self._copy.path)
            outline, warnings = worker.request("loading", "open", self.path, entry, self._options)
            for message, category in warnings if self._worker is None else ():
                warn(message, category)
            for route, stored in self._definitions.items():
                worker.request("defining", "adopt", route, stored)
        except BaseException:
            worker.stop()
            raise
        self._worker = worker
        return outline

    def worker(self) -> Worker:
        with self._lock.held():
            if self.is_closed:
                raise ClosedError(f"{self.path} is closed")
            if self._worker is None or not self._worker.is_alive():
                self.start()
            assert self._worker
            return self._worker

    def adopt(self, route: Route, definitions: Definitions) -> None:
        with self._lock.held():
            self.worker().request("defining", "adopt", route, definitions.stored())
            self._definitions[route] = definitions.stored()

    def close(self) -> None:
        with self._lock.held():
            self.is_closed = True
            worker, self._worker = self._worker, None
        if worker is not None:
            worker.stop()


class _RemoteFunction:
    def __init__(self, module: IsolatedModule, name: str, declaration: Declaration | None) -> None:
        self._supervisor, self._route = module.supervisor, module.route
        self._name, self._activity = name, f"{name}()"
        self._key = next(_keys)
        self._reference = Reference(self._supervisor.dropped.append, self._key)
        self._selector = declaration.record(by_layout=True) if declaration else name
        self._doc, self._details, record = self._fetch(self._supervisor.worker())
        if record and not declaration:
            declaration = Declaration.from_record(module.scope, record)
        self._declaration = declaration
        if declaration and isinstance(declaration.result, Record):
            _refuse_typed_pointers(declaration.result.ctype)
        parameters = declaration.parameters if declaration else ()
        self._takes_numbers = not any(isinstance(type, (Pointer, Record)) for type in parameters)

    def as_function(self) -> Function:
        details = self._details | {"declaration": self._declaration}
        return Function(self._name, self.call, self.bind, self._doc, **details)

    def _fetch(self, worker: Worker) -> Any:
        queue, activity = self._supervisor.dropped, f"looking up {self._name}"
        with worker.lock.held():
            dropped = [queue.popleft() for _ in range(len(queue))]
            worker.fetched.difference_update(dropped)
            details = worker.request(activity, "fetch", self._key, self._route, self._selector, dropped)
        worker.fetched.add(self._key)
        return details

    def call(self, *values: Any, **named: Any) -> Any:
        declaration = self._declaration
        if declaration:
            if named:
                raise TypeError(f"{self._activity} takes its arguments by position, not by name")
            declaration.require_count(values)
        while True:
            worker = self._supervisor.worker()
            with worker.lock.held():
                if worker.is_gone:  # another thread's call crashed it while this one waited
                    continue
                if self._key not in worker.fetched:
                    self._fetch(worker)
                if self._takes_numbers and not named and _NUMBERS.issuperset(map(type, values)):
                    return self._request(worker, values, named, None)
                try:
                    return self._call_with_memory(worker, values, named)
                finally:
                    worker.trim()

    def _call_with_memory(self, worker: Worker, values: Sequence[Any], named: Any) -> Any:
        activity = self._activity
        with InUse() as in_use:
            crossing = _Crossing(worker, in_use, self._details["policy"] or Policy())
            if self._declaration:
                values = crossing.for_c(self._declaration, values)
            else:
                values = [crossing.for_any(v, f"{activity} argument {i}") for i, v in enumerate(values, 1)]
                named = {k: crossing.for_any(v, f"{activity} input {k!r}") for k, v in named.items()}
            result = self._request(worker, values, named, worker.arena.size)
            crossing.finish()
        return result

    def _request(self, worker: Worker, values: Any, named: Any, arena_size: int | None) -> Any:
        result, errno = worker.request(self._activity, "call", self._key, values, named, arena_size)
        if errno is not None:
            ctypes.set_errno(errno)
        if type(result) in _NUMBERS:
            return result
        if isinstance(result, StructBytes) and self._declaration:
            return self._declaration.result.ctype.from_buffer_copy(result.content)
        return map_leaves(lambda leaf: Handle(leaf.key, worker) if isinstance(leaf, RemoteObject) else leaf, result)

    def bind(self, *values: Any) -> Callable[[], Any]:
        raise ValueError(f"{self._activity} cannot be bound: an isolated call always copies its arguments")


class _RemoteVariable:
    """Only numbers and text cross: a change to a copy of a structure would be lost."""

    def __init__(self, module: IsolatedModule, name: str, export: Export) -> None:
        self._module, self._name, self._type = module, name, export.type

    def get(self) -> Any:
        type = self._type
        inner = type.element if isinstance(type, Array) else getattr(type, "target", None)
        if not isinstance(type, (Integer, Float)) and not isinstance(inner, Char):
            raise self._refusal()
        return self._module.ask(f"reading {self._name}", "get_variable", self._name)

    def set(self, value: Any) -> None:
        if not isinstance(self._type, (Integer, Float)):
            raise self._refusal()
        self._module.ask(f"setting {self._name}", "set_variable", self._name, self._type.check(value))

    def _refusal(self) -> TypeError:
        return TypeError(f"{self._name} ({self._type}) cannot leave an isolated module's process")


class IsolatedModule(CModule):
    def __init__(self, supervisor: _Supervisor, route: Route, outline: Any) -> None:
        names, entry, imports = outline
        super().__init__(supervisor.path, None, names, entry)
        self.supervisor, self.route = supervisor, route
        imports_of(self).extend(IsolatedModule(supervisor, (*route, i), child) for i, child in enumerate(imports))

    def make_function(self, name: str) -> Function:
        return _RemoteFunction(self, name, None).as_function()

    def make_declared(self, declaration: Declaration) -> Function:
        return _RemoteFunction(self, declaration.name, declaration).as_function()

    def make_at(self, declaration: Declaration, address: object) -> Function:
        raise TypeError("declare(): an address means nothing to an isolated module")

    def adopt(self, definitions: Definitions) -> None:
        self.supervisor.adopt(self.route, definitions)
        super().adopt(definitions)

    def require_variable(self, name: str) -> None:
        self.ask(f"looking up {name}", "require_variable", name)

    def variable(self, name: str) -> _RemoteVariable:
        return _RemoteVariable(self, name, self.scope.find(name))

    def ask(self, activity: str, method: str, *arguments: Any) -> Any:
        return self.supervisor.worker().request(activity, method, self.route, *arguments)

    @property
    def closed(self) -> bool:
        return self.supervisor.is_closed

    def close(self) -> None:
        """Stop the worker, once a call in progress has returned."""
        super().close()
        self.supervisor.close()


class _Crossing:
    """Copies arrays to shared memory. They are written back only by `finish`, after a success."""

    def __init__(self, worker: Worker, in_use: InUse, policy: Policy) -> None:
        self._worker = worker
        self._in_use = in_use
        self._policy = policy
        self._staging = Staging(Policy(policy.alignment), worker.snapshots)
        self._step = max(policy.alignment, ALIGNMENT)
        self._end = 0
        self._offsets: dict[object, int] = {}
        self._out_pointers: list[Any] = []
        self._memories: dict[int, Memory] = {}

    def for_c(self, declaration: Declaration, values: Sequence[Any]) -> list[Any]:
        crossed = []

        def cross(position: int, type: CType, value: Any) -> None:
            if isinstance(type, Pointer):
                crossed.append(self._pointer(type, value, declaration.label(position), position))
            elif position >= len(declaration.parameters):
                if isinstance(type, Record):
                    raise TypeError("an isolated module takes a structure for '...' only by reference")
                crossed.append(type.ctype(type.check(value)))  # so the worker infers the same type
            elif isinstance(type, Record):
                _refuse_inner_pointers(value := type.check(value))
                crossed.append(StructBytes(bytes(value)))
            else:
                crossed.append(type.check(value))

        taken = declaration.convert_each(values, cross)
        require_lengths(declaration, taken, self._memories)  # the worker sees only addresses
        return crossed

    def for_any(self, value: Any, label: str) -> Any:
        try:
            return map_leaves(lambda leaf: self._leaf(leaf, label), value)
        except ARGUMENT_ERRORS as error:
            raise in_context(error, label) from None

    def finish(self) -> None:
        self._staging.finish()
        for pointer in self._out_pointers:  # it now holds an address that this worker gave out
            setattr(pointer, _ISSUED, (self._worker.token, _address_in(pointer)))

    def _leaf(self, value: Any, label: str) -> Any:
        value = plain_scalar(value)
        if value is None or type(value) in (bool, int, float, str, bytes, DataType, Device):
            return value
        plain: Any
        for plain in (int, float, str, bytes, tuple):  # a subclass would not unpickle over there
            if isinstance(value, plain):
                return self.for_any(plain(value), label)
        if is_foreign_dtype(value):
            return DataType(value)
        if isinstance(value, Handle):
            return self._handle(value)
        if isinstance(value, (ctypes.c_void_p, ctypes._Pointer)):
            raise TypeError(_NO_ADDRESSES)
        tensor = as_tensor(value)
        if tensor is None:
            other = f"a {type(value).__name__} cannot cross into an isolated module's process"
            raise TypeError(_NO_CALLBACKS if callable(value) else other)
        if self._policy.mode == "error":
            Staging(self._policy).admit(tensor, label)
        return SharedArray(self._share(tensor, label), tensor.shape, str(tensor.dtype))

    def _pointer(self, type: Pointer, value: Any, label: str, position: int) -> Any:
        if isinstance(value, Handle):
            return self._handle(value)
        if isinstance(type, FunctionPointer) and callable(value):
            is_pointer = isinstance(value, (NativeFunction, FUNCTION_POINTER))
            if not (is_pointer and is_marker(type.memory_of(value).address)):
                raise TypeError(_NO_CALLBACKS)
        if isinstance(type, TensorPointer) and (tensor := type.tensor_of(value)):
            if type.is_managed:
                raise TypeError("an isolated module cannot keep an array past the call")
            return SharedArray(self._share(tensor, label), tensor.shape, str(tensor.dtype))
        if isinstance(value, CString):  # its address is of this process, but its text can cross
            value = _string(value)
        memory = self._memories[position] = type.memory_of(value)
        memory.room = memory.size  # no more than that is copied
        if isinstance(value, (list, tuple)):
            return [_string(item) for item in value]
        if memory.size is None:
            if isinstance(value, ctypes.c_char_p) and value.value is not None:
                whole = value._objects  # the bytes that it was made of, which may hold NULs
                is_whole = isinstance(whole, bytes) and address_of(memoryview(whole)) == memory.address
                return self._pointer(type, whole if is_whole else value.value, label, position)
            if memory.address and not (type.typed and is_marker(memory.address)):
                self._require_issued(value)
            return memory.address
        _refuse_inner_pointers(memory.owner)
        if isinstance(type.target, Pointer):
            if any(bytes_at(memory.address, memory.size)):
                self._require_issued(memory.owner)
            if _is_opaque_pointer(memory.owner):
                self._out_pointers.append(memory.owner)
            elif isinstance(memory.owner, (ctypes.c_char_p, ctypes.c_wchar_p, ctypes._Pointer)):
                raise TypeError("following a pointer of the worker's here would crash; pass a c_void_p")
        elif _is_opaque_pointer(memory.owner) and not type.const:  # as for `void *` or `...`
            self._out_pointers.append(memory.owner)
        raw = view(memory, memory.address, (memory.size,), DataType("uint8"), None, memory.readonly)
        return SharedBytes(self._share(raw, label))

    def _require_issued(self, pointer: Any) -> None:
        token, address = getattr(pointer, _ISSUED, (None, None))
        if token is None or address != _address_in(pointer):
            raise TypeError(_NO_ADDRESSES)
        if token is not self._worker.token:
            raise ClosedError("the pointer is from another worker process, or one that is gone")

    def _handle(self, handle: Handle) -> RemoteObject:
        self._in_use.add(handle)
        if owner_of(handle) is not self._worker:
            raise TypeError("the handle does not belong to this module's worker process")
        return RemoteObject(handle.value)

    def _share(self, tensor: Tensor, label: str) -> int:
        key = identity(tensor)
        if key not in self._offsets:
            arena = self._worker.arena
            offset = self._offsets[key] = self._end + -self._end % self._step
            self._end = offset + tensor.nbytes + _TERMINATOR
            arena.grow(self._end)
            ctypes.memset(arena.address + self._end - _TERMINATOR, 0, _TERMINATOR)
            self._staging.stage(tensor, label, view(arena.memory, arena.address + offset, tensor.shape, tensor.dtype))
        return self._offsets[key]


def _string(item: Any) -> Any:
    """An item of a list for `char **`, of which the worker makes its own."""
    if item is None:
        return None
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    if not isinstance(item, (str, bytes)):
        raise TypeError(f"a list for an isolated module holds text, not {type(item).__name__}")
    return str.__str__(item) if isinstance(item, str) else bytes(item)


def _is_opaque_pointer(value: Any) -> bool:
    """Whether it may hold an address of the worker's, since ctypes has nothing to read there."""
    is_typed = isinstance(value, ctypes._Pointer)
    return isinstance(value, ctypes.c_void_p) or (is_typed and not ctypes.sizeof(value._type_))


def _address_in(pointer: Any) -> int | None:
    return ctypes.c_void_p.from_buffer(pointer).value


def _refuse_typed_pointers(ctype: Any) -> None:
    """ctypes follows such a field when it is read, and the worker may have written it."""
    ctype = element_of(ctype)
    if getattr(ctype, "__holds_pointers__", False):
        raise TypeError(f"{ctype.__name__} holds pointers, so it cannot cross to or from an isolated module's process")
    if issubclass(ctype, (ctypes.c_char_p, ctypes.c_wchar_p, ctypes._Pointer, FUNCTION_POINTER)):
        raise TypeError(
            f"data that holds pointers ({ctype.__name__}) cannot cross to or from an isolated "
            "module's process; declare them as c_void_p if they are never followed here"
        )
    for _, field, *_ in fields_of(ctype):
        _refuse_typed_pointers(field)


def _refuse_inner_pointers(value: Any) -> None:
    if isinstance(value, (ctypes.Structure, ctypes.Union, ctypes.Array)):
        _refuse_typed_pointers(type(value))
        kept = value._objects
        # ctypes lists what the object points to, and also the buffer that it may be a view of.
        if isinstance(kept, dict) and any(item and not isinstance(item, memoryview) for item in kept.values()):
            raise TypeError("it holds pointers into this process, which an isolated module cannot follow")
