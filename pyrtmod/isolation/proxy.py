"""The Module, functions and variables that stand for those in a worker."""

from __future__ import annotations

import ctypes
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyrtmod.arrays.staging import Policy
from pyrtmod.cabi.declaration import Declaration
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.scope import Definitions, Export
from pyrtmod.cabi.types import Array, Char, Float, Integer, Pointer, Record
from pyrtmod.dso.cache import PrivateCopy
from pyrtmod.function import Function
from pyrtmod.isolation.marshal import Marshaller, refuse_typed_pointers
from pyrtmod.isolation.messages import RemoteObject, Route, StructBytes, map_leaves
from pyrtmod.isolation.supervisor import Supervisor
from pyrtmod.isolation.worker import Worker
from pyrtmod.module import Module, imports_of
from pyrtmod.process.references import Reference
from pyrtmod.resources.handle import Handle, InUse

_NUMBERS = frozenset((int, float, bool, type(None)))
_keys = itertools.count()


def open_isolated(path: str, copy: PrivateCopy | None, options: Mapping[str, Any]) -> Module:
    supervisor = Supervisor(path, copy, options)
    return IsolatedModule(supervisor, (), supervisor.start())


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
            refuse_typed_pointers(declaration.result.ctype)
        parameters = declaration.parameters if declaration else ()
        self._takes_numbers = not any(isinstance(type, (Pointer, Record)) for type in parameters)

    def as_function(self) -> Function:
        details = self._details | {"declaration": self._declaration}
        if signature := details.pop("signature", None):
            return _ModelFunction(self, signature, self._name, self.call, self.bind, self._doc, **details)
        return Function(self._name, self.call, self.bind, self._doc, **details)

    def _fetch(self, worker: Worker) -> Any:
        queue, activity = self._supervisor.dropped, f"looking up {self._name}"
        with worker.lock.held():
            dropped = [queue.popleft() for _ in range(len(queue))]
            worker.fetched.difference_update(dropped)
            details = worker.request(activity, "fetch", self._key, self._route, self._selector, dropped)
        worker.fetched.add(self._key)
        return details

    def call(self, /, *values: Any, **named: Any) -> Any:
        declaration = self._declaration
        if declaration:
            if named:
                raise TypeError(f"{self._activity} takes its arguments by position, not by name")
            declaration.require_count(values)
        return self.run("call", values, named)

    def run(self, method: str, values: Sequence[Any], named: Any) -> Any:
        while True:
            worker = self._supervisor.worker()
            with worker.lock.held():
                if worker.is_gone:  # another thread's call crashed it while this one waited
                    continue
                if self._key not in worker.fetched:
                    self._fetch(worker)
                if self._takes_numbers and not named and _NUMBERS.issuperset(map(type, values)):
                    return self._request(worker, method, values, named, None)
                try:
                    return self._call_with_memory(worker, method, values, named)
                finally:
                    worker.trim()

    def _call_with_memory(self, worker: Worker, method: str, values: Sequence[Any], named: Any) -> Any:
        activity = self._activity
        with InUse() as in_use:
            marshaller = Marshaller(worker, in_use, self._details["policy"] or Policy())
            if self._declaration:
                values = marshaller.for_c(self._declaration, values)
            else:
                values = [marshaller.for_any(v, f"{activity} argument {i}") for i, v in enumerate(values, 1)]
                named = {k: marshaller.for_any(v, f"{activity} input {k!r}") for k, v in named.items()}
            result = self._request(worker, method, values, named, worker.shared.size)
            marshaller.finish()
        return result

    def _request(self, worker: Worker, method: str, values: Any, named: Any, shared_size: int | None) -> Any:
        result, errno = worker.request(self._activity, method, self._key, values, named, shared_size)
        if errno is not None:
            ctypes.set_errno(errno)
        if type(result) in _NUMBERS:
            return result
        if isinstance(result, StructBytes) and self._declaration:
            return self._declaration.result.ctype.from_buffer_copy(result.content)
        return map_leaves(lambda leaf: Handle(leaf.key, worker) if isinstance(leaf, RemoteObject) else leaf, result)

    def bind(self, *values: Any) -> Callable[[], Any]:
        raise ValueError(f"{self._activity} cannot be bound: an isolated call always copies its arguments")


class _ModelFunction(Function):
    def __init__(self, remote: _RemoteFunction, signature: inspect.Signature, *arguments: Any, **details: Any) -> None:
        super().__init__(*arguments, **details)
        self._remote, self._signature = remote, signature

    @property
    def __signature__(self) -> inspect.Signature:
        return self._signature

    def profile(self, /, *inputs: Any, **named: Any) -> Any:
        """Run it once, and give the calls and the time of each kernel. The copying to the worker is not counted."""
        return self._remote.run("profile", inputs, named)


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
    def __init__(self, supervisor: Supervisor, route: Route, outline: Any) -> None:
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
