"""libgfortran's units, which buffer output, and are locked for the length of an I/O statement."""

from __future__ import annotations

import ctypes
import os
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_void_p, pointer

from pyrtmod.dso.memory_files import DESCRIPTORS, has_descriptor_paths
from pyrtmod.dso.systems import system
from pyrtmod.process.threads import os_threads, start_thread

_PATIENCE_SECONDS = 1  # for one unit
_HAS_IOSTAT, _HAS_NUMBER, _HAS_FILE = 1 << 5, 1 << 9, 1 << 14
_NO_UNIT = -1


class _Inquiry(ctypes.Structure):
    """`st_parameter_inquire`, as gfortran 8 and later pass it."""

    _fields_ = (
        ("flags", c_int), ("unit", c_int), ("source_and_iomsg", c_size_t * 4), ("iostat", POINTER(c_int)),
        ("exist_and_opened", c_void_p * 2), ("number", POINTER(c_int)), ("named_to_position", c_void_p * 4),
        ("file", c_char_p), ("file_length", c_size_t), ("rest", c_size_t * 64),
    )  # fmt: skip


def flush_units(runtime: str) -> bool:
    """False if an unfinished statement has locked one. So another thread does the work, and is then left behind."""
    flush = CFUNCTYPE(None, c_void_p)(system.symbol_in(runtime, "_gfortran_flush_i4") or 0)
    inquire = system.symbol_in(runtime, "_gfortran_st_inquire", "GFORTRAN_8")
    descriptors = os.listdir(DESCRIPTORS) if inquire and has_descriptor_paths() else []
    descriptors.sort(key=int)  # the standard streams come last, as the likeliest to be locked
    done = os_threads.allocate_lock()
    done.acquire()

    def flush_all() -> None:
        while inquire and descriptors:
            if (unit := _unit_of(inquire, f"{DESCRIPTORS}/{descriptors.pop()}")).value != _NO_UNIT:
                flush(byref(unit))
        flush(None)  # which would leave out those from NEWUNIT
        done.release()

    start_thread(flush_all)
    left = None
    while left != len(descriptors):
        left = len(descriptors)
        if done.acquire(timeout=_PATIENCE_SECONDS):
            return True
    return False


def _unit_of(inquire: int, file: str) -> c_int:
    unit = c_int(_NO_UNIT)
    inquiry = _Inquiry(_HAS_IOSTAT | _HAS_NUMBER | _HAS_FILE, iostat=pointer(c_int()), number=pointer(unit))
    inquiry.file, inquiry.file_length = file.encode(), len(file)
    CFUNCTYPE(None, c_void_p)(inquire)(byref(inquiry))
    return unit
