"""Moved. This name stays until nothing imports it."""

from pyrtmod.load import normalized as normalized
