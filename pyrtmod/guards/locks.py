"""Moved. This name stays until nothing imports it."""

from pyrtmod.guards import ForkSafeLock as ForkSafeLock
from pyrtmod.guards import after_fork as after_fork
