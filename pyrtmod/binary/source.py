"""Moved. This name stays until nothing imports it."""

from pyrtmod.binary import Source as Source
from pyrtmod.binary import decode_name as decode_name
