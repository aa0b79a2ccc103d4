"""Moved. This name stays until nothing imports it."""

from pyrtmod.dso.diagnose import twins as twins
