"""The C entry point of a Python callable, which never lets an exception reach ctypes."""

from __future__ import annotations

import ctypes
from time import monotonic

from pyrtmod.cabi.types import Pointer
from pyrtmod.errors import ARGUMENT_ERRORS, in_context, log_failure
from pyrtmod.guards import thread
from pyrtmod.guards.scopes import deliver_signals, run_callback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.cabi.types import Parameter, Signature
    from pyrtmod.guards.scopes import CallScope

# A callback that raised is skipped, so that the call ends soon. If C is still calling it after
# this long, C may be waiting for an answer that only the callback can give.
_SKIP_SECONDS = 0.5


class Target:
    """What a thunk runs. `find` gives the function, or None if that is gone."""

    def __init__(self, signature: Signature, function: Callable[..., Any], on_error: Any) -> None:
        self.signature = signature
        self.on_error = on_error
        self.find: Callable[[], Callable[..., Any] | None] = lambda: function
        # The latest call that was given this callback, which answers for C's own threads.
        self.latest: CallScope | None = None
        self._texts: dict[tuple[type, str | bytes], str | bytes] = {}

    def enter(self, *arguments: Any) -> Any:
        scope = thread.scope
        if scope is None and (latest := self.latest) is not None and latest.active:
            scope = latest
        try:
            if scope is not None:
                _take_interrupts(scope)
                if self in scope.kept and monotonic() < scope.kept[self].skip_until:
                    return self.on_error
            function = self.find()
            if function is None:
                raise ReferenceError("its function and the library that it was given to are gone")
            value = run_callback(function, self.signature.arguments_from_c(arguments))
            return checked(self.signature.result, self._kept(value), "the callback's result")
        except BaseException as error:
            self._report(error, scope)
            return self.on_error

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
        if scope.is_interruption(error):
            return
        failures = scope.kept.setdefault(self, _Failures())
        failures.count += 1
        failures.skip_until = monotonic() + _SKIP_SECONDS
        if failures.count == 2:  # the call may never end, and then nobody would see why
            log_failure(
                f"C keeps calling {self.find()!r}, which raises, so C gets {self.on_error!r}; "
                "pyrtmod.callback(function, on_error=...) can give it a value that stops it",
                error,
            )


class _Failures:
    """Those of one callback in one call."""

    count = 0
    skip_until = 0.0


class Thunk:
    """C may call `address` for as long as this lives."""

    def __init__(self, prototype: Any, target: Target) -> None:
        self.target = target
        self._code = prototype(target.enter)
        self.address: int = ctypes.c_size_t.from_buffer(self._code).value


def prototype_of(signature: Signature) -> Any:
    return ctypes.CFUNCTYPE(signature.result.type.ctype, *signature.argument_ctypes())


def _take_interrupts(scope: CallScope) -> None:
    """An interrupt is not the callback's failure: the callback runs, and the outer call raises."""
    try:
        deliver_signals()
    except BaseException as interruption:
        scope.fail(interruption)


def checked(result: Parameter, value: Any, what: str) -> Any:
    try:
        return result.type.check(value)
    except ARGUMENT_ERRORS as error:
        raise in_context(error, f"{what} ({result.spelling})") from None
