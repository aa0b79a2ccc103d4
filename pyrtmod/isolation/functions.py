"""The callables that stand for a worker's C functions, macros, kernels and models."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from pyrtmod.cabi.ffi.convert import class_of, conversion_of
from pyrtmod.cabi.ffi.ctypes_types import UsersRecord
from pyrtmod.cabi.ffi.declaration import Declaration
from pyrtmod.cabi.ffi.function import CFunction
from pyrtmod.cabi.prototype import parse_type
from pyrtmod.cabi.scope import Scope
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.function import Function
from pyrtmod.isolation.marshal import Marshaller, holds_typed_pointers, refuse_typed_pointers
from pyrtmod.isolation.messages import (
    PLAIN_NUMBERS,
    ClassName,
    CopiedData,
    MacroCall,
    RemoteInitializer,
    RemoteObject,
    Route,
    class_named,
)
from pyrtmod.isolation.remote import request_run, request_with_values
from pyrtmod.isolation.supervisor import Supervisor
from pyrtmod.isolation.worker import KeptObject, Worker


class RemoteFunction:
    """A function of a module, or a macro. It finds it again in each fresh worker."""

    def __init__(self, supervisor: Supervisor, route: Route, name: str, selector: Any) -> None:
        self._supervisor, self._route, self._selector = supervisor, route, selector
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

    def run(self, method: str, *numbers: Any, marshal: Callable[[Marshaller], Sequence[Any]] | None = None) -> Any:
        """The arguments of `method` after the key are what `marshal` makes, or else plain `numbers`."""
        while True:
            worker = self._supervisor.worker()
            with worker.lock.held():
                if worker.is_gone:  # another thread's call crashed it while this one waited
                    continue
                key = self._kept.key if self._kept.token is worker.token else self.key_in(worker)
                if marshal is None:
                    return request_run(worker, self._activity, method, (key, *numbers))
                return self._run_marshalled(worker, method, key, marshal)

    def _run_marshalled(
        self, worker: Worker, method: str, key: int | None, marshal: Callable[[Marshaller], Sequence[Any]]
    ) -> Any:
        policy = self.details.get("policy")
        return request_with_values(worker, self._activity, method, lambda m: (key, *marshal(m)), policy)

    def bind(self, *values: Any) -> Callable[[], Any]:
        raise ValueError(f"{self._activity} cannot be bound: an isolated call always copies its arguments")


def _are_numbers(values: Sequence[Any]) -> bool:
    return PLAIN_NUMBERS.issuperset(map(type, values))


class IsolatedCFunction(CFunction):
    """A C function in a worker. It can be passed to that worker's functions as a function pointer."""

    def __init__(self, remote: RemoteFunction, declaration: Declaration) -> None:
        super().__init__(remote.name, _c_caller(remote, declaration), remote.bind, declaration)
        self._remote = remote

    def __remote__(self, marshaller: Marshaller) -> RemoteObject | None:
        key = self._remote.key_in(marshaller.worker)
        return None if key is None else RemoteObject(key)


def _c_caller(remote: RemoteFunction, declaration: Declaration) -> Callable[..., Any]:
    if isinstance(declaration.result, UsersRecord):  # the worker's likeness of the class has other fields
        refuse_typed_pointers(declaration.result)
    copies_result = not holds_typed_pointers(declaration.result)
    is_on_numbers = not any(
        isinstance(type, (Pointer, Record)) for type in (declaration.result, *declaration.parameters)
    )

    def call(*values: Any, **named: Any) -> Any:
        if named:
            raise TypeError(f"{remote.name}() takes its arguments by position, not by name")
        if is_on_numbers and PLAIN_NUMBERS.issuperset(map(type, values)):
            return remote.run("call_with_numbers", values)
        declaration.require_count(values)
        result = remote.run("call_declared", marshal=lambda m: (m.for_function(declaration, values), copies_result))
        is_copy = isinstance(result, CopiedData)
        return declaration.conversions.result.cls.from_buffer_copy(result.content) if is_copy else result

    return call


def macro_caller(remote: RemoteFunction, scope: Scope, is_setter: bool) -> Callable[..., Any]:
    """It does not refer to the module, which would then keep its worker running until a collection."""

    def class_for(name: ClassName) -> Any:
        return class_named(name, lambda spelling: class_of(parse_type(spelling, scope), spelling, may_be_opaque=True))

    def call(*values: Any) -> Any:
        def marshal(marshaller: Marshaller) -> Sequence[Any]:
            cross = marshaller.for_storing if is_setter else marshaller.for_untyped
            return ([cross(value, f"{remote.name}() argument {i}") for i, value in enumerate(values, 1)],)

        result = remote.run("call_macro", values, marshal=None if _are_numbers(values) else marshal)
        if isinstance(result, CopiedData) and result.cls:
            return class_for(result.cls).from_buffer_copy(result.content)
        if isinstance(result, RemoteInitializer):
            return _Initializer(remote, values)
        return class_for(result) if isinstance(result, ClassName) else result

    return call


class _Initializer:
    """A macro that stands for braces. The worker works it out wherever it is used."""

    def __init__(self, remote: RemoteFunction, arguments: Sequence[Any]) -> None:
        self._remote, self._arguments = remote, arguments

    def __remote__(self, marshaller: Marshaller) -> MacroCall | None:
        key = self._remote.key_in(marshaller.worker)
        return None if key is None else MacroCall(key, marshaller.for_storing(self._arguments, self._remote.name))

    def __initialize__(self, type: CType) -> bytes:
        refuse_typed_pointers(type)
        values = self._arguments, conversion_of(type).cls
        return bytes(self._remote.run("initialize", marshal=lambda m: m.for_storing(values, self._remote.name)))

    def __repr__(self) -> str:
        return f"<initializer {self._remote.name}>"


def _kernel_caller(remote: RemoteFunction, method: str) -> Callable[..., Any]:
    def call(*values: Any, **named: Any) -> Any:
        def marshal(marshaller: Marshaller) -> Sequence[Any]:
            return (
                [marshaller.for_kernel(value, f"{remote.name}() argument {i}") for i, value in enumerate(values, 1)],
                {key: marshaller.for_kernel(value, f"{remote.name}() input {key!r}") for key, value in named.items()},
            )

        return remote.run(method, values, named, marshal=None if not named and _are_numbers(values) else marshal)

    return call


class IsolatedKernel(Function):
    """A function in a worker that describes its own arguments."""

    def __init__(self, remote: RemoteFunction) -> None:
        details = {name: remote.details[name] for name in ("doc", "policy", "input_names")}
        super().__init__(remote.name, _kernel_caller(remote, "call_kernel"), remote.bind, **details)
        self._remote = remote


class IsolatedModelFunction(IsolatedKernel):
    @property
    def __signature__(self) -> inspect.Signature:
        signature: inspect.Signature = self._remote.details["signature"]
        return signature

    def profile(self, /, *inputs: Any, **named: Any) -> Any:
        """Run it once, and give the calls and the time of each kernel. The copying to the worker is not counted."""
        return _kernel_caller(self._remote, "profile")(*inputs, **named)
