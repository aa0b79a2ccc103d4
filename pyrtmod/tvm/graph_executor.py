"""Relay's graph executor: the ways to load such a model, and running it."""

from __future__ import annotations

import functools
import io
import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pyrtmod.arrays.allocator import Block
from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.tensor import Tensor, as_tensor, copy_of, transfer, view
from pyrtmod.dso.formats import load_file
from pyrtmod.dso.library import library_handle_of
from pyrtmod.dso.paths import normalize
from pyrtmod.errors import ARGUMENT_ERRORS, NotFoundError, in_context
from pyrtmod.function import Function
from pyrtmod.module import Module, find_in
from pyrtmod.tvm.embedded import LoadContext, context_of
from pyrtmod.tvm.graph import Entry, Graph, read_graph
from pyrtmod.tvm.kernel import ModelScope
from pyrtmod.tvm.model import Executor, ModelModule, timed_kernel
from pyrtmod.tvm.params.checks import opened
from pyrtmod.tvm.params.tvm_format import read_params_from, read_weights
from pyrtmod.tvm.params.weight_file import Weights
from pyrtmod.tvm.profile import untimed
from pyrtmod.tvm.serialization import Reader
from pyrtmod.tvm.signature import Annotation, ModelSignature
from pyrtmod.tvm.values import is_number, scalar_tensor

if TYPE_CHECKING:
    from pyrtmod.dso.paths import Name
    from pyrtmod.tvm.serialization import Stream


def load_factory(stream: Stream) -> ModelModule:
    """The loader for the kinds GraphExecutorFactory and GraphRuntimeFactory."""
    reader = Reader(stream, "its graph model", context_of(stream).outline)
    text, count = reader.data("the graph"), reader.integer("the weights")
    weights = read_weights(reader, reader.texts("the weight names"), count)
    return _module_of(context_of(stream), Graph(text, weights), reader.text("the model's name"))


def load_graph_model(library: Name | Module, graph_json: Name, params: Name | None) -> Callable[..., Any]:
    """The function of a Relay model that was exported as a library, a graph and a .params file.

    `library` is a path or a Module. `graph_json` is a path or the JSON itself. `params` is a path, the file's
    bytes, or None if the weights are to be passed as inputs.

    Raises LoadError for a file that is missing or damaged, and NotFoundError if the library lacks one of the
    graph's kernels.
    """
    weights = {} if params is None else _read(params, read_params)
    graph = _read(graph_json, lambda stream: read_graph(stream, weights))
    code = library if isinstance(library, Module) else load_file(normalize(library), "", abi="packed")
    model = _module_of(LoadContext(library_handle_of(code.library) if code.library else None), graph, "default")
    model.import_module(code)
    return model["default"]


def _module_of(context: LoadContext, graph: Graph, name: str) -> ModelModule:
    return ModelModule(GraphExecutor(context, graph, name), name)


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


class _Linked:
    """A graph with its kernels, and the workspaces that no run is using."""

    def __init__(self, graph: Graph, imports: Sequence[Module], is_timed: bool) -> None:
        found = {step: _copy if step == "__copy" else find_in(imports, step) for step, *_ in graph.steps}
        kernels = {step: kernel for step, kernel in found.items() if kernel is not None}
        if absent := sorted(found.keys() - kernels.keys()):
            raise NotFoundError(f"the graph {_calling(absent)}")
        policies = [kernel.policy for kernel in kernels.values() if isinstance(kernel, Function)]
        self._alignment = max((policy.alignment for policy in policies if policy), default=1)
        self._kernels = {step: timed_kernel(step, f, HOST) for step, f in kernels.items()} if is_timed else kernels
        self._graph = graph
        self._idle: list[_Workspace] = []

    def run(self, inputs: Sequence[Tensor]) -> Any:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = untimed(_Workspace, self._graph, self._kernels, self._alignment)
        try:
            for given, own in zip(inputs, workspace.inputs, strict=True):
                transfer(given, own.data_ptr, gather=True)
            for step in workspace.steps:
                step()
            outputs = tuple(map(copy_of, workspace.outputs))
        finally:
            self._idle.append(workspace)
        return outputs[0] if len(outputs) == 1 else outputs


class GraphExecutor(Executor):
    """Its model has one function, `name`."""

    def __init__(self, context: LoadContext, graph: Graph, name: str) -> None:
        self._inputs = {key: graph.entries[position] for key, position in graph.inputs.items()}
        results = [_annotation(graph.entries[position]) for position in graph.outputs]
        result = results[0] if len(results) == 1 else Annotation(f"R.Tuple({', '.join(map(str, results))})")
        annotations = dict(enumerate(map(_annotation, self._inputs.values())))
        super().__init__(context, {name: ModelSignature(graph.inputs, annotations, result)})
        self._loaded: tuple[Graph, dict[bool, _Linked]] | None = graph, {}

    def link(self, name: str) -> None:
        self._linked(False)

    def obstacle(self, name: str) -> str | None:
        graph, _ = self._require_loaded()
        absent = self.not_imported({step for step, *_ in graph.steps} - {"__copy"})
        return _calling(sorted(absent)) if absent else None

    def run(self, name: str, inputs: Sequence[Any], is_timed: bool = False) -> Any:
        with ModelScope(self.context.library_handle):
            return untimed(self._linked, is_timed).run(self.bind(name, inputs))

    def bind(self, name: str, inputs: Sequence[Any]) -> list[Tensor]:
        pairs = zip(self._inputs.items(), inputs, strict=True)
        return [_as_input(f"{name}() input {key!r}", entry, value) for (key, entry), value in pairs]

    def close(self) -> None:
        self._loaded = None

    def _require_loaded(self) -> tuple[Graph, dict[bool, _Linked]]:
        loaded = self._loaded
        if loaded is None:
            raise self.closed_error()
        return loaded

    def _linked(self, is_timed: bool) -> _Linked:
        graph, linked = self._require_loaded()
        return linked.get(is_timed) or linked.setdefault(is_timed, _Linked(graph, self.imports, is_timed))


def _annotation(entry: Entry) -> Annotation:
    return Annotation(f'R.Tensor({entry.shape}, dtype="{entry.dtype}")')


def _calling(absent: Sequence[str]) -> str:
    return f"calls {', '.join(absent)}, which the library lacks; are they from the same build?"


def _as_input(label: str, entry: Entry, value: Any) -> Tensor:
    try:
        tensor = scalar_tensor(value, entry.dtype) if not entry.shape and is_number(value) else as_tensor(value)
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
