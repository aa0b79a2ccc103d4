"""TVM's .params: a header, the names, and then each tensor behind a header of its own."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

from pyrtmod.arrays.dtypes import CPU
from pyrtmod.arrays.tensor import Tensor
from pyrtmod.tvm.params.checks import by_name
from pyrtmod.tvm.params.weight_file import Weights
from pyrtmod.tvm.serialization import PARAMS_MAGIC, Reader

_TENSOR_MAGIC = 0xDD5E40F096B4A13F


def read_params_from(reader: Reader) -> Weights:
    if reader.unpack("<QQ", "its header")[0] != PARAMS_MAGIC:
        raise reader.fail("it does not begin as TVM's parameter files do")
    return read_weights(reader, reader.texts("the weight names"), reader.integer("the weights"))


def read_weights(reader: Reader, names: list[str], count: int) -> Weights:
    if count != len(names):
        raise reader.fail(f"it has {len(names)} names for {count} weights")
    return by_name((name, reader.tensor()) for name in names)


def params_content(weights: Weights) -> Iterator[bytes | Tensor]:
    """The pieces of a file that holds `weights`."""
    yield struct.pack("<QQQ", PARAMS_MAGIC, 0, len(weights))
    for name in weights:
        encoded = name.encode("utf-8", "surrogateescape")
        yield struct.pack("<Q", len(encoded)) + encoded
    yield struct.pack("<Q", len(weights))
    for tensor in weights.values():
        shape, dtype = tensor.shape, tensor.dtype
        size = math.prod(shape) * dtype.itemsize  # TVM fills packed elements up to a byte for each
        yield struct.pack("<QQiii", _TENSOR_MAGIC, 0, CPU, 0, len(shape))
        yield struct.pack(f"<BBH{len(shape)}qQ", dtype.code, dtype.bits, dtype.lanes, *shape, size)
        yield tensor
        yield bytes(size - tensor.nbytes)
