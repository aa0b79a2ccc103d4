"""The Module interface to a library in a worker process."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable
from typing import Any

from pyrtmod.cabi.declaration import Declaration
from pyrtmod.cabi.portable import from_record, to_record
from pyrtmod.dso.private_copy import PrivateCopy
from pyrtmod.errors import ClosedError, warn
from pyrtmod.function import Function
from pyrtmod.isolation.arguments import Crossing, refuse_typed_pointers
from pyrtmod.isolation.channel import RemoteObject, StructBytes, map_leaves
from pyrtmod.isolation.worker import Worker
from pyrtmod.locks import ForkSafeLock
from pyrtmod.module import Module
from pyrtmod.resources.handles import Handle, InUse

_NUMBERS = frozenset((int, float, bool, type(None)))
_keys = itertools.count()


def open_isolated(
    path: str, copy: PrivateCopy | None, timeout: float | None, options: dict[str, Any]
) -> Module:
    supervisor = _Supervisor(path, copy, timeout, options)
    return IsolatedModule(supervisor, (), supervisor.start())


class _Supervisor:
    """Keeps a worker running: after a crash, the next use starts a fresh one."""

    def __init__(
        self, path: str, copy: PrivateCopy | None, timeout: float | None, options: dict[str, Any]
    ) -> None:
        self.path, self._copy, self._timeout, self._options = path, copy, timeout, options
        self.is_closed = False
        self._lock = ForkSafeLock()
        self._worker: Worker | None = None

    def start(self) -> Any:
        worker = Worker(self.path, self._timeout)
        try:
            if self._copy:
                self._copy.restore()
            entry = self._copy and (self._copy.digest, self._copy.path)
            outline, warnings = worker.request("loading", "open", self.path, entry, self._options)
            for message, category in warnings if self._worker is None else ():
                warn(message, category)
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

    def close(self) -> None:
        with self._lock.held():
            self.is_closed = True
            worker, self._worker = self._worker, None
        if worker is not None:
            worker.stop()


class _RemoteFunction:
    def __init__(self, module: IsolatedModule, name: str, declaration: Declaration | None) -> None:
        self._supervisor, self._route, self._staging = (
            module._supervisor,
            module._route,
            module._staging,
        )
        self._name, self._activity = name, f"{name}()"
        self._key = next(_keys)
        self._selector = to_record(declaration, by_layout=True) if declaration else name
        self.doc, self.input_names, record = self._fetch(self._supervisor.worker())
        self._declaration = declaration or (from_record(record) if record else None)
        if self._declaration and self._declaration.result.kind == "struct":
            refuse_typed_pointers(self._declaration.result.ctype)
        parameters = self._declaration.parameters if self._declaration else ()
        self._takes_numbers = all(type.kind not in ("pointer", "struct") for type in parameters)

    def _fetch(self, worker: Worker) -> Any:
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
                if worker._is_gone:  # another thread's call crashed it while this one waited
                    continue
                if self._key not in worker.fetched:
                    self._fetch(worker)
                if self._takes_numbers and not named and _NUMBERS.issuperset(map(type, values)):
                    return self._result(
                        worker,
                        *worker.request(self._activity, "call", self._key, values, named, None),
                    )
                return self._call_with_memory(worker, values, named)

    def _call_with_memory(
        self, worker: Worker, values: tuple[Any, ...], named: dict[str, Any]
    ) -> Any:
        with InUse() as in_use:
            crossing = Crossing(worker, in_use, *self._staging)
            if self._declaration:
                crossed = crossing.for_c(self._declaration, values)
            else:
                crossed = [
                    crossing.for_tvm(v, f"{self._activity} argument {i}")
                    for i, v in enumerate(values, 1)
                ]
                named = {
                    key: crossing.for_tvm(v, f"{self._activity} input {key!r}")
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


class IsolatedModule(Module):
    def __init__(self, supervisor: _Supervisor, route: tuple[int, ...], outline: Any) -> None:
        self._supervisor, self._route, self._label = supervisor, route, supervisor.path
        names, self._entry_name, self._staging, imports = outline
        self._names = set(names)
        self._imports += [
            IsolatedModule(supervisor, (*route, i), child) for i, child in enumerate(imports)
        ]

    def function_names(self) -> list[str]:
        self._require_open()
        return sorted(self._names)

    def find_function(self, name: str) -> Callable[..., Any] | None:
        if name not in self._functions and self._has(name):
            self._functions.setdefault(name, self._remote(name, None))
        return self._functions.get(name)

    @property
    def closed(self) -> bool:
        return self._supervisor.is_closed

    def close(self) -> None:
        """Stop the worker, once a call in progress has returned."""
        super().close()
        self._supervisor.close()

    def _has(self, name: str) -> bool:
        return name in self._names or name == self._entry_name

    def _declare(self, declaration: Declaration) -> Function:
        function = self._functions[declaration.name] = self._remote(declaration.name, declaration)
        self._names.add(declaration.name)
        return function

    def _remote(self, name: str, declaration: Declaration | None) -> Function:
        remote = _RemoteFunction(self, name, declaration)
        function = Function(name, remote.call, remote.bind, remote.doc)
        function._declaration = remote._declaration
        if remote.input_names is not None:
            function.input_names = remote.input_names
        return function
