"""The address at which C calls a Python function, and what happens there."""

from __future__ import annotations

from sys import _getframe
from time import monotonic

from pyrtmod.cabi.ffi.numbers import NumberConversion
from pyrtmod.cabi.ffi.pointers import PointerConversion
from pyrtmod.cabi.types.base import VOID
from pyrtmod.errors import ARGUMENT_ERRORS, CallError, in_context, log_failure
from pyrtmod.function import specialize
from pyrtmod.process.call_state import CallScope, native_entry, run_callback
from pyrtmod.process.closures import Closure
from pyrtmod.process.failures import scope_of
from pyrtmod.process.libc import CAN_UNWIND
from pyrtmod.process.signals import is_interruption

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType
    from typing import Any

    from pyrtmod.cabi.ffi.signatures import SignatureConversion

# A callback that raised is skipped, so that the call ends soon. If C is still calling it after
# this long, C may be waiting for an answer that only the callback can give.
_SKIP_SECONDS = 0.5
# Two frames below lies the one that made the C call. On a thread of C's own there is none.
_TEMPLATE = """
def call({parameters}):
    try:
        caller = getframe(2)
    except ValueError:
        caller = None
    function = entry.function
    if caller is None or function is None or entry.failures:
        return entry.run(caller, ({parameters}))
    value = function({arguments})
    return {result}
"""


class EntryPoint:
    """C may call `address` for as long as this lives.

    It runs `function`, or while that is None, whatever `find` gives. If that raises, C gets `on_error`.
    """

    function: Callable[..., Any] | None = None
    # The latest call that was given this callback, which answers for C's own threads.
    latest: CallScope | None = None
    may_return = True

    def __init__(self, signature: SignatureConversion, on_error: Any) -> None:
        self.signature = signature
        self.on_error = on_error
        self.find: Callable[[], Callable[..., Any] | None] = lambda: None
        # For each call in which it has raised: how often, and until when it is skipped.
        self.failures: dict[CallScope, tuple[int, float]] = {}
        self._texts: dict[tuple[type, str | bytes], str | bytes] = {}
        enter = native_entry(self._straight_run(), self._reporter(), on_error)
        self._closure = Closure(signature.callback_class(enter))
        self.address = self._closure.address

    def _straight_run(self) -> Callable[..., Any]:
        """`run` for this one signature, in the usual case."""
        signature, result = self.signature, self.signature.result
        names = [f"raw{position}" for position in range(len(signature.received))]
        parameters = "".join(f"{name}, " for name in names)
        helpers: dict[str, Any] = {"entry": self, "getframe": _getframe}
        arguments = []
        for name, conversion in zip(names, signature.received, strict=True):
            helpers[f"read_{name}"] = conversion.from_c
            arguments.append((conversion.reading or f"read_{name}({{raw}})").format(raw=name))
        if signature.counted_text:
            arguments = [f"*entry.signature.arguments_from_c(({parameters}))"]
        returned = "None" if result.type is VOID else "entry.checked(value)"
        if not self.may_return:
            returned = "entry.checked(value)"
        elif isinstance(result, NumberConversion):
            helpers.update(usual=result.usual, low=result.low, high=result.high)
            returned = f"value if type(value) is usual and value >= low and value <= high else {returned}"
        return specialize(
            _TEMPLATE.format(parameters=parameters, arguments=", ".join(arguments), result=returned), helpers
        )

    def run(self, caller: FrameType | None, raw: Sequence[Any]) -> Any:
        if caller is None:
            self._closure.note_c_thread()
        for ended in [scope for scope in list(self.failures) if not scope.active]:
            self.failures.pop(ended, None)
        if self.failures and (scope := self._scope_for(caller)):
            _, skip_until = self.failures.get(scope, (0, 0.0))
            if monotonic() < skip_until:
                return self.on_error
        if (function := self.function or self.find()) is None:
            raise ReferenceError("C called a callback that has ended")
        arguments = self.signature.arguments_from_c(raw)
        return self.checked(run_callback(function, arguments) if caller is None else function(*arguments))

    def checked(self, value: Any) -> Any:
        """What C gets. For text, that is a copy that stays, since nothing says when C is done with it."""
        result = self.signature.result
        if type(value) in (str, bytes) and isinstance(result, PointerConversion) and result.type.const:
            value = result.memory_of(self._texts.setdefault((type(value), value), value)).address
        return checked_result(self.signature, value, "the callback's result")

    def end(self) -> None:
        """Let go of the function and of all that was kept for it."""
        self.function = self.latest = None
        self._texts.clear()

    def _scope_for(self, caller: FrameType | None) -> CallScope | None:
        latest = self.latest
        return scope_of(caller) or (latest if latest is not None and latest.active else None)

    def _reporter(self) -> Callable[[BaseException], object]:
        """What `native_entry` calls with an exception. The frame below that one made the C call."""
        return lambda error: self._record(error, _getframe(1).f_back)

    def _record(self, error: BaseException, caller: FrameType | None) -> None:
        function = self.function or self.find()
        if (scope := self._scope_for(caller)) is None:
            log_failure(f"the callback {function!r} raised outside any call", error)
            return
        scope.fail(error)
        if is_interruption(error):
            return
        count, _ = self.failures.get(scope, (0, 0.0))
        self.failures[scope] = count + 1, monotonic() + _SKIP_SECONDS
        if count == 1:  # the call may never end, and then nobody would see why
            log_failure(
                f"C keeps calling {function!r}, which raises, so C gets {self.on_error!r}; "
                "pyrtmod.callback(function, on_error=...) can give it a value that stops it",
                error,
            )


class NoReturnEntryPoint(EntryPoint):
    """C expects no return, so an exception ends the C call. Where that cannot be done, it is like any other."""

    may_return = False

    def checked(self, value: Any) -> Any:
        function = self.function or self.find()
        raise CallError(f"the callback {function!r} returned, but C expects it not to: it must raise")

    def _reporter(self) -> Callable[[BaseException], object]:
        if not can_leave_calls():
            return super()._reporter()
        from pyrtmod.unwind.traps import call_ender

        return call_ender(otherwise=lambda error: self._record(error, _getframe(2).f_back))


def can_leave_calls() -> bool:
    if not CAN_UNWIND:
        return False
    from pyrtmod.unwind.traps import is_stack_usable

    return is_stack_usable()


def checked_result(signature: SignatureConversion, value: Any, what: str) -> Any:
    try:
        return signature.result.check(value)
    except ARGUMENT_ERRORS as error:
        raise in_context(error, f"{what} ({signature.type.result.spelling})") from None
