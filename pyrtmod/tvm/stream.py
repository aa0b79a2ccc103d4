"""Read TVM's serialized forms, up to the tree of modules that a library embeds.

Each length is checked against the bytes that remain.
"""

from __future__ import annotations

import graphlib
import io
import itertools
import math
import struct

from pyrtmod import registry
from pyrtmod.arrays.dlpack import MAX_DIMENSIONS
from pyrtmod.arrays.dtypes import CPU, dtype_of_numbers
from pyrtmod.arrays.memory import bytes_at
from pyrtmod.arrays.staging import Policy
from pyrtmod.arrays.tensor import allocate, size_of, view
from pyrtmod.binary import Layout, decode_name
from pyrtmod.errors import LoadError, Problem, cannot_load, refusal
from pyrtmod.module import Module, imports_of
from pyrtmod.tvm.abi import KernelModule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import SimpleNamespace
    from typing import IO, Any

    from pyrtmod.arrays.dtypes import DataType
    from pyrtmod.arrays.tensor import Tensor
    from pyrtmod.dso.library import LibraryHandle

    Stream = IO[bytes] | io.RawIOBase

MAX_ITEMS = 1 << 24
MAX_TEXT_BYTES = 256 << 20
RECOMPILE = "recompile it with TVM 0.25 or newer"
PARAMS_MAGIC = 0xF7E58D4F05049CB7
_PIECE = 1 << 20
_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_TENSOR_HEADER = Layout("<", "magic:Q reserved:Q device:i index:i rank:i")


def malformed(what: str, detail: str) -> LoadError:
    return refusal("corrupt", f"{what} is corrupt: {detail}")


class LoadContext:
    """The library that embedded data belongs to. With `outline`, readers skip tensors' data."""

    def __init__(
        self, library_handle: LibraryHandle | None = None, policy: Policy | None = None, outline: bool = False
    ) -> None:
        self.library_handle = library_handle
        self.policy = policy or Policy()
        self.outline = outline
        self.abi = "ffi"
        self.device_type = CPU  # until a loader finds code for another, and adds its launches
        self.launches: dict[str, Any] = {}


def home_of(stream: Stream) -> LoadContext:
    return stream.context if isinstance(stream, Window) else LoadContext()


class Window(io.RawIOBase):
    """A read-only stream over part of another, whose context it shares unless given one."""

    def __init__(self, stream: Stream, start: int, size: int, context: LoadContext | None = None) -> None:
        self._stream: Any = stream
        self._start, self._size, self._position = start, size, 0
        self.context: LoadContext = context or home_of(stream)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._size - self._position)
        buffer = bytearray(left if size is None or size < 0 else min(size, left))
        del buffer[self.readinto(buffer) :]
        return bytes(buffer)

    def readinto(self, buffer: Any) -> int:
        self._stream.seek(self._start + min(self._position, self._size))
        target = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        count: int = self._stream.readinto(target)
        self._position += count
        return count


class Reader:
    """`what` names the data in errors. The stream is left just past what was read."""

    def __init__(self, stream: Stream, what: str) -> None:
        self.stream: Any = stream
        self.what = what
        start = stream.tell()
        self._end = stream.seek(0, 2)
        stream.seek(start)

    def fail(self, detail: str) -> LoadError:
        return malformed(self.what, detail)

    def remaining(self) -> int:
        return self._end - int(self.stream.tell())

    def require(self, size: int, item: str) -> None:
        if size > self.remaining():
            raise self.fail(f"{item} takes {size} bytes, and only {self.remaining()} remain")

    def unpack(self, layout: str, item: str) -> tuple[Any, ...]:
        size = struct.calcsize(layout)
        data = self.stream.read(size)
        if len(data) < size:
            raise self.fail(f"it ends in the middle of {item}")
        return struct.unpack(layout, data)

    def record(self, layout: Layout, item: str) -> SimpleNamespace:
        return layout.unpack(*self.unpack(f"{layout.size}s", item))

    def integer(self, item: str) -> int:
        return int(self.unpack("<Q", item)[0])

    def count(self, item: str, least_size: int = 8, limit: int = MAX_ITEMS) -> int:
        """A length prefix, for elements that take at least `least_size` bytes each."""
        count = self.integer(item)
        self.require(count * least_size, item)
        if count > limit:
            raise self.fail(f"{item} has {count} elements, and the limit is {limit}")
        return count

    def integers(self, item: str) -> tuple[int, ...]:
        return self.unpack(f"<{self.count(item)}q", item)

    def data(self, item: str) -> bytes:
        content: bytes = self.unpack(f"{self.count(item, 1, MAX_TEXT_BYTES)}s", item)[0]
        return content

    def text(self, item: str) -> str:
        return decode_name(self.data(item))

    def texts(self, item: str) -> list[str]:
        return [self.text(item) for _ in range(self.count(item))]

    def dtype(self) -> DataType:
        try:
            return dtype_of_numbers(*self.unpack("<BBH", "a dtype"))
        except ValueError as error:
            raise self.fail(str(error)) from None

    def tensor_header(self) -> tuple[tuple[int, ...], DataType, int]:
        """The shape and dtype of a stored tensor, and the bytes that its data, next, takes."""
        header = self.record(_TENSOR_HEADER, "a tensor")
        if header.magic != _TENSOR_MAGIC or not 0 <= header.rank <= MAX_DIMENSIONS:
            raise self.fail("a tensor's header is wrong")
        dtype = self.dtype()
        shape, size = self.unpack(f"<{header.rank}q", "a shape"), self.integer("a tensor")
        try:
            expected = size_of(shape, dtype)
        except ValueError as error:
            raise self.fail(str(error)) from None
        # TVM stores packed elements, such as int4, with filler up to a whole byte for each.
        if size not in (expected, math.prod(shape) * dtype.itemsize):
            raise self.fail(f"a {dtype} tensor of shape {shape} claims {size} bytes")
        self.require(size, "a tensor")
        return shape, dtype, size

    def tensor(self) -> Tensor:
        """A stored tensor, read straight into aligned memory."""
        shape, dtype, size = self.tensor_header()
        if home_of(self.stream).outline:
            self.stream.seek(size, 1)
            return view(None, 0, shape, dtype)
        try:
            tensor = read_into(allocate(shape, dtype), self.stream)
        except EOFError as error:
            raise self.fail(str(error)) from None
        self.stream.seek(size - tensor.nbytes, 1)
        return tensor


def read_into(tensor: Tensor, stream: Any) -> Tensor:
    """Fill `tensor`. A stream that decompresses holds only one piece at a time."""
    target = bytes_at(tensor.data_ptr, tensor.nbytes)
    while target:
        count = stream.readinto(target[:_PIECE])
        if not count:
            raise EOFError("it ends in the middle of a tensor")
        target = target[count:]
    return tensor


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


def load_embedded(path: str, blob: Window, abi: str, code: Module) -> list[Module]:
    """The modules in `blob`, the root first. `code` stands for the library's own functions."""
    context = blob.context
    context.abi = abi
    try:
        reader = Reader(blob, "its embedded data")
        size = reader.count("the embedded data", 1, limit=1 << 62)
        reader = Reader(Window(blob, 8, size), reader.what)
        modules = (_read_ffi if abi == "ffi" else _read_packed)(reader, code)
    except LoadError as error:
        problems = error.problems or [Problem("corrupt", str(error))]
        raise cannot_load(path, *problems) from error.__cause__
    if context.launches and isinstance(code, KernelModule):
        code.attach(context.device_type, context.launches)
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
        modules.append(_load(key, Window(reader.stream, start, size)))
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


def _load(key: str, payload: Window) -> Module:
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
