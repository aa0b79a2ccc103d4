"""What a module with C functions offers, whether they run in this process or in a worker."""

from __future__ import annotations

from pyrtmod.module import NativeModule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.cabi.scope import Scope
    from pyrtmod.function import Function


class CModule(NativeModule):
    _scope: Scope | None = None

    @property
    def scope(self) -> Scope:
        """Its C names. They are made on first use, since the parser takes time to import."""
        from pyrtmod.cabi.scope import Scope

        self._scope = self._scope or Scope()
        return self._scope

    def declare(
        self,
        prototype: str,
        *,
        types: Mapping[str, Any] | None = None,
        release: str | None = None,
        errno: bool = False,
    ) -> Function:
        from pyrtmod.cabi.declaration import Declaration

        self.require_open()
        return self.add_declared(Declaration(self.scope, prototype, types, release, errno))

    def add_declared(self, declaration: Declaration) -> Function:
        return self.add_function(self.make_declared(declaration))

    def make_declared(self, declaration: Declaration) -> Function:
        raise NotImplementedError
