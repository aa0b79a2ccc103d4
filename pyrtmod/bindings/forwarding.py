"""Moved to pyrtmod.cabi.macros."""

from pyrtmod.cabi.macros import forwarded_types as forwarded_types
