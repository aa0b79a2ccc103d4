"""DSOLibrary: one shared library, opened lazily and locally."""

from __future__ import annotations

from pyrtmod.dso.backend import system
from pyrtmod.dso.images import Request, open_mapping
from pyrtmod.dso.search import normalize, resolve
from pyrtmod.errors import ClosedError, cannot_load
from pyrtmod.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from collections.abc import Mapping as Dictionary

    from pyrtmod.dso.images import Mapping
    from pyrtmod.dso.search import Name

# Libraries whose addresses are out, which only close() may unmap.
_pinned: set[Mapping] = set()


class DSOLibrary:
    """A shared library, by path or by bare name.

    `lazy` binds functions on their first call, and `local` hides the library's symbols from
    libraries loaded later. `deepbind` prefers its own symbols to global ones, `defer` postpones
    opening to first use, `keep_loaded` never unmaps it, and `symbols` supplies its undefined
    symbols as ctypes functions or addresses.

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
        symbols: Dictionary[str, object] | None = None,
    ) -> None:
        self._path = normalize(path)
        self._request = Request(lazy, local, deepbind, keep_loaded)
        self._symbol_owners = None
        if symbols is not None:
            from pyrtmod.dso.host_symbols import addresses_of

            self._request.symbols = addresses_of(symbols)
            self._symbol_owners = dict(symbols)
        # A call reads this into a local, which keeps the code mapped until it returns.
        self._mapping: Mapping | None = None
        self._opener: Callable[[DSOLibrary], Mapping] = DSOLibrary._open
        self._closed = False
        self._lock = ForkSafeLock()
        if not defer:
            self._mapping = self._open()

    @property
    def path(self) -> str:
        """The library's file; until a deferred library opens, the name it was given."""
        return self._path

    @property
    def closed(self) -> bool:
        return self._closed

    def get_symbol(self, name: str | bytes) -> int | None:
        """The address of `name` in this library or its dependencies, valid until `close()`."""
        if isinstance(name, bytes):
            name = name.decode("utf-8", "surrogateescape")
        if not isinstance(name, str):
            raise TypeError(f"get_symbol(): name must be str or bytes, not {type(name).__name__}")
        if not name or "\0" in name:
            raise ValueError(f"get_symbol(): name must not be empty or contain NUL: {name!r}")
        with self._lock.held():
            mapping = self._claim()
            address = mapping.find_symbol(name)
            if address is not None:
                _pinned.add(mapping)
        return address

    def unresolved_symbols(self) -> list[str]:
        """The functions that it needs and nothing provides. Calling one ends the process."""
        from pyrtmod.dso.unresolved import unresolved_names

        return unresolved_names(self._claim())

    def close(self) -> None:
        """Give up this object's claim. Calls in progress finish; later use raises ClosedError."""
        with self._lock.held():
            self._closed = True
            mapping, self._mapping = self._mapping, None
            self._symbol_owners = None
            _pinned.discard(mapping)

    def __enter__(self) -> DSOLibrary:
        if self._closed:
            self._claim()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._closed else "open" if self._mapping else "deferred"
        return f"<DSOLibrary {self._path!r} ({state})>"

    def __reduce__(self) -> str:
        raise TypeError("a DSOLibrary cannot be pickled or copied; a Module from load_module can")

    def _claim(self) -> Mapping:
        """The mapping, opened now if it was deferred."""
        with self._lock.held():
            if self._closed:
                raise ClosedError(f"{self._path} is closed")
            if self._mapping is None:
                self._mapping = self._opener(self)
            return self._mapping

    def _open(self) -> Mapping:
        request = self._request
        mapping = open_mapping(resolve(self._path), request)
        self._path = mapping.path
        if self._symbol_owners:
            mapping.keep_callback(tuple(request.symbols.values()), self._symbol_owners)
        if not request.lazy:  # opening a mapped library again with RTLD_NOW checks nothing
            from pyrtmod.dso.unresolved import tree_of, unresolved_in

            tree = tree_of(mapping)
            if unresolved := unresolved_in(mapping, tree):
                from pyrtmod.dso.diagnose import symbol_problems

                del mapping
                raise cannot_load(self._path, *symbol_problems(tree, unresolved))
        if not request.local:
            system.make_global(mapping.image.path)  # never the stub: host symbols stay private
            _pinned.add(mapping)  # other libraries may bind to it at any time
        if request.keep_loaded:
            mapping.keep_for_ever()
        return mapping
