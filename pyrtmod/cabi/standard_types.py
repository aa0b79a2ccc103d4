"""Moved to pyrtmod.cabi.types."""

from pyrtmod.cabi.types import STANDARD_TYPES as STANDARD_TYPES
