"""Moved to pyrtmod.cabi.macros."""

from pyrtmod.cabi.macros import constant_or_type as constant_or_type
