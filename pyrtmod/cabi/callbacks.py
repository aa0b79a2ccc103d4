"""Python callables as C function pointers."""

from __future__ import annotations

from pyrtmod.cabi import orphans
from pyrtmod.cabi.thunks import Target, Thunk, checked, prototype_of
from pyrtmod.guards import thread
from pyrtmod.guards.claims import Claim
from pyrtmod.guards.scopes import CallScope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar, overload

    from pyrtmod.cabi.types import Signature
    from pyrtmod.dso.images import LibraryClaim

    F = TypeVar("F", bound=Callable[..., Any])


class _WithErrorValue:
    """A function, and what C gets when it raises. Python calls it as it would the function."""

    def __init__(self, function: Callable[..., Any], on_error: object) -> None:
        from functools import update_wrapper

        update_wrapper(self, function, updated=())
        self.function = function
        self.on_error = on_error

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> _WithErrorValue:
        bind = getattr(type(self.function), "__get__", None)
        return (
            _WithErrorValue(bind(self.function, instance, owner), self.on_error) if bind else self
        )

    def __repr__(self) -> str:
        return f"callback({self.function!r}, on_error={self.on_error!r})"


if TYPE_CHECKING:

    @overload
    def callback(function: F, *, on_error: object) -> F: ...
    @overload
    def callback(*, on_error: object) -> Callable[[F], F]: ...


def callback(function: Any = None, *, on_error: object) -> Any:
    """`function` as a callback that gives C `on_error`, and not zero, when it raises.

    Without `function` this is a decorator.

    >>> @callback(on_error=-1)
    ... def read(buffer, size):
    ...     return 0
    """
    if function is None:
        return lambda function: callback(function, on_error=on_error)
    if not callable(function):
        raise TypeError(f"callback(): function must be callable, not {type(function).__name__}")
    if isinstance(function, _WithErrorValue):
        function = function.function
    return _WithErrorValue(function, on_error)


class Callback(Claim):
    """A library's hold on a function and its thunk, which is an orphan afterwards."""

    __slots__ = ("address", "_target", "_function")

    def __init__(self, signature: Signature, function: Callable[..., Any]) -> None:
        function, on_error = _unwrapped(signature, function)
        prototype = prototype_of(signature)
        kind = signature.callback_key, prototype, repr(on_error)
        thunk = orphans.adopt(function, kind)
        thunk = thunk or Thunk(prototype, Target(signature, function, on_error))
        super().__init__(orphans.shelter, thunk, function, kind)
        self.address = thunk.address
        self._target = thunk.target
        self._function = function

    def attach(self) -> None:
        """Note that the current call was given this callback."""
        self._target.latest = thread.scope


def callback_for(
    signature: Signature, function: Callable[..., Any], claim: LibraryClaim
) -> Callback:
    """One Callback per callable, which lives as long as the library may call it."""
    plain, on_error = _unwrapped(signature, function)
    key: tuple[object, str, object] = signature.callback_key, repr(on_error), plain
    try:
        known = claim.kept.get(key)
    except TypeError:  # unhashable
        key = *key[:2], id(plain)
        known = claim.kept.get(key)
    known = known or claim.image.kept.get(key) or Callback(signature, function)
    kept: Callback = claim.keep_callback(key, known)
    return kept


def _unwrapped(signature: Signature, function: Any) -> tuple[Callable[..., Any], Any]:
    """The user's own function, and what C gets when that raises."""
    if not isinstance(function, _WithErrorValue):
        return function, 0
    value = function.on_error
    if signature.result.type.ctype is None and value is not None:
        raise TypeError(f"on_error must be None for a callback that returns void, not {value!r}")
    return function.function, checked(signature.result, value, "on_error")


def guarded(claim: LibraryClaim, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run `function`, raising any exception of a callback that the library calls meanwhile."""
    if not claim.image.calls_back:
        return function(*arguments)
    with CallScope() as scope:
        result = function(*arguments)
        if scope.error is not None:
            raise scope.error
        return result
