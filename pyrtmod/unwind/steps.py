"""A trap's work, as steps that are taken whatever signal handlers raise, since C cannot go on from half of it."""

from __future__ import annotations

import ctypes
import os
from _functools import partial  # type: ignore[import-not-found]  # `functools` is slow to import
from itertools import starmap
from sys import _getframe

from pyrtmod.process.closures import target_of
from pyrtmod.process.failures import scope_of
from pyrtmod.process.finalizers import raise_when_dropped
from pyrtmod.process.signals import is_interruption, uninterrupted_entry
from pyrtmod.unwind.processors import processor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType
    from typing import Any

    Steps = list[Callable[[], Any]]

_ATTEMPTS = range(16)
_FLAGS_IN_CIF = 28


class Trap:
    """A C function at `address`, which does as `carry_out` says.

    Without a `result` it never returns to its caller. If Python cannot run at all, as at the recursion limit,
    ctypes would let it, so libffi is told of a kind of result at which it ends the process.
    """

    def __init__(
        self,
        plan: Callable[..., Steps | None],
        otherwise: Callable[..., object],
        parameters: Sequence[Any] = (),
        result: Any = None,
    ) -> None:
        self.thunk = ctypes.CFUNCTYPE(result, *parameters, use_errno=True)(partial(carry_out, 0, plan, otherwise))
        self.address: int = ctypes.c_size_t.from_buffer(self.thunk).value
        if result is None:
            signature = target_of(self.thunk, self.address)[0]
            ctypes.c_uint.from_address(signature + _FLAGS_IN_CIF).value = processor.UNKNOWN_RESULT


@uninterrupted_entry
def carry_out(depth: int, plan: Callable[..., Steps | None], otherwise: Callable[..., Any], *arguments: Any) -> Any:
    """Take the steps that `plan(caller, *arguments)` gives, and return what the last one does.

    `caller` is the Python frame that is calling C, which lies below this one and `depth` others. Planning
    changes nothing and a step can be repeated, so whatever is cut short is done again.
    If there are no steps, or they keep failing, `otherwise(*arguments)` answers.
    """
    try:
        steps: Steps | None = None
        errors: list[BaseException] = []
        postponed: list[object] = []  # each raises its error soon after it is dropped
        for _ in _ATTEMPTS:
            try:
                caller = _getframe(depth).f_back
                if steps is None:
                    steps = plan(caller, *arguments) or [partial(otherwise, *arguments)]
                for step in list(steps):  # not `while`: see process/signals.py
                    result = step()
                    del steps[0]
                for earlier in list(errors):
                    postponed += _pass_on(earlier, caller)
                    del errors[0]
                del postponed[:]
                return result
            except BaseException as error:
                errors += (error,)
    except BaseException:  # a second signal, within the few instructions between two attempts
        pass
    return otherwise(*arguments)


def _pass_on(error: BaseException, caller: FrameType | None) -> list[object]:
    """What a signal's handler raised goes to the call, or if that is not ours, to the next Python code."""
    if not is_interruption(error):
        return []
    if scope := scope_of(caller):
        scope.fail(error)
        return []
    return [raise_when_dropped(error)]


def once(function: Callable[..., object], *arguments: Any) -> Callable[[], object]:
    """A step that calls a C function, and does nothing when it is repeated."""
    step: Callable[[], object] = partial(list, starmap(function, [arguments]))
    return step


def give_up(*arguments: object) -> None:
    """libc's function cannot be called from here, since it would leave Python's frames behind."""
    os.write(2, b"pyrtmod: a longjmp or fork cannot go on, as happens next to Python's recursion limit\n")
    os.abort()
