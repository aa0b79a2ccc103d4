"""What a library's symbols say: its calling convention, its functions and its entry."""

from __future__ import annotations

from pyrtmod.errors import Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from pyrtmod.binary.library_file import LibraryFile

FFI_PREFIX = "__tvm_ffi_"
DOC_PREFIX = FFI_PREFIX + "_doc_"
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


def convention_of(file: LibraryFile) -> str | None:
    """Its name, or None for a library that is not TVM's."""
    tables, exports = file.tables, file.exports
    if BLOB_SYMBOLS["ffi"] in exports or any(file.is_function.starting_with(FFI_PREFIX).values()):
        return "ffi"
    if any(name in exports for name in _HYBRID_MARKS):
        cause = "it was compiled by TVM 0.21, whose calling convention no other release shares"
        remedy = "compile it again with TVM 0.25 or newer, or with 0.20 or older"
        raise cannot_load(file.path, Problem("unsupported-abi", cause, remedy))
    if any(name in RUNTIME_NAMES for name in tables.needed):
        return "ffi"
    if any(name in exports for name in _PACKED_EXPORTS):
        return "packed"
    # Generated C expects these from its host. A C program that links TVM merely uses them.
    links_tvm = any("tvm" in name.lower() for name in tables.needed)
    if not links_tvm and any(s.name.startswith(_PACKED_IMPORTS) for s in tables.imports()):
        return "packed"
    return None


def function_symbols(abi: str, file: LibraryFile) -> dict[str, str]:
    """The library's functions in that convention: their names to their symbols."""
    if abi != "packed":
        companions = DOC_PREFIX, FFI_PREFIX + "_metadata_"
        return {
            name.removeprefix(FFI_PREFIX): name
            for name in file.functions()
            if name.startswith(FFI_PREFIX) and not name.startswith(companions)
        }
    # The compiler's own helpers take other arguments.
    return {n: n for n in file.functions() if not n.startswith("__") and not n.endswith("_compute_")}


def entry_name(abi: str, file: LibraryFile, functions: Container[str]) -> str | None:
    if abi != "packed":
        return "main" if "main" in functions else None
    marker = file.exports.get("__tvm_main__")
    if marker is None:
        return None
    # LLVM libraries hold the entry's name here. Some linkers put that among the code.
    named = file.text(marker.name)
    if named in functions:
        return named
    return marker.name if marker.is_function else None
