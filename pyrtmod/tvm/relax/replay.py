"""Replays: what is left to do of a Relax function, once the form of its inputs has recurred.

A replay is a tree of traces, with a branch for each way that a run has gone. Most of a trace
is calls to native code whose arguments are packed already.
"""

from __future__ import annotations

from pyrtmod.arrays.allocator import keepers
from pyrtmod.process.call_state import reads_status
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.profile import untimed
from pyrtmod.tvm.relax import planner
from pyrtmod.tvm.relax.interpreter import interpret
from pyrtmod.tvm.relax.planner import Planner, interpret_from
from pyrtmod.tvm.relax.stand_ins import StandIns, form_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.arrays.staging import Policy
    from pyrtmod.tvm.kernel import ModelScope
    from pyrtmod.tvm.relax.interpreter import Routine, Routines
    from pyrtmod.tvm.relax.planner import Trace

RUNS_BEFORE_REPLAY = 2  # planning costs about as much as these
NOT_RUN = object()
_MAX_FORMS = 64  # of a function's inputs
_MAX_SUCCESSORS = 16  # of a trace
_MAX_BYTES = 128 << 20  # over all of a function's forms
_WIDEST_ELEMENT = 16
_lock = ForkSafeLock()


class Replay:
    """It serves one run at a time. After a run that raised, it is of no more use."""

    def __init__(self, routines: Routines, routine: Routine, scope: ModelScope, inputs: Sequence[Any], alignment: int):
        self._routines = routines
        self._stand_ins = StandIns(alignment)
        self.planner = Planner(routines, self._stand_ins, scope.library_handle)
        self._first = self.planner.first_trace(routine, inputs)

    @reads_status
    def run(self, scope: ModelScope, varying: Sequence[Any]) -> Any:
        """`varying` is what `form_of` found in the inputs."""
        stand_ins, holders = self._stand_ins, []
        if stand_ins.lent:
            stand_ins.reclaim()
        trace: Trace | None = self._first
        while trace is not None:
            if varying:
                holders += trace.holders
                for holder, given in zip(trace.holders, varying):  # noqa: B905 (a keyword is slow)
                    holder.take(given)
            for function, arguments, kernel in trace.calls:
                if (status := function(*arguments)) or scope.error is not None:
                    if kernel is not None:
                        kernel.conclude(scope, status, codes.Result(), scope.reference)
                        scope.error = None  # the kernel has recovered from it
            value, point = trace.ask(), trace.point
            if point is None:
                break
            varying = []
            answer = value if type(value) is bool else form_of((value,), stand_ins.alignment, varying)
            trace = trace.successors.get(answer) or self._extend(trace, answer, value)
        else:
            assert point is not None
            value = interpret_from(self._routines, stand_ins, point, value)
        for holder in holders:
            holder.value = None
        return value

    def _extend(self, trace: Trace, answer: object, value: Any) -> Trace | None:
        """Plan the way on for an answer that is new, if it is worth that."""
        if answer is None or len(trace.successors) >= _MAX_SUCCESSORS or self.planner.size > planner.MAX_BYTES:
            return None
        trace.successors[answer] = untimed(self.planner.successor, trace.point, value)
        return trace.successors[answer]


class _Form:
    """What a function has for one form of inputs."""

    __slots__ = ("runs", "size", "idle")

    def __init__(self) -> None:
        self.runs = self.size = 0
        self.idle: list[Replay] = []


class Replays:
    """Runs `routine`: by the interpreter at first, and by a replay once a form of inputs has recurred."""

    def __init__(self, routines: Routines, routine: Routine, policy: Policy, is_eager: bool) -> None:
        self._routines, self._routine, self._is_eager = routines, routine, is_eager
        self._alignment = 1 if policy.mode == "off" else max(policy.alignment, _WIDEST_ELEMENT)
        self._forms: dict[object, _Form] = {}
        keepers.add(self)

    def rerun(self, scope: ModelScope, inputs: Sequence[Any]) -> Any:
        """The result, or NOT_RUN unless a replay is ready. Inputs that have one need no conversion."""
        varying: list[Any] = []
        form = self._forms.get(form_of(inputs, self._alignment, varying))
        if form is None:
            return NOT_RUN
        try:
            replay = form.idle.pop()
        except IndexError:
            return NOT_RUN
        result = replay.run(scope, varying)
        form.idle.append(replay)
        if replay.planner.size > form.size:
            form.size = replay.planner.size
            self._trim()
        return result

    def run(self, scope: ModelScope, inputs: Sequence[Any]) -> Any:
        result = self.rerun(scope, inputs)
        if result is NOT_RUN and self._add_replay(scope, inputs):
            result = self.rerun(scope, inputs)
        if result is NOT_RUN:
            return interpret(self._routines, self._routine, self._routine.frame_for(inputs), 0, [])
        return result

    def clear(self) -> None:
        with _lock.held():
            self._forms.clear()

    def _add_replay(self, scope: ModelScope, inputs: Sequence[Any]) -> bool:
        key = form_of(inputs, self._alignment, [])
        if key is None:
            return False
        with _lock.held():
            form = self._forms.setdefault(key, _Form())
        self._trim()
        form.runs += 1
        if form.runs <= RUNS_BEFORE_REPLAY and not self._is_eager:
            return False
        form.idle.append(untimed(Replay, self._routines, self._routine, scope, inputs, self._alignment))
        return True

    def _trim(self) -> None:
        """Forget the oldest forms that are beyond the limits."""
        with _lock.held():
            _drop_oldest(self._forms)


def _drop_oldest(forms: dict[object, _Form]) -> None:
    while len(forms) > _MAX_FORMS or sum(min(f.size, planner.MAX_BYTES) for f in forms.values()) > _MAX_BYTES:
        del forms[next(iter(forms))]
