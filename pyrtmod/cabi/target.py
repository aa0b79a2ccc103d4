"""The platform that C text is read for."""

from __future__ import annotations

import os
import sys

from pyrtmod.cabi.types.machine import LONG_DOUBLE_SIZE, LONG_SIZE, POINTER_SIZE
from pyrtmod.dso.checks import this_processor
from pyrtmod.process.libc import IS_GLIBC, IS_MUSL

_PROCESSOR_NAMES = {"amd64": "x86_64", "arm64": "aarch64", "i686": "i386"}
_FIRST_MICROSOFT_LINKER = 6  # the major version in a DLL; GNU ld writes 2


class Target:
    """A system, named as in `sys.platform`; a processor; and the sizes that differ among them.

    On Windows, a library was built by MSVC or by MinGW, and headers tell the two apart.
    """

    def __init__(
        self,
        system: str,
        processor: str,
        pointer: int,
        long: int,
        long_double: int,
        is_musl: bool = False,
        is_msvc: bool = False,
    ) -> None:
        self.system = system
        self.processor = processor
        self.pointer = pointer
        self.long = long
        self.long_double = long_double
        self.is_musl = is_musl
        self.is_msvc = is_msvc


def this_target(library: str = "") -> Target:
    """This process, and the compiler that built the library at that path."""
    if sys.platform == "win32":
        processor = "arm64" if "ARM64" in sys.version else "amd64"
    else:
        processor = os.uname().machine
    processor = _PROCESSOR_NAMES.get(processor, processor)
    if processor == "x86_64" and POINTER_SIZE == 4:
        processor = "i386"
    is_msvc = sys.platform == "win32" and is_built_by_msvc(library)
    return Target(sys.platform, processor, POINTER_SIZE, LONG_SIZE, LONG_DOUBLE_SIZE, IS_MUSL, is_msvc)


def is_built_by_msvc(dll: str) -> bool:
    """Or by clang in its place. It is False for a file that cannot be read."""
    try:
        with open(dll, "rb") as file:
            start = file.read(1024)
            headers = int.from_bytes(start[60:64], "little")
            if b"Rich" in start[:headers]:  # only Microsoft's linker signs the DOS stub
                return True
            # LLVM's linker serves both, and then the start-up code of MinGW gives it away.
            major_version = int.from_bytes(start[headers + 26 : headers + 27], "little")
            return major_version >= _FIRST_MICROSOFT_LINKER and b"Mingw-w64 runtime" not in file.read()
    except OSError:
        return False


def platform_name() -> str:
    """Platforms of one name lay out types alike, and have the same constants."""
    return f"{sys.platform} {'glibc' if IS_GLIBC else 'libc'} {this_processor()}"
