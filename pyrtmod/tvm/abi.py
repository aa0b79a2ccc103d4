"""Link a TVM library: find out what it needs from its host, and give it that."""

from __future__ import annotations

import struct
import sys

from pyrtmod import registry
from pyrtmod.arrays.staging import Policy
from pyrtmod.binary.reader import decode_name
from pyrtmod.dso.library import LibraryHandle
from pyrtmod.dso.link_plan import LinkPlan
from pyrtmod.dso.open import open_library
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem
from pyrtmod.tvm import backend_api
from pyrtmod.tvm.conventions import CONVENTIONS
from pyrtmod.tvm.module import KernelModule
from pyrtmod.tvm.symbols import BLOB_SYMBOLS, RUNTIME_NAMES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from pyrtmod.binary.library_file import LibraryFile
    from pyrtmod.dso.mappings import LibraryReference
    from pyrtmod.dso.nodes import Node
    from pyrtmod.dso.request import Request
    from pyrtmod.module import Module


_RUNTIME_PREFIXES = ("TVMFFI", "_ZN3tvm3ffi", "_ZNK3tvm3ffi")
# With these, a library may leave pointers to its code in the runtime's tables.
_REGISTERING = (
    "TVMFFIFunctionSetGlobal", "TVMFFITypeRegister", "TVMFFITypeGetOrAlloc", "TVMFFIEnvModRegister",
)  # fmt: skip
_CONTEXT, _LOOKUP = "__tvm_ffi__library_ctx", "TVMFFIEnvModLookupFromImports"
_CHECK_SIGNALS = "TVMFFIEnvCheckSignals"
_SET_ERROR = "TVMFFIErrorSetRaisedFromCStr"
_ALWAYS_THERE = {"__tvm_set_device", "runtime.TVMTensorCreateView"}  # though not in the registry
_EXPECTS_UINT1 = b', 0, 6, "uint8") == T.uint8(1) and '  # a kernel's check of a dtype's bits
_GENERATED_MARKS = (_CONTEXT, "__truncsfhf2", *BLOB_SYMBOLS.values())


class TvmAbi:
    def __init__(self, name: str, file: LibraryFile, options: Mapping[str, Any]) -> None:
        self.name = name
        self._blob = file.exports.get(BLOB_SYMBOLS[name])
        imports = [symbol.name for symbol in file.tables.imports()]
        of_runtime = [symbol for symbol in imports if symbol.startswith(_RUNTIME_PREFIXES)]
        links_runtime = any(needed in RUNTIME_NAMES for needed in file.tables.needed)
        self._uses_runtime = name == "ffi" and (links_runtime or not all(map(backend_api.is_service, of_runtime)))
        self._checks_signals = _CHECK_SIGNALS in imports
        self._has_context = _CONTEXT in file.exports
        # The runtime's own lookup knows neither this module's imports nor all of the registry.
        self._looks_up = self._has_context and _LOOKUP in imports
        if self._looks_up:
            of_runtime = [symbol for symbol in of_runtime if symbol != _LOOKUP]
        self._from_runtime = of_runtime if self._uses_runtime and not links_runtime else []
        self._from_python = [
            symbol
            for symbol in imports
            if backend_api.is_service(symbol) and not (self._uses_runtime and symbol in of_runtime)
        ]
        self._slots = backend_api.slots_among(file.exports)
        is_generated = self._slots or any(mark in file.exports for mark in _GENERATED_MARKS)
        # Hand-written C++ assumes no more than its element type's alignment.
        usual = 1 if self._uses_runtime and not is_generated else CONVENTIONS[name].alignment
        self._policy = Policy(options.get("alignment") or usual, options.get("staging", "auto"))

    def plan(self, tree: list[Node]) -> LinkPlan:
        if sys.byteorder != "little" or struct.calcsize("P") != 8:
            cause = "TVM libraries need a 64-bit little-endian Python"
            return LinkPlan(tree, problems=[Problem("unsupported", cause)])
        supplied = self._from_python + self._from_runtime if system.supplies_symbols else []
        # Without deepbind, a real TVM in the process would get this library's calls for help.
        deepbind = bool(supplied) and (self._looks_up or not self._uses_runtime)
        if not self._uses_runtime:
            return LinkPlan(tree, services=supplied, deepbind=deepbind, unread=self._blob)
        from pyrtmod.tvm.ffi.bridge import foreseen_clashes
        from pyrtmod.tvm.ffi.runtime import PROVIDER

        runtime = next((n.path for n in tree if n.name in RUNTIME_NAMES), None) or PROVIDER.find()
        return LinkPlan(
            tree,
            services=supplied,
            deepbind=deepbind,
            unread=self._blob,
            preloads={PROVIDER: runtime},
            keep_loaded=any(name.startswith(_REGISTERING) for name in _new_imports(tree)),
            problems=foreseen_clashes(tree),
        )

    def link(self, plan: LinkPlan, request: Request) -> LibraryReference:
        own = {name: backend_api.address_of(name) for name in plan.services if name in self._from_python}
        if self._uses_runtime:
            from pyrtmod.tvm.ffi.bridge import connect
            from pyrtmod.tvm.ffi.hooks import InterruptibleScope
            from pyrtmod.tvm.ffi.objects import ObjectHost
            from pyrtmod.tvm.ffi.runtime import loaded_runtime

            theirs = {name: at for name in plan.services if (at := loaded_runtime().address(name))}
            bridge = connect()
            reference = bridge.open(plan, request.replace(services=theirs | own))
            if self._has_context and (slot := reference.find_symbol(_CONTEXT)):
                bridge.fill_context(slot)
            if self._checks_signals or _CHECK_SIGNALS in _new_imports(plan.tree):
                ObjectHost.scope_type = InterruptibleScope  # which costs every call a little
        else:
            reference = open_library(request.replace(services=own))
        backend_api.fill_slots(reference, self._slots)
        return reference

    def modules(self, file: LibraryFile, library_handle: LibraryHandle, outline: bool = False) -> list[Module]:
        used, abi = self._from_python + self._slots, self.name
        # Only a kernel's error messages tell TVM 0.22 from 0.23. Later ones report in parts.
        if _SET_ERROR in used and _SET_ERROR + "Parts" not in used and abi == "ffi":
            file.stream.seek(0)
            if _EXPECTS_UINT1 in file.stream.read():
                abi = "early-ffi"
        calls_back = backend_api.calls_back(used)
        code = KernelModule(library_handle, file, abi, self._policy, self._uses_runtime, calls_back)
        blob = file.exports.get(BLOB_SYMBOLS[self.name])
        if blob is None:
            return [code]
        from pyrtmod.tvm.embedded import LoadContext, Payload, load_embedded

        context = LoadContext(library_handle, self._policy, outline)
        context.host = code.host
        modules = load_embedded(file.path, Payload(file.stream, *file.tables.extent(blob), context), self.name, code)
        if context.launches:
            code.attach(context.device_type, context.launches)
        return modules

    def outline(self, file: LibraryFile) -> Mapping[str, Sequence[str] | None]:
        from pyrtmod.tvm.model import ModelModule

        modules = self.modules(file, LibraryHandle(file.path, None), outline=True)
        if isinstance(modules[0], ModelModule):
            return modules[0].executor.signatures
        code = next(module for module in modules if isinstance(module, KernelModule))
        return dict.fromkeys(code.function_names())

    def obstacles(self, file: LibraryFile) -> Mapping[str, str]:
        from pyrtmod.tvm.model import ModelModule, needing

        modules = self.modules(file, LibraryHandle(file.path, None), outline=True)
        obstacles = modules[0].obstacles() if isinstance(modules[0], ModelModule) else {}
        # A library that brings the runtime may register what it calls as it loads.
        called = set() if self._uses_runtime else _called_by_kernels(file)
        if absent := {name for name in called if not any(name in module for module in modules)}:
            absent.difference_update(registry.list_global_func_names())
        if absent:  # no symbol says which kernel calls which
            obstacles["a kernel"] = needing(absent)
        return obstacles


def _called_by_kernels(file: LibraryFile) -> set[str]:
    """LLVM names a local symbol after each. Those follow the segments, unless they are stripped."""
    file.stream.seek(max((part.offset + part.size for part in file.tables.segments), default=0))
    _, *pieces = file.stream.read().split(b".tvm_func.")
    return {decode_name(piece.partition(b"\0")[0]) for piece in pieces} - _ALWAYS_THERE


def _new_imports(tree: list[Node]) -> set[str]:
    """The symbols that the library imports, and those of its dependencies that are not loaded yet."""
    newcomers = (node for node in tree if node.parent is None or node.is_new())
    return {symbol.name for node in newcomers for symbol in node.tables.imports()}
