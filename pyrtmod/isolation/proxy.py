"""The Module, functions and variables that stand for those in a worker."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyrtmod.cabi.definitions import Definitions
from pyrtmod.cabi.ffi.casts import cast
from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.ctypes_types import UsersRecord
from pyrtmod.cabi.ffi.declaration import Declaration
from pyrtmod.cabi.ffi.function import CFunction
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.dso.cache import PrivateCopy
from pyrtmod.function import Function
from pyrtmod.isolation.marshal import Marshaller, holds_typed_pointers, refuse_typed_pointers
from pyrtmod.isolation.messages import CopiedData, Route
from pyrtmod.isolation.remote import PLAIN_NUMBERS, received, request_with_values
from pyrtmod.isolation.supervisor import Supervisor
from pyrtmod.isolation.worker import KeptObject, Worker
from pyrtmod.module import Module, imports_of
from pyrtmod.resources.handle import Handle


def open_isolated(path: str, copy: PrivateCopy | None, options: Mapping[str, Any]) -> Module:
    supervisor = Supervisor(path, copy, options)
    return IsolatedModule(supervisor, (), supervisor.start())


class _RemoteFunction:
    """A function of a module, by its name or its declaration. It finds it again in each fresh worker."""

    def __init__(self, module: IsolatedModule, name: str, selector: Any) -> None:
        self._supervisor, self._route, self._selector = module.supervisor, module.route, selector
        self.name, self._activity = name, f"{name}()"
        self._kept, self.details = self._fetch(self._supervisor.worker())

    def _fetch(self, worker: Worker) -> tuple[KeptObject, dict[str, Any]]:
        key, details = worker.request(f"looking up {self.name}", "fetch", self._route, self._selector)
        return worker.keep(key), details

    def key_in(self, worker: Worker) -> int | None:
        """None if that is another module's worker."""
        if self._kept.token is not worker.token:
            if not self._supervisor.runs(worker):
                return None
            self._kept, _ = self._fetch(worker)
        return self._kept.key

    def run(self, method: str, numbers: Sequence[Any] | None, marshal: Callable[[Marshaller], Sequence[Any]]) -> Any:
        """The arguments of `method` after the key are `numbers` if all are such, or else what `marshal` makes."""
        while True:
            worker = self._supervisor.worker()
            with worker.lock.held():
                if worker.is_gone:  # another thread's call crashed it while this one waited
                    continue
                key = self.key_in(worker)
                if numbers is not None:
                    return received(worker, worker.request(self._activity, "run", method, (key, *numbers), None))
                policy = self.details.get("policy")
                return request_with_values(worker, self._activity, method, lambda m: (key, *marshal(m)), policy)  # noqa: B023

    def bind(self, *values: Any) -> Callable[[], Any]:
        raise ValueError(f"{self._activity} cannot be bound: an isolated call always copies its arguments")


def _are_numbers(values: Sequence[Any]) -> bool:
    return PLAIN_NUMBERS.issuperset(map(type, values))


class _IsolatedCFunction(CFunction):
    """A C function in a worker. It can be passed to that worker's functions as a function pointer."""

    def __init__(self, remote: _RemoteFunction, declaration: Declaration) -> None:
        super().__init__(remote.name, _c_caller(remote, declaration), remote.bind, declaration)
        self._remote = remote

    def __remote__(self, worker: Worker) -> int | None:
        return self._remote.key_in(worker)


def _c_caller(remote: _RemoteFunction, declaration: Declaration) -> Callable[..., Any]:
    if isinstance(declaration.result, UsersRecord):  # the worker's likeness of the class has other fields
        refuse_typed_pointers(declaration.result)
    copies_result = not holds_typed_pointers(declaration.result)
    takes_numbers = not any(isinstance(type, (Pointer, Record)) for type in declaration.parameters)

    def call(*values: Any, **named: Any) -> Any:
        if named:
            raise TypeError(f"{remote.name}() takes its arguments by position, not by name")
        declaration.require_count(values)
        numbers = (values, copies_result) if takes_numbers and _are_numbers(values) else None
        result = remote.run("call_declared", numbers, lambda m: (m.for_function(declaration, values), copies_result))
        is_copy = isinstance(result, CopiedData)
        return declaration.conversions.result.cls.from_buffer_copy(result.content) if is_copy else result

    return call


def _kernel_caller(remote: _RemoteFunction, method: str) -> Callable[..., Any]:
    def call(*values: Any, **named: Any) -> Any:
        def marshal(marshaller: Marshaller) -> Sequence[Any]:
            return (
                [marshaller.for_kernel(value, f"{remote.name}() argument {i}") for i, value in enumerate(values, 1)],
                {key: marshaller.for_kernel(value, f"{remote.name}() input {key!r}") for key, value in named.items()},
            )

        return remote.run(method, (values, named) if not named and _are_numbers(values) else None, marshal)

    return call


class _IsolatedKernel(Function):
    """A function in a worker that describes its own arguments."""

    def __init__(self, remote: _RemoteFunction) -> None:
        details = {name: remote.details[name] for name in ("doc", "policy", "input_names")}
        super().__init__(remote.name, _kernel_caller(remote, "call_kernel"), remote.bind, **details)
        self._remote = remote


class _IsolatedModelFunction(_IsolatedKernel):
    @property
    def __signature__(self) -> inspect.Signature:
        signature: inspect.Signature = self._remote.details["signature"]
        return signature

    def profile(self, /, *inputs: Any, **named: Any) -> Any:
        """Run it once, and give the calls and the time of each kernel. The copying to the worker is not counted."""
        return _kernel_caller(self._remote, "profile")(*inputs, **named)


class _RemoteVariable:
    def __init__(self, module: IsolatedModule, name: str) -> None:
        self._module, self._name = module, name

    def get(self) -> Any:
        return self._module.run(f"reading {self._name}", "get_variable", self._name)

    def set(self, value: Any) -> None:
        self._module.run(f"setting {self._name}", "set_variable", self._name, value)


class IsolatedModule(CModule):
    def __init__(self, supervisor: Supervisor, route: Route, outline: Any) -> None:
        names, entry, imports = outline
        super().__init__(supervisor.path, None, names, entry)
        self.supervisor, self.route = supervisor, route
        imports_of(self).extend(IsolatedModule(supervisor, (*route, i), child) for i, child in enumerate(imports))

    def make_function(self, name: str) -> Function:
        remote = _RemoteFunction(self, name, name)
        if record := remote.details.get("record"):
            return _IsolatedCFunction(remote, Declaration.from_record(self.scope, record))
        return _IsolatedModelFunction(remote) if "signature" in remote.details else _IsolatedKernel(remote)

    def make_declared(self, declaration: Declaration) -> Function:
        remote = _RemoteFunction(self, declaration.name, declaration.record(by_layout=True))
        return _IsolatedCFunction(remote, declaration)

    def add_declared(self, declaration: Declaration) -> Function:
        function = super().add_declared(declaration)
        self.supervisor.declare(self.route, declaration.name, declaration.record(by_layout=True))
        return function

    def make_at(self, declaration: Declaration, address: object) -> Function:
        raise TypeError("declare(): an address means nothing to an isolated module")

    def adopt(self, definitions: Definitions) -> None:
        self.supervisor.adopt(self.route, definitions)
        super().adopt(definitions)

    def make_cast(self, type: CType, value: object) -> Any:
        if not isinstance(type, Pointer) and isinstance(value, (int, float, complex)):
            return cast(type, value)
        # Its spelling keeps what a class would lose, such as const. A class of the user's has none.
        is_users = isinstance(type, Pointer) and isinstance(type.target, UsersRecord)
        return self.run("a cast", "cast", conversion_of(type).cls if is_users else type.name, value)

    def own(self, pointer: object, *, release: Any) -> Handle | None:
        if type(pointer) is int:
            raise TypeError("own(): a raw address means nothing to an isolated module")
        handle: Handle | None = self.run("own()", "own", pointer, release)
        return handle

    def require_variable(self, name: str) -> None:
        self.supervisor.worker().request(f"looking up {name}", "require_variable", self.route, name)

    def variable(self, name: str) -> _RemoteVariable:
        return _RemoteVariable(self, name)

    def run(self, activity: str, method: str, *values: Any) -> Any:
        """Have the worker run `method` for this module, on copies of `values`."""

        def marshal(marshaller: Marshaller) -> Sequence[Any]:
            return self.route, *marshaller.for_storing(values, activity)

        return request_with_values(self.supervisor.worker(), activity, method, marshal)

    @property
    def closed(self) -> bool:
        return self.supervisor.is_closed

    def close(self) -> None:
        """Stop the worker, once a call in progress has returned."""
        super().close()
        self.supervisor.close()
