"""The functions that models call by name. Each file has a table of its own."""

from pyrtmod.tvm.builtins.defaults import DIRECT, TABLE

__all__ = ["DIRECT", "TABLE"]
