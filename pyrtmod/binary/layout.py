"""Moved. This name stays until nothing imports it."""

from pyrtmod.binary import Layout as Layout
