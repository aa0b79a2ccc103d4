"""Read TVM's serialized numbers, strings and tensors. Each length is checked against the bytes that remain."""

from __future__ import annotations

import io
import math
import struct

from pyrtmod.arrays.buffers import bytes_at
from pyrtmod.arrays.dlpack import MAX_DIMENSIONS
from pyrtmod.arrays.dtypes import dtype_of_numbers
from pyrtmod.arrays.tensor import allocate, size_of, view
from pyrtmod.binary.reader import RecordFormat, decode_name
from pyrtmod.errors import LoadError, refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import SimpleNamespace
    from typing import IO, Any

    from pyrtmod.arrays.dtypes import DataType
    from pyrtmod.arrays.tensor import Tensor

    Stream = IO[bytes] | io.RawIOBase

MAX_ITEMS = 1 << 24
MAX_TEXT_BYTES = 256 << 20
RECOMPILE = "recompile it with TVM 0.25 or newer"
PARAMS_MAGIC = 0xF7E58D4F05049CB7
_PIECE = 1 << 20
_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_TENSOR_HEADER = RecordFormat("<", "magic:Q reserved:Q device:i index:i rank:i")


def malformed(what: str, detail: str) -> LoadError:
    return refusal("corrupt", f"{what} is corrupt: {detail}")


class Window(io.RawIOBase):
    """A read-only stream over part of another."""

    def __init__(self, stream: Stream, start: int, size: int) -> None:
        self._stream: Any = stream
        self._start, self._size, self._position = start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._size - self._position)
        buffer = bytearray(left if size is None or size < 0 else min(size, left))
        del buffer[self.readinto(buffer) :]
        return bytes(buffer)

    def readinto(self, buffer: Any) -> int:
        self._stream.seek(self._start + min(self._position, self._size))
        target = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        count: int = self._stream.readinto(target)
        self._position += count
        return count


class Reader:
    """`what` names the data in errors. The stream is left just past what was read.

    With `outline`, tensors have their shapes and dtypes but no data.
    """

    def __init__(self, stream: Stream, what: str, outline: bool = False) -> None:
        self._outline = outline
        self.stream: Any = stream
        self.what = what
        start = stream.tell()
        self._end = stream.seek(0, 2)
        stream.seek(start)

    def fail(self, detail: str) -> LoadError:
        return malformed(self.what, detail)

    def remaining(self) -> int:
        return self._end - int(self.stream.tell())

    def require(self, size: int, item: str) -> None:
        if size > self.remaining():
            raise self.fail(f"{item} takes {size} bytes, and only {self.remaining()} remain")

    def unpack(self, layout: str, item: str) -> tuple[Any, ...]:
        size = struct.calcsize(layout)
        data = self.stream.read(size)
        if len(data) < size:
            raise self.fail(f"it ends in the middle of {item}")
        return struct.unpack(layout, data)

    def record(self, layout: RecordFormat, item: str) -> SimpleNamespace:
        return layout.unpack(*self.unpack(f"{layout.size}s", item))

    def integer(self, item: str) -> int:
        return int(self.unpack("<Q", item)[0])

    def count(self, item: str, least_size: int = 8, limit: int = MAX_ITEMS) -> int:
        """A length prefix, for elements that take at least `least_size` bytes each."""
        count = self.integer(item)
        self.require(count * least_size, item)
        if count > limit:
            raise self.fail(f"{item} has {count} elements, and the limit is {limit}")
        return count

    def integers(self, item: str) -> tuple[int, ...]:
        return self.unpack(f"<{self.count(item)}q", item)

    def data(self, item: str) -> bytes:
        content: bytes = self.unpack(f"{self.count(item, 1, MAX_TEXT_BYTES)}s", item)[0]
        return content

    def text(self, item: str) -> str:
        return decode_name(self.data(item))

    def texts(self, item: str) -> list[str]:
        return [self.text(item) for _ in range(self.count(item))]

    def dtype(self) -> DataType:
        try:
            return dtype_of_numbers(*self.unpack("<BBH", "a dtype"))
        except ValueError as error:
            raise self.fail(str(error)) from None

    def tensor_header(self) -> tuple[tuple[int, ...], DataType, int]:
        """The shape and dtype of a stored tensor, and the bytes that its data, next, takes."""
        header = self.record(_TENSOR_HEADER, "a tensor")
        if header.magic != _TENSOR_MAGIC or not 0 <= header.rank <= MAX_DIMENSIONS:
            raise self.fail("a tensor's header is wrong")
        dtype = self.dtype()
        shape, size = self.unpack(f"<{header.rank}q", "a shape"), self.integer("a tensor")
        try:
            expected = size_of(shape, dtype)
        except ValueError as error:
            raise self.fail(str(error)) from None
        # TVM stores packed elements, such as int4, with filler up to a whole byte for each.
        if size not in (expected, math.prod(shape) * dtype.itemsize):
            raise self.fail(f"a {dtype} tensor of shape {shape} claims {size} bytes")
        self.require(size, "a tensor")
        return shape, dtype, size

    def tensor(self) -> Tensor:
        """A stored tensor, read straight into aligned memory."""
        shape, dtype, size = self.tensor_header()
        if self._outline:
            self.stream.seek(size, 1)
            return view(None, 0, shape, dtype)
        try:
            tensor = read_into(allocate(shape, dtype), self.stream)
        except EOFError as error:
            raise self.fail(str(error)) from None
        self.stream.seek(size - tensor.nbytes, 1)
        return tensor


def read_into(tensor: Tensor, stream: Any) -> Tensor:
    """Fill `tensor`. A stream that decompresses holds only one piece at a time."""
    target = bytes_at(tensor.data_ptr, tensor.nbytes)
    while target:
        count = stream.readinto(target[:_PIECE])
        if not count:
            raise EOFError("it ends in the middle of a tensor")
        target = target[count:]
    return tensor
