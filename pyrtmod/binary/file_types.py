"""From a file to its header and tables, by the reader that its first bytes call for."""

from __future__ import annotations

from pyrtmod.binary.reader import Source, open_regular, revision_of
from pyrtmod.binary.symbols import Tables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import IO

    from pyrtmod.binary.reader import Revision
    from pyrtmod.binary.symbols import Header

# Each of these files has `read_header` and `read_tables`, and is imported when its magic is seen.
_READERS = {
    "elf_symbols": (b"\x7fELF",),
    "pe": (b"MZ",),
    "macho": (
        b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe", b"\xfe\xed\xfa",
        b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf",
    ),
}  # fmt: skip
_MAX_REMEMBERED = 64
_remembered: dict[str, Binary] = {}  # the most recently used last


class Binary:
    """One reading of a file. `header` is None if it holds no native code."""

    def __init__(self, file: IO[bytes], path: str, revision: Revision | None = None) -> None:
        source = Source(file, path)
        self.revision = revision
        self.head = source.peek(0, 4096)
        self.header: Header | None = None
        self.tables = Tables()
        if reader := _reader_for(self.head):
            self.header = reader.read_header(source)
            if self.header and self.header.role == "library":
                self.tables = reader.read_tables(source, self.header)


def read_binary(path: str) -> Binary:
    """The file as it is now. It is read again only if it has changed.

    Raises LoadError for a truncated or corrupt file, and another OSError for an unreadable one.
    """
    binary, revision = _remembered.pop(path, None), revision_of(path)
    if binary is None or binary.revision != revision:
        with open_regular(path) as file:
            binary = Binary(file, path, revision)
        for oldest in list(_remembered)[:-_MAX_REMEMBERED]:
            _remembered.pop(oldest, None)
    _remembered[path] = binary
    return binary


def header_of(path: str) -> Header | None:
    with open_regular(path) as file:
        source = Source(file, path)
        reader = _reader_for(source.peek(0, 4))
        return reader.read_header(source) if reader else None


def _reader_for(head: bytes) -> ModuleType | None:
    for name, magics in _READERS.items():
        if head.startswith(magics):
            return __import__(f"pyrtmod.binary.{name}", fromlist=["read_header"])
    return None
