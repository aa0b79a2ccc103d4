"""Leading a `longjmp` into its trap only while a callback runs, since only then can it cross Python.

At other times it goes straight to libc. So it keeps its speed, and a library's thread does not wait for the GIL.
"""

from __future__ import annotations

import ctypes
import sys
from ctypes import c_size_t

from pyrtmod.process.call_state import callbacks, is_entered_from_c
from pyrtmod.process.closures import closure_of, target_of
from pyrtmod.unwind.stack import AFTER_CALLBACK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.unwind.steps import Trap

_WORD = ctypes.sizeof(c_size_t)
_PARAMETERS_IN_RECORD, _TARGET_IN_PARAMETERS = 4, 1  # places in libffi's `tramp` and `tramp_parm`
_ENTRY_CODE_BYTES = 4096  # libffi's ways into a closure lie together
# Without the GIL, a callback that ends could turn the traps off just as another has turned them on.
_IS_FREE_THREADED = "t" in sys.abiflags


class _Switch:
    """`word` leads into `trap` at first, and can lead straight to `function` instead."""

    def __init__(self, trap: Trap, word: c_size_t, function: int) -> None:
        self.trap, self.word = trap, word
        self.target_if_idle = {False: word.value, True: function}


_switches: list[_Switch] = []


def watch(trap: Trap, function: int) -> None:
    """Make `trap` the same as libc's `function`, except while a callback runs."""
    if callbacks.on_change is None:
        callbacks.on_change = _set_switches
        if _IS_FREE_THREADED or any(map(is_entered_from_c, sys._current_frames().values())):
            callbacks.note_unseen()
    if (word := _trampoline_target(trap)) is not None:
        _switches.append(_Switch(trap, word, function))
        _set_switches()


def _set_switches() -> None:
    for switch in _switches:
        # With no call or branch, so that no other thread comes between the look and the store.
        switch.word.value = switch.target_if_idle[not callbacks.running]


def _trampoline_target(trap: Trap) -> c_size_t | None:
    """A closure's code only notes which closure it is, and jumps through this word with C's arguments untouched.

    The code is either the start of the closure, or a static trampoline, to whose record the closure points:

        closure: code, word, cif, fun, user_data
        closure: record, ..., cif, fun, user_data      record: ..., parameters      parameters: closure, word

    None if it is not found, or if the closure is mapped twice, so that a forked child would share the word.
    """
    closure = closure_of(trap.thunk, trap.address)
    if closure == trap.address:
        word = c_size_t.from_address(ctypes.addressof(target_of(trap.thunk, trap.address)) - _WORD)
    elif _word_at(closure) != _word_at(trap.address):
        parameters = _word_at(_word_at(closure) + _PARAMETERS_IN_RECORD * _WORD)
        word = c_size_t.from_address(parameters + _TARGET_IN_PARAMETERS * _WORD)
    else:
        return None
    return word if abs(word.value - AFTER_CALLBACK) < _ENTRY_CODE_BYTES else None


def _word_at(address: int) -> int:
    return c_size_t.from_address(address).value
