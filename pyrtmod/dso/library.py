"""DSOLibrary: one shared library, opened lazily and locally."""

from __future__ import annotations

from _weakref import ref

from pyrtmod.dso.mappings import NO_SYMBOL_ASKED, REACHABLE, exclusively
from pyrtmod.dso.paths import is_bare, normalize, search_folders
from pyrtmod.dso.plain import open_plainly
from pyrtmod.errors import ClosedError, require_flags
from pyrtmod.process.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from pyrtmod.dso.mappings import LibraryReference
    from pyrtmod.dso.paths import Folders, Name


class DSOLibrary:
    """A shared library, opened by path or by bare name. A `with` block closes it.

    It runs the code that is in the file now, bound to its own symbols and dependencies, whatever else is in the
    process.

    - `search`: a folder or a list of them, to look in first for the library and all that it needs.
    - `lazy`: accept functions that nothing provides yet. False refuses such a library, and lists them.
    - `local`: hide its symbols from libraries that are loaded later. False makes them global.
    - `symbols`: supply its imports by name, as ctypes functions or addresses.
    - `deepbind`: False lets global symbols replace its own, as the system does. True is plain RTLD_DEEPBIND.
    - `own_dependencies`: False takes any loaded library of a dependency's name, as the system does. True shares one
      only if it is equal, or a runtime that must be unique.
    - `defer`: open it at first use, once for all threads. `load_module` still reads the file at once.
    - `keep_loaded`: never unmap it.

    Raises LoadError, with the cause and the remedy.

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
        deepbind: bool | None = None,
        defer: bool = False,
        keep_loaded: bool = False,
        symbols: Mapping[str, object] | None = None,
        search: Folders = None,
        own_dependencies: bool | None = None,
    ) -> None:
        name = normalize(path)
        are_defaults = lazy is local is True and defer is keep_loaded is False and deepbind is own_dependencies is None
        if are_defaults and symbols is None and search is None and not is_bare(name):
            if reference := exclusively(open_plainly, name):
                reference.pins.add(NO_SYMBOL_ASKED)
                self._library_handle = LibraryHandle(name, None, reference)
                return
        from pyrtmod.dso.open import open_library
        from pyrtmod.dso.request import Request

        folders = search_folders("DSOLibrary", search)
        request = Request(name, symbols, folders, lazy, local, deepbind, keep_loaded, own_dependencies)
        require_flags(
            "DSOLibrary", lazy=lazy, local=local, deepbind=deepbind, defer=defer,
            keep_loaded=keep_loaded, own_dependencies=own_dependencies,
        )  # fmt: skip
        self._library_handle = LibraryHandle(name, lambda: open_library(request, NO_SYMBOL_ASKED))
        if not defer:
            self._library_handle.opened()

    @property
    def path(self) -> str:
        """The library's file; until a deferred library opens, the name it was given."""
        return self._library_handle.path

    @property
    def closed(self) -> bool:
        """Whether `close()` was called."""
        return self._library_handle.closed

    def get_symbol(self, name: str | bytes) -> int | None:
        """The address of `name` in this library or its dependencies, valid until `close()`.

        It is None if there is no such symbol, and 0 for a symbol whose value is NULL. Raises ClosedError after
        `close()`.
        """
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
        """The names of the functions that it calls and nothing provides. Raises ClosedError after `close()`."""
        from pyrtmod.dso.unresolved import names_of, unresolved_in

        names = names_of(unresolved_in(self._library_handle.opened().mapping)[1])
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

    A call reads `reference` into a local, which keeps the code mapped until the call returns. It is None
    before a deferred library opens, once the library is stopped, and after `close()`; `acquire()` tells which.
    """

    __slots__ = ("path", "reference", "closed", "_held", "_open", "_lock", "__weakref__")

    def __init__(
        self, path: str, open: Callable[[], LibraryReference] | None, reference: LibraryReference | None = None
    ) -> None:
        """With neither `open` nor `reference`, the library is only looked at, and never acquired."""
        self.path = path
        self.reference: LibraryReference | None = None
        self.closed = False
        self._held: LibraryReference | None = None
        self._open = open
        self._lock = ForkSafeLock()
        if reference is not None:
            self._hold(reference)

    def _hold(self, reference: LibraryReference) -> None:
        self.reference = self._held = reference
        self.path, self._open = reference.path, None
        reference.mapping.references[reference.token] = ref(self)
        if reference.mapping.stop_cause:
            self.stop()

    def stop(self) -> None:
        """Told by the mapping, once that has a `stop_cause`."""
        self.reference = None

    def require_open(self) -> None:
        if self.closed:
            raise ClosedError(f"{self.path} is closed")

    def acquire(self) -> LibraryReference:
        """The reference for a call. Raises ClosedError if the library is closed or stopped."""
        if (reference := self.reference) is not None:
            return reference
        reference = self.opened()
        if cause := reference.mapping.stop_cause:
            raise ClosedError(f"{self.path} cannot be called: {cause}")
        return reference

    def opened(self) -> LibraryReference:
        """The reference for looking up symbols, which a stopped library still allows."""
        if (reference := self._held) is not None:
            return reference
        with self._lock.held():
            self.require_open()
            if self._open:
                self._hold(self._open())
            assert self._held
            return self._held

    def pin(self) -> None:
        """From now on only `close()` unmaps the library. After that, this does nothing."""
        reference = self.reference
        if reference is None or REACHABLE not in reference.pins:
            with self._lock.held():
                if not self.closed:
                    self.opened().pins.add(REACHABLE)

    def note_question(self) -> None:
        """It was opened to be asked about its symbols, so not merely for its effect."""
        reference = self.reference
        if reference is not None and NO_SYMBOL_ASKED in reference.pins:
            if REACHABLE not in reference.pins and reference.mapping.runs_by_itself():
                self.pin()
            reference.pins.discard(NO_SYMBOL_ASKED)

    def close(self) -> None:
        with self._lock.held():
            reference = self._held
            self.reference = self._held = self._open = None
            self.closed = True
            if reference is not None:
                reference.pins.clear()


def library_on(library_handle: LibraryHandle) -> DSOLibrary:
    """The DSOLibrary of a library that is opened by a plan."""
    library = DSOLibrary.__new__(DSOLibrary)
    library._library_handle = library_handle
    return library


def library_handle_of(library: DSOLibrary) -> LibraryHandle:
    return library._library_handle
