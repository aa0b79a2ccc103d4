"""Python callables as C function pointers."""

from __future__ import annotations

import ctypes
import sys
from _weakref import ref
from functools import update_wrapper
from time import monotonic
from types import BuiltinMethodType, MethodType, MethodWrapperType

from pyrtmod.arrays import loans
from pyrtmod.cabi.types import Pointer
from pyrtmod.errors import ARGUMENT_ERRORS, in_context, log_failure
from pyrtmod.process.call_state import CallScope, native_entry, run_callback, thread
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.process.references import Reference
from pyrtmod.process.signals import is_interruption

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable
    from typing import Any, TypeVar, overload

    from pyrtmod.cabi.types import Parameter, Signature
    from pyrtmod.dso.mappings import LibraryReference

    F = TypeVar("F", bound=Callable[..., Any])

# A callback that raised is skipped, so that the call ends soon. If C is still calling it after
# this long, C may be waiting for an answer that only the callback can give.
_SKIP_SECONDS = 0.5
_lock = ForkSafeLock()
_homes: dict[int, _Home] = {}


class _WithErrorValue:
    """A function, and what C gets when it raises. Python calls it as it would the function."""

    def __init__(self, function: Callable[..., Any], on_error: object) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.on_error = on_error

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> _WithErrorValue:
        bind = getattr(type(self.function), "__get__", None)
        if bind is None:
            return self
        return _WithErrorValue(bind(self.function, instance, owner), self.on_error)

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


class Callback(Reference):
    """A hold on a function and its thunk. C may call `address` for as long as the thunk lives."""

    __slots__ = ("address", "target")

    def __init__(self, signature: Signature, function: Callable[..., Any]) -> None:
        function, on_error = _unwrapped(signature, function)
        owner, method = _parts(function)
        which = method if isinstance(method, str) else id(method)
        kind = signature.callback_key, repr(on_error), which
        thunk = _adopt(owner, kind)
        if thunk is None:
            target = _Target(signature, on_error)
            thunk = signature.callback_class(native_entry(target.enter, target.interrupted, on_error))
            thunk.target = target
        self.target: _Target = thunk.target
        self.target.find = lambda: function
        self.address: int = ctypes.c_size_t.from_buffer(thunk).value
        super().__init__(_shelter, thunk, owner, method, kind)


def callback_for(signature: Signature, function: Callable[..., Any], reference: LibraryReference) -> Callback:
    """One Callback per callable, which lives as long as the library may call it."""
    plain, on_error = _unwrapped(signature, function)
    key: tuple[object, str, object] = signature.callback_key, repr(on_error), plain
    try:
        known = reference.kept.get(key)
    except TypeError:  # unhashable
        key = *key[:2], id(plain)
        known = reference.kept.get(key)
    known = known or reference.mapping.kept.get(key) or Callback(signature, function)
    kept: Callback = reference.keep_callback(key, known)
    return kept


def _unwrapped(signature: Signature, function: Any) -> tuple[Callable[..., Any], Any]:
    """The user's own function, and what C gets when that raises."""
    if not isinstance(function, _WithErrorValue):
        return function, 0
    value = function.on_error
    if signature.result.type.ctype is None and value is not None:
        raise TypeError(f"on_error must be None for a callback that returns void, not {value!r}")
    return function.function, _checked(signature.result, value, "on_error")


def guarded(reference: LibraryReference, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run `function`, raising any exception of a callback that the library calls meanwhile."""
    if not reference.mapping.calls_back:
        return function(*arguments)
    with CallScope() as scope:
        result = function(*arguments)
        if scope.error is not None:
            raise scope.error
        return result


class _Target:
    """What a thunk runs. `find` gives the function, or None if that is gone."""

    find: Callable[[], Callable[..., Any] | None]

    def __init__(self, signature: Signature, on_error: Any) -> None:
        self.signature = signature
        self.on_error = on_error
        # The latest call that was given this callback, which answers for C's own threads.
        self.latest: CallScope | None = None
        self._texts: dict[tuple[type, str | bytes], str | bytes] = {}

    def enter(self, *arguments: Any) -> Any:
        scope = thread.scope
        if scope is None and (latest := self.latest) is not None and latest.active:
            scope = latest
        try:
            if scope is not None:
                _, skip_until = scope.kept.get(self, (0, 0))
                if skip_until and monotonic() < skip_until:
                    return self.on_error
            function = self.find()
            if function is None:
                raise ReferenceError("its function and the library that it was given to are gone")
            value = run_callback(function, self.signature.arguments_from_c(arguments))
            return _checked(self.signature.result, self._kept(value), "the callback's result")
        except BaseException as error:
            self._report(error, scope)
            return self.on_error

    def interrupted(self, error: BaseException) -> None:
        self._report(error, thread.scope)

    def _kept(self, value: Any) -> Any:
        """For text, the address of a copy that stays, since nothing says when C is done with it."""
        result = self.signature.result.type
        if type(value) in (str, bytes) and isinstance(result, Pointer) and result.const:
            return result.memory_of(self._texts.setdefault((type(value), value), value)).address
        return value

    def _report(self, error: BaseException, scope: CallScope | None) -> None:
        if scope is None:
            log_failure(f"the callback {self.find()!r} raised outside any call", error)
            return
        scope.fail(error)
        if is_interruption(error):
            return
        failures, _ = scope.kept.get(self, (0, 0))
        scope.kept[self] = failures + 1, monotonic() + _SKIP_SECONDS
        if failures == 1:  # the call may never end, and then nobody would see why
            log_failure(
                f"C keeps calling {self.find()!r}, which raises, so C gets {self.on_error!r}; "
                "pyrtmod.callback(function, on_error=...) can give it a value that stops it",
                error,
            )


def _checked(result: Parameter, value: Any, what: str) -> Any:
    try:
        return result.type.check(value)
    except ARGUMENT_ERRORS as error:
        raise in_context(error, f"{what} ({result.spelling})") from None


class _Home(loans.Loan):
    """Thunks whose library is gone. It may have handed them on, so they last as their `owner` does.

    That is a callable, or the object that methods are bound to.
    """

    def __init__(self, owner: object) -> None:
        self.thunks: dict[Hashable, list[Any]] = {}
        self._key = id(owner)
        self._kept = None
        try:
            self.owner: Callable[[], Any] = ref(owner)
        except TypeError:  # it has no weak references, so it is kept until nothing else keeps it
            self._kept = owner
            self.owner = lambda: self._kept

    def is_returned(self) -> bool:
        if self._kept is None:
            return self.owner() is None
        return sys.getrefcount(self._kept) <= 2  # the attribute and the argument

    def settle(self) -> None:
        with _lock.held():
            if _homes.get(self._key) is self:
                del _homes[self._key]
        self._kept = None
        self.thunks.clear()


def _parts(function: Any) -> tuple[object, Any]:
    """The object that stands for its life, and which method of that it is, if it is one."""
    if isinstance(function, MethodType):
        return function.__self__, function.__func__
    if isinstance(function, (BuiltinMethodType, MethodWrapperType)):
        owner, name = function.__self__, function.__name__
        if owner is not None and getattr(owner, name, None) == function:
            return owner, name
    return function, None


def _joined(owner: Any, method: Any) -> Any:
    if owner is None or method is None:
        return owner
    return getattr(owner, method) if isinstance(method, str) else MethodType(method, owner)


def _home_of(owner: object) -> _Home | None:
    home = _homes.get(id(owner))
    return home if home and home.owner() is owner else None


def _shelter(thunk: Any, owner: object, method: Any, kind: Hashable) -> None:
    """Keep `thunk` for as long as `owner` lives, without keeping that alive."""
    with _lock.held():
        if (home := _home_of(owner)) is None:
            home = _homes[id(owner)] = _Home(owner)
            loans.lend(home, lasting=True)
        find_owner = home.owner
        thunk.target.find = lambda: _joined(find_owner(), method)
        home.thunks.setdefault(kind, []).append(thunk)


def _adopt(owner: object, kind: Hashable) -> Any:
    """Take a sheltered thunk back, so that loading a library again and again piles up none."""
    with _lock.held():
        home = _home_of(owner)
        return home.thunks[kind].pop() if home and home.thunks.get(kind) else None
