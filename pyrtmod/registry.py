"""The global function registry: names to callables."""

from __future__ import annotations

from pyrtmod.errors import NotFoundError, did_you_mean, require_flags
from pyrtmod.process.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, Literal, Protocol, TypeVar, overload

    AnyFunction = Callable[..., Any]
    F = TypeVar("F", bound=AnyFunction)

    class Resolver(Protocol):
        """A source of functions that is asked when the registry has no entry."""

        def find(self, name: str) -> AnyFunction | None: ...
        def names(self) -> Iterable[str]: ...


# The package's own parts, which its __init__ lists. Each is a "module:attribute" that is imported
# on first use, so that a part which nobody uses costs nothing.
TABLES: dict[str, str] = {}  # for a prefix, the table of the entries that begin with it
# The same for functions that users may have been supplying: any other source of the name wins.
FALLBACKS: list[tuple[str, str]] = []
ABIS: dict[str, tuple[str, str]] = {}  # for a calling convention, its title and its `detect`
PROVIDERS: dict[str, str] = {}  # for a dependency's name, who supplies it when the system cannot

_lock = ForkSafeLock()
# These hide the entries of TABLES. None stands for one of those that was removed.
_entries: dict[str, AnyFunction | str | None] = {}
_fallbacks_in_use: dict[str, AnyFunction] = {}  # resolvers are too slow to ask at each call
_resolvers: list[Resolver | str] = []
_observers: list[Callable[[str], None]] = []

if TYPE_CHECKING:

    @overload
    def register_func(name: str, func: F, *, override: bool = False) -> F: ...
    @overload
    def register_func(name: str, *, override: bool = False) -> Callable[[F], F]: ...


def register_func(name: str, func: Any = None, *, override: bool = False) -> Any:
    """Register `func` under `name` and return it. Without `func`, return a decorator.

    >>> @register_func("demo.twice")
    ... def twice(x):
    ...     return 2 * x
    >>> get_global_func("demo.twice")(21)
    42
    >>> remove_global_func("demo.twice")
    """
    _check_name(name)
    require_flags("register_func", override=override)
    if func is None:
        return lambda func: register_func(name, func, override=override)
    if not callable(func):
        raise TypeError(f"register_func({name!r}): func must be callable, not {func!r}")
    built_in = _built_in(name)  # imports, so not under the lock
    with _lock.held():
        if _entries.get(name, built_in) is not None and not override:
            raise ValueError(f"{name!r} is already registered; pass override=True to replace it")
        _entries[name] = func
    _announce([name])
    return func


if TYPE_CHECKING:

    @overload
    def get_global_func(name: str, allow_missing: Literal[False] = False) -> AnyFunction: ...
    @overload
    def get_global_func(name: str, allow_missing: bool) -> AnyFunction | None: ...


def get_global_func(name: str, allow_missing: bool = False) -> AnyFunction | None:
    """The function registered as `name`, or provided by a plugin or a native runtime."""
    _check_name(name)
    entry = _entry(name)
    if entry is None:
        entry = _fallbacks_in_use.get(name)
    if entry is not None:
        function: AnyFunction = imported(entry)
        return function
    for resolver in _resolvers:
        found: AnyFunction | None = imported(resolver).find(name)
        if found is not None:
            return found
    if fallback := _look_in(FALLBACKS, name):
        return _fallbacks_in_use.setdefault(name, imported(fallback))
    if allow_missing:
        return None
    raise missing(name, list_global_func_names())


def list_global_func_names() -> list[str]:
    """Every name that `get_global_func` knows, sorted. Runs no plugin code."""
    built_in = (name for table in TABLES.values() for name in imported(table))
    names = {*registered_names(), *filter(is_registered, built_in)}
    names.update(name for _, table in FALLBACKS for name in imported(table))
    for resolver in _resolvers:
        names.update(imported(resolver).names())
    return sorted(names)


def names_under(prefix: str) -> list[str]:
    """What follows `prefix` in each known name that begins with it."""
    return [n.removeprefix(prefix) for n in list_global_func_names() if n.startswith(prefix)]


def remove_global_func(name: str) -> None:
    """Remove the entry `name`."""
    _check_name(name)
    built_in = _built_in(name)
    with _lock.held():
        if _entries.get(name, built_in) is None:
            raise missing(name, registered_names())
        if built_in is None:
            del _entries[name]
        else:
            _entries[name] = None
    _announce([name])


def register_defaults(entries: Mapping[str, AnyFunction | str]) -> None:
    """Add all of `entries` in one step, leaving names that are taken as they are."""
    built_in = {name: _built_in(name) for name in entries}
    with _lock.held():
        free = [name for name in entries if _entries.get(name, built_in[name]) is None]
        _entries.update({name: entries[name] for name in free})
    _announce(entries)


def registered_names() -> list[str]:
    """The names that were added to the built-in ones, or replace them."""
    with _lock.held():
        return [name for name, entry in _entries.items() if entry is not None]


def is_registered(name: str) -> bool:
    return _entry(name) is not None


def add_resolver(resolver: Resolver | str) -> None:
    _resolvers.append(resolver)


def add_observer(observer: Callable[[str], None]) -> None:
    """Call `observer(name)` after each later change to an entry."""
    _observers.append(observer)


def _announce(names: Iterable[str]) -> None:
    for observer in _observers:
        for name in names:
            observer(name)


def _entry(name: str) -> AnyFunction | str | None:
    try:
        return _entries[name]
    except KeyError:
        return _built_in(name)


def _built_in(name: str) -> AnyFunction | str | None:
    return _look_in(TABLES.items(), name)


def _look_in(tables: Iterable[tuple[str, str]], name: str) -> AnyFunction | str | None:
    fitting = (imported(table) for prefix, table in tables if name.startswith(prefix))
    return next((table[name] for table in fitting if name in table), None)


def imported(entry: object) -> Any:
    """What a "module:attribute" stands for. Any other value stands for itself."""
    if not isinstance(entry, str):
        return entry
    module, _, attribute = entry.partition(":")
    return getattr(__import__(module, fromlist=[attribute]), attribute)


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a registry name must be a str, not {type(name).__name__}")
    if not name:
        raise ValueError("a registry name must not be empty")


def missing(name: str, known: Iterable[str]) -> NotFoundError:
    return NotFoundError(f"no function is registered as {name!r}{did_you_mean(name, known)}")
