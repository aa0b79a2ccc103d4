"""The operating system's loader: `system` opens a path with flags, and says where it would search."""

from pyrtmod.dso.systems.current import system

__all__ = ["system"]
