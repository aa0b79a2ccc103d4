"""What language models ask of their runtime."""

from pyrtmod.tvm.builtins.table import Table

TABLE = Table()
