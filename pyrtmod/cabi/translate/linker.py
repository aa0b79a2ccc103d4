"""Find what translated code refers to: in the library, in the C library, or by translating that too."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys

from pyrtmod.cabi.semantics.atomics import LIBATOMIC
from pyrtmod.cabi.semantics.statements import Analyzer
from pyrtmod.cabi.symbol_table import Export, Unusable
from pyrtmod.cabi.translate import boundary, memory
from pyrtmod.cabi.translate.functions import run_start, translated
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.records import layout_lock
from pyrtmod.dso.own_symbols import address_in_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Hashable
    from typing import Any

    from pyrtmod.cabi.scope import Scope
    from pyrtmod.cabi.semantics.typed import Typed, Variable
    from pyrtmod.dso.library import LibraryHandle

_MOST_REMEMBERED = 64  # function pointers, for one place that calls through them


class Linker:
    """That of one module, whose library has the `exports`. Its methods raise ValueError.

    Without a `library_handle`, as outside of an isolated module's process, it has only what the text defines.
    """

    def __init__(self, scope: Scope, library_handle: LibraryHandle | None, exports: Container[str]) -> None:
        self.scope = scope
        self._library_handle = library_handle
        self._exports = exports
        self._definitions = scope.definitions  # for which `_functions` hold
        self._functions: dict[Hashable, Callable[..., Any]] = {}
        self._addresses: dict[Hashable, int] = {}  # of static variables, and of translated functions

    @property
    def library_handle(self) -> LibraryHandle:
        if self._library_handle is None:
            raise ValueError("an address means nothing outside an isolated module's process")
        return self._library_handle

    def is_translated(self, export: Export) -> bool:
        return export.is_only_in_text(self._exports)

    def _key(self, export: Export) -> Hashable:
        """It stays the same when more is defined, unless this very name is."""
        return export.name, self.scope.definitions.index.get(export.name), export.type.name

    # Functions

    def raw_function(self, export: Export) -> Callable[..., Any]:
        """A callable of raw values."""
        with layout_lock.held():
            if self._definitions is not self.scope.definitions:
                self._definitions, self._functions = self.scope.definitions, {}
            if (key := self._key(export)) not in self._functions:
                assert isinstance(export.type, Signature)
                if self.is_translated(export):
                    self._translate(export, key)
                else:
                    self._functions[key] = boundary.raw_caller(
                        self.library_handle, export.type, self.address_of(export)
                    )
            return self._functions[key]

    def _translate(self, export: Export, key: Hashable) -> None:
        finished: list[Callable[..., Any]] = []
        functions, addresses = len(self._functions), len(self._addresses)
        self._functions[key] = lambda *values: finished[0](*values)  # for the calls that lead back to it
        try:
            finished.append(translated(export, self.scope, self, key))
        except BaseException as error:
            # What was made meanwhile may call it.
            self._functions = dict(itertools.islice(self._functions.items(), functions))
            self._addresses = dict(itertools.islice(self._addresses.items(), addresses))
            if isinstance(error, (ValueError, RecursionError)):
                raise Unusable(f"{export.source.where}: {export.name}() cannot be translated: {error}") from None
            raise
        self._functions[key] = finished[0]

    def raw_functions_of_type(self, signature: Signature) -> Callable[[int], Callable[..., Any]]:
        """What gives the callable of raw values for the function at an address."""
        if reason := boundary.why_not_callable(signature):
            raise ValueError(reason)
        return functools.lru_cache(_MOST_REMEMBERED)(
            functools.partial(boundary.raw_caller, self.library_handle, signature)
        )

    # Addresses

    def address_of(self, export: Export) -> int:
        if export.is_thread_local:
            raise ValueError(f"it uses {export.name}, which each thread has its own of")
        if not self.is_translated(export):
            return self._exported(export)
        with layout_lock.held():
            if (key := self._key(export)) not in self._addresses:
                if isinstance(export.type, Signature):
                    self._addresses[key] = self._entry_of(export, export.type)
                else:
                    self._start(key, *Analyzer(self.scope).started(export))
            return self._addresses[key]

    def has_address(self, export: Export, address: int) -> bool:
        """Whether a translated function was given that one."""
        return self._addresses.get(self._key(export)) == address

    def _entry_of(self, export: Export, signature: Signature) -> int:
        try:
            return boundary.entry_address(self.library_handle, signature, self.raw_function(export))
        except TypeError as error:
            raise ValueError(f"C cannot call {export.name}, which is only in a header: {error}") from None

    def static_address(self, owner: Hashable, variable: Variable) -> int:
        """That of a static variable in a function, which is known by its `owner` and its number there."""
        if (key := (owner, variable.number)) not in self._addresses:
            assert variable.start
            self._start(key, variable, variable.start, owner)
        return self._addresses[key]

    def _start(self, key: Hashable, variable: Variable, start: Typed, owner: Hashable = None) -> None:
        address = memory.static_address(variable.type.size, max(variable.alignment, variable.type.alignment))
        self._addresses[key] = address  # first, since its value may point to itself
        try:
            run_start(variable, start, address, self, owner)
        except BaseException:
            self._addresses.pop(key, None)
            raise

    def _exported(self, export: Export) -> int:
        symbol = export.symbol
        if export.source is LIBATOMIC:
            return _in_library("libatomic", symbol)
        if export.is_static:
            raise ValueError(f"it uses {export.name}, which is static and has no definition")
        address = address_in_use(self.library_handle.opened().mapping, symbol)
        # A C program is linked with the C library, whether or not this library is.
        if not (address := address or _in_library("libc", symbol, is_optional=True)):
            raise ValueError(f"it uses {export.name}, which neither the library nor its dependencies export")
        return address


def _in_library(name: str, symbol: str, is_optional: bool = False) -> int:
    try:
        return ctypes.cast(_system_library(name)[symbol], ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        if is_optional:
            return 0
        raise ValueError(f"it needs {symbol} from {name}, which is not installed") from None


@functools.cache
def _system_library(name: str) -> ctypes.CDLL:
    if sys.platform == "win32":
        return ctypes.CDLL("ucrtbase" if name == "libc" else "libatomic-1")
    return ctypes.CDLL(
        None if name == "libc" else "libatomic.1.dylib" if sys.platform == "darwin" else "libatomic.so.1"
    )
