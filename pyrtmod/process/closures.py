"""Keeping C's calls into Python harmless once Python can no longer take them.

A ctypes callback is a libffi closure that enters the interpreter. While Python finalizes, that ends
any thread but the main one, which aborts the process if a C++ frame forbids it. Afterwards, in C's
`atexit` handlers and destructors, it crashes. So each closure is cut off in time: it is pointed at a
C function that does nothing.

    after the last `atexit` function     those that threads of C's own have called
    as the interpreter is deleted        the rest, which finalizers may use until then
"""

from __future__ import annotations

import atexit
import ctypes
import sys
from _weakref import ref
from ctypes import c_size_t, c_void_p
from itertools import chain, starmap
from time import monotonic

from pyrtmod.process import call_state
from pyrtmod.process.c_api import immortalize, python_api
from pyrtmod.process.finalizers import WhenDropped
from pyrtmod.process.references import RepeatableReference
from pyrtmod.process.threads import os_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_PATIENCE_SECONDS = 1.0  # for callbacks that other threads are in the middle of
_TURN_SECONDS = 0.002
_WORDS_SEARCHED = 12

_void_signature = (c_size_t * 16)()  # an `ffi_cif` of zeros: no arguments, no result
immortalize(_void_signature)
_does_nothing = c_size_t.from_buffer(python_api("Py_IsInitialized", None)).value
_Target = c_size_t * 2  # the members `cif` and `fun` of an `ffi_closure`
_NOWHERE = bytes(_Target(ctypes.addressof(_void_signature), _does_nothing))

_untrack = python_api("PyObject_GC_UnTrack", None, ctypes.py_object)

# By a weak reference to each closure's life: the arguments of the `memoryview.__setitem__` that cuts it off.
_cuts: dict[ref[Any], tuple[memoryview, slice, bytes]] = {}
_called_by_c_threads: set[ref[Any]] = set()


class Closure(RepeatableReference):
    """C may call `address`, the code of the ctypes callback `thunk`, while this lives and after Python exits.

    No finalizer ends it, since the collector also runs those of objects that another finalizer brings back.
    """

    __slots__ = ("address", "_thunk", "_life")

    def __init__(self, thunk: Any) -> None:
        self.address: int = c_size_t.from_buffer(thunk).value
        self._thunk, self._life = thunk, frozenset([object()])
        _untrack(self._life)  # so weak references to it are cleared only when it is freed
        super().__init__(id, (thunk, self._life))  # which keeps both if it is dropped while Python exits
        _cuts[ref(self._life, _cuts.pop)] = memoryview(target_of(thunk, self.address)).cast("B"), slice(None), _NOWHERE

    def note_c_thread(self) -> None:
        """Say that a thread which Python did not start has called it."""
        _called_by_c_threads.add(ref(self._life, _called_by_c_threads.discard))


def closure_of(thunk: Any, code: int) -> int:
    """The address of the `ffi_closure`, which libffi may keep apart from its code.

    ctypes notes the two addresses in that order, in the object that it makes the closure's `user_data`.
    The known one is searched for, so no offset is assumed.
    """
    (user_data,) = thunk._objects.values()
    noted = (c_size_t * (type(user_data).__basicsize__ // ctypes.sizeof(c_size_t))).from_address(id(user_data))
    return int(next(noted[at - 1] for at in reversed(range(len(noted))) if noted[at] == code))


def target_of(thunk: Any, code: int) -> Any:
    """Where a closure says what it calls: in `cif` and `fun`, which its `user_data` follows."""
    (user_data,) = thunk._objects.values()
    closure = closure_of(thunk, code)
    words = (c_size_t * _WORDS_SEARCHED).from_address(closure)
    position = next(at for at in range(_WORDS_SEARCHED) if words[at] == id(user_data))
    return _Target.from_address(closure + (position - 2) * ctypes.sizeof(c_size_t))


def _turn_away_c_threads() -> None:
    """Cut off what C's threads call, and let the calls that they have begun end."""
    never_released = os_threads.allocate_lock()
    never_released.acquire()
    deadline = monotonic() + _PATIENCE_SECONDS
    while _cuts and monotonic() < deadline:
        called = set(_called_by_c_threads)
        for cut in filter(None, map(_cuts.get, called)):
            memoryview.__setitem__(*cut)
        never_released.acquire(timeout=_TURN_SECONDS)  # gevent would take `sleep` for its own
        if called == _called_by_c_threads and not (called and _is_a_c_thread_inside()):
            return


def _is_a_c_thread_inside() -> bool:
    """One that waits to enter has a thread state and no frame yet."""
    frames = sys._current_frames()
    others = sys._current_exceptions().keys() - {os_threads.get_ident()}
    return any(thread not in frames or _began_in_c(frames[thread]) for thread in others)


def _began_in_c(frame: FrameType) -> bool:
    while frame.f_back is not None:
        frame = frame.f_back
    return frame.f_globals is vars(call_state)


def after_the_last_atexit_function(act: Callable[[], object]) -> None:
    """`atexit` drops its arguments once it has called every function, whenever that was registered."""
    due: list[object] = []
    atexit.register(lambda due: due.append(WhenDropped(act)), due)


def _as_the_interpreter_is_deleted() -> None:
    """Its dictionary goes after all modules, when no Python code can run, so built-ins alone do the work."""
    state = python_api("PyInterpreterState_Get", c_void_p)()
    borrowed = python_api("PyInterpreterState_GetDict", c_void_p, c_void_p)(state)
    every_cut = chain.from_iterable([_cuts.values()])  # which begins to iterate only then
    last_words = WhenDropped(list, starmap(memoryview.__setitem__, every_cut))
    ctypes.cast(borrowed, ctypes.py_object).value[__name__, id(_cuts)] = last_words


after_the_last_atexit_function(_turn_away_c_threads)
_as_the_interpreter_is_deleted()
