"""The operating system's loader. It is chosen here, once, and nothing else asks which it is."""

from __future__ import annotations

import ctypes
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.systems.contract import System


def _this_system() -> System:
    if sys.platform == "win32":
        from pyrtmod.dso.systems.windows import Windows

        return Windows()
    elif sys.platform == "darwin":
        from pyrtmod.dso.systems.macos import MacOS

        return MacOS()
    elif hasattr(ctypes.pythonapi, "gnu_get_libc_version"):
        from pyrtmod.dso.systems.glibc import Glibc, glibc_version

        return Glibc(glibc_version())
    else:
        from pyrtmod.dso.systems.musl import Musl

        return Musl()


system = _this_system()
