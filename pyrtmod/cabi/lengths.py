"""Moved to pyrtmod.cabi.declaration."""

from pyrtmod.cabi.declaration import require_lengths as require_lengths
