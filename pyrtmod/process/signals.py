"""Living with signal handlers that raise, without touching the handlers.

Python runs a handler at three kinds of place: on entry to a function, after a call of a built-in,
and at a loop's jump back (on Python 3.10, at any branch that is taken). Code that has none of
these cannot be interrupted.

Python 3.13 leaves the jump at the end of a `while` outside the `try` or `with` around it. So a loop
whose interruption must be caught is a `for`, or a function of its own.
"""

from __future__ import annotations

import sys
from _signal import SIGINT, signal  # type: ignore[import-not-found]

from pyrtmod.errors import log_failure
from pyrtmod.process.locks import after_fork
from pyrtmod.process.threads import ThreadLocal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])

_AFTER_YIELD_FROM = 2  # as the argument of RESUME, it means that signals are not looked for


def uninterrupted_entry(function: F) -> F:
    """Decorate `function`, which begins with `try`, so that no handler runs before that `try`.

    From Python 3.11 a function opens with the instruction RESUME, which runs pending handlers
    unless its argument says otherwise. Python 3.10 never runs them just before a `try`.
    """
    if sys.version_info >= (3, 11):
        code = function.__code__
        instructions = bytearray(code.co_code)
        opening = 2 * instructions[::2].index(_RESUME)
        instructions[opening + 1] = _AFTER_YIELD_FROM
        function.__code__ = code.replace(co_code=bytes(instructions))
    return function


def run_pending_handlers() -> None:
    """Entering this runs the handlers of the signals that came while C ran."""


_RESUME = run_pending_handlers.__code__.co_code[0]  # `opcode` is slow to import


@uninterrupted_entry
def finish(act: Callable[..., object], *arguments: Any) -> None:
    """Call `act`, and once more if it is cut short, before the interrupt goes on.

    `act` must take up its work where it stopped. A second interrupt ends one that is stuck.
    """
    try:
        act(*arguments)
    except BaseException:
        act(*arguments)
        raise


def log_unless_interruption(message: str, error: BaseException) -> None:
    """Log a failure that must not stop a clean-up. What a signal's handler raised goes on."""
    if is_interruption(error):
        raise error
    log_failure(message, error)


def is_interruption(error: BaseException) -> bool:
    """Whether a signal's handler raised `error`, and not the code that was running."""
    if isinstance(error, KeyboardInterrupt):
        return True
    entry = error.__traceback__
    while entry is not None:
        if _is_handler(entry.tb_frame):
            return True
        entry = entry.tb_next
    return False


def _is_handler(frame: FrameType) -> bool:
    """A handler is known by its arguments: a number, and then the frame that it interrupted."""
    code, variables = frame.f_code, frame.f_locals
    arguments = [variables.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & _HAS_STAR_ARGUMENTS:
        rest = variables.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if isinstance(rest, tuple) else ()
    return frame.f_back is not None and any(
        type(number) is int and interrupted is frame.f_back
        for number, interrupted in zip(arguments, arguments[1:], strict=False)  # noqa: RUF007
    )


_HAS_STAR_ARGUMENTS = 0x04  # inspect.CO_VARARGS


class _Known(ThreadLocal):  # type: ignore[misc]
    is_main: bool | None = None


_this_thread = _Known()
after_fork(lambda: setattr(_this_thread, "is_main", None))


def is_main_thread() -> bool:
    """Whether this is the main thread of the main interpreter, which runs signal handlers."""
    if _this_thread.is_main is None:
        try:
            signal(SIGINT, None)  # refused either way: the thread is checked first, then the handler
        except (TypeError, ValueError) as refusal:
            _this_thread.is_main = isinstance(refusal, TypeError)
    return bool(_this_thread.is_main)
