"""Read and check the JSON of a model for Relay's graph executor."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from pyrtmod.arrays.dtypes import CPU, DataType
from pyrtmod.arrays.tensor import Tensor, size_of
from pyrtmod.errors import refusal
from pyrtmod.tvm.params.checks import checked, checking, shape_from
from pyrtmod.tvm.params.weight_file import Weights
from pyrtmod.tvm.serialization import MAX_TEXT_BYTES, Reader

if TYPE_CHECKING:
    from pyrtmod.tvm.serialization import Stream

MAX_STORAGE_BYTES = 64 << 30
_WHAT = "the graph JSON"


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
