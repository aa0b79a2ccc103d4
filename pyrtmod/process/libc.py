"""Which C library this process runs on."""

import ctypes
import os
import sys

from pyrtmod.process.c_api import python_api


def _glibc_version() -> tuple[int, ...]:
    if sys.platform != "linux" or not hasattr(ctypes.pythonapi, "gnu_get_libc_version"):
        return ()
    get_version = python_api("gnu_get_libc_version", ctypes.c_char_p)
    return tuple(int(part) for part in get_version().split(b".") if part.isdigit())


GLIBC_VERSION = _glibc_version()  # such as (2, 36); empty on any other C library
IS_GLIBC = bool(GLIBC_VERSION)
IS_MUSL = sys.platform == "linux" and not IS_GLIBC  # musl has no mark of its own
# Whether a call into C can be ended early. See the package `unwind`.
CAN_UNWIND = (
    sys.platform == "linux" and IS_GLIBC and os.uname().machine in ("x86_64", "aarch64") and sys.maxsize > 2**32
)
