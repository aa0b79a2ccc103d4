"""What a module with C functions offers, whether they run in this process or in a worker."""

from __future__ import annotations

from pyrtmod.dso.library import lease_of
from pyrtmod.errors import NotFoundError
from pyrtmod.guards.locks import ForkSafeLock
from pyrtmod.module import NativeModule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any, Protocol

    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.cabi.definitions import Definitions
    from pyrtmod.cabi.scope import Scope
    from pyrtmod.dso.library import DSOLibrary
    from pyrtmod.function import Function

    class Place(Protocol):
        def get(self) -> Any: ...
        def set(self, value: Any) -> None: ...


_lock = ForkSafeLock()


class CModule(NativeModule):
    """The parser takes time to import, so nothing here imports it until C text is given."""

    def __init__(
        self, label: str, library: DSOLibrary | None, names: Iterable[str], entry: str | None
    ) -> None:
        super().__init__(label, library, names, entry)
        self.include_dirs: Sequence[str] = ()
        self.declared: set[str] = set()  # by declare(), which overrides a header
        self.c_values: dict[str, Any] = {}  # what `c` has resolved
        self._scope: Scope | None = None
        self._from_headers: dict[str, Function] = {}

    def make_declared(self, declaration: Declaration) -> Function:
        raise NotImplementedError

    def make_at(self, declaration: Declaration, address: object) -> Function:
        raise NotImplementedError

    def require_variable(self, name: str) -> None:
        """Raise NotFoundError if the library lacks it."""
        raise NotImplementedError

    def variable(self, name: str) -> Place:
        raise NotImplementedError

    @property
    def scope(self) -> Scope:
        from pyrtmod.cabi.scope import Scope

        if self._scope is None:
            with _lock.held():
                self._scope = self._scope or Scope(
                    lease=lease_of(self.library) if self.library else None
                )
        return self._scope

    @property
    def c(self) -> Any:
        from pyrtmod.cabi.namespace import Namespace

        return Namespace(self)

    def declare(
        self,
        prototype: str,
        *,
        types: Mapping[str, Any] | None = None,
        release: str | None = None,
        errno: bool = False,
        address: object = ...,
    ) -> Function:
        from pyrtmod.cabi.declaration import Declaration

        self.require_open()
        scope = self.scope
        if isinstance(prototype, str):
            prototype = scope.real_name(prototype)
        if isinstance(release, str):
            release = scope.symbol_for(scope.real_name(release))
        declaration = Declaration(scope, prototype, types, release, errno, address is ...)
        return (
            self.add_declared(declaration) if address is ... else self.make_at(declaration, address)
        )

    def add_declared(self, declaration: Declaration) -> Function:
        function = self.add_function(self.make_declared(declaration))
        self.declared.add(declaration.name)
        self.c_values.clear()  # macros may forward to it
        return function

    def define(self, text: str) -> None:
        from pyrtmod.cabi.headers import extended

        self.require_open()
        if not isinstance(text, str):
            raise TypeError(f"define() takes C text as a str, not {text.__class__.__name__}")
        with _lock.held():
            self.adopt(extended(self.scope.definitions, text, self.label, self.include_dirs))
            if self.origin:
                self.origin.texts.append(text)

    def adopt(self, definitions: Definitions) -> None:
        """Go on with these, which extend the present ones."""
        self.scope.adopt(definitions)
        self.c_values.clear()
        self._from_headers.clear()
        if self.origin:
            self.origin.definitions = definitions

    def type(self, spelling: str) -> Any:
        from pyrtmod.cabi.parse.prototype import parse_type
        from pyrtmod.cabi.scope import class_of

        self.require_open()
        return class_of(parse_type(spelling, self.scope), spelling)

    def find_function(self, name: str) -> Callable[..., Any] | None:
        scope = self._scope
        if scope and name not in self.declared:
            name = scope.real_name(name)
        if name in self.declared or not scope or not scope.declares_function(name):
            return super().find_function(name)
        if known := self._from_headers.get(name):
            return known
        from pyrtmod.cabi.declaration import Declaration

        declaration = Declaration(scope, name)
        try:
            return self._from_headers.setdefault(name, self.make_declared(declaration))
        except NotFoundError as error:
            where = scope.find(name).source.where
            raise NotFoundError(f"{where} declares {name}, but {error}") from None

    def close(self) -> None:
        super().close()
        self.c_values.clear()
        self._from_headers.clear()
