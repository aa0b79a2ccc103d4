"""Reading a file that may be damaged: opening it, and taking records from it within its bounds."""

from __future__ import annotations

import os
import stat
import struct
import sys
from _operator import itemgetter  # `operator` is slow to import
from types import SimpleNamespace

from pyrtmod.errors import LoadError, Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import IO, Any

MAX_TABLE_BYTES = 256 << 20
MAX_NAME_BYTES = 64 << 10
MAX_SYMBOLS = 4_000_000
Signature = tuple[int, int, int, int]
Revision = tuple[int, int, int, int, int]


def open_regular(path: str) -> IO[bytes]:
    """Open a file for reading, refusing pipes and devices, which could block for ever."""
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise OSError(0, "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
    return open(path, "rb")


def this_program() -> str:
    """The file that this process runs."""
    return "/proc/self/exe" if os.path.exists("/proc/self/exe") else sys.executable


def signature_of(path: str | int) -> Signature:
    """Device, inode, size and time of modification: what shows that a file was written to or replaced."""
    return revision_of(path)[:4]


def revision_of(path: str | int) -> Revision:
    """A signature, and the time of the last change. No program can set that back, but `chmod` moves it too."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def corrupt(path: str, detail: str) -> LoadError:
    return cannot_load(path, Problem("corrupt", f"the file is corrupt: {detail}", "rebuild or download it again"))


def decode_name(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


class RecordFormat:
    """`fields` lists name:code pairs, and `order` is the byte order; both as `struct` has them.

    >>> point = RecordFormat("<", "x:H y:I")
    >>> point.unpack(point.pack(y=7))
    namespace(x=0, y=7)
    """

    def __init__(self, order: str, fields: str) -> None:
        self._order, words = order, fields.replace(":", " ").split()
        self._codes = dict(zip(words[::2], words[1::2], strict=True))
        self.struct = struct.Struct(order + "".join(self._codes.values()))
        self.size = self.struct.size

    def unpack(self, data: bytes, offset: int = 0) -> SimpleNamespace:
        values = self.struct.unpack_from(data, offset)
        record = SimpleNamespace()
        vars(record).update(zip(self._codes, values, strict=True))
        return record

    def pack(self, **values: Any) -> bytes:
        """Fields that are not given are zero."""
        return self.struct.pack(*(values.get(name, 0) for name in self._codes))

    def offset_of(self, name: str) -> int:
        codes = list(self._codes.values())
        return struct.calcsize(self._order + "".join(codes[: list(self._codes).index(name)]))

    def column(self, table: bytes, name: str) -> Iterator[tuple[int]]:
        """One field of each record: for tables too long to make an object a row."""
        before, code = self.offset_of(name), self._codes[name]
        after = self.size - before - struct.calcsize(self._order + code)
        return struct.iter_unpack(f"{self._order}{before}x{code}{after}x", table)

    def columns(self, table: bytes, names: str) -> Iterator[Any]:
        """The same for several fields."""
        pick = itemgetter(*map(list(self._codes).index, names.split()))
        return map(pick, self.struct.iter_unpack(table))


class Names:
    """Those in a table of strings, where they may share their tails, within reason."""

    def __init__(self, strings: bytes, path: str) -> None:
        self._strings, self._path = strings, path
        self._budget = 16 * len(strings) + MAX_NAME_BYTES

    def at(self, start: int) -> str:
        end = self._strings.find(b"\0", start, start + MAX_NAME_BYTES)
        self._budget -= end - start
        if end < 0 or self._budget < 0:
            raise corrupt(self._path, "a symbol's name is out of bounds or too long")
        return self._strings[start:end].decode("utf-8", "surrogateescape")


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

    def record(self, layout: RecordFormat, offset: int, what: str) -> SimpleNamespace:
        return layout.unpack(self.read(offset, layout.size, what))

    def records(self, layout: RecordFormat, offset: int, count: int, what: str) -> list[SimpleNamespace]:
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
