"""A child that C forks must not run into a trap, where it would wait for a GIL that a vanished thread holds."""

from __future__ import annotations

import sys
from functools import partial

from pyrtmod.process.failures import makes_c_calls, scope_of
from pyrtmod.process.finalizers import WhenDropped
from pyrtmod.unwind.diversions import call_from, diversion
from pyrtmod.unwind.stack import walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.unwind.patches import Patches
    from pyrtmod.unwind.steps import Steps

_FOR_GOOD = "outside a call, nothing tells when the fork is done"


def plan_fork(caller: FrameType | None, find_user: Callable[[], Mapping], fork: int) -> Steps | None:
    """No code of ours runs in the child alone, so the traps that it could reach are withdrawn before the fork."""
    if (found := walk(lambda frame: True)) is None:
        return None
    trap, _ = found
    go_on = diversion(trap, call_from(trap.caller, fork))
    if len(sys._current_exceptions()) == 1:  # with no other thread, a trap works, and sees that it is in a child
        return [go_on]
    reachable = {each for user in find_user().with_dependents() for each in user.with_dependencies()}
    traps = [mapping.kept["traps"] for mapping in reachable if "traps" in mapping.kept]
    if caller is not None and makes_c_calls(caller):
        return [*(partial(_suspend_during_call, each, caller) for each in traps), go_on]
    return [*(partial(each.suspend, _FOR_GOOD) for each in traps), go_on]


def _suspend_during_call(traps: Patches, caller: FrameType) -> None:
    scope = scope_of(caller)
    assert scope
    if traps not in scope.kept:
        scope.kept[traps] = WhenDropped(traps.resume, id(scope))
    traps.suspend(id(scope))
