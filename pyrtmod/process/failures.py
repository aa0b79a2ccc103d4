"""How an exception gets from a callback to the C call that is waiting for it.

ctypes drops an exception that leaves a callback. Opening a `CallScope` to hold one would slow every
call, so a C call does nothing beforehand, and only looks afterwards:

    try:
        result = native(...)
    finally:
        if failed:
            raise_failure()

When a callback runs, the Python frame just below its own is the one that made the C call. If it
fails, it files a scope under that frame.
"""

from __future__ import annotations

from sys import _getframe, exc_info

from pyrtmod.process.call_state import CallScope, thread
from pyrtmod.process.signals import is_interruption, uninterrupted_entry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType
    from typing import Any

failed: dict[FrameType, CallScope] = {}  # the calls in progress, on any thread, that have an exception to raise


def invoke(native: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Call into C, and raise what a callback raised meanwhile."""
    try:
        return native(*arguments)
    finally:
        if failed:
            raise_failure()


def makes_c_calls(frame: FrameType) -> bool:
    """Whether its code follows the pattern above."""
    code = frame.f_code
    return "raise_failure" in code.co_freevars or "raise_failure" in code.co_names


def scope_of(frame: FrameType | None) -> CallScope | None:
    """Where to leave an exception for the native call that `frame` is making. None if nobody would raise it."""
    if frame is None or not makes_c_calls(frame):
        return thread.scope
    if frame not in failed:
        scope = CallScope()
        scope.active = True
        failed[frame] = scope
    return failed[frame]


@uninterrupted_entry
def raise_failure() -> None:
    """Raise what was left for the caller's own C call, if anything was."""
    try:
        scope = failed.pop(_getframe(1), None)
    except BaseException:  # a signal's handler raised, and the entry must not stay for good
        failed.pop(_getframe(1), None)
        raise
    if scope is not None:
        try:
            if scope.error is not None and not _is_being_interrupted(_getframe(1)):
                raise scope.error
        finally:
            scope.active, scope.error = False, None


def _is_being_interrupted(frame: FrameType) -> bool:
    """Whether a signal's handler raised as its C call returned. That goes before the call's own exception."""
    _, error, traceback = exc_info()
    return error is not None and traceback is not None and traceback.tb_frame is frame and is_interruption(error)
