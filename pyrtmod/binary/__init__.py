"""What a file says about itself, without running it. Bytes in, records out."""

from __future__ import annotations

import os
import stat
import struct
import sys
from types import SimpleNamespace

from pyrtmod.errors import LoadError, Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from types import ModuleType
    from typing import IO, Any

MAX_TABLE_BYTES = 256 << 20
MAX_NAME_BYTES = 64 << 10
MAX_SYMBOLS = 4_000_000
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
# Those of POSIX and C, macOS and Windows. Each system also has libraries that offer another's.
_RUNS_CODE_LATER = frozenset((
    "pthread_create", "thrd_create", "clone", "timer_create", "mq_notify", "getaddrinfo_a",
    "aio_read", "aio_read64", "aio_write", "aio_write64", "lio_listio", "lio_listio64",
    "pthread_create_suspended_np", "PyThread_start_new_thread",
    "CreateThread", "CreateRemoteThread", "CreateRemoteThreadEx", "_beginthread", "_beginthreadex",
    "_Thrd_start", "_Thrd_create", "QueueUserWorkItem", "RegisterWaitForSingleObject",
    "CreateTimerQueueTimer", "timeSetEvent", "TrySubmitThreadpoolCallback", "CreateThreadpoolWork",
    "CreateThreadpoolTimer", "CreateThreadpoolWait", "CreateThreadpoolIo",
    "pthread_key_create", "__pthread_key_create", "tss_create", "__cxa_thread_atexit",
    "__cxa_thread_atexit_impl", "_tlv_atexit", "FlsAlloc",
    "signal", "sigaction", "__sigaction", "sigset", "ssignal", "bsd_signal", "sysv_signal", "__sysv_signal",
    "SetConsoleCtrlHandler", "AddVectoredExceptionHandler", "AddVectoredContinueHandler",
))  # fmt: skip
_FAMILIES_THAT_RUN_CODE_LATER = (
    "_ZNSt6thread15_M_start_thread",  # libstdc++'s, under MinGW too; libc++ calls pthread_create instead
    "dispatch_async", "dispatch_after", "dispatch_barrier_async", "dispatch_group_async",
    "dispatch_group_notify", "dispatch_source_", "dispatch_io_",
)  # fmt: skip


class Layout:
    """`fields` lists name:code pairs, and `order` is the byte order; both as `struct` has them.

    >>> point = Layout("<", "x:H y:I")
    >>> point.unpack(point.pack(y=7))
    namespace(x=0, y=7)
    """

    def __init__(self, order: str, fields: str) -> None:
        self._order, words = order, fields.replace(":", " ").split()
        self._codes = dict(zip(words[::2], words[1::2], strict=True))
        self.struct = struct.Struct(order + "".join(self._codes.values()))
        self.size = self.struct.size

    def unpack(self, data: bytes, offset: int = 0) -> SimpleNamespace:
        values = self.struct.unpack_from(data, offset)
        record = SimpleNamespace()
        vars(record).update(zip(self._codes, values, strict=True))
        return record

    def pack(self, **values: Any) -> bytes:
        """Fields that are not given are zero."""
        return self.struct.pack(*(values.get(name, 0) for name in self._codes))

    def column(self, table: bytes, name: str) -> Iterator[tuple[int]]:
        """One field of each record: for tables too long to make an object a row."""
        codes, index = list(self._codes.values()), list(self._codes).index(name)
        before = struct.calcsize(self._order + "".join(codes[:index]))
        after = self.size - before - struct.calcsize(self._order + codes[index])
        return struct.iter_unpack(f"{self._order}{before}x{codes[index]}{after}x", table)

    def columns(self, table: bytes, names: str) -> Iterator[Any]:
        """The same for several fields."""
        from operator import itemgetter

        pick = itemgetter(*map(list(self._codes).index, names.split()))
        return map(pick, self.struct.iter_unpack(table))


def corrupt(path: str, detail: str) -> LoadError:
    return cannot_load(path, Problem("corrupt", f"the file is corrupt: {detail}", "rebuild or download it again"))


def decode_name(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


class Names:
    """Those in a table of strings, where they may share their tails, within reason."""

    def __init__(self, strings: bytes, path: str) -> None:
        self._strings, self._path = strings, path
        self._budget = 16 * len(strings) + MAX_NAME_BYTES

    def at(self, start: int) -> str:
        end = self._strings.find(b"\0", start, start + MAX_NAME_BYTES)
        self._budget -= end - start
        if end < 0 or self._budget < 0:
            raise corrupt(self._path, "a symbol's name is out of bounds or too long")
        return self._strings[start:end].decode("utf-8", "surrogateescape")


class Source:
    """Reads rather than maps: a mapping raises SIGBUS when its file shrinks."""

    def __init__(self, file: IO[bytes], path: str) -> None:
        self._file = file
        self.path = path
        self.size = file.seek(0, 2)
        self._name_budget = 4 * min(self.size, MAX_TABLE_BYTES) + MAX_NAME_BYTES

    def require(self, end: int, what: str) -> None:
        if end > self.size:
            cause = f"the file is truncated: it has {self.size} bytes, but {what} ends at {end}"
            remedy = "if a build or download is under way, wait for it; otherwise repeat it"
            raise cannot_load(self.path, Problem("truncated", cause, remedy))

    def peek(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes."""
        self._file.seek(min(offset, self.size))
        return self._file.read(size)

    def read(self, offset: int, size: int, what: str) -> bytes:
        if not 0 <= size <= MAX_TABLE_BYTES:
            raise corrupt(self.path, f"{what} claims {size} bytes")
        self.require(offset + size, what)
        data = self.peek(offset, size)
        if len(data) < size:
            raise corrupt(self.path, "it shrank while being read")
        return data

    def record(self, layout: Layout, offset: int, what: str) -> SimpleNamespace:
        return layout.unpack(self.read(offset, layout.size, what))

    def records(self, layout: Layout, offset: int, count: int, what: str) -> list[SimpleNamespace]:
        data = self.read(offset, count * layout.size, what)
        return [layout.unpack(data, start) for start in range(0, len(data), layout.size)]

    def numbers(self, code: str, offset: int, count: int, what: str) -> tuple[int, ...]:
        """An array. `code` is a byte order and a letter, as `struct` has them."""
        data = self.read(offset, count * struct.calcsize(code), what)
        return struct.unpack(f"{code[0]}{count}{code[1]}", data)

    def name(self, offset: int) -> str:
        """The NUL-terminated string at `offset`."""
        for size in (256, MAX_NAME_BYTES):
            raw, terminator, _ = self.peek(offset, size).partition(b"\0")
            if terminator:
                # Entries that all point into one long string must not multiply it.
                self._name_budget -= len(raw)
                if self._name_budget >= 0:
                    return decode_name(raw)
        raise corrupt(self.path, "a name is unterminated or too long")


class Header:
    """Format and processor of native code. `role` is "library", "executable" or the like."""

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

    def __init__(self, address: int, offset: int, size: int, executable: bool) -> None:
        self.address = address
        self.offset = offset
        self.size = size
        self.executable = executable


class Tables:
    """A library's dynamic-linking tables. This base is that of a format with no reader."""

    readable = False
    path: str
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

    def find_exports(self, start: str) -> Sequence[Symbol] | None:
        """Those whose names begin so, if that is quicker than `exports()`. NUL ends a name."""
        return None

    def imports(self) -> Sequence[Symbol]:
        return ()

    def relocated(self, source: Source, lazy: bool) -> set[str]:
        """The names that a load resolves."""
        return {symbol.name for symbol in self.imports()}

    def runs_by_itself(self) -> bool:
        """Whether it imports a way to start threads, or to set thread-exit or signal handlers."""
        if not self.readable:
            return True  # there is no telling
        names = (symbol.name for symbol in self.imports())
        return any(name in _RUNS_CODE_LATER or name.startswith(_FAMILIES_THAT_RUN_CODE_LATER) for name in names)

    def segment_at(self, address: int) -> Segment | None:
        for segment in self.segments:
            if 0 <= address - segment.address < segment.size:
                return segment
        return None

    def offset(self, address: int, what: str, size: int = 1) -> int:
        segment = self.segment_at(address)
        if segment is None or address + size > segment.address + segment.size:
            raise corrupt(self.path, f"{what} lies outside its segments")
        return segment.offset + address - segment.address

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


def this_program() -> str:
    """The file that this process runs."""
    return "/proc/self/exe" if os.path.exists("/proc/self/exe") else sys.executable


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
