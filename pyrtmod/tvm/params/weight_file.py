"""Read tensors out of a file, into memory that later changes to the file cannot reach.

Mapping the file would start sooner, but saving over it would then change them or end the process.
"""

from __future__ import annotations

import json
import os
from pathlib import PureWindowsPath
from typing import IO, Any

from pyrtmod.arrays.allocator import ALIGNMENT, Block
from pyrtmod.arrays.buffers import bytes_at
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.tensor import Tensor, allocate, size_of, view
from pyrtmod.tvm.params.checks import Shape, by_name, checked, shape_from
from pyrtmod.tvm.serialization import MAX_TEXT_BYTES, Reader, read_into

Weights = dict[str, Tensor]
_PIECE = 1 << 20
# Weights of a middling size lie side by side in slabs, so that they get huge pages as large ones do.
_SLAB_BYTES, _SHARING_A_SLAB = 64 << 20, range(64 << 10, 16 << 20)


class WeightRecord:
    """What a file says of one weight. A halved one is float32 that is stored as bfloat16."""

    def __init__(self, name: str, shape: Any, dtype: str, offset: int, size: int, is_halved: bool = False) -> None:
        self.name, self.shape, self.dtype = name, shape_from(shape), DataType(dtype)
        self.offset, self.size, self.is_halved = offset, size, is_halved
        expected = size_of(self.shape, self.dtype) // (2 if is_halved else 1)
        if size != expected:
            raise ValueError(f"{name!r} has {size} bytes, but its shape and dtype take {expected}")


class WeightFile(Reader):
    """A reader of a whole file, whose tensors are aligned."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, "it")
        self.size = self.remaining()
        self._slab: Block | None = None
        self._slab_used = 0

    def json(self, size: int) -> Any:
        if size > min(self.remaining(), MAX_TEXT_BYTES):
            raise ValueError(f"its table claims {size} bytes, and the file has {self.size}")
        return json.loads(self.stream.read(size), object_pairs_hook=by_name)

    def tensor(self) -> Tensor:
        shape, dtype, size = self.tensor_header()
        start = self.stream.tell()
        tensor = read_into(self._allocate(shape, dtype), self.stream)
        self.stream.seek(start + size)
        return tensor

    def tensors(self, records: list[WeightRecord]) -> list[tuple[str, Tensor]]:
        free_from, previous = 0, ""
        for start, end, name in sorted((r.offset, r.offset + r.size, r.name) for r in records):
            if start < 0 or end > self.size:
                raise ValueError(f"{name!r} lies at bytes {start} to {end}, and the file has {self.size}")
            if start < end:
                if start < free_from:
                    raise ValueError(f"{previous!r} and {name!r} overlap")
                free_from, previous = end, name
        return [(record.name, self._read(record)) for record in records]

    def _allocate(self, shape: Shape, dtype: DataType) -> Tensor:
        size = size_of(shape, dtype)
        if size not in _SHARING_A_SLAB:
            return allocate(shape, dtype)
        if self._slab is None or self._slab_used + size > self._slab.size:
            self._slab, self._slab_used = Block(max(size, min(_SLAB_BYTES, self.remaining()))), 0
        address = self._slab.address + self._slab_used
        self._slab_used += size + -size % ALIGNMENT
        return view(self._slab, address, shape, dtype)

    def _read(self, record: WeightRecord) -> Tensor:
        self.stream.seek(record.offset)
        tensor = self._allocate(record.shape, record.dtype)
        if not record.is_halved:
            return read_into(tensor, self.stream)
        target = bytes_at(tensor.address, tensor.nbytes)
        for start in range(0, record.size, _PIECE):
            length = min(_PIECE, record.size - start)
            stored, widened = self.stream.read(length), bytearray(2 * length)
            # A bfloat16 is the upper two bytes of a float32.
            widened[2::4], widened[3::4] = stored[0::2], stored[1::2]
            target[2 * start : 2 * (start + length)] = widened
        return tensor


def shard_in(folder: str, name: object) -> str:
    """The path of a file that an index in `folder` names."""
    # Judged by its spelling, with either separator: a download cache keeps each file as a link to another folder.
    relative = PureWindowsPath(checked(name, str))
    if relative.anchor or ".." in relative.parts:
        raise ValueError(f"the shard {name!r} lies outside the folder")
    return os.path.join(folder, *relative.parts)
