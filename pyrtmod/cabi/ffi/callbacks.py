"""Python callables as C function pointers: which entry point each one gets, and how long that lives."""

from __future__ import annotations

import sys
from _weakref import ref
from functools import partial, update_wrapper
from types import FunctionType, MethodType

from pyrtmod.arrays import loans
from pyrtmod.cabi.ffi.callables import identity_of, owner_and_method, takes
from pyrtmod.cabi.ffi.entry_points import EntryPoint, NoReturnEntryPoint, can_leave_calls, checked_result
from pyrtmod.cabi.types.base import VOID
from pyrtmod.errors import ClosedError, plural, require_flags
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.process.references import Reference

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable
    from typing import Any, Generic, ParamSpec, TypeVar, overload

    from pyrtmod.cabi.ffi.signatures import SignatureConversion

    P = ParamSpec("P")
    R = TypeVar("R")

    class Wrapped(Generic[P, R]):
        """How type checkers see a `Callback`."""

        def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R: ...
        def __get__(self, instance: object, owner: type | None = None) -> Any: ...
        def __enter__(self) -> Wrapped[P, R]: ...
        def __exit__(self, *exception: object) -> None: ...


_ZERO: Any = object()  # the default for on_error, which suits any result type
_lock = ForkSafeLock()
_holds: dict[Hashable, ref[Hold]] = {}
_shelters: dict[int, _Shelter] = {}


class Callback:
    """A function and its options as a callback. Python calls it as it would the function."""

    def __init__(self, function: Callable[..., Any], on_error: object, noreturn: bool) -> None:
        update_wrapper(self, function, updated=())
        self.function: Callable[..., Any] | None = function
        self.on_error = on_error
        self.noreturn = noreturn
        self.entry_points: dict[Hashable, EntryPoint] | None = None  # its own, in a `with` block

    def require_function(self) -> Callable[..., Any]:
        if self.function is None:
            raise ClosedError("the callback ended with its `with` block")
        return self.function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.require_function()(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Callback:
        bind = getattr(type(self.function), "__get__", None)
        return self if bind is None else Callback(bind(self.function, instance, owner), self.on_error, self.noreturn)

    def __enter__(self) -> Callback:
        self.require_function()
        if self.entry_points is not None:
            raise ValueError("the callback is in a `with` block already")
        self.entry_points = {}
        return self

    def __exit__(self, *exception: object) -> None:
        ended, self.entry_points, self.function = self.entry_points or {}, None, None
        vars(self).pop("__wrapped__", None)
        for kind, entry_point in ended.items():
            entry_point.end()
            entry_point.signature.derived.setdefault(kind, []).append(entry_point)  # for the next block

    def __repr__(self) -> str:
        options = "" if self.on_error is _ZERO else f", on_error={self.on_error!r}"
        return f"callback({self.function!r}{options}{', noreturn=True' * self.noreturn})"


if TYPE_CHECKING:

    @overload
    def callback(function: Callable[P, R], *, on_error: object = ..., noreturn: bool = ...) -> Wrapped[P, R]: ...
    @overload
    def callback(*, on_error: object = ..., noreturn: bool = ...) -> Callable[[Callable[P, R]], Wrapped[P, R]]: ...


def callback(function: Any = None, *, on_error: object = _ZERO, noreturn: bool = False) -> Any:
    """`function` as a callback with options. Without `function` this is a decorator.

    If it raises, C gets `on_error` in place of zero. In a `with` block it lives only until the
    block ends, and then all that it captured is freed, so C must not call it afterwards.
    With `noreturn`, C does not expect it to return, as with an error handler: what it raises ends the C call.
    Raises TypeError if `function` is not callable, and NotImplementedError where no C call can be ended.

    >>> @callback(on_error=-1)
    ... def read(buffer, size):
    ...     return 0
    """
    require_flags("callback", noreturn=noreturn)
    if noreturn and not can_leave_calls():
        raise NotImplementedError(
            "callback(): noreturn=True needs glibc and libgcc_s on x86-64 or aarch64, the main interpreter, "
            "and return addresses that the processor does not protect"
        )
    if function is None:
        return partial(callback, on_error=on_error, noreturn=noreturn)
    if not callable(function):
        raise TypeError(f"callback(): function must be callable, not {type(function).__name__}")
    if isinstance(function, Callback):
        noreturn = noreturn or function.noreturn
        function, on_error = function.require_function(), function.on_error if on_error is _ZERO else on_error
    return Callback(function, on_error, bool(noreturn))


def entry_point_for(signature: SignatureConversion, function: Any) -> tuple[EntryPoint, Hold | None]:
    """With what keeps it alive, unless a `with` block does. Raises TypeError if C could not call `function`."""
    given = function if isinstance(function, Callback) else None
    plain = given.require_function() if given else function
    on_error = _checked_on_error(signature, given.on_error if given else _ZERO)
    noreturn = signature.type.noreturn or bool(given and given.noreturn)
    kind = signature.callback_key, repr(on_error), noreturn
    make = partial(NoReturnEntryPoint if noreturn else EntryPoint, signature, on_error)
    if given and given.entry_points is not None:
        if kind not in given.entry_points:
            _require_fit(signature, plain)
            given.entry_points[kind] = _spare_entry_point(signature, kind) or make()
            given.entry_points[kind].function = plain
        return given.entry_points[kind], None
    key = kind, identity_of(plain)
    known = _holds.get(key)
    if not (hold := known and known()):
        _require_fit(signature, plain)
        hold = Hold(plain, kind, make)
        # A callback written in Python, as WeakValueDictionary's is, would swallow Ctrl-C.
        _holds[key] = ref(hold, partial(_holds.pop, key))
    elif plain is not hold.entry_point.function and isinstance(plain, (FunctionType, partial)):
        vars(plain)["__same_as__"] = hold.entry_point.function  # so that keeping either one keeps the entry point
    return hold.entry_point, hold


def _checked_on_error(signature: SignatureConversion, value: object) -> Any:
    if value is _ZERO:
        return None if signature.result.type is VOID else 0
    if signature.result.type is VOID and value is not None:
        raise TypeError(f"on_error must be None for a callback that returns void, not {value!r}")
    return checked_result(signature, value, "on_error")


def _require_fit(signature: SignatureConversion, function: Callable[..., Any]) -> None:
    if reason := signature.why_not_a_callback():
        raise TypeError(reason)
    if not takes(function, count := len(signature.parameters)):
        raise TypeError(
            f"C will call it with {plural(count, 'argument')}, which {getattr(function, '__name__', function)} "
            "cannot take. If C really calls it as another type, give it that one, as in "
            "mod.type('void (*)(void *, int)')(function)"
        )


def _spare_entry_point(signature: SignatureConversion, kind: Hashable) -> EntryPoint | None:
    with _lock.held():
        spares: list[EntryPoint] | None = signature.derived.get(kind)
        return spares.pop() if spares else None


class Hold(Reference):
    """Keeps a function and its entry point alive. After that, the entry point lives as long as the function."""

    __slots__ = ("entry_point", "_function", "__weakref__")

    def __init__(self, function: Callable[..., Any], kind: Hashable, make: Callable[[], EntryPoint]) -> None:
        owner, method = owner_and_method(function)
        kind = kind, method if isinstance(method, str) else id(method)
        self.entry_point = _take_from_shelter(owner, kind) or make()
        self.entry_point.function = function
        self._function = function  # in case the collector releases this, and a library that stays then takes it over
        super().__init__(_put_in_shelter, self.entry_point, owner, method, kind)


class _Shelter(loans.Loan):
    """Entry points whose library is gone. It may have handed them on, so they last as their `owner` does.

    That is a callable, or the object that methods are bound to.
    """

    def __init__(self, owner: object) -> None:
        self.entry_points: dict[Hashable, list[EntryPoint]] = {}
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
            if _shelters.get(self._key) is self:
                del _shelters[self._key]
        self._kept = None
        self.entry_points.clear()


def _joined(owner: Any, method: Any) -> Any:
    if owner is None or method is None:
        return owner
    return getattr(owner, method) if isinstance(method, str) else MethodType(method, owner)


def _shelter_of(owner: object) -> _Shelter | None:
    shelter = _shelters.get(id(owner))
    return shelter if shelter and shelter.owner() is owner else None


def _put_in_shelter(entry_point: EntryPoint, owner: object, method: Any, kind: Hashable) -> None:
    """Keep `entry_point` for as long as `owner` lives, without keeping that alive."""
    with _lock.held():
        if (shelter := _shelter_of(owner)) is None:
            shelter = _shelters[id(owner)] = _Shelter(owner)
            loans.lend(shelter, lasting=True)
        find_owner = shelter.owner
        entry_point.find, entry_point.function = lambda: _joined(find_owner(), method), None
        shelter.entry_points.setdefault(kind, []).append(entry_point)


def _take_from_shelter(owner: object, kind: Hashable) -> EntryPoint | None:
    """So that loading a library again and again piles up none."""
    with _lock.held():
        shelter = _shelter_of(owner)
        return shelter.entry_points[kind].pop() if shelter and shelter.entry_points.get(kind) else None
