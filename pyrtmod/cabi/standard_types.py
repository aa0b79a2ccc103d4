"""The types that need no header."""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.types import VOID, Bool, Char, Float, Integer, Record, WideChar
from pyrtmod.cabi.types.pointers import DLPACK_STRUCTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _integers() -> dict[str, Any]:
    signed = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}
    unsigned = {1: ctypes.c_uint8, 2: ctypes.c_uint16, 4: ctypes.c_uint32, 8: ctypes.c_uint64}
    table: dict[str, Any] = {
        "signed char": ctypes.c_byte, "unsigned char": ctypes.c_ubyte,
        "short": ctypes.c_short, "unsigned short": ctypes.c_ushort,
        "int": ctypes.c_int, "unsigned int": ctypes.c_uint,
        "long": ctypes.c_long, "unsigned long": ctypes.c_ulong,
        "long long": ctypes.c_longlong, "unsigned long long": ctypes.c_ulonglong,
        "size_t": ctypes.c_size_t, "uintptr_t": ctypes.c_size_t, "ssize_t": ctypes.c_ssize_t,
        "intptr_t": ctypes.c_ssize_t, "ptrdiff_t": ctypes.c_ssize_t,
        "intmax_t": ctypes.c_int64, "uintmax_t": ctypes.c_uint64,
        "char16_t": ctypes.c_uint16, "char32_t": ctypes.c_uint32,
    }  # fmt: skip
    is_glibc = hasattr(ctypes.pythonapi, "gnu_get_libc_version")
    for size in signed:
        # How wide a "fast" type is, the C library decides.
        fast = max(size, ctypes.sizeof(ctypes.c_long)) if is_glibc and size > 1 else size
        for family, actual in (("int", size), ("int_least", size), ("int_fast", fast)):
            if family != "int_fast" or is_glibc or size != 2:
                table[f"{family}{8 * size}_t"] = signed[actual]
                table[f"u{family}{8 * size}_t"] = unsigned[actual]
    if ctypes.sizeof(ctypes.c_long) == 8:  # every 64-bit POSIX system agrees on these
        table.update(off_t=signed[8], time_t=signed[8], pid_t=signed[4])
        table.update(uid_t=unsigned[4], gid_t=unsigned[4])
    return table


STANDARD_TYPES = {
    type.name: type
    for type in (
        *(VOID, Bool("bool"), Bool("_Bool"), Char(), WideChar()),
        Float("float", ctypes.c_float),
        Float("double", ctypes.c_double),
        Float("long double", ctypes.c_longdouble),
        *(Integer(name, ctype) for name, ctype in _integers().items()),
        *map(Record, ("FILE", *DLPACK_STRUCTS)),
    )
}
