"""Walking this thread's C stack from inside a ctypes callback, with libgcc's unwinder.

Assumed of CPython: ctypes makes calls and callbacks through libffi, and all of that has unwind tables. The
addresses that this comes to are measured when the file is imported, in a call and a callback of our own.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from ctypes import c_int, c_size_t, c_void_p, py_object

from pyrtmod.dso.systems.posix import bind, libc
from pyrtmod.process.c_api import python_api
from pyrtmod.process.signals import uninterrupted_entry
from pyrtmod.unwind.processors import X86_64, processor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_GO_ON, _STOP = 0, 4  # _URC_NO_REASON and _URC_NORMAL_STOP
_LEVELS_FOR_A_VISIT = 8
_SYS_ARCH_PRCTL, _ARCH_SHSTK_STATUS = 158, 0x5005

unwinder = ctypes.PyDLL("libgcc_s.so.1")
_Visitor = ctypes.CFUNCTYPE(c_int, c_void_p, py_object)
_backtrace = bind("_Unwind_Backtrace", c_int, _Visitor, py_object, library=unwinder)
_address_of = bind("_Unwind_GetIPInfo", c_size_t, c_void_p, c_void_p, library=unwinder)
_quick_address_of = bind("_Unwind_GetIP", c_size_t, c_void_p, library=unwinder)
stack_pointer_of = bind("_Unwind_GetCFA", c_size_t, c_void_p, library=unwinder)
register_of = bind("_Unwind_GetGR", c_size_t, c_void_p, c_int, library=unwinder)
set_register = bind("_Unwind_SetGR", None, c_void_p, c_int, c_size_t, library=unwinder)
_dladdr = bind("dladdr", c_int, c_void_p, c_void_p)


class Frame:
    """A C function that waits for a call to return to `address`."""

    __slots__ = ("address", "stack_pointer", "is_interrupted", "registers")

    def __init__(self, cursor: int) -> None:
        by_signal = c_int()
        self.address: int = _address_of(cursor, ctypes.byref(by_signal))
        self.stack_pointer: int = stack_pointer_of(cursor)
        self.is_interrupted = bool(by_signal)
        self.registers: dict[int, int] = {}  # those that a call preserves, if this frame may be resumed

    def read_registers(self, cursor: int) -> None:
        self.registers = {number: register_of(cursor, number) for number, _ in processor.PRESERVED}


class _Visits:
    def __init__(self, visit: Callable[[int], bool]) -> None:
        self.visit = visit
        self.error: BaseException | None = None


@uninterrupted_entry
def _visit(cursor: int, visits: _Visits) -> int:
    try:
        return _STOP if visits.visit(cursor) else _GO_ON
    except BaseException as error:
        visits.error = error
        return _STOP


_visitor = _Visitor(_visit)


def visit_frames(visit: Callable[[int], bool]) -> None:
    """Give `visit` the unwinder's cursor for each frame, from the innermost, until it returns True."""
    _descend(_LEVELS_FOR_A_VISIT)  # ctypes would drop the RecursionError of a visit that cannot begin
    visits = _Visits(visit)
    _backtrace(_visitor, visits)
    if visits.error is not None:
        raise visits.error


def _descend(levels: int) -> None:
    if levels:
        _descend(levels - 1)


def place_of(address: int) -> tuple[int, int]:
    """Where the library and the exported function that hold `address` begin, or 0."""
    details = (c_size_t * 4)()  # Dl_info
    return (details[1], details[3]) if _dladdr(address, details) else (0, 0)


def address_in(library: ctypes.CDLL, name: str) -> int:
    return c_size_t.from_buffer(library[name]).value


_OF_CTYPES = python_api("PyCFunction_GetFunction", c_size_t, py_object)(ctypes.addressof)
_PYTHON = {place_of(address_in(ctypes.pythonapi, "Py_IsInitialized"))[0], place_of(_OF_CTYPES)[0]}


def is_of_python(frame: Frame) -> bool:
    return _lies_in_python(frame.address)


@functools.lru_cache(1024)
def _lies_in_python(address: int) -> bool:
    """Python is never unmapped, so the answer lasts."""
    return place_of(address)[0] in _PYTHON


def _measure() -> tuple[int, int, int, bool]:
    """The stack is: libffi's call, ctypes and Python, two frames of libffi's closure, and libffi's call again."""
    frames: list[Frame] = []
    returns: list[int] = []

    def visit(cursor: int) -> bool:
        frames.append(Frame(cursor))
        returns.append(register_of(cursor, processor.RETURN_ADDRESS))
        return len(frames) > 1 and frames[-1].address == frames[0].address

    raised: list[BaseException] = []

    @uninterrupted_entry
    def look() -> None:
        try:
            visit_frames(visit)
        except BaseException as error:
            raised[:] = (error,)

    _descend(2 * _LEVELS_FOR_A_VISIT)
    ctypes.CFUNCTYPE(None)(look)()
    if raised:
        raise raised[0]
    if len(frames) < 4 or frames[-1].address != frames[0].address:
        return 0, 0, 0, False
    is_signed = returns[-3] != frames[-3].address  # by pointer authentication, so it cannot be changed
    distance = next(position for position, frame in enumerate(frames) if is_of_python(frame))
    return frames[0].address, frames[-3].address, distance, not is_signed


def _has_shadow_stack() -> bool:
    """With one, the processor refuses a return address that has been changed."""
    if processor is not X86_64 or sys.platform != "linux":
        return False
    features = c_size_t()
    libc["syscall"](c_size_t(_SYS_ARCH_PRCTL), c_size_t(_ARCH_SHSTK_STATUS), ctypes.byref(features))
    return bool(features)


# The addresses in libffi to which a called function and a callback return, and the frames from the first to ctypes.
AFTER_CALL, AFTER_CALLBACK, FRAMES_OF_A_CALL, _can_change_returns = _measure()
IS_USABLE = _can_change_returns and not _has_shadow_stack()


class Callback:
    """A ctypes callback in progress: libffi's frame, to which it will return, and the C function that called it."""

    def __init__(self, frames: list[Frame]) -> None:
        self.closure, _, self.caller = frames[:3]


def walk(is_last: Callable[[Frame], bool]) -> tuple[Callback, list[Frame]] | None:
    """The innermost callback, and the frames from its caller outwards. None if there is none to be seen."""
    frames: list[Frame] = []

    def visit(cursor: int) -> bool:
        if not frames and _quick_address_of(cursor) != AFTER_CALLBACK:
            return False
        frames.append(frame := Frame(cursor))
        if len(frames) < 3:
            return False
        is_the_last = is_last(frame)
        if is_the_last or frame.address == AFTER_CALL or frames[-3].address == AFTER_CALLBACK:
            frame.read_registers(cursor)
        return is_the_last

    if IS_USABLE:
        visit_frames(visit)
    return (Callback(frames), frames[2:]) if len(frames) >= 3 else None
