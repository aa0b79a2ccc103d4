"""Only forwards, until its importers use the new name."""

from pyrtmod.cabi.parse.definitions import add_declarations

__all__ = ["add_declarations"]
