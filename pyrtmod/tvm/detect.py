"""Tell a library's calling convention from its own symbols."""

from __future__ import annotations

from pyrtmod.errors import Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from pyrtmod.binary.records import Symbol, Tables

ABIS = ("c", "packed", "ffi")
FFI_PREFIX = "__tvm_ffi_"
BLOB_SYMBOLS = {"packed": "__tvm_dev_mblob", "ffi": "__tvm_ffi__library_bin"}
RUNTIME_NAMES = ("libtvm_ffi.so", "tvm_ffi.dll")
_HYBRID_MARKS = (
    "__TVMFFIErrorSetRaisedFromCStr",
    "__TVMFFIFunctionCall",
    "__tvm_ffi_library_ctx",
    "__tvm_ffi_library_bin",
)
_PACKED_EXPORTS = (
    "__tvm_main__", "__tvm_module_ctx", "__tvm_dev_mblob", "__TVMAPISetLastError", "__TVMFuncCall",
    "__TVMBackendAllocWorkspace", "__TVMBackendParallelLaunch", "__TVMBackendGetFuncFromEnv",
)  # fmt: skip
_PACKED_IMPORTS = ("TVMBackend", "TVMFuncCall", "TVMAPISetLastError")


def detect_abi(path: str, tables: Tables, exports: Mapping[str, Symbol]) -> str:
    if BLOB_SYMBOLS["ffi"] in exports or any(
        name.startswith(FFI_PREFIX) and symbol.is_function for name, symbol in exports.items()
    ):
        return "ffi"
    if any(name in exports for name in _HYBRID_MARKS):
        cause = "it was compiled by TVM 0.21, whose calling convention no other release shares"
        remedy = "compile it again with TVM 0.25 or newer, or with 0.20 or older"
        raise cannot_load(path, Problem("unsupported-abi", cause, remedy))
    if any(name in RUNTIME_NAMES for name in tables.needed):
        return "ffi"
    if any(name in exports for name in _PACKED_EXPORTS):
        return "packed"
    # Generated C expects these from its host. A C program that links TVM merely uses them.
    links_tvm = any("tvm" in name.lower() for name in tables.needed)
    if not links_tvm and any(s.name.startswith(_PACKED_IMPORTS) for s in tables.imports()):
        return "packed"
    return "c"


def function_symbols(abi: str, exports: Mapping[str, Symbol]) -> dict[str, str]:
    """The library's functions in that convention: their names to their symbols."""
    functions = [name for name, symbol in exports.items() if symbol.is_function]
    if abi == "ffi":
        companions = FFI_PREFIX + "_doc_", FFI_PREFIX + "_metadata_"
        return {
            name.removeprefix(FFI_PREFIX): name
            for name in functions
            if name.startswith(FFI_PREFIX) and not name.startswith(companions)
        }
    if abi == "packed":  # the compiler's own helpers take other arguments
        functions = [n for n in functions if not n.startswith("__") and not n.endswith("_compute_")]
    return {name: name for name in functions if name not in ("_init", "_fini")}
