"""The checked functions that a macro calls."""

from __future__ import annotations

import functools
import weakref

from pyrtmod.cabi.ffi.calls import make_function
from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.prototypes import Prototype
from pyrtmod.cabi.translate.inline import translated_function
from pyrtmod.cabi.translate.linker import Linker
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.errors import NotFoundError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.cabi.symbol_table import Export
    from pyrtmod.module import Module

_MOST_REMEMBERED = 64  # function pointers, for one place that calls through them


class Callees:
    """They are the module's own where it has them, so that what `declare` added holds. Its methods raise ValueError."""

    def __init__(self, module: Module, linker: Linker) -> None:
        self.linker = linker
        # Weak, since the module holds its macros, and would otherwise keep its library until a collection.
        self._module = weakref.ref(module)
        self._functions: dict[str, Callable[..., Any]] = {}

    def named(self, export: Export) -> Callable[..., Any]:
        if export.name not in self._functions:
            self._functions[export.name] = self._of_module(export) or self._linked(export)
        return self._functions[export.name]

    def _of_module(self, export: Export) -> Callable[..., Any] | None:
        module = self._module()
        try:
            return module[export.name] if module and self.linker.scope.declares_function(export.name) else None
        except NotFoundError:
            return None

    def _linked(self, export: Export) -> Callable[..., Any]:
        assert isinstance(export.type, Signature)
        prototype = Prototype(export.name, export.type, conversion_of)
        if self.linker.is_translated(export):
            return translated_function(self.linker, export, prototype)
        return make_function(self.linker.library_handle, prototype, self.linker.address_of(export))

    def of_type(self, signature: Signature) -> Callable[[int], Callable[..., Any]]:
        """What gives the function at an address."""
        prototype = Prototype("the function that it points to", signature, conversion_of)
        return functools.lru_cache(_MOST_REMEMBERED)(
            functools.partial(make_function, self.linker.library_handle, prototype)
        )
