"""DSOLibrary: one shared library, opened lazily and locally."""

from __future__ import annotations

from pyrtmod.dso import is_bare, normalize
from pyrtmod.dso.images import NO_SYMBOL_ASKED, REACHABLE, Request, claim_library
from pyrtmod.dso.systems import system
from pyrtmod.errors import ClosedError, cannot_load, require_flags
from pyrtmod.guards import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from pyrtmod.dso.images import LibraryClaim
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
            self._lease = Lease(request.path, lambda: open_library(request, NO_SYMBOL_ASKED))
        else:
            claim = open_library(request, NO_SYMBOL_ASKED)
            self._lease = Lease(claim.path, None, claim)

    @property
    def path(self) -> str:
        """The library's file; until a deferred library opens, the name it was given."""
        return self._lease.path

    @property
    def closed(self) -> bool:
        return self._lease.closed

    def get_symbol(self, name: str | bytes) -> int | None:
        """The address of `name` in this library or its dependencies, valid until `close()`."""
        if isinstance(name, bytes):
            name = name.decode("utf-8", "surrogateescape")
        if not isinstance(name, str):
            raise TypeError(f"get_symbol(): name must be str or bytes, not {type(name).__name__}")
        if not name or "\0" in name:
            raise ValueError(f"get_symbol(): name must not be empty or contain NUL: {name!r}")
        address = self._lease.acquire().find_symbol(name)
        if address is not None:
            self._lease.pin()
        self._lease.note_question()
        return address

    def unresolved_symbols(self) -> list[str]:
        """The functions that it needs and nothing provides. Calling one ends the process."""
        from pyrtmod.dso.dependencies import unresolved_names

        names = unresolved_names(self._lease.acquire())
        self._lease.note_question()
        return names

    def close(self) -> None:
        """Give up this object's claim. Calls in progress finish; later use raises ClosedError."""
        self._lease.close()

    def __enter__(self) -> DSOLibrary:
        self._lease.require_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else "open" if self._lease.claim else "deferred"
        return f"<DSOLibrary {self.path!r} ({state})>"

    def __reduce__(self) -> str:
        raise TypeError("a DSOLibrary cannot be pickled or copied; a Module from load_module can")


class Lease:
    """One user's hold on a library, shared by its DSOLibrary, its module and their functions.

    A call reads `claim` into a local, which keeps the code mapped until the call returns. It is
    None before a deferred library opens and after `close()`, and `acquire()` tells which.
    """

    __slots__ = ("path", "claim", "closed", "_open", "_lock", "__weakref__")

    def __init__(self, path: str, open: Callable[[], LibraryClaim] | None, claim: LibraryClaim | None = None) -> None:
        """With neither `open` nor `claim`, the library is only looked at, and never acquired."""
        self.path = path
        self.claim = claim
        self.closed = False
        self._open = open
        self._lock = ForkSafeLock()

    def require_open(self) -> None:
        if self.closed:
            raise ClosedError(f"{self.path} is closed")

    def acquire(self) -> LibraryClaim:
        if (claim := self.claim) is not None:
            return claim
        with self._lock.held():
            self.require_open()
            if self.claim is None:
                assert self._open
                self.claim = self._open()
                self.path, self._open = self.claim.path, None
            return self.claim

    def pin(self) -> None:
        """From now on only `close()` unmaps the library. After that, this does nothing."""
        claim = self.claim
        if claim is None or REACHABLE not in claim.pins:
            with self._lock.held():
                if not self.closed:
                    self.acquire().pins.add(REACHABLE)

    def note_question(self) -> None:
        """It was opened to be asked about its symbols, so not merely for its effect."""
        claim = self.claim
        if claim is not None and NO_SYMBOL_ASKED in claim.pins:
            if REACHABLE not in claim.pins and claim.image.runs_by_itself():
                self.pin()
            claim.pins.discard(NO_SYMBOL_ASKED)

    def close(self) -> None:
        with self._lock.held():
            claim, self.claim, self._open, self.closed = self.claim, None, None, True
            if claim is not None:
                claim.pins.clear()


def library_on(lease: Lease) -> DSOLibrary:
    """The DSOLibrary of a library that is opened by a plan."""
    library = DSOLibrary.__new__(DSOLibrary)
    library._lease = lease
    return library


def lease_of(library: DSOLibrary) -> Lease:
    return library._lease


def open_library(request: Request, *pins: str) -> LibraryClaim:
    if is_bare(request.path):
        from pyrtmod.dso.search import resolve

        request = request.replace(path=resolve(request.path, request.search))
    if request.plan is None and (request.search or request.own_dependencies):
        from pyrtmod.dso.plan import plan_for, prepare

        if plan := plan_for(request):
            request = prepare(plan, request)
    claim = claim_library(request)
    if request.symbol_owners:
        claim.keep_callback(tuple(request.symbols.values()), request.symbol_owners)
    if not request.lazy:  # opening a mapped library again with RTLD_NOW checks nothing
        from pyrtmod.dso.dependencies import problems_of

        if problems := problems_of(claim):
            path = claim.path
            del claim
            raise cannot_load(path, *problems)
    if not request.local:
        system.make_global(claim.image.path)  # never the stub: host symbols stay private
        claim.image.is_global = True
        claim.pins.add(REACHABLE)  # other libraries may bind to it at any time
    if request.keep_loaded:
        claim.keep_for_ever()
    claim.pins.update(pins)
    return claim
