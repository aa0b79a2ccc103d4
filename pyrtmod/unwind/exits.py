"""Where C would end the process: the call raises, and the libraries that were running in it are stopped."""

from __future__ import annotations

import os
from functools import partial

from pyrtmod.dso.mappings import exclusively, mapping_named
from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.base import stem_of
from pyrtmod.errors import NativeExitError, NotFoundError
from pyrtmod.unwind.calls import call_to_leave

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from pyrtmod.binary.symbols import Symbol
    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.unwind.calls import Call
    from pyrtmod.unwind.steps import Steps

_FORTRAN_STOPS = "stop_numeric", "stop_string", "error_stop_numeric", "error_stop_string", "exit_i4", "exit_i8"


def plan_exit(caller: FrameType | None, status: int) -> Steps | None:
    call = call_to_leave(caller)
    if call is None or _is_fortran_runtime_error(call):
        return None
    return native_exit(call, f"called exit({status})", status=status)


def _is_fortran_runtime_error(call: Call) -> bool:
    """After one, libgfortran holds a unit's lock and aborts at the next error, and a fresh copy would share it."""
    runtime = call.files[0] if call.files else ""
    if stem_of(runtime) != "gfortran":
        return False
    stops = {system.symbol_in(runtime, f"_gfortran_{name}") for name in _FORTRAN_STOPS}
    return stops.isdisjoint(function for _, function in call.places)


def plan_abort(caller: FrameType | None) -> Steps | None:
    call = call_to_leave(caller)
    return native_exit(call, "called abort()") if call else None


def plan_assert_fail(caller: FrameType | None, text: bytes, file: bytes, line: int, function: bytes) -> Steps | None:
    call, assertion = call_to_leave(caller), os.fsdecode(text or b"")
    place = f"{os.fsdecode(file or b'')}:{line}" + (f" in {os.fsdecode(function)}" if function else "")
    return native_exit(call, f"failed the assertion `{assertion}` at {place}", assertion=assertion) if call else None


def native_exit(call: Call, deed: str, status: int | None = None, assertion: str | None = None) -> Steps:
    culprits = _culprits(call)
    cause = f"{culprits[0].file if culprits else 'native code'} {deed}"
    error = NativeExitError(cause)
    error.status, error.assertion = status, assertion
    return _stop(call, culprits, cause, error)


def plan_unresolved(caller: FrameType | None, find_user: Callable[[], Mapping], symbol: Symbol) -> Steps | None:
    """The library that needs `symbol` may have jumped to it, and so have no frame."""
    if (call := call_to_leave(caller)) is None:
        return None
    from pyrtmod.dso.diagnose import explain_unresolved

    cause, *diagnosis = explain_unresolved(find_user(), symbol.name)
    return _stop(call, [find_user(), *_culprits(call)], cause, NotFoundError("\n  ".join([cause, *diagnosis])))


def _culprits(call: Call) -> list[Mapping]:
    """A runtime, or anything else of which a process can have only one, goes on serving its other users."""
    running = list(filter(None, map(mapping_named, call.files)))
    return [mapping for mapping in running if not system.is_singleton(mapping.name)] or running[:1]


def _stop(call: Call, culprits: list[Mapping], cause: str, error: Exception) -> Steps:
    reason = f"it was stopped when {cause}"
    stops = [partial(exclusively, each.stop, reason, not system.is_singleton(each.name)) for each in culprits]
    return [*stops, partial(call.fail, error, is_first=True), call.end()]
