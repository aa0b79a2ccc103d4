"""The operators that Relax leaves to the host."""

from pyrtmod.tvm.builtins.table import Table

TABLE = Table()
