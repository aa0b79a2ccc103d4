"""Builtins that hand a model its weights."""

from pyrtmod.tvm.builtins.table import Table

TABLE = Table()
