"""Moved. This name stays until nothing imports it."""

from pyrtmod.load.inspection import FileReport as FileReport
from pyrtmod.load.inspection import inspect_package as inspect_package
