"""Work out what a TVM library needs from its host, and give it that as it opens."""

from __future__ import annotations

import struct
import sys

from pyrtmod.dso.dependencies import ALREADY_LOADED
from pyrtmod.dso.host_symbols import is_supported
from pyrtmod.errors import Problem, cannot_load
from pyrtmod.tvm import services
from pyrtmod.tvm.codec import Host
from pyrtmod.tvm.conventions import CONVENTIONS
from pyrtmod.tvm.detect import BLOB_SYMBOLS, RUNTIME_NAMES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

    from pyrtmod.binary.records import Tables
    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.images import Mapping
    from pyrtmod.dso.library import DSOLibrary
    from pyrtmod.module import Module
    from pyrtmod.tvm.runtime import Runtime

_RUNTIME_PREFIXES = ("TVMFFI", "_ZN3tvm3ffi", "_ZNK3tvm3ffi")
_REGISTERING = (
    "TVMFFIFunctionSetGlobal",
    "TVMFFITypeRegister",
    "TVMFFITypeGetOrAlloc",
    "TVMFFIEnvModRegister",
)
_GENERATED_MARKS = ("__tvm_ffi__library_ctx", "__truncsfhf2", *BLOB_SYMBOLS.values())


class Needs:
    """What a library asks for, read from its symbols."""

    def __init__(self, abi: str, tables: Tables, exports: Collection[str]) -> None:
        self.abi = abi
        imports = [symbol.name for symbol in tables.imports()]
        of_runtime = [name for name in imports if name.startswith(_RUNTIME_PREFIXES)]
        links_runtime = any(name in RUNTIME_NAMES for name in tables.needed)
        self.runtime = abi == "ffi" and (
            links_runtime or not all(map(services.is_service, of_runtime))
        )
        self.from_runtime = of_runtime if self.runtime and not links_runtime else []
        self.symbols = [
            name
            for name in imports
            if services.is_service(name) and not (self.runtime and name in of_runtime)
        ]
        self.slots = services.slots_among(exports)
        self.is_generated = bool(self.slots) or any(name in exports for name in _GENERATED_MARKS)


class Linker:
    """Prepares one library's host, and then opens it."""

    def __init__(
        self,
        path: str,
        needs: Needs,
        tree: list[Node],
        alignment: int | None,
        staging: str,
        imports: Sequence[Module],
    ) -> None:
        if sys.byteorder != "little" or struct.calcsize("P") != 8:
            raise cannot_load(
                path, Problem("unsupported", "TVM libraries need a 64-bit little-endian Python")
            )
        self._needs = needs
        self._runtime: Runtime | None = None
        convention = CONVENTIONS[needs.abi]
        self.host: Host
        if needs.runtime:
            from pyrtmod.tvm.objects import RuntimeHost

            self._runtime = require_runtime(path, tree)
            # Hand-written C++ assumes no more than its element type's alignment.
            usual = convention.alignment if needs.is_generated else 1
            self.host = RuntimeHost(self._runtime, alignment or usual, staging, imports)
        else:
            calls_back = services.calls_back(needs.symbols + needs.slots)
            self.host = Host(
                convention, alignment or convention.alignment, staging, imports, calls_back
            )

    def open(self, library: DSOLibrary, tree: list[Node]) -> Mapping:
        needs, request, runtime = self._needs, library._request, self._runtime
        supplied = {name: services.address_of(name) for name in needs.symbols}
        if runtime is not None:
            supplied |= {name: at for name in needs.from_runtime if (at := runtime.address(name))}
        if supplied and is_supported():
            request.services = supplied
            # Otherwise a real TVM in the process would get this library's calls for help.
            request.deepbind = request.deepbind or runtime is None
        if runtime is None:
            mapping = library._open()
        else:
            from pyrtmod.tvm.bridge import connect

            bridge = connect(runtime)
            if _registers(tree):
                request.keep_loaded = True
                with bridge.withdrawn():
                    mapping = library._open()
            else:
                mapping = library._open()
        services.fill_slots(mapping, needs.slots)
        return mapping


def require_runtime(library: str, tree: list[Node]) -> Runtime:
    from pyrtmod.tvm.runtime import attach, find_runtime, missing_runtime

    path = find_runtime(tree)
    if path is None:
        raise cannot_load(library, missing_runtime())
    return attach(path)


def _registers(tree: list[Node]) -> bool:
    """Whether loading these may leave pointers to their code in the runtime's tables."""
    return any(
        symbol.name.startswith(_REGISTERING)
        for node in tree
        if node.binary and node.found_by != ALREADY_LOADED
        for symbol in node.binary.tables.imports()
    )
