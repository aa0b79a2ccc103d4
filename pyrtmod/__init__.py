"""Load C libraries, native plugins and TVM-compiled models with nothing but ctypes."""

from __future__ import annotations

from pyrtmod import registry as _registry
from pyrtmod.errors import (
    CallError,
    ClosedError,
    LoadError,
    NotFoundError,
    Problem,
    PyrtmodError,
    UnresolvedSymbolWarning,
    WorkerCrashedError,
)
from pyrtmod.registry import (
    get_global_func,
    list_global_func_names,
    register_func,
    remove_global_func,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.arrays.dtypes import DataType, Device
    from pyrtmod.arrays.exchange import from_dlpack, tensor
    from pyrtmod.arrays.tensor import Tensor, empty
    from pyrtmod.dso.flags import dlopen_flags, reset_dlopen_flags, set_dlopen_flags
    from pyrtmod.dso.library import DSOLibrary
    from pyrtmod.dso.search import find_library
    from pyrtmod.function import Function
    from pyrtmod.graph_files import load_graph_model
    from pyrtmod.inspection import inspect_library
    from pyrtmod.loading import load_module
    from pyrtmod.module import Module
    from pyrtmod.plugins import Plugin, discover_plugins, load_plugins
    from pyrtmod.resources.handles import Handle, release_all
    from pyrtmod.resources.manager import ResourceManager, default_resources

__version__ = "0.1.0"
__all__ = [
    "DSOLibrary", "find_library", "dlopen_flags", "set_dlopen_flags", "reset_dlopen_flags",
    "register_func", "get_global_func", "list_global_func_names", "remove_global_func",
    "Module", "Function", "load_module", "load_graph_model", "inspect_library", "Problem",
    "Tensor", "DataType", "Device", "empty", "tensor", "from_dlpack",
    "Plugin", "discover_plugins", "load_plugins",
    "Handle", "release_all", "ResourceManager", "default_resources",
    "PyrtmodError", "LoadError", "NotFoundError", "ClosedError", "CallError", "WorkerCrashedError",
    "UnresolvedSymbolWarning",
]  # fmt: skip

_ON_FIRST_USE = {
    "arrays.dtypes": ("DataType", "Device"),
    "arrays.exchange": ("from_dlpack", "tensor"),
    "arrays.tensor": ("Tensor", "empty"),
    "dso.flags": ("dlopen_flags", "reset_dlopen_flags", "set_dlopen_flags"),
    "dso.library": ("DSOLibrary",),
    "dso.search": ("find_library",),
    "function": ("Function",),
    "graph_files": ("load_graph_model",),
    "inspection": ("inspect_library",),
    "loading": ("load_module",),
    "module": ("Module",),
    "plugins": ("Plugin", "discover_plugins", "load_plugins"),
    "resources.handles": ("Handle", "release_all"),
    "resources.manager": ("ResourceManager", "default_resources"),
}
_VM_BUILTINS = (
    "alloc_shape_heap", "alloc_storage", "alloc_tensor", "call_py_func", "call_tir_dyn",
    "check_func_info", "check_prim_value_info", "check_shape_info", "check_string_info",
    "check_tensor_info", "check_tuple_info", "copy", "ensure_zero_offset", "invoke_closure",
    "invoke_debug_func", "make_closure", "make_prim_value", "make_shape", "make_tuple",
    "match_prim_value", "match_shape", "null_value", "read_if_cond", "reshape", "shape_of",
    "shape_to_tensor", "tensor_to_shape", "to_device", "tuple_getitem", "tuple_reset_item",
)  # fmt: skip
_OWN_ENTRIES = {
    "runtime.module.loadfile_so": "so_loader:loadfile_so",
    "runtime.module.loadbinary_relax.VMExecutable": "tvm.models.vm:load_executable",
    "runtime.module.loadbinary_GraphExecutorFactory": "tvm.models.graph_executor:load_factory",
    "runtime.module.loadbinary_GraphRuntimeFactory": "tvm.models.graph_executor:load_factory",
    "runtime.resource.get_serialized": "resources.manager:get_serialized",
    **{f"vm.builtin.{name}": f"tvm.models.builtins:{name}" for name in _VM_BUILTINS},
}
_registry.register_defaults({key: f"pyrtmod.{target}" for key, target in _OWN_ENTRIES.items()})
_registry.add_resolver("pyrtmod.plugins:resolver")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # so that type checkers still catch a misspelled name

    def __getattr__(name: str) -> object:
        for module, names in _ON_FIRST_USE.items():
            if name in names:
                value = globals()[name] = getattr(
                    __import__(f"pyrtmod.{module}", fromlist=[name]), name
                )
                return value
        raise AttributeError(f"module 'pyrtmod' has no attribute {name!r}")
