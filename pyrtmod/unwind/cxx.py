"""A C++ exception that nothing catches. libstdc++ gives up before it unwinds anything, so that is still to do."""

from __future__ import annotations

import ctypes
import functools
from ctypes import PYFUNCTYPE, byref, c_bool, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import partial
from itertools import starmap

from pyrtmod.dso.demangle import demangle
from pyrtmod.dso.systems import system
from pyrtmod.errors import CallError
from pyrtmod.unwind.calls import call_to_leave
from pyrtmod.unwind.diversions import call_from, diversion
from pyrtmod.unwind.exits import native_exit
from pyrtmod.unwind.stack import address_in, place_of, stack_pointer_of, unwinder, walk
from pyrtmod.unwind.steps import Trap, once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from pyrtmod.unwind.calls import Call
    from pyrtmod.unwind.stack import Frame
    from pyrtmod.unwind.steps import Steps

_THROWERS = "__cxa_throw", "__cxa_rethrow", "_ZSt17rethrow_exceptionNSt15__exception_ptr13exception_ptrE"
_WHAT, _DO_CATCH = 2, 4  # places in the virtual tables of std::exception and std::type_info
_FORCED_UNWIND = address_in(unwinder, "_Unwind_ForcedUnwind")
_UNWINDER, _ = place_of(_FORCED_UNWIND)
_GO_ON = 0


class _Globals(ctypes.Structure):
    """The ABI's `__cxa_eh_globals`, of which each thread has one."""

    _fields_ = (("caught", c_void_p), ("uncaught", c_uint))


class _ExceptionPointer(ctypes.Structure):
    """`std::exception_ptr`. It is returned in memory, as only a large C structure is."""

    _fields_ = (("thrown", c_void_p), ("padding", c_void_p * 2))


class _Runtime:
    """One libstdc++, which stays mapped."""

    def __init__(self, path: str) -> None:
        def address(name: str) -> int:
            return system.symbol_in(path, name) or 0

        # The compiler may have moved the end of one, as unlikely code, to where it has no name.
        self._throwers = {*map(address, _THROWERS), 0}
        self._library, self._terminate = place_of(address("_ZSt9terminatev"))
        self.end_catch = ctypes.CFUNCTYPE(None)(address("__cxa_end_catch"))
        self.globals = PYFUNCTYPE(ctypes.POINTER(_Globals))(address("__cxa_get_globals"))
        self._current_type = PYFUNCTYPE(c_void_p)(address("__cxa_current_exception_type"))
        self._current = PYFUNCTYPE(_ExceptionPointer)(address("_ZSt17current_exceptionv"))
        self._release = PYFUNCTYPE(None, c_void_p)(address("_ZNSt15__exception_ptr13exception_ptrD1Ev"))
        self._exception, self._bad_alloc = address("_ZTISt9exception"), address("_ZTISt9bad_alloc")

    def thrower_in(self, call: Call) -> Frame | None:
        """The frame of a throw that has found no handler. None if `std::terminate` was called for another reason."""
        if any(library == _UNWINDER for library, _ in call.places):
            return None
        for (_, called), (library, function), frame in zip(call.places, call.places[1:], call.frames[1:], strict=False):
            if called == self._terminate:
                return frame if library == self._library and function in self._throwers else None
        return None

    def _current_object(self) -> int | None:
        """The runtime keeps it until the handler ends, so our reference is given back at once, signal or not."""
        held: list[_ExceptionPointer] = []
        releases = map(self._release, map(byref, held))
        try:
            held += starmap(self._current, [()])
            return held[0].thrown or None
        finally:
            _ = [*releases]

    def current_as_python(self) -> Exception | None:
        """For the C++ exception that is being handled on this thread, if there is one."""
        if (thrown := self._current_object()) is None:
            return None
        kind = self._current_type()
        mangled = (c_char_p.from_address(kind + ctypes.sizeof(c_void_p)).value or b"").decode(errors="replace")
        message = "C++ threw " + demangle(f"_ZTS{mangled.lstrip('*')}").removeprefix("typeinfo name for ")
        text = None
        if exception := _as_base(self._exception, kind, thrown):
            text = ctypes.CFUNCTYPE(c_char_p, c_void_p)(_virtual(exception, _WHAT))(exception)
        elif mangled == "PKc":
            text = c_char_p.from_address(thrown).value
        if text:
            message += f": {text.decode(errors='replace')}"
        return MemoryError(message) if _as_base(self._bad_alloc, kind, thrown) else CallError(message)


def _virtual(instance: int, place: int) -> int:
    return int(ctypes.POINTER(c_size_t).from_address(instance)[place])


def _as_base(base: int, kind: int, thrown: int) -> int | None:
    """What `catch (base &)` would get, if it would catch it."""
    catches = PYFUNCTYPE(c_bool, c_void_p, c_void_p, c_void_p, c_uint)(_virtual(base, _DO_CATCH))
    adjusted = c_void_p(thrown)
    return adjusted.value if catches(base, kind, byref(adjusted), 1) else None


_runtime_at = functools.cache(_Runtime)


class _Unwinding:
    """A forced unwinding, as of a cancelled thread, which runs the destructors in the frames of `call`."""

    def __init__(self, call: Call, counts: _Globals) -> None:
        self.call, self.counts, self.uncaught_before = call, counts, counts.uncaught
        self._header = (c_size_t * 8)()  # an `_Unwind_Exception` of no language
        self.address = ctypes.addressof(self._header)

    def begin(self) -> None:
        """Destructors ask for the count to tell a failure from a normal end, as in a transaction's guard."""
        _unwindings[self.address] = self
        self.counts.uncaught = self.uncaught_before + 1

    def end(self) -> None:
        self.counts.uncaught = self.uncaught_before
        _unwindings.pop(self.address, None)


_unwindings: dict[int, _Unwinding] = {}


def plan_terminate(caller: FrameType | None, path: str) -> Steps | None:
    if (call := call_to_leave(caller)) is None:
        return None
    runtime = _runtime_at(path)
    error, thrower = runtime.current_as_python(), runtime.thrower_in(call)
    if error is None or thrower is None:  # as for a throw out of `noexcept`, which leaves the unwinding half done
        steps = native_exit(call, "called std::terminate()" + (f" after {error}" if error else ""))
        if error and steps:
            steps.insert(0, once(runtime.end_catch))  # or other libraries would still see it
        return steps
    depth = thrower.stack_pointer
    _, frames = walk(lambda frame: frame.stack_pointer > depth) or (None, [])
    unwinding = _Unwinding(call, runtime.globals().contents)
    unwind = call_from(frames[-1], _FORCED_UNWIND, unwinding.address, _at_each_frame.address)
    return [partial(call.fail, error), once(runtime.end_catch), unwinding.begin, diversion(call.callback, unwind)]


def _plan_frame(
    caller: FrameType | None, version: int, actions: int, language: int, exception: int, cursor: int, extra: int
) -> Steps | None:
    """The unwinder asks before it runs each frame's destructors."""
    unwinding = _unwindings[exception]
    if stack_pointer_of(cursor) < unwinding.call.start.stack_pointer:
        return None
    found = walk(lambda frame: True)
    assert found
    return [diversion(found[0], unwinding.call.ending()), unwinding.end, lambda: _GO_ON]


_at_each_frame = Trap(_plan_frame, lambda *arguments: _GO_ON, [c_int, c_int, *[c_size_t] * 4], c_int)
