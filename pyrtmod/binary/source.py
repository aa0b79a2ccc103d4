"""Bounds-checked random access to an open file."""

from __future__ import annotations

import struct

from pyrtmod.errors import LoadError, Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import SimpleNamespace
    from typing import IO

    from pyrtmod.binary.layout import Layout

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

    def record(self, layout: Layout, offset: int, what: str) -> SimpleNamespace:
        return layout.unpack(self.read(offset, layout.size, what))

    def records(self, layout: Layout, offset: int, count: int, what: str) -> list[SimpleNamespace]:
        data = self.read(offset, count * layout.size, what)
        return [layout.unpack(data, start) for start in range(0, len(data), layout.size)]

    def numbers(self, code: str, offset: int, count: int, what: str) -> tuple[int, ...]:
        """An array. `code` is a byte order and a letter, as `struct` has them."""
        data = self.read(offset, count * struct.calcsize(code), what)
        return struct.unpack(f"{code[0]}{count}{code[1]}", data)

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
