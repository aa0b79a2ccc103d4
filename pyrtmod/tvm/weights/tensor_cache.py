"""A tensor-cache folder: a JSON index, and shards that hold the data."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.memory import bytes_at
from pyrtmod.arrays.tensor import Tensor, empty, size_of
from pyrtmod.errors import Problem, cannot_load
from pyrtmod.tvm.weights.files import (
    WeightFile,
    by_name,
    checked,
    opened,
    require_apart,
    shape_from,
)

_INDEX_NAMES = ("tensor-cache.json", "ndarray-cache.json")
_PIECE = 1 << 20


def index_in(folder: str) -> str:
    for name in _INDEX_NAMES:
        if os.path.lexists(path := os.path.join(folder, name)):
            return path
    cause = f"it is a folder with no {' or '.join(_INDEX_NAMES)}"
    raise cannot_load(folder, Problem("not-found", cause, "for other weights, name their file"))


def recognizes(head: bytes) -> bool:
    return head.lstrip().startswith(b"{")


def read(index: WeightFile) -> dict[str, Tensor]:
    shards = checked(index.json(0, index.size)["records"], list)
    folder = os.path.dirname(index.path)
    return by_name(pair for shard in shards for pair in _read_shard(folder, shard))


def _read_shard(folder: str, shard: Any) -> Iterator[tuple[str, Tensor]]:
    # Judged by its spelling: a download cache keeps each file as a link to another folder.
    relative = PureWindowsPath(checked(shard["dataPath"], str))  # which knows both separators
    if relative.anchor or ".." in relative.parts:
        raise ValueError(f"the shard {shard['dataPath']!r} lies outside the folder")
    if shard["format"] != "raw-shard":
        raise ValueError(f"a shard has the unknown format {shard['format']!r:.40}")
    size = checked(shard["nbytes"], int)
    records = [_Record(entry) for entry in checked(shard["records"], list)]
    require_apart((record.offset, record.size, record.name) for record in records)
    with opened(os.path.join(folder, *relative.parts)) as file:
        if file.size != size:
            raise ValueError(f"it has {file.size} bytes, and the index says {size}")
        tensors = [(record.name, record.read(file)) for record in records]
    return iter(tensors)


class _Record:
    def __init__(self, entry: Any) -> None:
        self.name, self.shape = checked(entry["name"], str), shape_from(entry["shape"])
        self.dtype = DataType(checked(entry["dtype"], str))
        self.offset, self.size = checked(entry["byteOffset"], int), checked(entry["nbytes"], int)
        if entry["format"] not in ("raw", "f32-to-bf16"):
            raise ValueError(f"{self.name!r} has the unknown format {entry['format']!r:.40}")
        self.is_halved = entry["format"] == "f32-to-bf16" and self.dtype == "float32"

    def read(self, file: WeightFile) -> Tensor:
        if not self.is_halved:
            return file.tensor(self.name, self.offset, self.size, self.shape, self.dtype)
        file.require(self.name, self.offset, self.size, size_of(self.shape, self.dtype) // 2)
        tensor = empty(self.shape, self.dtype)
        target = bytes_at(tensor.address, tensor.nbytes)
        file.stream.seek(self.offset)
        for start in range(0, self.size, _PIECE):
            length = min(_PIECE, self.size - start)
            stored, widened = file.stream.read(length), bytearray(2 * length)
            # A bfloat16 is the upper two bytes of a float32.
            widened[2::4], widened[3::4] = stored[0::2], stored[1::2]
            target[2 * start : 2 * (start + length)] = widened
        return tensor
