"""The Module that stands for one in a worker."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyrtmod.cabi.definitions import Definitions
from pyrtmod.cabi.ffi.casts import cast
from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.ctypes_types import UsersRecord
from pyrtmod.cabi.ffi.declaration import Declaration
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.dso.cache import PrivateCopy
from pyrtmod.function import Function
from pyrtmod.isolation.functions import (
    IsolatedCFunction,
    IsolatedKernel,
    IsolatedModelFunction,
    RemoteFunction,
    macro_caller,
)
from pyrtmod.isolation.marshal import Marshaller
from pyrtmod.isolation.messages import MacroName, Route
from pyrtmod.isolation.remote import request_with_values
from pyrtmod.isolation.supervisor import Supervisor
from pyrtmod.module import Module, imports_of
from pyrtmod.resources.handle import Handle


def open_isolated(path: str, copy: PrivateCopy | None, options: Mapping[str, Any]) -> Module:
    supervisor = Supervisor(path, copy, options)
    return IsolatedModule(supervisor, (), supervisor.start())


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
        remote = RemoteFunction(self.supervisor, self.route, name, name)
        if record := remote.details.get("record"):
            return IsolatedCFunction(remote, Declaration.from_record(self.scope, record))
        return IsolatedModelFunction(remote) if "signature" in remote.details else IsolatedKernel(remote)

    def make_declared(self, declaration: Declaration) -> Function:
        remote = RemoteFunction(self.supervisor, self.route, declaration.name, declaration.record(by_layout=True))
        return IsolatedCFunction(remote, declaration)

    def make_macro(self, name: str, is_setter: bool) -> Callable[..., Any]:
        remote = RemoteFunction(self.supervisor, self.route, name, MacroName(name, is_setter))
        call = macro_caller(remote, self.scope, is_setter)
        call.__name__, call.__qualname__, call.__doc__ = name, name, remote.details["doc"]
        vars(call)["__signature__"] = remote.details["signature"]
        return call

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
