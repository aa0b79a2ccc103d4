"""The functions that models call by name. Each file gives its own table."""

from pyrtmod.tvm.builtins import checks, control, memory, shapes

TABLE = checks.TABLE | control.TABLE | memory.TABLE | shapes.TABLE
