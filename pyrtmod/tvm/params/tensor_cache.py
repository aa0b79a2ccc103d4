"""TVM's tensor cache: a JSON index, and shards that hold the data."""

from __future__ import annotations

from typing import Any

from pyrtmod.arrays.tensor import Tensor
from pyrtmod.tvm.params.checks import by_name, checked, opened
from pyrtmod.tvm.params.weight_file import WeightFile, WeightRecord, Weights, shard_in


def read_tensor_cache(folder: str, index: Any) -> Weights:
    return by_name(pair for shard in checked(index["records"], list) for pair in _read_shard(folder, shard))


def _read_shard(folder: str, shard: Any) -> list[tuple[str, Tensor]]:
    path = shard_in(folder, shard["dataPath"])
    if shard["format"] != "raw-shard":
        raise ValueError(f"a shard has the unknown format {shard['format']!r:.40}")
    size, records = checked(shard["nbytes"], int), []
    for entry in checked(shard["records"], list):
        name, dtype = checked(entry["name"], str), checked(entry["dtype"], str)
        if entry["format"] not in ("raw", "f32-to-bf16"):
            raise ValueError(f"{name!r} has the unknown format {entry['format']!r:.40}")
        span = checked(entry["byteOffset"], int), checked(entry["nbytes"], int)
        is_halved = entry["format"] == "f32-to-bf16" and dtype == "float32"
        records.append(WeightRecord(name, entry["shape"], dtype, *span, is_halved))
    with opened(path) as stream:
        file = WeightFile(stream)
        if file.size != size:
            raise ValueError(f"it has {file.size} bytes, and the index says {size}")
        return file.tensors(records)
