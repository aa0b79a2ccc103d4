"""Picks the operating system's loader. Both backends have the same functions."""

import sys

if sys.platform == "win32":
    from pyrtmod.dso import windows as system
else:
    from pyrtmod.dso import posix as system

__all__ = ["system"]
