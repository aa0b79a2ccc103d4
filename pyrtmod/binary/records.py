"""What the readers find in a library, whatever its format."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pyrtmod.binary.source import Source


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
