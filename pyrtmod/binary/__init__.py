"""What a file says about itself, without running it. Bytes in, records out."""

from __future__ import annotations

import os
import stat

from pyrtmod.binary.source import Source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import IO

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


class Header:
    """Format and processor of native code. `role` is "library", "executable" or the like."""

    __slots__ = ("format", "machine", "bits", "big_endian", "role")

    def __init__(self, format: str, machine: str, bits: int, order: str, role: str) -> None:
        self.format = format
        self.machine = machine
        self.bits = bits
        self.big_endian = order == ">"
        self.role = role

    @property
    def processor(self) -> str:
        return f"{self.machine} ({self.bits}-bit{', big-endian' if self.big_endian else ''})"


class Symbol:
    """An export or an import. `library` is the DLL that a PE import must come from.

    A `superseded` export is kept for programs that were linked to its version; dlsym skips it.
    """

    __slots__ = (
        "name", "is_function", "address", "size", "version", "weak", "library", "superseded",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        is_function: bool,
        address: int = 0,
        size: int = 0,
        version: str | None = None,
        weak: bool = False,
        library: str | None = None,
    ) -> None:
        self.name = name
        self.is_function = is_function
        self.address = address
        self.size = size
        self.version = version
        self.weak = weak
        self.library = library
        self.superseded = False


class Segment:
    """Part of the file that is mapped at `address`."""

    __slots__ = ("address", "offset", "size", "executable")

    def __init__(self, address: int, offset: int, size: int, executable: bool) -> None:
        self.address = address
        self.offset = offset
        self.size = size
        self.executable = executable


class Tables:
    """A library's dynamic-linking tables. This base is that of a format with no reader."""

    readable = False
    soname: str | None = None
    rpath: str | None = None
    runpath: str | None = None
    executable_stack = False
    no_default_folders = False  # -z nodefaultlib: the system's folders do not serve its needs
    no_dlopen = False  # -z nodlopen: it loads only when a program starts
    has_packed_relocations = False  # DT_RELR
    tls_bytes = 0
    may_be_sanitized = False  # if so, its symbols were read, asked for or not
    x86_level = 0  # the N of x86-64-vN that its notes ask for
    needed: Sequence[str] = ()
    filters: Sequence[str] = ()  # libraries whose definitions replace its own
    auxiliaries: Sequence[str] = ()  # the same, but they may be missing
    segments: Sequence[Segment] = ()
    versions_defined: Sequence[str] = ()
    versions_needed: Sequence[tuple[str, str]] = ()  # (library, version)

    def exports(self) -> Sequence[Symbol]:
        """One record per name and version, the default version last."""
        return ()

    def imports(self) -> Sequence[Symbol]:
        return ()

    def relocated(self, source: Source, lazy: bool) -> set[str]:
        """The names that a load resolves."""
        return {symbol.name for symbol in self.imports()}

    def runs_by_itself(self) -> bool:
        """Whether it imports a way to start threads, or to set thread-exit or signal handlers."""
        return True  # there is no telling

    def segment_at(self, address: int) -> Segment | None:
        for segment in self.segments:
            if 0 <= address - segment.address < segment.size:
                return segment
        return None

    def extent(self, symbol: Symbol) -> tuple[int, int]:
        """Offset and size of a symbol's bytes in the file, cut to what its segment holds."""
        segment = self.segment_at(symbol.address)
        if segment is None:
            return 0, 0
        start = symbol.address - segment.address
        room = segment.size - start
        return segment.offset + start, min(symbol.size or room, room)


class Binary:
    """One reading of a file. `header` is None if it holds no native code."""

    __slots__ = ("head", "header", "tables")

    def __init__(self, file: IO[bytes], path: str, with_symbols: bool = False) -> None:
        source = Source(file, path)
        self.head = source.peek(0, 4096)
        self.header: Header | None = None
        self.tables = Tables()
        if reader := _reader_for(self.head):
            self.header = reader.read_header(source)
            if self.header and self.header.role == "library":
                self.tables = reader.read_tables(source, self.header, with_symbols)


def _reader_for(head: bytes) -> ModuleType | None:
    for name, magics in _READERS.items():
        if head.startswith(magics):
            return __import__(f"{__name__}.{name}", fromlist=["read_header"])
    return None


def header_of(path: str) -> Header | None:
    with open_regular(path) as file:
        source = Source(file, path)
        reader = _reader_for(source.peek(0, 4))
        return reader.read_header(source) if reader else None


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
