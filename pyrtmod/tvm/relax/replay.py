"""Do once, for one form of inputs, all of a Relax function that does not depend on their content.

An input's form is its shape and dtype, or for an int its value. The form settles every check, every
symbolic shape and the place of every intermediate tensor. What is left of the function is mostly
kernel calls with arguments that never change.
"""

from __future__ import annotations

from itertools import groupby

from pyrtmod import registry
from pyrtmod.arrays.allocator import keepers
from pyrtmod.arrays.memory import gather_used_files
from pyrtmod.arrays.tensor import Tensor, follower
from pyrtmod.errors import ARGUMENT_ERRORS, CallError
from pyrtmod.function import Function
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.tvm.builtins import control, tensors
from pyrtmod.tvm.relax.bytecode import ByName, fetcher
from pyrtmod.tvm.series import Series

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.tvm.kernel import Kernel
    from pyrtmod.tvm.relax.bytecode import Routine, Step

    # A step's action, what `_trusted` says of it, its operands' places and its result's.
    Call = tuple[Any, Any, list[int], int]

RUNS_BEFORE_REPLAY = 2  # making a replay costs about as much as these
_MAX_FORMS = 64
_MAX_BYTES = 128 << 20  # of intermediate tensors, over all of a function's forms

# What stays the same of a value from run to run: the very object, its form, or nothing.
_FIXED, _FORMED, _UNKNOWN = range(3)
_ON_FORMS = {
    *tensors.CHECKS.values(), tensors.alloc_shape_heap, tensors.match_prim_value,
    tensors.match_shape, tensors.make_prim_value, tensors.make_shape, tensors.shape_of,
}  # fmt: skip
_WITHOUT_EFFECT = {
    *tensors.UNREGISTERED.values(), tensors.alloc_storage, tensors.alloc_tensor, tensors.reshape,
    control.make_tuple, control.tuple_getitem, control.tuple_reset_item, control.copy,
    control.null_value,
}  # fmt: skip
_FORMULA = "compute_symbolic_expr"  # how the compiler names a kernel that only computes a number
_OWN_BUILTINS = {*_ON_FORMS, *_WITHOUT_EFFECT, control.call_tir_dyn}

_lock = ForkSafeLock()
_builtins_version = 0


def _note_change(name: str) -> None:
    global _builtins_version
    if name.startswith("vm.builtin."):
        _builtins_version += 1


registry.add_observer(_note_change)


class _Unsuited(Exception):
    """The function's shapes depend on data, or its intermediate tensors are too large to keep."""


class _Form:
    """What a function has for one form of inputs. A replay serves one thread at a time."""

    def __init__(self) -> None:
        self.runs = 0
        self.is_suited = True
        self.size = 0
        self.idle: list[Replay] = []


class Replays:
    """Runs a routine, by a replay once a form of inputs has recurred."""

    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._is_straight = all(type(action) is not int for action, _, _ in routine.steps[:-1])
        self._forms: dict[object, _Form] = {}
        keepers.add(self)

    def run(self, inputs: Sequence[Any]) -> Any:
        if not self._is_straight:
            return self._routine(*inputs)
        key = _builtins_version, _forms_of(inputs)
        form = self._forms.get(key) or self._note(key, _Form())
        form.runs += 1
        if form.runs <= RUNS_BEFORE_REPLAY or not form.is_suited:
            return self._routine(*inputs)
        try:
            replay: Replay | None = form.idle.pop()
        except IndexError:
            replay = self._plan(key, form, inputs)
        if replay is None:
            return self._routine(*inputs)
        result = replay.run(inputs)
        form.idle.append(replay)
        return result

    def clear(self) -> None:
        with _lock.held():
            self._forms.clear()

    def _plan(self, key: object, form: _Form, inputs: Sequence[Any]) -> Replay | None:
        gather_used_files()  # by now the model has shown which weights it reads
        try:
            planner = _Planner(self._routine, inputs)
        except (_Unsuited, CallError, *ARGUMENT_ERRORS):  # those the interpreter raises too
            form.is_suited = False
            return None
        form.size = planner.size
        self._note(key, form)
        return planner.replay

    def _note(self, key: object, form: _Form) -> _Form:
        """Keep `form`, and forget the oldest ones that are beyond the limits."""
        forms = self._forms
        with _lock.held():
            forms[key] = form
            while len(forms) > _MAX_FORMS or sum(f.size for f in forms.values()) > _MAX_BYTES:
                del forms[next(iter(forms))]
        return form


def _forms_of(values: Sequence[Any]) -> tuple[object, ...]:
    forms: list[object] = []
    for value in values:
        kind = type(value)
        if kind is Tensor:
            forms.append((value.shape, value.dtype, value.byte_strides))
        elif kind is tuple:
            forms.append(_forms_of(value))
        else:
            forms.append(value if isinstance(value, (int, tuple)) else kind)
    return tuple(forms)


class Replay:
    """Stretches of steps over a frame. Those with a kernel share one scope for its module."""

    def __init__(self, frame: list[Any], stretches: list[tuple[Kernel | None, list[Step]]], result: int) -> None:
        self._frame, self._stretches, self._result = frame, stretches, result

    def run(self, inputs: Sequence[Any]) -> Any:
        frame = self._frame.copy()
        frame[: len(inputs)] = inputs
        for kernel, steps in self._stretches:
            if kernel is None:
                _run_steps(steps, frame)
            else:
                _run_steps(steps, frame)
        return frame[self._result]


def _run_steps(steps: list[Step], frame: list[Any]) -> None:
    for action, operands, target in steps:
        frame[target] = action(*operands(frame))


class _Planner:
    """Makes a `replay` of the steps that must run each time, for inputs of the form of `inputs`."""

    def __init__(self, routine: Routine, inputs: Sequence[Any]) -> None:
        self.size = 0
        # Each register as the interpreter would have it, and what is known of it.
        self._values = routine.frame_for(inputs)
        self._known = [_FORMED] * len(inputs) + [_FIXED] * (len(self._values) - len(inputs))
        self._heaps: set[int] = set()
        self._unused = routine.info.registers  # the place of a result that nothing reads
        # The replay's frame has a place for each value that it needs, so steps can be reordered.
        self._frame: list[Any] = [None] * len(inputs)
        self._places = {register: register for register in range(len(inputs))}
        self._kept: list[Call] = []
        self._lead: Kernel | None = None  # the first kernel
        registers = range(len(self._values))
        *calls, (_, _, (result,), _) = (
            (action, _trusted(action), list(operands(registers)), target) for action, operands, target in routine.steps
        )
        self._escaping = _escaping(calls, result)
        for call in calls:
            self._consider(*call)
        self.replay = Replay(self._frame, self._stretches(), self._place_of(result))

    def _consider(self, action: Any, trusted: Any, registers: list[int], target: int) -> None:
        """Do a call now, or keep it for each run."""
        given = [self._values[register] for register in registers]
        known = max((self._known[register] for register in registers), default=_FIXED)
        if trusted in _ON_FORMS and known != _UNKNOWN and float not in map(type, given):
            known = _FIXED
        elif self._heaps.intersection(registers):
            # The compiler's kernel that computes lengths takes the heap alone.
            if len(registers) > 1 or not isinstance(trusted, Function):
                raise _Unsuited
        elif trusted not in _WITHOUT_EFFECT and not getattr(trusted, "__name__", "").startswith(_FORMULA):
            known = _UNKNOWN
        elif trusted is tensors.alloc_storage and target in self._escaping:
            known = max(known, _FORMED)
        value: Any = None if known == _UNKNOWN else action(*given)
        if known == _FORMED and trusted is tensors.reshape and target not in self._escaping:
            if given[0].byte_strides is None:  # or it is a copy
                trusted, registers = follower(value, given[0]), registers[:1]
        if known != _FIXED:
            self._keep(action, trusted, registers, target, known)
        elif trusted is control.null_value and self._known[target] == _UNKNOWN:
            self._kept.append((action, trusted, [], self._places[target]))  # this frees memory
        if known == _FIXED:
            self._places.pop(target, None)
        self._heaps.discard(target)
        if trusted is tensors.alloc_shape_heap:
            self._heaps.add(target)
        if trusted is tensors.alloc_storage and value is not None:
            self.size += value.size
            if self.size > _MAX_BYTES // 2:
                raise _Unsuited
        self._values[target], self._known[target] = value, known

    def _keep(self, action: Any, trusted: Any, registers: list[int], target: int, known: int) -> None:
        kept = self._kept
        if isinstance(trusted, Function):
            self._lead = self._lead or trusted.kernel
            if known == _UNKNOWN and target == self._unused and self._join_series(trusted.kernel, registers):
                return
        places = [self._place_of(register) for register in registers]
        call = trusted or action, trusted, places, self._new_place(target)
        # What has no effect goes before the series, which can then go on.
        kept.insert(-1 if self._ends_in_series() and known == _FORMED else len(kept), call)

    def _ends_in_series(self) -> bool:
        return bool(self._kept) and type(self._kept[-1][0]) is Series

    def _join_series(self, kernel: Kernel, registers: list[int]) -> bool:
        """Add the call to the series that `_kept` ends in, or to a new one, if it suits."""
        values = [self._values[register] for register in registers]
        varying = [index for index, register in enumerate(registers) if self._known[register] != _FIXED]
        if any(type(values[index]) is not Tensor for index in varying):
            return False
        goes_on = self._ends_in_series()
        series, _, places, _ = self._kept[-1] if goes_on else (Series(), None, [], None)
        if not series.add(kernel, values, {index: len(places) + n for n, index in enumerate(varying)}):
            return False
        places += [self._places[registers[index]] for index in varying]
        if not goes_on:
            self._kept.append((series, series, places, self._new_place(self._unused)))
        return True

    def _new_place(self, register: int, value: object = None) -> int:
        self._places[register] = len(self._frame)
        self._frame.append(value)
        return self._places[register]

    def _place_of(self, register: int) -> int:
        if register in self._places:
            return self._places[register]
        return self._new_place(register, self._values[register])

    def _stretches(self) -> list[tuple[Kernel | None, list[Step]]]:
        """The user's code stays outside the scope, where Ctrl-C is not held back."""
        lead = self._lead if self._lead and self._lead.host.calls_back else None
        return [
            (kernel, [(action, fetcher(places), target) for action, _, places, target in calls])
            for kernel, calls in groupby(self._kept, lambda call: call[1] and lead)
        ]


def _trusted(action: Any) -> Any:
    """What `action` calls, if that keeps none of its arguments and is not the user's code."""
    if isinstance(action, Function):
        return action if action.kernel and not action.kernel.host.has_runtime else None
    if type(action) is ByName and action.name.startswith("vm.builtin.attention"):
        from pyrtmod.tvm.builtins.language import paged_cache

        own = paged_cache.ATTENTION.get(action.name)
        return own if own is action.current() else None
    return action if action in _OWN_BUILTINS else None


def _escaping(calls: list[Call], result: int) -> set[int]:
    """The registers whose memory may outlive a run, so that each run needs its own."""
    escaping = {result}
    for _, trusted, places, target in reversed(calls):
        if trusted is None or (target in escaping and trusted not in _ON_FORMS):
            escaping.update(places)
    return escaping
