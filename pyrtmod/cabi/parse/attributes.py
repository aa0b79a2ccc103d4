"""Only forwards, until its importers use the new name."""

from pyrtmod.cabi.parse.cursor import KEYWORDS, without_attributes

__all__ = ["KEYWORDS", "without_attributes"]
