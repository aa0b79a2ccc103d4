"""Moved. This name stays until nothing imports it."""

from pyrtmod.dso import access_problem as access_problem
from pyrtmod.dso import examine as examine
from pyrtmod.dso import this_processor as this_processor
