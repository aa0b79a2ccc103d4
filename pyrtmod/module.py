"""Module: a set of named functions, and the modules that it imports."""

from __future__ import annotations

import functools

from pyrtmod.binary.library_file import Exports
from pyrtmod.dso.library import library_on
from pyrtmod.errors import ClosedError, LoadError, NotFoundError, did_you_mean, printable
from pyrtmod.function import Function
from pyrtmod.process.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping
    from typing import Any, Protocol

    from pyrtmod.dso.library import DSOLibrary, LibraryHandle

    class Origin(Protocol):
        """Where a module came from. It does not refer to the module, so functions can hold it."""

        declarations: dict[str, Any]
        definitions: Any
        texts: list[str]
        imports: list[Module]

        def reload(self) -> Module: ...
        def reduce(self, selector: object) -> tuple[Any, ...]: ...


_tree_lock = ForkSafeLock()


class Module:
    """A set of named functions, as `load_module` returns. A `with` block closes it.

    - `mod[name]` is a function, or raises NotFoundError.
    - `name in mod` and iteration see the module's own functions.
    - `mod(...)` calls its entry function, or raises NotFoundError if it has none.
    - `mod.c` has the C names from its headers and from `define`.
    - `mod.library` is its `DSOLibrary`, or None if it has none in this process.

    The methods that deal with C raise TypeError on a module that is not a shared library. To make a module of your
    own, pass `functions`, or subclass this and override `find_function` and `function_names`.

    >>> mod = Module({"twice": lambda x: 2 * x})
    >>> mod["twice"](21), "thrice" in mod
    (42, False)
    """

    # Users subclass and pickle this class, so its state keeps these private names. The rest of the
    # package goes through NativeModule and the functions below.
    library: DSOLibrary | None = None
    c: Any  # the C names of a shared library's module
    _label = "the module"
    _entry_name: str | None = "main"
    _origin: Origin | None = None
    _closed = False
    _functions: dict[str, Callable[..., Any]]
    _imports: list[Module]
    _embedded: list[Module]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Set up here, so that a subclass need not call __init__.
        self = super().__new__(cls)
        self._functions, self._imports, self._embedded = {}, [], []
        return self

    def __init__(self, functions: Mapping[str, Callable[..., Any]] | None = None) -> None:
        for name, function in (functions or {}).items():
            if not isinstance(name, str) or not callable(function):
                raise TypeError(f"Module(): functions must map names to callables, not {name!r} to {function!r}")
            self._functions[name] = function

    def find_function(self, name: str) -> Callable[..., Any] | None:
        """This module's own function `name`, or None."""
        return self._functions.get(name)

    def function_names(self) -> list[str]:
        """The names of this module's own functions, sorted."""
        self._require_open()
        return sorted(self._functions)

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        """The function `name`. With `query_imports`, imported modules are searched too, depth first.

        Raises NotFoundError if there is none, and ClosedError after `close()`.
        """
        if not isinstance(name, str):
            raise TypeError(f"a function's name must be a str, not {type(name).__name__}")
        function = find_in([self], name) if query_imports else self._lookup(name)
        if function is None:
            raise self._missing(name)
        return function

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return self.get_function(name)

    def __contains__(self, name: object) -> bool:
        self._require_open()
        return isinstance(name, str) and self._has(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.function_names())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the entry function."""
        entry = self._lookup(self._entry_name) if self._entry_name else None
        if entry is None:
            names = ", ".join(self.function_names()[:10]) or "none"
            raise NotFoundError(f"{printable(self._label)} has no entry function; call one by name: {names}")
        return entry(*args, **kwargs)

    def declare(
        self,
        prototype: str,
        *,
        types: Mapping[str, Any] | None = None,
        release: str | None = None,
        errno: bool = False,
        address: object = ...,
    ) -> Function:
        """A checked callable for the C function with this prototype. `mod[name]` returns it from now on.

        For a function that a header declares, the name alone will do.

        - `types`: what the prototype's typedef names stand for, as C text or ctypes classes.
        - `release`: the name of the function that frees the result. Calls then return a `Handle`.
        - `errno`: set errno to zero before each call.
        - `address`: call through this function pointer. `mod[name]` then does not change.

        Raises ValueError if the prototype cannot be read, and NotFoundError if the library lacks the function.
        """

        self._require_open()
        raise TypeError(f"{printable(self._label)} has no C functions to declare")

    def define(self, text: str) -> None:
        """Read C text, including `#` lines, as if it followed the headers. Its names appear in `c`.

        Raises ValueError for text that cannot be read, and NotFoundError for a missing `#include`. Nothing is
        defined then.
        """
        self._require_open()
        raise TypeError(f"{printable(self._label)} has no C names to define")

    def type(self, spelling: str) -> Any:
        """The ctypes class of a C type, such as `"struct tm"` or `"sqlite3 *"`. Call the class to make a value.

        Raises ValueError if the spelling is not that of a known type.
        """
        self._require_open()
        raise TypeError(f"{printable(self._label)} has no C types")

    def cast(self, type: Any, value: object) -> Any:
        """C's `(type)value`, where `type` is a spelling such as "const uint8_t *", or a ctypes class.

        `value` may be a number, a pointer, an address, a Handle, a buffer, a text result or a callback.
        Raises TypeError if C has no such cast, or if it would make read-only data writable.
        """
        self._require_open()
        raise TypeError(f"{printable(self._label)} has no C types")

    def own(self, pointer: object, *, release: Any) -> Any:
        """A Handle for a pointer that you already have, such as one from an out-parameter. None for NULL.

        `release` is the C function that frees it, or the name of that or of a variable that points to
        it. Raises TypeError if its prototype takes neither this pointer nor a pointer to it.
        """
        self._require_open()
        raise TypeError(f"{printable(self._label)} has no C functions to release a pointer with")

    def get_symbol(self, name: str | bytes) -> int | None:
        """The address of `name`, as from `DSOLibrary.get_symbol`. Raises TypeError if `library` is None."""
        if self.library is None:
            raise TypeError(f"{printable(self._label)} has no library in this process, so no raw addresses")
        return self.library.get_symbol(name)

    @property
    def imported_modules(self) -> list[Module]:
        """The modules that this one imports or embeds."""
        return list(self._imports)

    def import_module(self, other: Module) -> None:
        """Let this module's kernels, and lookups with `query_imports`, reach the functions of `other`.

        Raises ValueError if that would make a cycle.
        """
        self._require_open()
        if not isinstance(other, Module):
            raise TypeError(f"import_module() takes a Module, not {type(other).__name__}")
        with _tree_lock.held():
            if any(module is self for module in walk([other])):
                names = f"{other._label} into {self._label}"
                raise ValueError(f"importing {printable(names)} would form a cycle")
            if not any(module is other for module in self._imports):
                self._imports.append(other)
                if self._origin is not None:
                    self._origin.imports.append(other)

    def reload(self) -> Module:
        """A new Module with the file's current code, and the same options, declarations and imports.

        This one stays valid. Raises ValueError unless it was loaded with `reloadable` or `isolated`, LoadError if
        the file no longer loads, and NotFoundError if it has lost a declared function.
        """
        self._require_open()
        if self._origin is None:
            raise ValueError(f"{printable(self._label)} was not loaded from a file, so it cannot be reloaded")
        return self._origin.reload()

    @property
    def closed(self) -> bool:
        """Whether `close()` was called."""
        return self._closed or (self.library is not None and self.library.closed)

    def close(self) -> None:
        """Close the library and what it embeds. Its functions then raise ClosedError, but running calls finish.

        Modules that were added by `import_module` stay open.
        """
        self._closed = True
        self._functions.clear()
        for module in self._embedded:
            module.close()
        if self.library is not None:
            self.library.close()

    def __enter__(self) -> Module:
        self._require_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        where = f" {self._label!r}" if self._label != Module._label else ""
        return f"<{type(self).__name__}{where}{' (closed)' if self.closed else ''}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._require_open()
        return self._origin.reduce(None) if self._origin else super().__reduce_ex__(protocol)

    def _require_open(self) -> None:
        if self.closed:
            raise ClosedError(f"{printable(self._label)} is closed")

    def _has(self, name: str) -> bool:
        return self.find_function(name) is not None

    def _lookup(self, name: str) -> Callable[..., Any] | None:
        self._require_open()
        function = self.find_function(name)
        if isinstance(function, Function) and function.source is None and self._origin:
            function.source = functools.partial(self._origin.reduce, name)
        return function

    def _hint(self, name: str) -> str:
        return did_you_mean(name, self.function_names())

    def _missing(self, name: str) -> NotFoundError:
        if any(not module.closed and module._has(name) for module in walk(self._imports)):
            hint = "; an imported module has it: pass query_imports=True to get_function"
        else:
            hint = self._hint(name)
        return NotFoundError(f"{printable(self._label)} has no function {name!r}{hint}")


class NativeModule(Module):
    """The base of this package's modules: they know their names, and make functions on demand."""

    def __init__(self, label: str | None, library: DSOLibrary | None, names: Iterable[str], entry: str | None) -> None:
        self.label = self._label = label or Module._label
        self.entry_name = self._entry_name = entry
        self.library = library
        # A library's are looked up on demand, since listing them all may take long.
        self._exported = names if isinstance(names, Exports) else ()
        self.names = set() if isinstance(names, Exports) else set(names)

    @property
    def origin(self) -> Origin | None:
        return self._origin

    def make_function(self, name: str) -> Function:
        raise NotImplementedError

    def has(self, name: str) -> bool:
        return name in self.names or name == self.entry_name or name in self._exported

    def usable_names(self) -> list[str]:
        """The functions that can be called as they are."""
        return self.function_names()

    def hint(self, name: str) -> str:
        """The end of the message for a function that it does not have."""
        return super()._hint(name)

    def add_function(self, function: Function) -> Function:
        """Offer a declared function from now on, also after reloading and pickling."""
        name = function.__name__
        self.names.add(name)
        self._functions[name] = function
        if self._origin is not None:
            self._origin.declarations[name] = function.declaration
            function.source = functools.partial(self._origin.reduce, function.declaration)
        return function

    def function_names(self) -> list[str]:
        self._require_open()
        return sorted(self.names.union(self._exported))

    def find_function(self, name: str) -> Callable[..., Any] | None:
        if name not in self._functions and self.has(name):
            self._functions.setdefault(name, self.make_function(name))
        return self._functions.get(name)

    require_open, missing = Module._require_open, Module._missing

    def _has(self, name: str) -> bool:
        return self.has(name)

    def _hint(self, name: str) -> str:
        return self.hint(name)


def imports_of(module: Module) -> list[Module]:
    """The list itself, which shows later imports without keeping `module` alive."""
    return module._imports


def embed(modules: list[Module], library_handle: LibraryHandle) -> Module:
    """Make one file's modules, which any loader may have made, a whole. Gives the root."""
    root, *others = modules
    root._embedded += others
    library = library_on(library_handle)
    for module in modules:
        module.library, module._label = library, library_handle.path
    return root


def set_origins(root: Module, origin_at: Callable[[tuple[int, ...]], Origin]) -> None:
    """Give each module of a new tree the origin for its route from the root."""
    pending: list[tuple[Module, tuple[int, ...]]] = [(root, ())]
    for module, route in pending:
        if module._origin is None:
            module._origin = origin_at(route)
            pending += [(child, (*route, index)) for index, child in enumerate(module._imports)]


def follow(module: Module, route: Iterable[int]) -> Module:
    for index in route:
        if index >= len(module._imports):
            raise LoadError(f"{module._label} no longer embeds this module", module._label)
        module = module._imports[index]
    return module


def walk(roots: Iterable[Module]) -> Iterator[Module]:
    """Each module of these trees once, depth first."""
    pending, seen = list(roots)[::-1], set()
    while pending:
        module = pending.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield module
            pending += reversed(module._imports)


def find_in(roots: Iterable[Module], name: str) -> Callable[..., Any] | None:
    for module in walk(roots):
        function = module._lookup(name)
        if function is not None:
            return function
    return None
