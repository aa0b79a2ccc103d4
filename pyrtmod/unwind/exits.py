"""Where C would end the process, the call raises instead. Each plan is None if the call cannot be left."""

from __future__ import annotations

import ctypes
import os

from pyrtmod.errors import NativeExitError, NotFoundError
from pyrtmod.unwind.calls import call_to_leave
from pyrtmod.unwind.diversions import call_from, diversion
from pyrtmod.unwind.stack import walk
from pyrtmod.unwind.stops import culprits_in, plan_stop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from pyrtmod.binary.symbols import Symbol
    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.unwind.calls import Call
    from pyrtmod.unwind.steps import Steps


def plan_exit(caller: FrameType | None, name: str, function: int, *arguments: int) -> Steps | None:
    """For libc's `function` of that `name`, which is one of `EXITS`.

    Where C keeps its way, that is called only once the trap has returned. A child of `vfork` would otherwise leave
    its parent's interpreter in the middle of the trap.
    """
    if (call := call_to_leave(caller)) and (steps := _plan_by_name(call, name, *arguments)):
        return steps
    if (found := walk(lambda frame: True)) is None:
        return None
    trap, _ = found
    return [diversion(trap, call_from(trap.caller, function, *arguments))]


def _plan_by_name(call: Call, name: str, *arguments: int) -> Steps | None:
    if name == "abort":
        return native_exit(call, "called abort()")
    if name in ("exit", "quick_exit"):
        (status,) = arguments
        return native_exit(call, f"called {name}({status})", status=status)
    subject, file, line, function = arguments
    assertion = _text_at(subject) if name == "__assert_fail" else os.strerror(subject)  # or assert_perror's errno
    place = f"{_text_at(file)}:{line}" + (f" in {_text_at(function)}" if function else "")
    return native_exit(call, f"failed the assertion `{assertion}` at {place}", assertion=assertion)


def _text_at(address: int) -> str:
    return os.fsdecode(ctypes.c_char_p(address).value or b"")


def native_exit(call: Call, deed: str, status: int | None = None, assertion: str | None = None) -> Steps | None:
    culprits = culprits_in(call)
    cause = f"{culprits[0].file if culprits else 'native code'} {deed}"
    error = NativeExitError(cause)
    error.status, error.assertion = status, assertion
    return plan_stop(call, culprits, cause, error)


def plan_unresolved(caller: FrameType | None, find_user: Callable[[], Mapping], symbol: Symbol) -> Steps | None:
    """The library that needs `symbol` may have jumped to it, and so have no frame."""
    if (call := call_to_leave(caller)) is None:
        return None
    from pyrtmod.dso.diagnose import explain_unresolved

    cause, *diagnosis = explain_unresolved(find_user(), symbol.name)
    return plan_stop(call, [find_user(), *culprits_in(call)], cause, NotFoundError("\n  ".join([cause, *diagnosis])))
