"""DSOLibrary: one shared library, opened lazily and locally."""

from __future__ import annotations

from pyrtmod.dso import is_bare, normalize
from pyrtmod.dso.mappings import NO_SYMBOL_ASKED, REACHABLE, Request, reference_library
from pyrtmod.dso.systems import system
from pyrtmod.errors import ClosedError, cannot_load, require_flags
from pyrtmod.process.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from pyrtmod.dso.mappings import LibraryReference
    from pyrtmod.dso.search import Folders, Name


class DSOLibrary:
    """A shared library, by path or by bare name.

    `lazy` binds functions on their first call, and `local` hides the library's symbols from
    libraries loaded later. `deepbind` prefers its own symbols to global ones, `defer` postpones
    opening to first use, `keep_loaded` never unmaps it, and `symbols` supplies its undefined
    symbols as ctypes functions or addresses. `search` gives folders in which to look first for it
    and all its dependencies, and `own_dependencies` binds it to its own where other files of the
    same names are loaded.

    >>> with DSOLibrary("z") as zlib:
    ...     zlib.get_symbol("crc32") is not None, zlib.get_symbol("no_such_name")
    (True, None)
    """

    def __init__(
        self,
        path: Name,
        *,
        lazy: bool = True,
        local: bool = True,
        deepbind: bool = False,
        defer: bool = False,
        keep_loaded: bool = False,
        symbols: Mapping[str, object] | None = None,
        search: Folders = None,
        own_dependencies: bool = False,
    ) -> None:
        folders: tuple[str, ...] = ()
        if search is not None:
            from pyrtmod.dso.search import search_folders

            folders = search_folders("DSOLibrary", search)
        request = Request(normalize(path), symbols, folders, lazy, local, deepbind, keep_loaded, own_dependencies)
        are_off = defer is deepbind is keep_loaded is own_dependencies is False
        if not (are_off and lazy is local is True):  # the defaults need no check
            require_flags(
                "DSOLibrary", lazy=lazy, local=local, deepbind=deepbind, defer=defer,
                keep_loaded=keep_loaded, own_dependencies=own_dependencies,
            )  # fmt: skip
        if defer:
            self._library_handle = LibraryHandle(request.path, lambda: open_library(request, NO_SYMBOL_ASKED))
        else:
            reference = open_library(request, NO_SYMBOL_ASKED)
            self._library_handle = LibraryHandle(reference.path, None, reference)

    @property
    def path(self) -> str:
        """The library's file; until a deferred library opens, the name it was given."""
        return self._library_handle.path

    @property
    def closed(self) -> bool:
        return self._library_handle.closed

    def get_symbol(self, name: str | bytes) -> int | None:
        """The address of `name` in this library or its dependencies, valid until `close()`."""
        if isinstance(name, bytes):
            name = name.decode("utf-8", "surrogateescape")
        if not isinstance(name, str):
            raise TypeError(f"get_symbol(): name must be str or bytes, not {type(name).__name__}")
        if not name or "\0" in name:
            raise ValueError(f"get_symbol(): name must not be empty or contain NUL: {name!r}")
        address = self._library_handle.acquire().find_symbol(name)
        if address is not None:
            self._library_handle.pin()
        self._library_handle.note_question()
        return address

    def unresolved_symbols(self) -> list[str]:
        """The functions that it needs and nothing provides. Calling one ends the process."""
        from pyrtmod.dso.dependencies import unresolved_names

        names = unresolved_names(self._library_handle.acquire())
        self._library_handle.note_question()
        return names

    def close(self) -> None:
        """Give up this object's reference. Calls in progress finish; later use raises ClosedError."""
        self._library_handle.close()

    def __enter__(self) -> DSOLibrary:
        self._library_handle.require_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else "open" if self._library_handle.reference else "deferred"
        return f"<DSOLibrary {self.path!r} ({state})>"

    def __reduce__(self) -> str:
        raise TypeError("a DSOLibrary cannot be pickled or copied; a Module from load_module can")


class LibraryHandle:
    """One user's hold on a library, shared by its DSOLibrary, its module and their functions.

    A call reads `reference` into a local, which keeps the code mapped until the call returns. It is
    None before a deferred library opens and after `close()`, and `acquire()` tells which.
    """

    __slots__ = ("path", "reference", "closed", "_open", "_lock", "__weakref__")

    def __init__(
        self, path: str, open: Callable[[], LibraryReference] | None, reference: LibraryReference | None = None
    ) -> None:
        """With neither `open` nor `reference`, the library is only looked at, and never acquired."""
        self.path = path
        self.reference = reference
        self.closed = False
        self._open = open
        self._lock = ForkSafeLock()

    def require_open(self) -> None:
        if self.closed:
            raise ClosedError(f"{self.path} is closed")

    def acquire(self) -> LibraryReference:
        if (reference := self.reference) is not None:
            return reference
        with self._lock.held():
            self.require_open()
            if self.reference is None:
                assert self._open
                self.reference = self._open()
                self.path, self._open = self.reference.path, None
            return self.reference

    def pin(self) -> None:
        """From now on only `close()` unmaps the library. After that, this does nothing."""
        reference = self.reference
        if reference is None or REACHABLE not in reference.pins:
            with self._lock.held():
                if not self.closed:
                    self.acquire().pins.add(REACHABLE)

    def note_question(self) -> None:
        """It was opened to be asked about its symbols, so not merely for its effect."""
        reference = self.reference
        if reference is not None and NO_SYMBOL_ASKED in reference.pins:
            if REACHABLE not in reference.pins and reference.mapping.runs_by_itself():
                self.pin()
            reference.pins.discard(NO_SYMBOL_ASKED)

    def close(self) -> None:
        with self._lock.held():
            reference, self.reference, self._open, self.closed = self.reference, None, None, True
            if reference is not None:
                reference.pins.clear()


def library_on(library_handle: LibraryHandle) -> DSOLibrary:
    """The DSOLibrary of a library that is opened by a plan."""
    library = DSOLibrary.__new__(DSOLibrary)
    library._library_handle = library_handle
    return library


def library_handle_of(library: DSOLibrary) -> LibraryHandle:
    return library._library_handle


def open_library(request: Request, *pins: str) -> LibraryReference:
    if is_bare(request.path):
        from pyrtmod.dso.search import resolve

        request = request.replace(path=resolve(request.path, request.search))
    if request.plan is None and (request.search or request.own_dependencies):
        from pyrtmod.dso.plan import plan_for, prepare

        if plan := plan_for(request):
            request = prepare(plan, request)
    reference = reference_library(request)
    if request.symbol_owners:
        reference.keep_callback(tuple(request.symbols.values()), request.symbol_owners)
    if not request.lazy:  # opening a mapped library again with RTLD_NOW checks nothing
        from pyrtmod.dso.dependencies import problems_of

        if problems := problems_of(reference):
            path = reference.path
            del reference
            raise cannot_load(path, *problems)
    if not request.local:
        system.make_global(reference.mapping.path)  # never the stub: host symbols stay private
        reference.mapping.is_global = True
        reference.pins.add(REACHABLE)  # other libraries may bind to it at any time
    if request.keep_loaded:
        reference.keep_for_ever()
    reference.pins.update(pins)
    return reference
