"""The builtins that every Relax model needs, as the registry hands them out and as models call them."""

from pyrtmod.tvm.builtins import control, tensors
from pyrtmod.tvm.builtins.table import for_users

_ON_TENSORS = tensors.CHECKS | tensors.TABLE

TABLE = control.TABLE | {name: for_users(name, function) for name, function in _ON_TENSORS.items()}
DIRECT = control.TABLE | _ON_TENSORS  # without the conversions that only a user's arguments need
