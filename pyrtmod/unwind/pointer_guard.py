"""glibc mangles the pointers in a `jmp_buf` and in its list of `atexit` functions, with one secret."""

from __future__ import annotations

from ctypes import c_int, c_size_t, c_void_p

from pyrtmod.dso.systems.posix import bind, libc
from pyrtmod.unwind.processors import processor
from pyrtmod.unwind.stack import AFTER_CALL

JumpBuffer = c_size_t * 64


def _measure_guard() -> int:
    """It shows in a pointer that is known."""
    buffer = JumpBuffer()
    bind("_setjmp", c_int, c_void_p, library=libc)(buffer)
    return processor.unrotated(buffer[processor.JUMP_ADDRESS]) ^ AFTER_CALL


_GUARD = _measure_guard()


def unmangled(pointer: int) -> int:
    return processor.unrotated(pointer) ^ _GUARD
