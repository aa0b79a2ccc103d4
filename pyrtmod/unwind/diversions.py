"""Making a callback return to another place than C expects.

The callback returns as any does, so CPython undoes all that it counts: the GIL, the thread state, the recursion
depth and each reference. Only then does the path differ. The return into libffi is changed to the code with which
glibc ends a context from `makecontext`, and that enters the context which a register names.
"""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_size_t, c_void_p
from functools import partial

from pyrtmod.dso.systems.posix import bind, libc
from pyrtmod.process.threads import os_threads
from pyrtmod.unwind.processors import processor
from pyrtmod.unwind.stack import address_in, set_register, stack_pointer_of, visit_frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.unwind.stack import Callback, Frame

RETURNS_ITS_ARGUMENT = address_in(libc, "labs")  # and does nothing else
_WORD = ctypes.sizeof(c_size_t)
_STACK_START, _STACK_SIZE = 2, 4  # places in a `ucontext_t`
_Context = c_size_t * processor.CONTEXT_WORDS
_getcontext = bind("getcontext", c_int, c_void_p, library=libc)
_makecontext = bind("makecontext", None, c_void_p, c_void_p, c_int, library=libc)

# A context is entered after the last Python code has run, perhaps after its thread's state is gone.
# So it stays, by thread and stack pointer, until that thread is seen at the same depth or further out.
_due: dict[int, dict[int, Any]] = {}


def _end_of_contexts() -> int:
    context, stack = _Context(), (c_size_t * 64)()
    _getcontext(context)
    context[_STACK_START], context[_STACK_SIZE] = ctypes.addressof(stack), ctypes.sizeof(stack)
    _makecontext(context, None, 0)
    if processor.LINK_REGISTER is None:
        return c_size_t.from_address(context[processor.STACK_POINTER]).value
    return int(context[processor.LINK_REGISTER])


DIVERTED = _end_of_contexts()  # the address in the frame of a diverted callback, at which a walk ends


def call_from(frame: Frame, function: int, *arguments: int) -> Any:
    """The context in which `frame` has just called `function`, in place of what it did call."""
    context = _Context()
    _getcontext(context)  # for the signal mask and the floating-point environment
    for number, place in processor.PRESERVED:
        context[place] = frame.registers[number]
    for place, argument in zip(processor.ARGUMENTS, arguments, strict=False):
        context[place] = argument
    context[processor.PROGRAM_COUNTER] = function
    if processor.LINK_REGISTER is None:
        context[processor.STACK_POINTER] = frame.stack_pointer - _WORD  # where its return address still is
    else:
        context[processor.STACK_POINTER], context[processor.LINK_REGISTER] = frame.stack_pointer, frame.address
    return context


def diversion(callback: Callback, context: Any) -> Callable[[], None]:
    """The step after which `callback` returns to `context`. That is kept for a callback that is about to return."""
    return partial(_keep_and_divert, callback.closure.stack_pointer, context)


def _keep_and_divert(stack_pointer: int, context: Any) -> None:
    thread = os_threads.get_ident()
    further_out = {depth: due for depth, due in _due.get(thread, {}).items() if depth > stack_pointer}
    _due[thread] = further_out | {stack_pointer: context}
    divert(stack_pointer, context)


def divert(stack_pointer: int, context: Any) -> None:
    """For the callback whose frame in libffi has `stack_pointer`. The caller keeps `context` until it is entered."""

    def visit(cursor: int) -> bool:
        if stack_pointer_of(cursor) != stack_pointer:
            return False
        link = ctypes.addressof(context)
        if processor.LINK_REGISTER is None:  # it becomes the stack pointer too, and libffi's frame is free for that
            c_size_t.from_address(stack_pointer).value, link = link, stack_pointer
        list(map(set_register, [cursor, cursor], [processor.NEXT_CONTEXT, processor.RETURN_ADDRESS], [link, DIVERTED]))
        return True

    visit_frames(visit)


def context_after(diverted: Frame) -> int:
    """The address of the context to which a diverted callback will return."""
    link = diverted.registers[processor.NEXT_CONTEXT]
    return c_size_t.from_address(link).value if processor.LINK_REGISTER is None else link
