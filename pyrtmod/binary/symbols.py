"""What every format says of a library: its processor, segments, dependencies and symbols."""

from __future__ import annotations

from pyrtmod.binary.reader import corrupt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence, Set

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

EXITS = "exit", "quick_exit", "abort", "__assert_fail", "__assert_perror_fail"
JUMPS = "longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"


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
    A `unique` one is a C++ static, of which glibc's loader keeps one in the whole process.
    """

    __slots__ = (
        "name", "is_function", "address", "size", "version", "weak", "library", "superseded",
        "unique", "thread_local",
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
        self.superseded = self.unique = self.thread_local = False


class Segment:
    """Part of the file that is mapped at `address`."""

    def __init__(self, address: int, offset: int, size: int, executable: bool, writable: bool = False) -> None:
        self.address = address
        self.offset = offset
        self.size = size
        self.executable = executable
        self.writable = writable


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
    has_constructors = True  # False only if it surely has none but those of the start-up files
    tls_bytes = 0
    may_be_sanitized = False  # its names hint at a sanitizer's runtime
    x86_level = 0  # the N of x86-64-vN that its notes ask for
    needed: Sequence[str] = ()
    filters: Sequence[str] = ()  # libraries whose definitions replace its own
    auxiliaries: Sequence[str] = ()  # the same, but they may be missing
    segments: Sequence[Segment] = ()
    versions_defined: Sequence[str] = ()
    versions_needed: Sequence[tuple[str, str]] = ()  # (library, version)
    _by_name: dict[str, list[Symbol]] | None = None
    _imported: frozenset[str] | None = None
    _runs_by_itself: bool | None = None

    def exports(self) -> Sequence[Symbol]:
        """One record per name and version, the default version last."""
        return ()

    def find_exports(self, start: str) -> Sequence[Symbol] | None:
        """Those whose names begin so, if that is quicker than `exports()`."""
        return None

    def definitions(self, name: str) -> Sequence[Symbol]:
        """The exports of that name, the default version last."""
        if self._by_name is None:
            by_name: dict[str, list[Symbol]] = {}
            for symbol in self.exports():
                by_name.setdefault(symbol.name, []).append(symbol)
            self._by_name = by_name
        return self._by_name.get(name, ())

    def imports(self) -> Sequence[Symbol]:
        return ()

    def relocated(self, lazy: bool) -> set[str]:
        """The names that a load resolves."""
        return {symbol.name for symbol in self.imports()}

    def replaceable(self, weak: bool = False) -> Sequence[Symbol]:
        """Its strong exports, or its weak ones, that it uses itself and leaves the loader to look up.

        A definition in another file can take the place of these. Only ELF has them.
        """
        return ()

    def has_replaceable(self) -> bool:
        return False

    def has_unique_symbols(self) -> bool:
        return False

    def export_hashes(self) -> frozenset[int]:
        """The GNU hashes of an ELF file's exports, each with the lowest bit both set and clear, as tables have it."""
        return frozenset()

    def exports_among(self, hashes: Set[int]) -> Sequence[Symbol]:
        return ()

    def mentions(self, name: str) -> bool:
        """Whether it may have a symbol of that name. This decodes nothing."""
        return False

    def imports_any(self, *names: str) -> bool:
        if self._imported is None:
            self._imported = frozenset(symbol.name for symbol in self.imports())
        return not self._imported.isdisjoint(names)

    def runs_by_itself(self) -> bool:
        """Whether it imports a way to start threads, or to set thread-exit or signal handlers."""
        if self._runs_by_itself is None:
            self._runs_by_itself = not self.readable or any(  # if it is not readable, there is no telling
                symbol.name in _RUNS_CODE_LATER or symbol.name.startswith(_FAMILIES_THAT_RUN_CODE_LATER)
                for symbol in self.imports()
            )
        return self._runs_by_itself

    def may_leave_calls(self) -> bool:
        """Whether it imports a way to leave a call without returning, or needs a language's runtime that has one."""
        runtimes = "libstdc++", "libgfortran"
        return self.imports_any(*EXITS, *JUMPS) or any(name.startswith(runtimes) for name in self.needed)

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
