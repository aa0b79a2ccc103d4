"""Moved. This name stays until nothing imports it."""

from pyrtmod.load.options import normalized as normalized
