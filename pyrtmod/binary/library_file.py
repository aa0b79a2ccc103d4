"""A library's file, from which a calling convention reads what it needs."""

from __future__ import annotations

from _collections_abc import Mapping  # which `os` has imported already

from pyrtmod.binary.reader import Source, decode_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Iterator
    from typing import IO, Any

    from pyrtmod.binary.file_types import Binary
    from pyrtmod.binary.symbols import Symbol, Tables

_MAX_TEXT = 16 << 20


class Exports(Mapping[str, "Any"]):
    """For each name, what `view` makes of its newest export. A name that gives None is left out.

    A library can have 100,000 exports, so they are decoded only when they are gone through.
    """

    def __init__(self, tables: Tables, view: Callable[[Symbol], object]) -> None:
        self._tables, self._view = tables, view
        self._all: dict[str, Any] | None = None

    def starting_with(self, start: str) -> dict[str, Any]:
        found = self._tables.find_exports(start)
        entries = self._listed() if found is None else self._entries(found)
        return {name: value for name, value in entries.items() if name.startswith(start)}

    def __getitem__(self, name: str) -> Any:
        symbols = self._tables.definitions(name)
        if not symbols or (value := self._view(symbols[-1])) is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed())

    def __len__(self) -> int:
        return len(self._listed())

    def _listed(self) -> dict[str, Any]:
        if self._all is None:
            self._all = self._entries(self._tables.exports())
        return self._all

    def _entries(self, symbols: Iterable[Symbol]) -> dict[str, Any]:
        newest = {symbol.name: self._view(symbol) for symbol in symbols}
        return {name: value for name, value in newest.items() if value is not None}


class LibraryFile:
    """`binary` was read from the file that `open_stream` opens. Use it in a `with` block, which closes that."""

    def __init__(self, path: str, binary: Binary, open_stream: Callable[[], IO[bytes]]) -> None:
        self.path = path
        self.binary = binary
        self._open_stream = open_stream
        self._stream: IO[bytes] | None = None
        tables = self.tables = binary.tables
        self.exports = Exports(tables, lambda s: None if s.superseded else s)
        self.is_function = Exports(tables, lambda s: None if s.superseded else s.is_function)
        # Names that only programs linked to an older version can reach.
        self.retired = Exports(tables, lambda s: s if s.superseded else None)

    def __enter__(self) -> LibraryFile:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._stream:
            self._stream.close()

    @property
    def stream(self) -> IO[bytes]:
        """For what the tables do not hold. Most libraries never need it."""
        if self._stream is None:
            self._stream = self._open_stream()
        return self._stream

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
