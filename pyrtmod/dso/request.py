"""Which library to open, and how."""

from __future__ import annotations

from pyrtmod.binary.file_types import Binary, read_binary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from pyrtmod.dso.cache import PrivateCopy


class Request:
    """The options are DSOLibrary's."""

    symbols: Mapping[str, int] = {}  # the user's, which must take effect
    symbol_owners: Mapping[str, object] = {}  # the same, as they were given
    services: Mapping[str, int] = {}  # addresses for the imports that the plan's `services` names
    known_as: str | None = None  # a name by which other libraries are going to ask for it
    plan: Any = None  # the LinkPlan, if its calling convention has made one

    def __init__(
        self,
        path: str,
        symbols: Mapping[str, object] | None = None,
        search: tuple[str, ...] = (),
        lazy: bool = True,
        local: bool = True,
        deepbind: bool | None = None,
        keep_loaded: bool = False,
        own_dependencies: bool | None = None,
        private_copy: PrivateCopy | None = None,  # to map in the file's place
    ) -> None:
        self.path, self.private_copy, self.search = path, private_copy, search
        self.lazy, self.local, self.keep_loaded = lazy, local, keep_loaded
        self.deepbind = None if deepbind is None else bool(deepbind)
        self.own_dependencies = None if own_dependencies is None else bool(own_dependencies)
        if symbols is not None:
            from pyrtmod.dso.host_symbols import addresses_of

            self.symbols, self.symbol_owners = addresses_of(symbols), dict(symbols)

    def read(self, path: str) -> Binary:
        """The library's tables, from the private copy if there is one. Raises as `read_binary` does."""
        if self.private_copy is None:
            return read_binary(path)
        with self.private_copy.reader() as stream:
            return Binary(stream, path)

    def replace(self, **changes: object) -> Request:
        changed = Request(self.path)
        vars(changed).update(vars(self), **changes)
        return changed
