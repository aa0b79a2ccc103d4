"""Moved to pyrtmod.cabi.module."""

from pyrtmod.cabi.module import PlainC as PlainC
