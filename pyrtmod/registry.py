"""The global function registry: names to callables."""

from __future__ import annotations

from pyrtmod.errors import NotFoundError, did_you_mean
from pyrtmod.locks import ForkSafeLock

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


OWN_PREFIXES = ("runtime.module.", "runtime.resource.", "vm.builtin.")

_lock = ForkSafeLock()
# A string stands for "module:attribute", imported on first use.
_entries: dict[str, AnyFunction | str] = {}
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
    if func is None:
        return lambda func: register_func(name, func, override=override)
    if not callable(func):
        raise TypeError(f"register_func({name!r}): func must be callable, not {func!r}")
    with _lock.held():
        if name in _entries and not override:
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
    entry = _entries.get(name)
    if entry is not None:
        function: AnyFunction = _imported(entry)
        return function
    for resolver in _resolvers:
        found: AnyFunction | None = _imported(resolver).find(name)
        if found is not None:
            return found
    if allow_missing:
        return None
    raise missing(name, list_global_func_names())


def list_global_func_names() -> list[str]:
    """Every name that `get_global_func` knows, sorted. Runs no plugin code."""
    names = set(registered_names())
    for resolver in _resolvers:
        names.update(_imported(resolver).names())
    return sorted(names)


def names_under(prefix: str) -> list[str]:
    """What follows `prefix` in each known name that begins with it."""
    return [n.removeprefix(prefix) for n in list_global_func_names() if n.startswith(prefix)]


def remove_global_func(name: str) -> None:
    """Remove the entry `name`."""
    _check_name(name)
    with _lock.held():
        removed = _entries.pop(name, None)
    if removed is None:
        raise missing(name, registered_names())
    _announce([name])


def register_defaults(entries: Mapping[str, AnyFunction | str]) -> None:
    """Add all of `entries` in one step, leaving names that are taken as they are."""
    with _lock.held():
        _entries.update({name: entry for name, entry in entries.items() if name not in _entries})
    _announce(entries)


def registered_names() -> list[str]:
    with _lock.held():
        return list(_entries)


def is_registered(name: str) -> bool:
    return name in _entries


def add_resolver(resolver: Resolver | str) -> None:
    _resolvers.append(resolver)


def add_observer(observer: Callable[[str], None]) -> None:
    """Call `observer(name)` after each later change to an entry."""
    _observers.append(observer)


def _announce(names: Iterable[str]) -> None:
    for observer in _observers:
        for name in names:
            observer(name)


def _imported(entry: object) -> Any:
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
