"""The choice of a system. It is made here, once, and nothing else asks which it is."""

import sys

from pyrtmod.dso.systems.base import System
from pyrtmod.process.libc import IS_GLIBC


def _this_system() -> System:
    if sys.platform == "win32":
        from pyrtmod.dso.systems.windows import Windows

        return Windows()
    elif sys.platform == "darwin":
        from pyrtmod.dso.systems.macos import MacOS

        return MacOS()
    elif IS_GLIBC:
        from pyrtmod.dso.systems.glibc import Glibc

        return Glibc()
    else:
        from pyrtmod.dso.systems.musl import Musl

        return Musl()


system = _this_system()
