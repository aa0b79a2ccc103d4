"""Load C libraries, native plugins and TVM-compiled models with nothing but ctypes."""

from __future__ import annotations

from pyrtmod.catalog import imported as _imported
from pyrtmod.errors import (
    CallError,
    ClosedError,
    LoadError,
    NativeExitError,
    NotFoundError,
    Problem,
    PyrtmodError,
    UnresolvedSymbolWarning,
    WorkerCrashedError,
)
from pyrtmod.registry import get_global_func, list_global_func_names, register_func, remove_global_func

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.arrays.dtypes import DataType, Device
    from pyrtmod.arrays.tensor import Tensor, empty, from_dlpack, tensor
    from pyrtmod.cabi.ffi.callbacks import callback
    from pyrtmod.cabi.ffi.casts import view
    from pyrtmod.dso.flags import dlopen_flags, reset_dlopen_flags, set_dlopen_flags
    from pyrtmod.dso.library import DSOLibrary
    from pyrtmod.dso.search import find_library
    from pyrtmod.function import Function
    from pyrtmod.load.entry import load_module
    from pyrtmod.load.inspection import inspect_library
    from pyrtmod.module import Module
    from pyrtmod.plugins import Plugin, discover_plugins, load_plugins
    from pyrtmod.resources.handle import Handle, release_all
    from pyrtmod.resources.manager import ResourceManager, default_resources
    from pyrtmod.tvm.ffi.objects import get_object_type
    from pyrtmod.tvm.graph_executor import load_graph_model
    from pyrtmod.tvm.params.load import load_params
    from pyrtmod.tvm.params.save import save_params

__version__ = "0.3.0"
__all__ = [
    "DSOLibrary", "find_library", "dlopen_flags", "set_dlopen_flags", "reset_dlopen_flags",
    "register_func", "get_global_func", "list_global_func_names", "remove_global_func",
    "Module", "Function", "load_module", "load_graph_model", "inspect_library", "Problem",
    "callback", "view", "load_params", "save_params", "get_object_type",
    "Tensor", "DataType", "Device", "empty", "tensor", "from_dlpack",
    "Plugin", "discover_plugins", "load_plugins",
    "Handle", "release_all", "ResourceManager", "default_resources",
    "PyrtmodError", "LoadError", "NotFoundError", "ClosedError", "CallError", "WorkerCrashedError",
    "NativeExitError", "UnresolvedSymbolWarning",
]  # fmt: skip

_ON_FIRST_USE = [
    "pyrtmod.arrays.dtypes:DataType",
    "pyrtmod.arrays.dtypes:Device",
    "pyrtmod.arrays.tensor:Tensor",
    "pyrtmod.arrays.tensor:empty",
    "pyrtmod.arrays.tensor:from_dlpack",
    "pyrtmod.arrays.tensor:tensor",
    "pyrtmod.cabi.ffi.callbacks:callback",
    "pyrtmod.cabi.ffi.casts:view",
    "pyrtmod.dso.flags:dlopen_flags",
    "pyrtmod.dso.flags:reset_dlopen_flags",
    "pyrtmod.dso.flags:set_dlopen_flags",
    "pyrtmod.dso.library:DSOLibrary",
    "pyrtmod.dso.search:find_library",
    "pyrtmod.function:Function",
    "pyrtmod.load.inspection:inspect_library",
    "pyrtmod.load.entry:load_module",
    "pyrtmod.module:Module",
    "pyrtmod.plugins:Plugin",
    "pyrtmod.plugins:discover_plugins",
    "pyrtmod.plugins:load_plugins",
    "pyrtmod.resources.handle:Handle",
    "pyrtmod.resources.handle:release_all",
    "pyrtmod.resources.manager:ResourceManager",
    "pyrtmod.resources.manager:default_resources",
    "pyrtmod.tvm.graph_executor:load_graph_model",
    "pyrtmod.tvm.ffi.objects:get_object_type",
    "pyrtmod.tvm.params.load:load_params",
    "pyrtmod.tvm.params.save:save_params",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # so that type checkers still catch a misspelled name

    def __getattr__(name: str) -> object:
        for export in _ON_FIRST_USE:
            if export.endswith(f":{name}"):
                value = globals()[name] = _imported(export)
                return value
        raise AttributeError(f"module 'pyrtmod' has no attribute {name!r}")
