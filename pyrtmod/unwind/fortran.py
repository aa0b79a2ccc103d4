"""libgfortran's units, which buffer output, and are locked for the length of an I/O statement."""

from __future__ import annotations

import ctypes
import os
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_void_p, pointer
from functools import partial

from pyrtmod.dso.memory_files import DESCRIPTORS, has_descriptor_paths
from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.base import stem_of
from pyrtmod.process.threads import os_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.dso.mappings import Mapping

_PATIENCE_SECONDS = 1
_STDERR = 2
_HAS_IOSTAT, _HAS_NUMBER, _HAS_FILE = 1 << 5, 1 << 9, 1 << 14
_NO_UNIT = -1
_Function = CFUNCTYPE(None, c_void_p)


class _Inquiry(ctypes.Structure):
    """`st_parameter_inquire`, as gfortran 8 and later pass it."""

    _fields_ = (
        ("flags", c_int), ("unit", c_int), ("source_and_iomsg", c_size_t * 4), ("iostat", POINTER(c_int)),
        ("exist_and_opened", c_void_p * 2), ("number", POINTER(c_int)), ("named_to_position", c_void_p * 4),
        ("file", c_char_p), ("file_length", c_size_t), ("rest", c_size_t * 64),
    )  # fmt: skip


def is_fortran_runtime(mapping: Mapping) -> bool:
    return stem_of(mapping.name) == "gfortran"


def flush_units(runtime: Mapping) -> bool:
    """False if an unfinished statement, on any thread, has locked one."""
    if not (address := system.symbol_in(runtime.path, "_gfortran_flush_i4")):
        return True
    flush = _Function(address)
    flushes = [partial(flush, None)]  # all units but those from NEWUNIT, which can be found by their files
    if (inquire := system.symbol_in(runtime.path, "_gfortran_st_inquire", "GFORTRAN_8")) and has_descriptor_paths():
        files = [f"{DESCRIPTORS}/{number}" for number in os.listdir(DESCRIPTORS) if int(number) > _STDERR]
        flushes += [partial(_flush_file, flush, _Function(inquire), file) for file in files]
    returned = [_returns_in_time(each) for each in flushes]
    return all(returned)


def _flush_file(flush: Any, inquire: Any, file: str) -> None:
    unit = c_int(_NO_UNIT)
    inquiry = _Inquiry(_HAS_IOSTAT | _HAS_NUMBER | _HAS_FILE, iostat=pointer(c_int()), number=pointer(unit))
    inquiry.file, inquiry.file_length = file.encode(), len(file)
    inquire(byref(inquiry))
    if unit.value != _NO_UNIT:
        flush(byref(unit))


def _returns_in_time(act: Callable[[], object]) -> bool:
    """It runs on another thread, which is left behind if it waits for a lock."""
    done = os_threads.allocate_lock()
    done.acquire()

    def run() -> None:
        try:
            act()
        finally:
            done.release()

    os_threads.start_new_thread(run, ())
    return bool(done.acquire(timeout=_PATIENCE_SECONDS))
