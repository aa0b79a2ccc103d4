"""Run a model that Relay compiled for the graph executor."""

from __future__ import annotations

import functools
import math

from pyrtmod.arrays.exchange import as_tensor
from pyrtmod.arrays.memory import Block
from pyrtmod.arrays.tensor import copy_of, transfer, view
from pyrtmod.errors import ARGUMENT_ERRORS, NotFoundError, in_context
from pyrtmod.function import Function
from pyrtmod.module import find_in
from pyrtmod.tvm.models.graph import Graph, read_weights
from pyrtmod.tvm.models.model import ModelModule
from pyrtmod.tvm.stream import Reader, home_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.arrays.tensor import Tensor
    from pyrtmod.tvm.models.graph import Entry
    from pyrtmod.tvm.stream import Home, Stream


def load_factory(stream: Stream) -> GraphModule:
    """The loader for the kinds GraphExecutorFactory and GraphRuntimeFactory."""
    reader = Reader(stream, "its graph model")
    text, count = reader.data("the graph"), reader.integer("the weights")
    weights = read_weights(reader, reader.texts("the weight names"), count)
    return GraphModule(home_of(stream), Graph(text, weights), reader.text("the model's name"))


class _Workspace:
    """One caller's storage, with every kernel bound to its tensors."""

    def __init__(
        self, graph: Graph, kernels: dict[str, Callable[..., Any]], alignment: int
    ) -> None:
        owners: dict[int, tuple[object, int]] = {
            key: (w, w.data_ptr) for key, w in graph.weights.items()
        }
        for key in graph.storage_sizes.keys() - owners.keys():
            block = Block(graph.storage_sizes[key], alignment, zeroed=True)
            owners[key] = block, block.address

        def tensor_at(position: int, flatten: bool = False) -> Tensor:
            entry = graph.entries[position]
            return view(
                *owners[entry.storage],
                (math.prod(entry.shape),) if flatten else entry.shape,
                entry.dtype,
            )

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
    def __init__(self, home: Home, graph: Graph, name: str) -> None:
        super().__init__(home, {name: list(graph.inputs)}, name)
        self._graph = graph

    def close(self) -> None:
        super().close()
        vars(self).pop("_graph", None)  # the weights

    def obstacle(self, name: str) -> str | None:
        absent = self.not_imported({step for step, *_ in self._graph.steps} - {"__copy"})
        return _calling(sorted(absent)) if absent else None

    def make_function(self, name: str) -> Function:
        graph, imports = self._graph, self.imported_modules
        found = {
            step: _copy if step == "__copy" else find_in(imports, step) for step, *_ in graph.steps
        }
        kernels = {step: kernel for step, kernel in found.items() if kernel is not None}
        if absent := sorted(found.keys() - kernels.keys()):
            raise NotFoundError(f"the graph {_calling(absent)}")
        policies = [kernel.policy for kernel in kernels.values() if isinstance(kernel, Function)]
        alignment = max((policy.alignment for policy in policies if policy), default=1)
        idle: list[_Workspace] = []

        def prepare(values: Sequence[Any]) -> list[Tensor]:
            pairs = zip(graph.inputs.items(), values, strict=True)
            return [
                _checked(f"{name}() input {key!r}", graph.entries[at], value)
                for (key, at), value in pairs
            ]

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


def _checked(label: str, entry: Entry, value: Any) -> Tensor:
    try:
        tensor = as_tensor(value)
        if tensor is None:
            raise TypeError(
                f"expected a {entry.dtype} array of shape {entry.shape}, not {type(value).__name__}"
            )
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
