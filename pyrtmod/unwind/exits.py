"""Where C would end the process: the call raises, and the libraries that were running in it are stopped."""

from __future__ import annotations

import os
from functools import partial

from pyrtmod.dso.mappings import exclusively, mapping_named
from pyrtmod.dso.systems import system
from pyrtmod.errors import NativeExitError, NotFoundError
from pyrtmod.unwind.calls import call_to_leave
from pyrtmod.unwind.destructors import take_destructors
from pyrtmod.unwind.patience import returns_in_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from pyrtmod.binary.symbols import Symbol
    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.unwind.calls import Call
    from pyrtmod.unwind.steps import Steps


def plan_exit(caller: FrameType | None, status: int) -> Steps | None:
    call = call_to_leave(caller)
    return native_exit(call, f"called exit({status})", status=status) if call else None


def plan_abort(caller: FrameType | None) -> Steps | None:
    call = call_to_leave(caller)
    return native_exit(call, "called abort()") if call else None


def plan_assert_fail(caller: FrameType | None, text: bytes, file: bytes, line: int, function: bytes) -> Steps | None:
    call, assertion = call_to_leave(caller), os.fsdecode(text or b"")
    place = f"{os.fsdecode(file or b'')}:{line}" + (f" in {os.fsdecode(function)}" if function else "")
    return native_exit(call, f"failed the assertion `{assertion}` at {place}", assertion=assertion) if call else None


def native_exit(call: Call, deed: str, status: int | None = None, assertion: str | None = None) -> Steps | None:
    culprits = _culprits(call)
    cause = f"{culprits[0].file if culprits else 'native code'} {deed}"
    error = NativeExitError(cause)
    error.status, error.assertion = status, assertion
    return _stop(call, culprits, cause, error, is_orderly=status is not None)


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


def _stop(call: Call, culprits: list[Mapping], cause: str, error: Exception, is_orderly: bool = False) -> Steps | None:
    """C would have run destructors if the end `is_orderly`."""
    if _is_in_fortran_io(call):
        return None
    steps: Steps = []
    for culprit in culprits:
        is_replaceable = not system.is_singleton(culprit.name)
        steps.append(partial(exclusively, culprit.stop, f"it was stopped when {cause}", is_replaceable))
        if is_replaceable:
            steps.append(partial(exclusively, take_destructors, culprit, is_orderly))
    return [*steps, partial(call.fail, error, is_first=True), call.end()]


def _is_in_fortran_io(call: Call) -> bool:
    """An I/O statement locks its unit for every Fortran library, a fresh copy too. Flushing all units waits for it."""
    flushes = {system.symbol_in(file, "_gfortran_flush_i4") for file in call.files}
    return not all(returns_in_time(flush, 0) for flush in flushes if flush)
