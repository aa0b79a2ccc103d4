"""The call from Python that C is in the middle of, and how to end it from a callback."""

from __future__ import annotations

from functools import partial

from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.base import stem_of
from pyrtmod.dso.systems.posix import libc
from pyrtmod.process.call_state import is_reading_status, thread
from pyrtmod.process.failures import makes_c_calls, scope_of
from pyrtmod.process.signals import is_interruption
from pyrtmod.unwind.diversions import RETURNS_ITS_ARGUMENT, call_from, diversion
from pyrtmod.unwind.patches import is_python_process
from pyrtmod.unwind.stack import AFTER_CALL, FRAMES_OF_A_CALL, address_in, is_of_python, place_of, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    from pyrtmod.unwind.stack import Callback, Frame
    from pyrtmod.unwind.steps import Steps

# What the whole process depends on must not be left halfway: the loader, an exit, and a team of OpenMP threads.
_MUST_RETURN = {address_in(libc, name) for name in ("exit", "dl_iterate_phdr")}
_LIBRARIES_THAT_MUST_RETURN = "ld", "gomp", "omp", "iomp5"


class Call:
    """`caller` makes it, and `frames` are C's, from the one that called `callback` to the one in libffi."""

    def __init__(self, caller: FrameType, callback: Callback, frames: list[Frame]) -> None:
        self.caller, self.callback = caller, callback
        *self.frames, self.start = frames
        self._has_status = not makes_c_calls(caller)
        # For each frame. A call that does not return may be the last instruction of its function.
        self.places = [place_of(frame.address - 1) for frame in self.frames]
        # The loader's names for the libraries that are running in it, the innermost first.
        self.files = list(filter(None, map(system.file_at, dict.fromkeys(library for library, _ in self.places))))

    def fail(self, error: BaseException, is_first: bool = False) -> None:
        """Have it raise `error`. An earlier exception of a callback goes first, unless this one `is_first`."""
        scope = thread.scope if self._has_status else scope_of(self.caller)
        if self._has_status:
            thread.reported = error
        elif scope is not None:
            scope.fail(error)
        if is_first and scope and (earlier := scope.error) not in (None, error) and not is_interruption(earlier):
            error.__context__, scope.error = earlier, error

    def ending(self) -> Any:
        """The context in which it returns. Only a status is looked at, and zero is harmless as any other result."""
        return call_from(self.start, RETURNS_ITS_ARGUMENT, int(self._has_status))

    def end(self) -> Callable[[], None]:
        """The step after which it ends as soon as the callback returns."""
        return diversion(self.callback, self.ending())


def call_among(caller: FrameType | None, callback: Callback, frames: list[Frame]) -> Call | None:
    """`frames` end with the first one of Python's. None unless that is ctypes, making a call of this package."""
    if caller is None or not (makes_c_calls(caller) or is_reading_status(caller)) or not is_python_process():
        return None
    nearest = range(len(frames) - 1, max(len(frames) - 2 - FRAMES_OF_A_CALL, -1), -1)
    start = next((position for position in nearest if frames[position].address == AFTER_CALL), None)
    if start is None or not is_of_python(frames[-1]):
        return None
    return Call(caller, callback, frames[: start + 1])


def call_to_leave(caller: FrameType | None) -> Call | None:
    """The call in which the innermost callback runs, if it is this package's and nothing forbids leaving it."""
    found = walk(is_of_python)
    call = found and call_among(caller, *found)
    if not call or any(frame.is_interrupted for frame in call.frames):
        return None
    is_in_function = any(function in _MUST_RETURN for _, function in call.places)
    is_in_library = any(stem_of(file) in _LIBRARIES_THAT_MUST_RETURN for file in call.files)
    return None if is_in_function or is_in_library else call


def plan_end(caller: FrameType | None, error: BaseException) -> Steps | None:
    """For a callback that must not return."""
    call = call_to_leave(caller)
    return [partial(call.fail, error), call.end()] if call else None
