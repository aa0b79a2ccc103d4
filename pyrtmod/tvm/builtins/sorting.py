"""The sorting functions that kernels call by name."""

from pyrtmod.tvm.builtins.table import Table

TABLE = Table()
