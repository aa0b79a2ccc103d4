"""What the generic parts need to know of the specific ones: their names, and where to find them.

Each is given as "module:attribute" and imported on first use, so a part that nobody uses costs nothing.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# For each calling convention, in the order of detection: its title and its `detect`.
ABIS = {
    "ffi": ("tvm-ffi", "pyrtmod.tvm.detect:detect"),
    "packed": ("classic TVM", "pyrtmod.tvm.detect:detect"),
    "c": ("plain C", "pyrtmod.cabi.library_module:PlainC"),
}

# For a dependency's name, who supplies it when the system cannot.
PROVIDERS = dict.fromkeys(("libtvm_ffi.so", "tvm_ffi.dll"), "pyrtmod.tvm.ffi.runtime:PROVIDER")

# For each kind of device but the CPU, what gives the `Driver` of a device's number.
DRIVERS = {"opencl": "pyrtmod.devices.opencl.driver:driver_of"}

# The registry's defaults: a prefix, and a mapping of names that begin with it to their functions.
DEFAULTS = [
    ("runtime.resource.", "pyrtmod.resources.manager:FUNCTIONS"),
    ("runtime.module.loadbinary_relax.", "pyrtmod.tvm.relax.vm:LOADERS"),
    ("runtime.module.loadbinary_Graph", "pyrtmod.tvm.graph_executor:LOADERS"),
    ("runtime.module.loadbinary_opencl", "pyrtmod.tvm.device_code:LOADERS"),
    ("vm.builtin.", "pyrtmod.tvm.builtins.defaults:TABLE"),
    ("vm.builtin.", "pyrtmod.tvm.builtins.language.defaults:TABLE"),
    ("vm.builtin.", "pyrtmod.tvm.builtins.weights:TABLE"),
    ("tvm.contrib.cblas.", "pyrtmod.tvm.builtins.blas:TABLE"),
    ("tvm.contrib.random.", "pyrtmod.tvm.builtins.random:TABLE"),
    ("tvm.contrib.sort.", "pyrtmod.tvm.builtins.sorting:TABLE"),
    ("relax.run.", "pyrtmod.tvm.builtins.operators:TABLE"),
]

# What the registry starts with: its one entry, and its one resolver.
SO_LOADER = "pyrtmod.so_loader:loadfile_so"
ENTRY_POINTS = "pyrtmod.plugins:resolver"


def imported(entry: object) -> Any:
    """What a "module:attribute" stands for. Any other value stands for itself."""
    if not isinstance(entry, str):
        return entry
    module, _, attribute = entry.partition(":")
    return getattr(__import__(module, fromlist=[attribute]), attribute)
