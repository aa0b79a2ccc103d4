"""The facts about this processor and system on which the size and place of a C value depend."""

import os
import sys
from struct import calcsize

POINTER_SIZE = calcsize("P")
LONG_SIZE = calcsize("l")
IS_WINDOWS = sys.platform == "win32"
IS_APPLE = sys.platform == "darwin"


def _machine() -> str:
    if sys.platform == "win32":
        return "windows"
    name = os.uname().machine
    if POINTER_SIZE == 4:  # perhaps under a 64-bit kernel
        return {"x86_64": "i686", "aarch64": "arm"}.get(name, name)
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


# What decides how C passes values. On Windows that is the system, and elsewhere the processor.
MACHINE = _machine()
IS_X86 = MACHINE in ("x86_64", "i686", "windows")
FOLLOWS_ARM_ABI = not IS_APPLE and MACHINE.startswith(("aarch64", "arm"))
IS_CHAR_SIGNED = not (FOLLOWS_ARM_ABI or MACHINE.startswith(("ppc", "s390", "riscv")))
WCHAR_SIZE = 2 if IS_WINDOWS else 4
# Of a member of 8 bytes, which some 32-bit processors align to 4.
DOUBLE_ALIGNMENT = calcsize("cd") - 8


def _long_double() -> tuple[int, int]:
    if IS_WINDOWS or MACHINE.startswith("arm") or (IS_APPLE and MACHINE == "aarch64"):
        return 8, 8
    return {"i686": (12, 4), "s390x": (16, 8)}.get(MACHINE, (16, 16))


LONG_DOUBLE_SIZE, LONG_DOUBLE_ALIGNMENT = _long_double()
