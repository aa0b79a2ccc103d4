"""The global function registry: names to callables.

A name is looked up among the registrations, then asked of the resolvers (entry points, a native
runtime), and last found among pyrtmod's own defaults. So any other source wins over a default.
"""

from __future__ import annotations

from pyrtmod.catalog import DEFAULTS, ENTRY_POINTS, SO_LOADER, imported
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


_lock = ForkSafeLock()
_entries: dict[str, AnyFunction | str] = {"runtime.module.loadfile_so": SO_LOADER}
_resolvers: list[Resolver | str] = [ENTRY_POINTS]
_defaults_in_use: dict[str, AnyFunction] = {}  # resolvers are too slow to ask at each call
_observers: list[Callable[[str], None]] = []

if TYPE_CHECKING:

    @overload
    def register_func(name: str, func: F, *, override: bool = False) -> F: ...
    @overload
    def register_func(name: str, *, override: bool = False) -> Callable[[F], F]: ...


def register_func(name: str, func: Any = None, *, override: bool = False) -> Any:
    """Register `func` under `name` and return it. Without `func`, return a decorator.

    A name that is registered already raises `ValueError`, unless `override` is true. The functions
    that pyrtmod supplies by default, such as `vm.builtin.*`, give way without it.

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
    """The function of this name: a registered one, a plugin's, a native runtime's, or pyrtmod's default.

    An unknown name raises `NotFoundError`, or gives None with `allow_missing`.
    """
    _check_name(name)
    known: AnyFunction | None = imported(_entries.get(name, _defaults_in_use.get(name)))
    if known is not None:
        return known
    for resolver in _resolvers:
        found: AnyFunction | None = imported(resolver).find(name)
        if found is not None:
            return found
    if (default := _default(name)) is not None:
        return _defaults_in_use.setdefault(name, default)
    if allow_missing:
        return None
    raise missing(name, list_global_func_names())


def list_global_func_names() -> list[str]:
    """Every name that `get_global_func` knows, sorted. Runs no plugin code."""
    names = set(registered_names())
    for resolver in _resolvers:
        names.update(imported(resolver).names())
    for _, functions in DEFAULTS:
        names.update(imported(functions))
    return sorted(names)


def names_under(prefix: str) -> list[str]:
    """What follows `prefix` in each known name that begins with it."""
    return [name.removeprefix(prefix) for name in list_global_func_names() if name.startswith(prefix)]


def remove_global_func(name: str) -> None:
    """Remove the registration of `name`, or raise `NotFoundError`. A default that it hid applies again."""
    _check_name(name)
    with _lock.held():
        removed = _entries.pop(name, None)
    if removed is not None:
        _announce([name])
    elif _default(name) is not None:
        raise NotFoundError(f"{name!r} is a default and not a registration; register_func replaces it")
    else:
        raise missing(name, registered_names())


def register_missing(functions: Mapping[str, AnyFunction]) -> None:
    """Register all of `functions` in one step, leaving names that are taken as they are."""
    with _lock.held():
        _entries.update({name: function for name, function in functions.items() if name not in _entries})
    _announce(functions)


def registered_names() -> list[str]:
    with _lock.held():
        return list(_entries)


def is_registered(name: str) -> bool:
    return name in _entries


def add_resolver(resolver: Resolver) -> None:
    _resolvers.append(resolver)


def add_observer(observer: Callable[[str], None]) -> None:
    """Call `observer(name)` after each later change to an entry."""
    _observers.append(observer)


def missing(name: str, known: Iterable[str]) -> NotFoundError:
    return NotFoundError(f"no function is registered as {name!r}{did_you_mean(name, known)}")


def _announce(names: Iterable[str]) -> None:
    for observer in _observers:
        for name in names:
            observer(name)


def _default(name: str) -> AnyFunction | None:
    fitting = (imported(functions) for prefix, functions in DEFAULTS if name.startswith(prefix))
    return next((imported(functions[name]) for functions in fitting if name in functions), None)


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a registry name must be a str, not {type(name).__name__}")
    if not name:
        raise ValueError("a registry name must not be empty")
