"""What a file says about itself, without running it. Bytes in, records out."""

from __future__ import annotations

import os
import stat

from pyrtmod.binary.records import Tables
from pyrtmod.binary.source import Source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

    from pyrtmod.binary.records import Header

    Signature = tuple[int, int, int, int]

# Each of these files has `read_header` and `read_tables`, and is imported when its magic is seen.
_READERS = {
    "elf": (b"\x7fELF",),
    "pe": (b"MZ",),
    "macho": (
        b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe", b"\xfe\xed\xfa",
        b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf",
    ),
}  # fmt: skip


class Binary:
    """One reading of a file. `header` is None if it holds no native code."""

    __slots__ = ("head", "header", "tables")

    def __init__(self, file: IO[bytes], path: str, with_symbols: bool = False) -> None:
        source = Source(file, path)
        self.head = source.peek(0, 4096)
        self.header: Header | None = None
        self.tables = Tables()
        for name, magics in _READERS.items():
            if self.head.startswith(magics):
                reader = __import__(f"{__name__}.{name}", fromlist=["read_header"])
                self.header = reader.read_header(source)
                if self.header and self.header.role == "library":
                    self.tables = reader.read_tables(source, self.header, with_symbols)


def open_regular(path: str) -> IO[bytes]:
    """Open a file for reading, refusing pipes and devices, which could block for ever."""
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise OSError(0, "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
    return open(path, "rb")


def read_binary(path: str, with_symbols: bool = False) -> Binary:
    """Raises LoadError for a truncated or corrupt file, another OSError for an unreadable one."""
    with open_regular(path) as file:
        return Binary(file, path, with_symbols)


def read_with_symbols(path: str) -> Binary:
    return read_binary(path, with_symbols=True)


def relocated_names(path: str, lazy: bool) -> set[str]:
    with open_regular(path) as file:
        return Binary(file, path, with_symbols=True).tables.relocated(Source(file, path), lazy)


def signature_of(path: str | int) -> Signature:
    """Device, inode, size and time: it changes whenever the file does."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
