"""TVM's .params files."""

from __future__ import annotations

from pyrtmod.arrays.tensor import Tensor, size_of
from pyrtmod.tvm.stream import PARAMS_MAGIC, Reader
from pyrtmod.tvm.weights.files import WeightFile, by_name


def recognizes(head: bytes) -> bool:
    return int.from_bytes(head[:8], "little") == PARAMS_MAGIC


def read(file: WeightFile) -> dict[str, Tensor]:
    reader = Reader(file.stream, "it")
    reader.unpack("<QQ", "its header")
    names, count = reader.texts("the weight names"), reader.integer("the weights")
    if count != len(names):
        raise reader.fail(f"it has {len(names)} names for {count} weights")

    def next_tensor(name: str) -> Tensor:
        shape, dtype, size = reader.tensor_header()
        start = file.stream.tell()
        tensor = file.tensor(name, start, size_of(shape, dtype), shape, dtype)
        file.stream.seek(start + size)
        return tensor

    return by_name((name, next_tensor(name)) for name in names)
