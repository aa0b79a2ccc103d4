"""Parse and check the graph executor's JSON and its stored weights."""

from __future__ import annotations

import json

from pyrtmod.arrays.dlpack import MAX_DIMENSIONS
from pyrtmod.arrays.dtypes import CPU, DataType
from pyrtmod.arrays.tensor import size_of
from pyrtmod.binary.layout import Layout
from pyrtmod.errors import LoadError, Problem
from pyrtmod.tvm.stream import MAX_TEXT_BYTES, PARAMS_MAGIC, Reader, malformed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from pyrtmod.arrays.tensor import Tensor
    from pyrtmod.tvm.stream import Stream

MAX_STORAGE_BYTES = 64 << 30
_PARAMS_HEADER = Layout("<", "magic:Q reserved:Q")
_WHAT = "the graph JSON"


def read_weights(reader: Reader, names: list[str], count: int) -> dict[str, Tensor]:
    if count != len(names):
        raise reader.fail(f"it has {len(names)} names for {count} weights")
    return {name: reader.tensor() for name in names}


def read_params(stream: Stream) -> dict[str, Tensor]:
    """A .params file."""
    reader = Reader(stream, "the .params data")
    if reader.record(_PARAMS_HEADER, "its header").magic != PARAMS_MAGIC:
        raise reader.fail("it does not begin as TVM's parameter files do")
    return read_weights(reader, reader.texts("the weight names"), reader.integer("the weights"))


def read_graph(stream: Stream, weights: Mapping[str, Tensor]) -> Graph:
    """A file of graph JSON."""
    reader = Reader(stream, _WHAT)
    if reader.remaining() > MAX_TEXT_BYTES:
        raise reader.fail(f"it is larger than {MAX_TEXT_BYTES} bytes")
    return Graph(reader.stream.read(), weights)


class Entry:
    """One tensor of the graph. Entries with the same `storage` share memory."""

    def __init__(self, shape: Any, dtype: Any, storage: Any) -> None:
        self.shape = tuple(_index(length, 1 << 63) for length in _listed(shape))
        if len(self.shape) > MAX_DIMENSIONS:
            raise ValueError(f"a shape has {len(self.shape)} dimensions")
        self.dtype = DataType(_text(dtype))
        self.storage = _index(storage, 1 << 31)
        self.size = size_of(self.shape, self.dtype)


class Graph:
    """`inputs`, `outputs` and the `steps`' operands are positions in `entries`."""

    def __init__(self, text: bytes, weights: Mapping[str, Tensor]) -> None:
        try:
            self._read(json.loads(text), weights)
        except KeyError as error:
            raise malformed(_WHAT, f"it lacks the key {error}") from None
        except (ValueError, TypeError, IndexError, AttributeError, RecursionError) as error:
            raise malformed(_WHAT, str(error)) from None

    def _read(self, document: Any, weights: Mapping[str, Tensor]) -> None:
        attributes, nodes = document["attrs"], _listed(document["nodes"])
        columns = [_listed(attributes[key][1]) for key in ("shape", "dltype", "storage_id")]
        if len({len(column) for column in columns}) != 1:
            raise ValueError("its shapes, dtypes and storage ids differ in number")
        self.entries = [Entry(*row) for row in zip(*columns, strict=True)]
        if set(attributes.get("device_index", [0, []])[1]) - {CPU}:
            problem = Problem(
                "unsupported", "the graph places tensors on a device; only the CPU is supported"
            )
            raise LoadError(problem.message, None, [problem])
        starts = [
            _index(start, len(self.entries) + 1) for start in _listed(document["node_row_ptr"])
        ]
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
                self._add_source(_text(node["name"]), entry_at([index, 0]), weights)
            elif node["op"] != "tvm_op":
                raise ValueError(f"node {index} has the unknown op {node['op']!r}")
            elif node["attrs"]["func_name"] != "__nop":  # its output shares its input's storage
                operands = [
                    *map(entry_at, _listed(node["inputs"])),
                    *range(starts[index], starts[index + 1]),
                ]
                flatten = node["attrs"].get("flatten_data", "0") not in ("0", 0)
                self.steps.append((_text(node["attrs"]["func_name"]), operands, flatten))
        self.outputs = [entry_at(head) for head in _listed(document["heads"])]
        self.storage_sizes: dict[int, int] = {}
        for entry in self.entries:
            self.storage_sizes[entry.storage] = max(
                entry.size, self.storage_sizes.get(entry.storage, 0)
            )
        if any(weight.nbytes < self.storage_sizes[key] for key, weight in self.weights.items()):
            raise ValueError("a weight shares its storage with a larger tensor")
        if sum(self.storage_sizes.values()) > MAX_STORAGE_BYTES:
            raise ValueError(f"it asks for more than {MAX_STORAGE_BYTES >> 30} GiB of storage")

    def _add_source(self, name: str, position: int, weights: Mapping[str, Tensor]) -> None:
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
        raise ValueError(f"{value!r:.40} is not a valid index or length")
    return value


def _listed(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError(f"expected a list, not {value!r:.40}")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {value!r:.40}")
    return value
