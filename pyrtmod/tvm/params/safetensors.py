"""safetensors: the length of a JSON table, the table, and the data. An index may name several files."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator

from pyrtmod.arrays.tensor import Tensor
from pyrtmod.errors import refusal
from pyrtmod.tvm.params.checks import checked, opened
from pyrtmod.tvm.params.weight_file import WeightFile, WeightRecord, Weights, shard_in

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F4": "float4_e2m1fn",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_SPELLINGS = {dtype: spelling for spelling, dtype in _DTYPES.items()}
_METADATA = "__metadata__"


def is_safetensors(head: bytes) -> bool:
    """It has no magic number, but a length ends in a zero, and white space may come before the table."""
    return len(head) > 8 and head[7] == 0 and head[8:].lstrip(b" \t\r\n")[:1] in (b"{", b"")


def read_safetensors(file: WeightFile) -> Weights:
    table = file.json(file.integer("its header"))
    table.pop(_METADATA, None)
    data, records = file.stream.tell(), []
    for name, entry in table.items():
        start, end = (checked(offset, int) for offset in entry["data_offsets"])
        if start < 0:
            raise ValueError(f"{name!r} has the offset {start}")
        dtype = _DTYPES.get(entry["dtype"])
        if dtype is None:
            raise refusal("unsupported", f"{name!r} has the unknown dtype {entry['dtype']!r:.40}")
        records.append(WeightRecord(name, entry["shape"], dtype, data + start, end - start))
    return dict(file.tensors(records))


def read_safetensors_shards(folder: str, places: dict[str, str]) -> Weights:
    """`places` has the file of each weight."""
    shards = {}
    for place in set(places.values()):
        with opened(shard_in(folder, place)) as stream:
            shards[place] = read_safetensors(WeightFile(stream))
    for name, place in places.items():
        if name not in shards[place]:
            raise ValueError(f"it says that {name!r} is in {place!r}, which lacks it")
    return {name: shards[place][name] for name, place in places.items()}


def safetensors_content(weights: Weights) -> Iterator[bytes | Tensor]:
    """The pieces of a file that holds `weights`. Raises ValueError for one that the format cannot hold."""
    table: dict[str, object] = dict.fromkeys(weights)
    # The widest elements go first, so that each tensor is aligned for readers that map the file.
    in_place_order = sorted(weights.items(), key=lambda item: -item[1].dtype.bits)
    start = 0
    for name, tensor in in_place_order:
        if name == _METADATA:
            raise ValueError(f"safetensors reserves the name {name!r}")
        if tensor.dtype not in _SPELLINGS:
            raise ValueError(f"{name!r} has the dtype {tensor.dtype}, which safetensors lacks; save as .params")
        if math.prod(tensor.shape) * tensor.dtype.bits % 8:
            raise ValueError(f"{name!r} ends in the middle of a byte, which safetensors forbids; save as .params")
        span = start, start + tensor.nbytes
        table[name] = {"dtype": _SPELLINGS[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
        start += tensor.nbytes
    header = json.dumps(table, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    yield len(header).to_bytes(8, "little") + header
    yield from (tensor for _, tensor in in_place_order)
