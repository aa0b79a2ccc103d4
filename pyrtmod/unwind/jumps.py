"""A `longjmp` across Python, taken in stages.

The inner call ends and raises `LongJump`, so Python unwinds its own frames. The callback in which that call was
made has been diverted beforehand. So however it ends, the jump is made again from the C function that called it.
"""

from __future__ import annotations

import ctypes
from ctypes import c_size_t
from functools import partial

from pyrtmod.process.call_state import LongJump
from pyrtmod.unwind.calls import call_among
from pyrtmod.unwind.diversions import DIVERTED, call_from, context_after, diversion, divert
from pyrtmod.unwind.pointer_guard import JumpBuffer, unmangled
from pyrtmod.unwind.processors import processor
from pyrtmod.unwind.stack import AFTER_CALLBACK, is_of_python, walk
from pyrtmod.unwind.steps import Trap, give_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from pyrtmod.unwind.stack import Frame
    from pyrtmod.unwind.steps import Steps

# By the address of the context that takes each up again: that context, and libc's function with its arguments.
_waiting: dict[int, tuple[Any, tuple[int, int, int]]] = {}


def plan_longjmp(caller: FrameType | None, function: int, buffer: int, value: int) -> Steps | None:
    target = unmangled(JumpBuffer.from_address(buffer)[processor.JUMP_STACK_POINTER])
    if (found := walk(lambda frame: frame.stack_pointer > target or is_of_python(frame))) is None:
        return None
    trap, frames = found
    call = call_among(caller, trap, frames) if frames[-1].stack_pointer <= target else None
    if call and (waiting := _wait_for_callback(target, (function, buffer, value))):
        return [*waiting, partial(call.fail, LongJump()), call.end()]
    return [diversion(trap, call_from(trap.caller, function, buffer, value))]


def _wait_for_callback(target: int, jump: tuple[int, int, int]) -> Steps | None:
    """None unless the next callback outwards lies before `target`, and that on this stack, not a coroutine's."""
    _, frames = walk(lambda frame: frame.stack_pointer > target or frame.address == DIVERTED) or (None, [])
    is_diverted = frames[-1].address == DIVERTED and _is_waiting(frames[-1])
    if frames[-1].stack_pointer <= target and not is_diverted:
        return None
    for closure, its_caller in zip(frames, frames[2:], strict=False):
        if closure.address == AFTER_CALLBACK:
            context = call_from(its_caller, _again.address)
            key = context[processor.ARGUMENTS[0]] = ctypes.addressof(context)
            return [
                partial(_waiting.__setitem__, key, (context, jump)),
                partial(divert, closure.stack_pointer, context),
            ]
    if is_diverted:  # a `finally` block makes another jump, which replaces the first as an exception would
        key = context_after(frames[-1])
        return [partial(_waiting.__setitem__, key, (_waiting[key][0], jump))]
    return None


def _is_waiting(frame: Frame) -> bool:
    """Rather than the outermost frame of a coroutine, which has the same address."""
    return context_after(frame) in _waiting


def _plan_again(caller: FrameType | None, key: int) -> Steps | None:
    steps = plan_longjmp(caller, *_waiting[key][1])
    return steps and [partial(_waiting.pop, key, None), *steps]


_again = Trap(_plan_again, give_up, [c_size_t])
