"""The interpreter of Relax bytecode. It keeps its own stack, so recursion can go deep."""

from __future__ import annotations

from operator import itemgetter

from pyrtmod import registry
from pyrtmod.tvm.builtins.control import Closure, invoke_closure
from pyrtmod.tvm.builtins.tensors import read_if_cond
from pyrtmod.tvm.models import entering
from pyrtmod.tvm.models.bytecode import CALL, GOTO, IF, RETURN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.tvm.models.bytecode import FunctionInfo

    # A function to call or an opcode, what fetches the operands, and a register or a step.
    Step = tuple[Any, Any, int]

MAX_DEPTH = 1_000_000
INVOKE = 0  # like CALL, whose first operand is a Routine, but with invoke_closure's operands


class ByName:
    """A Python function. A registered one is looked up at each call, so that it can be replaced."""

    def __init__(self, name: str, imported: Callable[..., Any] | None) -> None:
        self.name, self._imported = name, imported

    def current(self) -> Callable[..., Any]:
        return self._imported or registry.get_global_func(self.name)

    def __call__(self, *arguments: Any) -> Any:
        return entering(self.current()(*arguments))


def fetcher(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """What takes the operands at `places` from a frame."""
    if len(places) > 1:
        return itemgetter(*places)
    # With one index, itemgetter would return the item itself and not a sequence.
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class Routine:
    """A bytecode function. Its frame is the registers followed by every literal that it uses."""

    def __init__(self, info: FunctionInfo) -> None:
        self.info = info
        self.frame: list[Any] = [None] * (info.registers + 1)  # the extra one takes unused results
        self.steps: list[Step] = []

    def frame_for(self, arguments: Sequence[Any]) -> list[Any]:
        if len(arguments) != self.info.arity:
            raise TypeError(f"{self.info.name}() takes {self.info.arity} input(s), not {len(arguments)}")
        frame = self.frame.copy()
        frame[: len(arguments)] = arguments
        return frame

    def __call__(self, *arguments: Any) -> Any:
        frame, steps, position = self.frame_for(arguments), self.steps, 0
        callers: list[tuple[list[Any], list[Step], int, int]] = []
        while True:
            action, operands, target = steps[position]
            position += 1
            if type(action) is not int:
                frame[target] = action(*operands(frame))
            elif action == RETURN:
                if not callers:
                    return operands(frame)[0]
                (result,) = operands(frame)
                frame, steps, position, target = callers.pop()
                frame[target] = result
                del result  # so that the model decides when its memory is free again
            elif action in (GOTO, IF):
                if action == GOTO or not read_if_cond(*operands(frame)):
                    position = target
            elif entered := _enter(operands(frame)[0 if action == CALL else 1 :]):
                if len(callers) >= MAX_DEPTH:
                    raise RecursionError(f"{self.info.name}() went {MAX_DEPTH} calls deep")
                callers.append((frame, steps, position, target))
                (frame, steps), position, entered = entered, 0, None
            else:
                frame[target] = invoke_closure(*operands(frame))


def _enter(call: Sequence[Any]) -> tuple[list[Any], list[Step]] | None:
    """The frame and steps for a function and its arguments, if that function is bytecode."""
    function, *arguments = call
    while type(function) is Closure:
        arguments += function.captured
        function = function.function
    return (function.frame_for(arguments), function.steps) if type(function) is Routine else None
