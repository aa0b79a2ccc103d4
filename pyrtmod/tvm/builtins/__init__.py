"""The functions that models call by name. Each file gives its own table."""

from pyrtmod.arrays.memory import release_idle
from pyrtmod.tvm.builtins import control, tensors
from pyrtmod.tvm.builtins.table import for_users

_ON_TENSORS = tensors.CHECKS | tensors.TABLE

# What the registry hands out, and the same without conversions, for models.
TABLE = control.TABLE | {name: for_users(name, f) for name, f in _ON_TENSORS.items()}
DIRECT = control.TABLE | _ON_TENSORS
# Users may have been registering these names themselves.
FALLBACKS = control.PYTHON_FUNCTIONS | {"vm.builtin.memory_manager.clear": release_idle}
