"""A .safetensors file: the length of a JSON table, the table, and the data."""

from __future__ import annotations

from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.tensor import Tensor
from pyrtmod.tvm.weights.files import WeightFile, checked, require_apart, shape_from

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def recognizes(head: bytes) -> bool:
    return head[7:9] == b"\0{"


def read(file: WeightFile) -> dict[str, Tensor]:
    length = int.from_bytes(file.head[:8], "little")
    table = file.json(8, length)
    table.pop("__metadata__", None)
    spans = []
    for name, entry in table.items():
        start, end = (checked(offset, int) for offset in entry["data_offsets"])
        if start < 0:
            raise ValueError(f"{name!r} has the offset {start}")
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"{name!r} has the unknown dtype {entry['dtype']!r:.40}")
        spans.append((8 + length + start, end - start, name))
    require_apart(spans)
    return {
        name: file.tensor(
            name,
            offset,
            size,
            shape_from(table[name]["shape"]),
            DataType(_DTYPES[table[name]["dtype"]]),
        )
        for offset, size, name in spans
    }
