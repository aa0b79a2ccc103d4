"""A library's open file, from which a calling convention reads what it needs."""

from __future__ import annotations

from pyrtmod.binary import Binary
from pyrtmod.binary.source import Source, decode_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

_MAX_TEXT = 16 << 20


class LibraryFile:
    """`stream` stays the caller's, and is open only while the library's modules are made."""

    def __init__(self, path: str, stream: IO[bytes]) -> None:
        self.path = path
        self.stream = stream
        self.binary = Binary(stream, path, with_symbols=True)
        self.tables = self.binary.tables
        newest = {symbol.name: symbol for symbol in self.tables.exports()}
        self.exports = {name: symbol for name, symbol in newest.items() if not symbol.superseded}
        # Names that only programs linked to an older version can reach.
        self.retired = {name: symbol for name, symbol in newest.items() if symbol.superseded}

    def functions(self) -> list[str]:
        """The exported functions, less those that the linker adds."""
        names = (name for name, symbol in self.exports.items() if symbol.is_function)
        return [name for name in names if name not in ("_init", "_fini")]

    def text(self, name: str) -> str:
        """The C string that an exported array holds."""
        offset, size = self.tables.extent(self.exports[name])
        raw = Source(self.stream, self.path).peek(offset, min(size, _MAX_TEXT))
        return decode_name(raw.partition(b"\0")[0])
