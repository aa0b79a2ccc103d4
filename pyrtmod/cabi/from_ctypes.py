"""Moved to pyrtmod.cabi.types."""

from pyrtmod.cabi.types import from_ctypes as from_ctypes
