"""Moved to pyrtmod.cabi.types."""

from pyrtmod.cabi.types import CString as CString
