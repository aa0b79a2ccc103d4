"""What each system provides."""

from __future__ import annotations

import os

from pyrtmod.catalog import PROVIDERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence

    from pyrtmod.binary.symbols import Tables

    # The library that needs a name, the one that needs that one, and so on: their paths and tables.
    Users = Sequence[tuple[str, Tables]]

# Two of one of these in a process would each own the same device, type registry or threads.
_SINGLETONS = frozenset((
    "cuda", "nvcuda", "cudart", "cudart64_12", "cudart64_13", "opencl",
    "gl", "glx", "egl", "opengl", "gldispatch", "glesv2",
    "mpi", "mpich", "mpi_cxx", "mpicxx", "mpifort", "mpi_mpifh", "msmpi",
    "glib", "gobject", "gio", "gmodule", "gthread", "tbb", "tbb12", "tbbmalloc",
    "torch", "torch_cpu", "torch_cuda", "torch_hip", "torch_python", "c10", "c10_cuda", "c10_hip",
))  # fmt: skip


def stem_of(path: str) -> str:
    """A library's name without "lib", its version, or the hash that a wheel adds: "gomp" for libgomp-a34b.so.1."""
    file = path.rpartition(os.sep)[2].lower()
    if not (file.startswith(("lib", "ld-", "ld64.")) or file.endswith(".dll")):
        return ""  # a plugin, such as cuda.so
    name = file.removeprefix("lib").partition(".")[0]
    stem, _, rest = name.partition("-")
    return name if rest.strip("0123456789abcdef-") and stem != "ld" else stem


class System:
    """The defaults are those of a loader that can do nothing special."""

    format: str  # of its libraries, as `Header` names it
    suffixes: Sequence[str]
    symbol_remedy: str
    global_scope = 0  # a handle, or 0 where every import names its library
    c_library: str | None = None  # "glibc" or "musl"
    takes_stubs = False  # through which a library gets chosen files
    supplies_symbols = False  # whether a stub can give it symbols too
    can_deepbind = False  # whether it can put a library's own scope before the global one
    unloads = True
    is_lenient = False  # whether it maps what cannot work: programs, other processors' code, and missing data
    refuses_executable_stack = False

    # The methods that each system must write. They are only annotated, to keep start-up short.

    # For a path, a list of handles, and the flags `lazy` and `deep`: a handle, or OSError with the loader's
    # own words. The handle joins the list in the step that makes it, so no Ctrl-C can lose it.
    # The floating-point environment stays as it was, whatever constructors do.
    open: Callable[..., int]
    # Each handle leaves the list in the step that closes it, so this can be called again.
    close: Callable[[list[int]], None]
    # For a handle, a name and perhaps a version: an address, which may be 0, or None.
    symbol: Callable[..., int | None]
    pin: Callable[[int], None]  # never unmap the library that holds this address
    # For a library's name or path, the loader's name for the file that it has mapped and would take.
    mapped_path: Callable[[str], str | None]
    # Whether a dependency runs another library's code only when that one asks it to. OpenMP
    # counts: it is never unmapped, and between calls its threads run its own code.
    is_runtime: Callable[[str], bool]
    environment_folders: Callable[[str], list[str]]  # for the prefix of a venv or of conda
    library_places: Callable[[], list[str]]  # where a bare name is looked for after those
    # Each rule by which the loader looks for a name that a library needs, with its places.
    candidates: Callable[[str, Users], Iterator[tuple[str, list[str]]]]
    # Given whether a copy is installed, and whether an import needs it, which has only that search.
    dependency_remedy: Callable[[bool, bool], str]

    def open_after(self, dependencies: Sequence[str], folder: str, path: str, handles: list[int], lazy: bool) -> int:
        """Without stubs: `open`, with these files for its dependencies, and as if it lay in `folder`."""
        return self.open(path, handles, lazy)

    def is_mapped(self, path: str) -> bool:
        return self.mapped_path(path) is not None

    def is_passive(self, name: str) -> bool:
        """Whether a dependency's own threads and handlers never outlast it, or never enter its users."""
        return self.is_runtime(name) or name in PROVIDERS

    def is_singleton(self, name: str) -> bool:
        """Whether a process must have only one library of this kind."""
        return self.is_passive(os.path.basename(name)) or stem_of(name) in _SINGLETONS

    def make_global(self, path: str) -> None:
        """Offer its symbols to libraries that are loaded later, where there is a global scope."""

    def global_symbol(self, name: str, version: str | None = None) -> int | None:
        """The global definition that would get a library's reference, before any of the library's own."""
        return None

    def symbol_in(self, path: str, name: str, version: str | None = None) -> int | None:
        """`symbol` for a library that is mapped, given by its name."""
        return None

    def file_at(self, address: int) -> str | None:
        """The loader's name for the library or program that holds `address`."""
        return None

    def is_in_program(self, address: int) -> bool:
        """Whether the interpreter's own file holds `address`."""
        return False

    def preloaded(self) -> Sequence[str]:
        """The libraries that the process was told to load first, so that they replace others' symbols."""
        return ()

    def respell(self, path: str) -> str | None:
        """A name for the file that the loader has not seen, if it can be misled so."""
        return None

    def was_overwritten(self, path: str, tables: Tables) -> bool:
        """Whether a mapped file, which now has these tables, lost what the loader wrote to it."""
        return False

    def late_library_path(self) -> list[str]:
        """The folders in the variable that the loader reads only as a process starts, as it is now."""
        return []

    def frameworks(self, name: str, folders: Sequence[str]) -> list[str]:
        """The paths that a bare name may have as a framework, in `folders` or the system's own."""
        return []

    def ignores_packed_relocations(self) -> bool:
        """Whether it would map a library with DT_RELR and leave those relocations undone."""
        return False

    def has_builtin(self, path: str) -> bool:
        """Whether the system serves `path` with no file behind it."""
        return False

    def index(self, place: str) -> Mapping[str, list[str]] | None:
        """Names to paths, if `place` is an index of libraries and not a folder."""
        return None

    def with_variants(self, folder: str) -> list[str]:
        """A folder, after those within it that hold builds for this very processor."""
        return [folder]

    def canonical(self, name: str) -> str:
        """One spelling for the names that mean the same dependency."""
        return name
