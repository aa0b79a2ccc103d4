"""Walk the prefix tree in which a Mach-O file lists its exports."""

from __future__ import annotations

from pyrtmod.binary.source import MAX_NAME_BYTES, MAX_SYMBOLS, MAX_TABLE_BYTES, corrupt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_KIND, _ABSOLUTE, _WEAK, _FORWARDED = 3, 2, 4, 8
_MAX_COMPRESSION = 256  # how much longer than the trie its names may be, all told


class Export:
    """`offset` counts from the file's header. It is None for what lies outside the library."""

    __slots__ = ("offset", "is_weak", "is_forwarded")

    def __init__(self, flags: int, value: int) -> None:
        self.is_weak = bool(flags & _WEAK)
        self.is_forwarded = bool(flags & _FORWARDED)
        self.offset = None if self.is_forwarded or flags & _KIND == _ABSOLUTE else value


class _Cursor:
    def __init__(self, data: bytes, path: str) -> None:
        self._data, self._path = data, path
        self.position = 0

    def byte(self) -> int:
        if self.position >= len(self._data):
            raise corrupt(self._path, "a node lies outside its export trie")
        self.position += 1
        return self._data[self.position - 1]

    def number(self) -> int:
        """An unsigned LEB128."""
        value = 0
        for shift in range(0, 64, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise corrupt(self._path, "a number in its export trie has no end")

    def text(self) -> bytes:
        start = self.position
        end = self._data.find(b"\0", start, start + MAX_NAME_BYTES)
        if end < 0:
            raise corrupt(self._path, "a name is unterminated or too long")
        self.position = end + 1
        return self._data[start:end]


def walk_trie(data: bytes, path: str) -> Iterator[tuple[bytes, Export]]:
    cursor = _Cursor(data, path)
    pending = [(b"", 0)] if data else []
    seen = {0}
    budget = min(_MAX_COMPRESSION * len(data), 2 * MAX_TABLE_BYTES)
    while pending:
        name, cursor.position = pending.pop()
        if details_size := cursor.number():
            children_at = cursor.position + details_size
            yield name, Export(flags=cursor.number(), value=cursor.number())
            cursor.position = children_at
        for _ in range(cursor.byte()):
            longer, child = name + cursor.text(), cursor.number()
            if child in seen:
                raise corrupt(path, "its export trie has a loop")
            seen.add(child)
            budget -= len(longer)
            if budget < 0 or len(longer) > MAX_NAME_BYTES or len(seen) > 2 * MAX_SYMBOLS:
                raise corrupt(path, "its export trie has too many names, or too long ones")
            pending.append((longer, child))
