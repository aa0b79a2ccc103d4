"""Relay's graph executor: check a model's JSON, and run it."""

from __future__ import annotations

import functools
import io
import json
import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pyrtmod.arrays.allocator import Block
from pyrtmod.arrays.dtypes import CPU, DataType
from pyrtmod.arrays.tensor import Tensor, as_tensor, copy_of, size_of, transfer, view
from pyrtmod.dso import normalize
from pyrtmod.dso.formats import choose_loader
from pyrtmod.dso.library import library_handle_of
from pyrtmod.errors import ARGUMENT_ERRORS, NotFoundError, in_context, refusal
from pyrtmod.function import Function
from pyrtmod.module import Module, find_in
from pyrtmod.tvm.embedded import LoadContext, context_of
from pyrtmod.tvm.model import ModelModule
from pyrtmod.tvm.params.checks import checked, checking, opened, shape_from
from pyrtmod.tvm.params.tvm_format import read_params_from, read_weights
from pyrtmod.tvm.params.weight_file import Weights
from pyrtmod.tvm.serialization import MAX_TEXT_BYTES, Reader

if TYPE_CHECKING:
    from pyrtmod.dso.search import Name
    from pyrtmod.tvm.serialization import Stream

MAX_STORAGE_BYTES = 64 << 30
_WHAT = "the graph JSON"


def load_factory(stream: Stream) -> GraphModule:
    """The loader for the kinds GraphExecutorFactory and GraphRuntimeFactory."""
    reader = Reader(stream, "its graph model", context_of(stream).outline)
    text, count = reader.data("the graph"), reader.integer("the weights")
    weights = read_weights(reader, reader.texts("the weight names"), count)
    return GraphModule(context_of(stream), Graph(text, weights), reader.text("the model's name"))


def load_graph_model(library: Name | Module, graph_json: Name, params: Name | None) -> Callable[..., Any]:
    """The function of a model that was exported as a library, a graph and a .params file.

    `library` is a path or a Module. `graph_json` is a path or the JSON itself. `params` is a path,
    the file's bytes, or None if the weights are to be passed as inputs.
    """
    weights = {} if params is None else _read(params, read_params)
    graph = _read(graph_json, lambda stream: read_graph(stream, weights))
    if isinstance(library, Module):
        code = library
    else:
        loader, fmt = choose_loader(name := normalize(library), "")
        code = loader(name, fmt, abi="packed")
    model = GraphModule(LoadContext(library_handle_of(code.library) if code.library else None), graph, "default")
    model.import_module(code)
    return model["default"]


def _read(source: Name, parse: Callable[[Stream], Any]) -> Any:
    content = source.encode("utf-8", "surrogateescape") if isinstance(source, str) else source
    if isinstance(content, (bytes, bytearray, memoryview)):
        start = bytes(content[:4096])
        if b"\0" in start or start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):  # not a path
            return parse(io.BytesIO(content))
    with opened(os.path.abspath(normalize(source))) as stream:
        return parse(stream)


def read_params(stream: Stream) -> Weights:
    return read_params_from(Reader(stream, "the .params data"))


def read_graph(stream: Stream, weights: Weights) -> Graph:
    reader = Reader(stream, _WHAT)
    if reader.remaining() > MAX_TEXT_BYTES:
        raise reader.fail(f"it is larger than {MAX_TEXT_BYTES} bytes")
    return Graph(reader.stream.read(), weights)


class Entry:
    """One tensor of the graph. Entries with the same `storage` share memory."""

    def __init__(self, shape: Any, dtype: Any, storage: Any) -> None:
        self.shape, self.dtype = shape_from(shape), DataType(checked(dtype, str))
        self.storage = _index(storage, 1 << 31)
        self.size = size_of(self.shape, self.dtype)


class Graph:
    """`inputs`, `outputs` and the `steps`' operands are positions in `entries`."""

    def __init__(self, text: bytes, weights: Weights) -> None:
        with checking(_WHAT):
            self._read(json.loads(text), weights)

    def _read(self, document: Any, weights: Weights) -> None:
        attributes, nodes = document["attrs"], checked(document["nodes"], list)
        columns = [checked(attributes[key][1], list) for key in ("shape", "dltype", "storage_id")]
        if len({len(column) for column in columns}) != 1:
            raise ValueError("its shapes, dtypes and storage ids differ in number")
        self.entries = [Entry(*row) for row in zip(*columns, strict=True)]
        if set(attributes.get("device_index", [0, []])[1]) - {CPU}:
            raise refusal("unsupported", "the graph places tensors on a device; only the CPU is supported")
        rows = checked(document["node_row_ptr"], list)
        starts = [_index(start, len(self.entries) + 1) for start in rows]
        if len(starts) != len(nodes) + 1 or starts != sorted(starts):
            raise ValueError("node_row_ptr does not match the nodes")

        def entry_at(reference: Any) -> int:
            node = _index(reference[0], len(nodes))
            return starts[node] + _index(reference[1], starts[node + 1] - starts[node])

        self.inputs: dict[str, int] = {}
        self.weights: dict[int, Tensor] = {}  # by storage id
        self.steps: list[tuple[str, list[int], bool]] = []
        for index, node in enumerate(nodes):
            if node["op"] == "null":
                self._add_source(checked(node["name"], str), entry_at([index, 0]), weights)
            elif node["op"] != "tvm_op":
                raise ValueError(f"node {index} has the unknown op {node['op']!r}")
            elif node["attrs"]["func_name"] != "__nop":  # its output shares its input's storage
                operands = [*map(entry_at, checked(node["inputs"], list)), *range(starts[index], starts[index + 1])]
                flatten = node["attrs"].get("flatten_data", "0") not in ("0", 0)
                self.steps.append((checked(node["attrs"]["func_name"], str), operands, flatten))
        self.outputs = [entry_at(head) for head in checked(document["heads"], list)]
        self.storage_sizes: dict[int, int] = {}
        for entry in self.entries:
            so_far = self.storage_sizes.get(entry.storage, 0)
            self.storage_sizes[entry.storage] = max(entry.size, so_far)
        if any(weight.nbytes < self.storage_sizes[key] for key, weight in self.weights.items()):
            raise ValueError("a weight shares its storage with a larger tensor")
        if sum(self.storage_sizes.values()) > MAX_STORAGE_BYTES:
            raise ValueError(f"it asks for more than {MAX_STORAGE_BYTES >> 30} GiB of storage")

    def _add_source(self, name: str, position: int, weights: Weights) -> None:
        entry, weight = self.entries[position], weights.get(name)
        if weight is None:
            if self.inputs.setdefault(name, position) != position:
                raise ValueError(f"it has two inputs named {name!r}")
        elif (weight.shape, weight.dtype) != (entry.shape, entry.dtype):
            raise ValueError(
                f"it expects the weight {name!r} as {entry.dtype}{list(entry.shape)}, but the "
                f"parameters have {weight.dtype}{list(weight.shape)}; are they from the same build?"
            )
        else:
            self.weights[entry.storage] = weight


def _index(value: Any, limit: int) -> int:
    if type(value) is not int or not 0 <= value < limit:
        raise ValueError(f"{value!r:.40} is not a valid index")
    return value


class _Workspace:
    """One caller's storage, with every kernel bound to its tensors."""

    def __init__(self, graph: Graph, kernels: dict[str, Callable[..., Any]], alignment: int) -> None:
        owners: dict[int, tuple[object, int]] = {key: (w, w.data_ptr) for key, w in graph.weights.items()}
        for key in graph.storage_sizes.keys() - owners.keys():
            block = Block(graph.storage_sizes[key], alignment, zeroed=True)
            owners[key] = block, block.address

        def tensor_at(position: int, flatten: bool = False) -> Tensor:
            entry = graph.entries[position]
            shape = (math.prod(entry.shape),) if flatten else entry.shape
            return view(*owners[entry.storage], shape, entry.dtype)

        self.inputs = [tensor_at(position) for position in graph.inputs.values()]
        self.outputs = [tensor_at(position) for position in graph.outputs]
        self.steps: list[Callable[[], Any]] = []
        for name, operands, flatten in graph.steps:
            kernel, tensors = kernels[name], [tensor_at(position, flatten) for position in operands]
            if isinstance(kernel, Function) and all(t.alignment >= alignment for t in tensors):
                self.steps.append(kernel.bind(*tensors))
            else:
                self.steps.append(functools.partial(kernel, *tensors))


class GraphModule(ModelModule):
    def __init__(self, context: LoadContext, graph: Graph, name: str) -> None:
        super().__init__(context, {name: list(graph.inputs)}, name)
        self._graph = graph

    def close(self) -> None:
        super().close()
        vars(self).pop("_graph", None)  # the weights

    def obstacle(self, name: str) -> str | None:
        absent = self.not_imported({step for step, *_ in self._graph.steps} - {"__copy"})
        return _calling(sorted(absent)) if absent else None

    def make_function(self, name: str) -> Function:
        graph, imports = self._graph, self.imported_modules
        found = {step: _copy if step == "__copy" else find_in(imports, step) for step, *_ in graph.steps}
        kernels = {step: kernel for step, kernel in found.items() if kernel is not None}
        if absent := sorted(found.keys() - kernels.keys()):
            raise NotFoundError(f"the graph {_calling(absent)}")
        policies = [kernel.policy for kernel in kernels.values() if isinstance(kernel, Function)]
        alignment = max((policy.alignment for policy in policies if policy), default=1)
        idle: list[_Workspace] = []

        def prepare(values: Sequence[Any]) -> list[Tensor]:
            pairs = zip(graph.inputs.items(), values, strict=True)
            return [_as_input(f"{name}() input {key!r}", graph.entries[at], value) for (key, at), value in pairs]

        def run(values: list[Any]) -> Any:
            inputs = prepare(values)
            try:
                workspace = idle.pop()
            except IndexError:
                workspace = _Workspace(graph, kernels, alignment)
            try:
                for given, own in zip(inputs, workspace.inputs, strict=True):
                    transfer(given, own.data_ptr, gather=True)
                for step in workspace.steps:
                    step()
                outputs = tuple(map(copy_of, workspace.outputs))
            finally:
                idle.append(workspace)
            return outputs[0] if len(outputs) == 1 else outputs

        return self.function_of(name, run, prepare)


def _calling(absent: Sequence[str]) -> str:
    return f"calls {', '.join(absent)}, which the library lacks; are they from the same build?"


def _as_input(label: str, entry: Entry, value: Any) -> Tensor:
    try:
        tensor = as_tensor(value)
        if tensor is None:
            raise TypeError(f"expected a {entry.dtype} array of shape {entry.shape}, not {type(value).__name__}")
        if tensor.dtype != entry.dtype:
            raise TypeError(f"expected dtype {entry.dtype}, not {tensor.dtype}")
        if tensor.shape != entry.shape:
            raise ValueError(f"expected shape {entry.shape}, not {tensor.shape}")
    except ARGUMENT_ERRORS as error:
        raise in_context(error, label) from None
    return tensor


def _copy(source: Tensor, destination: Tensor) -> None:
    if source.nbytes != destination.nbytes:
        raise ValueError(f"the graph copies {source!r} into {destination!r}")
    transfer(source, destination.data_ptr, gather=True)


LOADERS = {f"runtime.module.loadbinary_Graph{name}Factory": load_factory for name in ("Executor", "Runtime")}
