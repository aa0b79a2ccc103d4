"""Bounds-checked random access to an open file."""

from __future__ import annotations

import struct

from pyrtmod.errors import LoadError, Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import IO, Any

MAX_TABLE_BYTES = 256 << 20
MAX_NAME_BYTES = 64 << 10
MAX_SYMBOLS = 4_000_000


def corrupt(path: str, detail: str) -> LoadError:
    return cannot_load(
        path, Problem("corrupt", f"the file is corrupt: {detail}", "rebuild or download it again")
    )


def decode_name(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


class Source:
    """Reads rather than maps: a mapping raises SIGBUS when its file shrinks."""

    def __init__(self, file: IO[bytes], path: str) -> None:
        self._file = file
        self.path = path
        self.size = file.seek(0, 2)
        self._name_budget = 4 * min(self.size, MAX_TABLE_BYTES) + MAX_NAME_BYTES

    def require(self, end: int, what: str) -> None:
        if end > self.size:
            cause = f"the file is truncated: it has {self.size} bytes, but {what} ends at {end}"
            remedy = "if a build or download is under way, wait for it; otherwise repeat it"
            raise cannot_load(self.path, Problem("truncated", cause, remedy))

    def peek(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes."""
        self._file.seek(min(offset, self.size))
        return self._file.read(size)

    def read(self, offset: int, size: int, what: str) -> bytes:
        if not 0 <= size <= MAX_TABLE_BYTES:
            raise corrupt(self.path, f"{what} claims {size} bytes")
        self.require(offset + size, what)
        data = self.peek(offset, size)
        if len(data) < size:
            raise corrupt(self.path, "it shrank while being read")
        return data

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def table(self, layout: str, offset: int, count: int, what: str) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(layout, self.read(offset, count * struct.calcsize(layout), what))

    def name(self, offset: int) -> str:
        """The NUL-terminated string at `offset`."""
        for size in (256, MAX_NAME_BYTES):
            raw, terminator, _ = self.peek(offset, size).partition(b"\0")
            if terminator:
                # Entries that all point into one long string must not multiply it.
                self._name_budget -= len(raw)
                if self._name_budget >= 0:
                    return decode_name(raw)
        raise corrupt(self.path, "a name is unterminated or too long")
