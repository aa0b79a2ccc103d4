"""Moved. This name stays until nothing imports it."""

from pyrtmod.dso.cache import PrivateCopy as PrivateCopy
