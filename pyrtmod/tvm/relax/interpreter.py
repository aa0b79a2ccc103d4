"""The interpreter of Relax bytecode. It has its own stack, so that recursion can go deep."""

from __future__ import annotations

from operator import itemgetter

from pyrtmod.tvm.builtins.control import Closure
from pyrtmod.tvm.builtins.tensors import read_if_cond
from pyrtmod.tvm.relax.executable import CALL, GOTO, RETURN
from pyrtmod.tvm.relax.functions import RelaxFunction, call_python

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from pyrtmod.tvm.relax.executable import FunctionInfo

    Frame = list[Any]
    # A function to call or an opcode, what fetches the operands, and a register or a step.
    # CALL is for a function that is a value, its first operand.
    Step = tuple[Any, Callable[[Frame], Sequence[Any]], int]
    # Where a caller goes on: its routine, frame and next step, and the register for the result.
    Caller = tuple["Routine", Frame, int, int]
    Routines = Mapping[RelaxFunction, "Routine"]

MAX_DEPTH = 1_000_000


class Routine:
    """A bytecode function, linked. Its frame is the registers followed by every literal that it uses."""

    def __init__(self, info: FunctionInfo) -> None:
        self.info = info
        self.discard = info.registers  # the register that takes unused results
        self.frame: Frame = [None] * (info.registers + 1)
        self.steps: list[Step] = []

    def frame_for(self, arguments: Sequence[Any]) -> Frame:
        self.info.check_count(arguments)
        frame = self.frame.copy()
        frame[: len(arguments)] = arguments
        return frame


def fetcher(places: Sequence[int]) -> Callable[[Frame], Sequence[Any]]:
    """What takes the operands at `places` from a frame."""
    if len(places) > 1:
        return itemgetter(*places)
    # With one index, itemgetter would return the item itself and not a sequence.
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def unwrapped(function: Any, *arguments: Any) -> tuple[Any, tuple[Any, ...]]:
    """The function inside any closures, and its arguments with those that they captured."""
    while type(function) is Closure:
        function, arguments = function.function, arguments + function.captured
    return function, arguments


def routine_of(function: object, routines: Routines) -> Routine | None:
    return routines.get(function) if type(function) is RelaxFunction else None


def interpret(routines: Routines, routine: Routine, frame: Frame, position: int, callers: list[Caller]) -> Any:
    """Run `routine` from the step `position`, and then the rest of its `callers`."""
    steps = routine.steps
    while True:
        action, operands, target = steps[position]
        position += 1
        if type(action) is not int:
            frame[target] = action(*operands(frame))
        elif action == RETURN:
            if not callers:
                return operands(frame)[0]
            (result,) = operands(frame)
            routine, frame, position, target = callers.pop()
            frame[target], steps = result, routine.steps
            del result  # so that the model decides when its memory is free again
        elif action == CALL:
            function, arguments = unwrapped(*operands(frame))
            callee = routine_of(function, routines)
            if callee is None:
                frame[target] = call_python(function, arguments)
            elif len(callers) >= MAX_DEPTH:
                raise RecursionError(f"{callee.info.name}() went {MAX_DEPTH} calls deep")
            else:
                callers.append((routine, frame, position, target))
                routine, steps, frame, position = callee, callee.steps, callee.frame_for(arguments), 0
            del function, arguments
        elif action == GOTO or not read_if_cond(*operands(frame)):
            position = target
