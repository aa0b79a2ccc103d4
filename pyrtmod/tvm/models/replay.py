"""Do once, for one form of inputs, all of a Relax function that does not depend on their content.

An input's form is its shape and dtype, or for an int its value. The form settles every check, every
symbolic shape and the place of every intermediate tensor. What is left of the function is mostly
kernel calls with arguments that never change.
"""

from __future__ import annotations

from pyrtmod import registry
from pyrtmod.arrays.tensor import Tensor
from pyrtmod.errors import ARGUMENT_ERRORS, CallError
from pyrtmod.function import Function
from pyrtmod.guards.locks import ForkSafeLock
from pyrtmod.tvm.builtins import checks, control, memory, shapes
from pyrtmod.tvm.calls import Series, SharedScope
from pyrtmod.tvm.conventions import FFI
from pyrtmod.tvm.models.routine import ByName, fetcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.tvm.calls import Kernel
    from pyrtmod.tvm.models.routine import Routine, Step

    # A step's action, what `_trusted` says of it, its operands' places and its result's.
    Call = tuple[Any, Any, Sequence[int], int]

RUNS_BEFORE_REPLAY = 2  # making a replay costs about as much as these
_MAX_FORMS = 64
_MAX_BYTES = 128 << 20  # of intermediate tensors, over all of a function's forms

# What stays the same of a value from run to run: the very object, its form, or nothing.
_FIXED, _FORMED, _UNKNOWN = range(3)
_ON_FORMS = {
    *checks.TABLE.values(), shapes.alloc_shape_heap, shapes.match_prim_value, shapes.match_shape,
    shapes.make_prim_value, shapes.make_shape, shapes.shape_of,
}  # fmt: skip
_WITHOUT_EFFECT = {
    *memory.UNREGISTERED.values(), memory.alloc_storage, memory.alloc_tensor, memory.reshape,
    control.make_tuple, control.tuple_getitem, control.tuple_reset_item, control.copy,
    control.null_value,
}  # fmt: skip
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


def with_replays(routine: Routine) -> Callable[[Sequence[Any]], Any]:
    """Runs `routine`, by a replay once a form of inputs has recurred."""
    if any(type(action) is int for action, _, _ in routine.steps[:-1]):  # it branches or recurses
        return lambda inputs: routine(*inputs)
    forms: dict[object, _Form] = {}

    def make_room() -> None:
        while len(forms) > _MAX_FORMS or sum(form.size for form in forms.values()) > _MAX_BYTES:
            del forms[next(iter(forms))]

    def run(inputs: Sequence[Any]) -> Any:
        key = _builtins_version, _forms_of(inputs)
        form = forms.get(key)
        if form is None:
            with _lock.held():
                form = forms[key] = _Form()
                make_room()
        form.runs += 1
        if form.runs <= RUNS_BEFORE_REPLAY or not form.is_suited:
            return routine(*inputs)
        try:
            replay = form.idle.pop()
        except IndexError:
            replay = None
        if replay is None:
            try:
                replay = Replay(routine, inputs)
            except (_Unsuited, CallError, *ARGUMENT_ERRORS):  # those the interpreter raises too
                form.is_suited = False
                return run(inputs)
            with _lock.held():
                form.size = replay.size
                make_room()
        result = replay.run(inputs)
        form.idle.append(replay)
        return result

    return run


def _forms_of(values: Sequence[Any]) -> tuple[object, ...]:
    forms: list[object] = []
    for value in values:
        kind = type(value)
        if kind is Tensor:
            forms.append((value.shape, value.dtype))
        elif kind is tuple:
            forms.append(_forms_of(value))
        else:
            forms.append(value if isinstance(value, (int, tuple)) else kind)
    return tuple(forms)


class Replay:
    """The steps of `routine` that must run each time for inputs of the same form as `inputs`."""

    def __init__(self, routine: Routine, inputs: Sequence[Any]) -> None:
        self.size = 0
        self._unused = routine.info.registers  # the place of a result that nothing reads
        self._frame: list[Any] = [None] * (self._unused + 1)
        self._lead: Kernel | None = None  # the first kernel, whose module's calls share a scope
        self._stretches: list[tuple[bool, list[Step]]] = []  # with whether the scope is open
        # Each register as the interpreter would have it, and what is known of it.
        self._values = routine.frame_for(inputs)
        self._known = [_FORMED] * len(inputs) + [_FIXED] * (len(self._values) - len(inputs))
        registers = range(len(self._values))
        *calls, (_, _, result, _) = (
            (action, _trusted(action), operands(registers), target)
            for action, operands, target in routine.steps
        )
        self._escaping = _escaping(calls, result)
        self._heaps: set[int] = set()
        for call in calls:
            self._consider(*call)
        self._result = self._fetcher(result)
        del self._values  # the inputs are among them

    def run(self, inputs: Sequence[Any]) -> Any:
        frame, lead = self._frame.copy(), self._lead
        frame[: len(inputs)] = inputs
        for is_shared, steps in self._stretches:
            if is_shared and lead and lead.host.calls_back:
                with SharedScope(lead.host, lead.acquire()):
                    _run_steps(steps, frame)
            else:
                _run_steps(steps, frame)
        return self._result(frame)[0]

    def _consider(self, action: Any, trusted: Any, places: Sequence[int], target: int) -> None:
        """Do a call now, or keep it for each run."""
        given = [self._values[place] for place in places]
        known = max((self._known[place] for place in places), default=_FIXED)
        if trusted in _ON_FORMS and known != _UNKNOWN and float not in map(type, given):
            known = _FIXED
        elif self._heaps.intersection(places):
            # The compiler's kernel that computes lengths takes the heap alone.
            if len(places) > 1 or not isinstance(trusted, Function):
                raise _Unsuited
        elif trusted not in _WITHOUT_EFFECT:
            known = _UNKNOWN
        elif trusted is memory.alloc_storage and target in self._escaping:
            known = max(known, _FORMED)
        value: Any = None if known == _UNKNOWN else action(*given)
        frees_memory = trusted is control.null_value and (
            target in self._escaping or self._known[target] == _UNKNOWN
        )
        self._heaps.discard(target)
        if known != _FIXED or frees_memory:
            self._keep(action, trusted, places, target)
        elif trusted is shapes.alloc_shape_heap:
            self._heaps.add(target)
        elif trusted is memory.alloc_storage:
            self.size += value.size
            if self.size > _MAX_BYTES // 2:
                raise _Unsuited
        self._values[target], self._known[target] = value, known

    def _keep(self, action: Any, trusted: Any, places: Sequence[int], target: int) -> None:
        is_shared = trusted is not None  # the user's code must be open to Ctrl-C
        if not self._stretches or self._stretches[-1][0] != is_shared:
            self._stretches.append((is_shared, []))
        steps = self._stretches[-1][1]
        packed = isinstance(trusted, Function) and self._packed(trusted.kernel, places, target)
        if not packed:
            steps.append((trusted or action, self._fetcher(places), target))
            return
        if not steps or type(steps[-1][0]) is not Series:
            steps.append((Series(), fetcher(()), target))
        steps[-1][0].add(trusted.kernel, *packed)

    def _packed(self, kernel: Kernel, places: Sequence[int], target: int) -> Any:
        """The arguments of a call that can join a series."""
        self._lead = self._lead or kernel
        if (
            kernel.host is not self._lead.host
            or kernel.host.convention is not FFI
            or target != self._unused
            or any(self._known[place] != _FIXED for place in places)
        ):
            return None
        try:
            return kernel.pack([self._values[place] for place in places])
        except ValueError:  # an argument needs staging
            return None

    def _fetcher(self, places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
        """A fixed operand gets a place of its own in the frame, as a literal has."""
        placed = []
        for place in places:
            if self._known[place] == _FIXED:
                self._frame.append(self._values[place])
                place = len(self._frame) - 1
            placed.append(place)
        return fetcher(placed)


def _run_steps(steps: list[Step], frame: list[Any]) -> None:
    for action, operands, target in steps:
        frame[target] = action(*operands(frame))


def _trusted(action: Any) -> Any:
    """What `action` calls, if that keeps none of its arguments and is not the user's code."""
    if isinstance(action, Function):
        return action if action.kernel and not action.kernel.host.has_runtime else None
    if type(action) is ByName and action.name.startswith("vm.builtin.attention"):
        from pyrtmod.tvm.builtins.language import paged_cache

        own = paged_cache.ATTENTION.get(action.name)
        return own if own is action.current() else None
    return action if action in _OWN_BUILTINS else None


def _escaping(calls: list[Call], result: Sequence[int]) -> set[int]:
    """The registers whose memory may outlive a run, so that each run needs its own."""
    escaping = set(result)
    for _, trusted, places, target in reversed(calls):
        if trusted is None or (target in escaping and trusted not in _ON_FORMS):
            escaping.update(places)
    return escaping
