"""A library's open file, from which a calling convention reads what it needs."""

from __future__ import annotations

from _collections_abc import Mapping  # which `os` has imported already

from pyrtmod.binary import Binary, Source, decode_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator
    from typing import IO, Any

    from pyrtmod.binary import Symbol, Tables

_MAX_TEXT = 16 << 20


class Exports(Mapping[str, "Any"]):
    """For each name, what `view` makes of its newest export. A name that gives None is left out.

    A library can have 100,000 exports, so they are decoded only when they are gone through.
    """

    def __init__(self, tables: Tables, view: Callable[[Symbol], object]) -> None:
        self._tables, self._view = tables, view
        self._all: dict[str, Any] | None = None

    def starting_with(self, start: str) -> dict[str, Any]:
        return {name: value for name, value in self._near(start).items() if name.startswith(start)}

    def __getitem__(self, name: str) -> Any:
        return self._near(f"{name}\0")[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._near(""))

    def __len__(self) -> int:
        return len(self._near(""))

    def _near(self, start: str) -> dict[str, Any]:
        """At least the entries whose names begin so."""
        if self._all is not None:
            return self._all
        found = self._tables.find_exports(start) if start else None
        symbols = self._tables.exports() if found is None else found
        newest = {symbol.name: self._view(symbol) for symbol in symbols}
        entries = {name: value for name, value in newest.items() if value is not None}
        if found is None:
            self._all = entries
        return entries


class LibraryFile:
    """`stream` stays the caller's, and is open only while the library's modules are made."""

    def __init__(self, path: str, stream: IO[bytes]) -> None:
        self.path = path
        self.stream = stream
        self.binary = Binary(stream, path, with_symbols=True)
        tables = self.tables = self.binary.tables
        self.exports = Exports(tables, lambda s: None if s.superseded else s)
        self.is_function = Exports(tables, lambda s: None if s.superseded else s.is_function)
        # Names that only programs linked to an older version can reach.
        self.retired = Exports(tables, lambda s: s if s.superseded else None)

    def functions(self) -> Collection[str]:
        """The exported functions, less those that the linker adds."""
        return Exports(self.tables, _if_function)

    def text(self, name: str) -> str:
        """The C string that an exported array holds."""
        offset, size = self.tables.extent(self.exports[name])
        raw = Source(self.stream, self.path).peek(offset, min(size, _MAX_TEXT))
        return decode_name(raw.partition(b"\0")[0])


def _if_function(symbol: Symbol) -> Symbol | None:
    is_offered = not symbol.superseded and symbol.name not in ("_init", "_fini")
    return symbol if symbol.is_function and is_offered else None
