"""The tree of modules that a library embeds, each made by the registry's loader for its kind."""

from __future__ import annotations

import graphlib
import itertools

from pyrtmod import registry
from pyrtmod.arrays.dtypes import CPU
from pyrtmod.arrays.staging import Policy
from pyrtmod.errors import LoadError, Problem, cannot_load, refusal
from pyrtmod.module import Module, imports_of
from pyrtmod.tvm.serialization import RECOMPILE, Reader, Window

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.dso.library import LibraryHandle
    from pyrtmod.tvm.host import Host
    from pyrtmod.tvm.serialization import Stream

MAX_MODULES = 1 << 16
LOADER_PREFIX = "runtime.module.loadbinary_"
_DEVICE_KINDS = ("cuda", "vulkan", "metal", "rocm", "hip", "webgpu", "hexagon")
_OLDER_KINDS = {
    "relax.Executable": "a Relax model from an older TVM",
    "VMExecutable": "a model for an older TVM's Relay VM",
    "AotExecutorFactory": "a model for an older TVM's AOT executor",
    "metadata_module": "a model for an older TVM's AOT executor",
    "metadata": "a model from an older TVM",
}


class LoadContext:
    """The library that embedded data belongs to. With `outline`, readers skip tensors' data."""

    def __init__(
        self, library_handle: LibraryHandle | None = None, policy: Policy | None = None, outline: bool = False
    ) -> None:
        self.library_handle = library_handle
        self.policy = policy or Policy()
        self.outline = outline
        self.abi = "ffi"
        self.host: Host | None = None  # of the library's own kernels
        self.device_type = CPU  # until a loader finds code for another, and adds its launches
        self.launches: dict[str, Any] = {}


class Payload(Window):
    """Part of a library's embedded data, which is what a `loadbinary_` loader is given."""

    def __init__(self, stream: Stream, start: int, size: int, context: LoadContext | None = None) -> None:
        super().__init__(stream, start, size)
        self.context: LoadContext = context or context_of(stream)


def context_of(stream: Stream) -> LoadContext:
    """Users may give a loader any stream, which then belongs to no library."""
    return stream.context if isinstance(stream, Payload) else LoadContext()


def load_embedded(path: str, blob: Payload, abi: str, code: Module) -> list[Module]:
    """The modules in `blob`, the root first. `code` stands for the library's own functions."""
    context = blob.context
    context.abi = abi
    try:
        reader = Reader(blob, "its embedded data")
        size = reader.count("the embedded data", 1, limit=1 << 62)
        reader = Reader(Payload(blob, 8, size), reader.what)
        modules = (_read_ffi if abi == "ffi" else _read_packed)(reader, code)
    except LoadError as error:
        problems = error.problems or [Problem("corrupt", str(error))]
        raise cannot_load(path, *problems) from error.__cause__
    return modules if any(module is code for module in modules) else [*modules, code]


def _read_ffi(reader: Reader, code: Module) -> list[Module]:
    """The tree comes first, and each payload has a length."""
    starts, children = reader.integers("the import tree"), reader.integers("the import tree")
    tree = _import_tree(reader, len(starts) - 1, starts, children)
    modules = []
    for _ in starts[1:]:
        key = reader.text("a module's kind")
        if key == "_lib":
            modules.append(code)
            continue
        size = reader.count(f"the {key} module", 1, limit=1 << 62)
        start = reader.stream.tell()
        modules.append(_load(key, Payload(reader.stream, start, size)))
        reader.stream.seek(start + size)
    return _link(reader, modules, tree)


def _read_packed(reader: Reader, code: Module) -> list[Module]:
    """The tree is an entry, and only a payload's own loader knows where it ends."""
    modules, tree = [], None
    for _ in range(reader.count("the module list", limit=MAX_MODULES)):
        key = reader.text("a module's kind")
        if key == "_import_tree":
            tree = reader.integers("the import tree"), reader.integers("the import tree")
        else:
            modules.append(code if key == "_lib" else _load(key, reader.stream))
    if tree is None:  # the library is the root, and imports the rest
        others = [module for module in modules if module is not code]
        modules = [code, *others]
        tree = (0, *[len(others)] * len(modules)), tuple(range(1, len(modules)))
    return _link(reader, modules, _import_tree(reader, len(modules), *tree))


def _import_tree(
    reader: Reader, count: int, starts: tuple[int, ...], children: tuple[int, ...]
) -> list[tuple[int, ...]]:
    """For each module, the positions of those that it imports."""
    if not 0 < count <= MAX_MODULES or len(starts) != count + 1:
        raise reader.fail(f"its import tree has {len(starts) - 1} rows for {count} modules")
    is_ordered = all(a <= b for a, b in itertools.pairwise((0, *starts, len(children))))
    if not is_ordered or not all(0 <= child < count for child in children):
        raise reader.fail("its import tree has an index out of range")
    tree = [children[start:end] for start, end in itertools.pairwise(starts)]
    try:
        graphlib.TopologicalSorter(dict(enumerate(tree))).prepare()
    except graphlib.CycleError:
        raise reader.fail("its import tree has a cycle") from None
    return tree


def _link(reader: Reader, modules: list[Module], tree: list[tuple[int, ...]]) -> list[Module]:
    if len(set(map(id, modules))) < len(modules):
        raise reader.fail("it lists one module twice")
    for module, children in zip(modules, tree, strict=True):
        imports_of(module).extend(modules[child] for child in children)
    return modules


def _load(key: str, payload: Payload) -> Module:
    name = LOADER_PREFIX + key[:200]
    loader = registry.get_global_func(name, allow_missing=True)
    if loader is None:
        known = registry.names_under(LOADER_PREFIX)
        remedy = "register one, or install a plugin that does"
        if key in _DEVICE_KINDS:
            remedy = "this is device code that pyrtmod cannot run; compile for an llvm or opencl target"
        elif key in _OLDER_KINDS:
            remedy = f"this is {_OLDER_KINDS[key]}; {RECOMPILE}"
        cause = f"it embeds a module of kind {key[:200]!r}, and there is no loader {name}"
        raise refusal("missing-loader", cause, f"available: {', '.join(known)}", remedy)
    try:
        module = loader(payload)
    except LoadError:
        raise
    except Exception as error:
        raise refusal("loader-failed", f"{name} raised {type(error).__name__}: {error}") from error
    if not isinstance(module, Module):
        raise refusal("loader-failed", f"{name} returned {type(module).__name__}, not a Module")
    return module
