"""The Module interface to a library in a worker process."""

from __future__ import annotations

import ctypes
import itertools
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from pyrtmod.arrays.staging import Policy
from pyrtmod.cabi.declaration import Declaration
from pyrtmod.cabi.definitions import Definitions
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.scope import Export
from pyrtmod.cabi.types import Array, Char, Float, Integer, Pointer, Record
from pyrtmod.dso.private_copy import PrivateCopy
from pyrtmod.errors import ClosedError, warn
from pyrtmod.function import Function
from pyrtmod.guards.claims import Claim
from pyrtmod.guards.locks import ForkSafeLock
from pyrtmod.isolation.arguments import Crossing, refuse_typed_pointers
from pyrtmod.isolation.channel import RemoteObject, StructBytes, map_leaves
from pyrtmod.isolation.worker import Worker
from pyrtmod.module import Module, imports_of
from pyrtmod.resources.handles import Handle, InUse

_NUMBERS = frozenset((int, float, bool, type(None)))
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
        self._definitions: dict[tuple[int, ...], Any] = {}  # by route, for the next worker too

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

    def adopt(self, route: tuple[int, ...], definitions: Definitions) -> None:
        with self._lock.held():
            self.worker().request("defining", "adopt", route, definitions.stored())
            self._definitions[route] = definitions.stored()

    def forget_dropped(self, worker: Worker) -> None:
        with worker.lock.held():
            keys = [self.dropped.popleft() for _ in range(len(self.dropped))]
            if keys:
                worker.fetched.difference_update(keys)
                worker.request("dropping functions", "forget", keys)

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
        self._claim = Claim(self._supervisor.dropped.append, self._key)
        self._selector = declaration.record(by_layout=True) if declaration else name
        self._doc, self._details, record = self._fetch(self._supervisor.worker())
        if record and not declaration:
            declaration = Declaration.from_record(module.scope, record)
        self._declaration = declaration
        if declaration and isinstance(declaration.result, Record):
            refuse_typed_pointers(declaration.result.ctype)
        parameters = declaration.parameters if declaration else ()
        self._takes_numbers = not any(isinstance(type, (Pointer, Record)) for type in parameters)

    def as_function(self) -> Function:
        details = self._details | {"declaration": self._declaration}
        return Function(self._name, self.call, self.bind, self._doc, **details)

    def _fetch(self, worker: Worker) -> Any:
        self._supervisor.forget_dropped(worker)
        details = worker.request(
            f"looking up {self._name}", "fetch", self._key, self._route, self._selector
        )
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
                    return self._result(
                        worker,
                        *worker.request(self._activity, "call", self._key, values, named, None),
                    )
                try:
                    return self._call_with_memory(worker, values, named)
                finally:
                    worker.trim()

    def _call_with_memory(
        self, worker: Worker, values: tuple[Any, ...], named: dict[str, Any]
    ) -> Any:
        with InUse() as in_use:
            crossing = Crossing(worker, in_use, self._details["policy"] or Policy())
            if self._declaration:
                crossed = crossing.for_c(self._declaration, values)
            else:
                crossed = [
                    crossing.for_any(v, f"{self._activity} argument {i}")
                    for i, v in enumerate(values, 1)
                ]
                named = {
                    key: crossing.for_any(v, f"{self._activity} input {key!r}")
                    for key, v in named.items()
                }
            reply = worker.request(
                self._activity, "call", self._key, crossed, named, worker.arena.size
            )
            result = self._result(worker, *reply)
            crossing.finish()
        return result

    def _result(self, worker: Worker, result: Any, errno: int | None) -> Any:
        if errno is not None:
            ctypes.set_errno(errno)
        if type(result) in _NUMBERS:
            return result
        if isinstance(result, StructBytes) and self._declaration:
            return self._declaration.result.ctype.from_buffer_copy(result.content)
        return map_leaves(
            lambda leaf: Handle(leaf.key, worker) if isinstance(leaf, RemoteObject) else leaf,
            result,
        )

    def bind(self, *values: Any) -> Callable[[], Any]:
        raise ValueError(
            f"{self._activity} cannot be bound: an isolated call always copies its arguments"
        )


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
        self._module.ask(
            f"setting {self._name}", "set_variable", self._name, self._type.check(value)
        )

    def _refusal(self) -> TypeError:
        return TypeError(f"{self._name} ({self._type}) cannot leave an isolated module's process")


class IsolatedModule(CModule):
    def __init__(self, supervisor: _Supervisor, route: tuple[int, ...], outline: Any) -> None:
        names, entry, imports = outline
        super().__init__(supervisor.path, None, names, entry)
        self.supervisor, self.route = supervisor, route
        imports_of(self).extend(
            IsolatedModule(supervisor, (*route, i), child) for i, child in enumerate(imports)
        )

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
