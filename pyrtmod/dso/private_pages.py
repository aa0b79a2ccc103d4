"""Moving a library's pages off its file, so that it survives `cp new.so old.so`.

Writing to a file changes every mapping of it, and truncating it discards even the pages that the process
has written. So each page is copied to a file in memory, which is then mapped at the same address.
The loader's records stay as they are, and so `dladdr` and `$ORIGIN` still give the original.
"""

from __future__ import annotations

import ctypes
import io
import os
from ctypes import c_int, c_size_t, c_ssize_t, c_void_p
from itertools import compress

from pyrtmod.binary.reader import open_regular, revision_of
from pyrtmod.dso.memory_files import MemoryFiles
from pyrtmod.dso.systems.posix import bind, libc, link_map, link_map_of
from pyrtmod.errors import Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.binary.elf import ElfTables
    from pyrtmod.binary.reader import Revision

_PAGE = os.sysconf("SC_PAGESIZE")
_MAX_PART = 1 << 30  # one call writes less than 2 GiB
_PROT_NONE, _PROT_READ, _PROT_WRITE, _PROT_EXEC = 0, 1, 2, 4
_MAP_PRIVATE, _MAP_FIXED, _MAP_FAILED = 2, 0x10, -1
_pwrite = bind("pwrite", c_ssize_t, c_int, c_void_p, c_size_t, c_ssize_t, library=libc)
_mmap = bind("mmap", c_ssize_t, c_void_p, c_size_t, c_int, c_int, c_int, c_ssize_t, library=libc)
_munmap = bind("munmap", c_int, c_void_p, c_size_t, library=libc)


class PrivatePages:
    """Those of one library, whose `tables` were read from `path`. The addresses in `unread` stay on the file."""

    def __init__(self, path: str, tables: ElfTables, unread: range = range(0)) -> None:
        self._path, self._tables = path, tables
        self._parts = list(_parts_of(tables, unread))
        self._has_unread = len(unread) >= _PAGE
        self._moved: list[int] = []
        self._anchors: list[int] = []
        self._initial_data = 0

    def hold_file(self, revision: Revision | None) -> None:
        """Keep one page of the file mapped, which nothing reads.

        The loader knows a library by its inode. If that were freed, the next file to get
        its number would be taken for this library.
        """
        with io.FileIO(self._path) as file:
            if revision_of(file.fileno()) != revision:
                cause = "the file changed between being read and being opened"
                raise cannot_load(self._path, Problem("changed", cause, "load it again"))
            self._anchors += map(_mmap, [None], [1], [_PROT_NONE], [_MAP_PRIVATE], [file.fileno()], [0])
            self._initial_data = self._hash_of_data(file.fileno())

    def release_file(self) -> None:
        while self._anchors:
            next(map(_munmap, iter(self._anchors.pop, None), [1]))

    def move(self, handle: int) -> None:
        """For a library in which no thread is running."""
        record = link_map_of(handle)
        assert record
        with MemoryFiles() as files:
            for step in self.steps([record.base], files):
                list(step)
        self.require_moved()

    def steps(self, base: list[int], files: MemoryFiles) -> Iterator[Iterator[object]]:
        """The same as `Fixups` takes it. By the time that they are taken, `base` holds the library's address."""
        store = [files.new(self._path).fileno()]
        written = 0  # the end of the last run of adjoining parts, which one call copies
        for index, (start, size, rights) in enumerate(self._parts):
            if start + size > written:
                written = _end_of_run(self._parts[index:])
                copied = map(_pwrite, store, map(start.__add__, base), [written - start], [start])
                whole: list[int] = []
                yield map(whole.extend, [filter((written - start).__eq__, copied)])
            # With nothing in `whole`, there is no size, and so no call.
            target, sizes = map(start.__add__, base), compress([size], whole)
            moved = map(_mmap, target, sizes, [rights], [_MAP_PRIVATE | _MAP_FIXED], store, [start])
            yield map(self._moved.extend, [moved])

    def require_moved(self) -> None:
        if len(self._moved) < len(self._parts) or _MAP_FAILED in self._moved:
            cause = "its pages could not be copied to memory, which keeps it safe from changes to the file"
            remedy = "free some memory, or raise the limit on the size of files (ulimit -f)"
            raise cannot_load(self._path, Problem("no-memory", cause, remedy))

    def match_file(self, library: str) -> bool:
        """Whether the file, which has been touched or written to since, still holds what was loaded."""
        record = link_map(library)
        if record is None or not self._moved or self._has_unread:  # those pages follow the file, and prove nothing
            return False
        with open_regular(self._path) as file:
            for segment in (segment for segment in self._tables.segments if not segment.writable):
                file.seek(segment.offset)
                for start in range(0, segment.size, 1 << 20):
                    size = min(1 << 20, segment.size - start)
                    if file.read(size) != ctypes.string_at(record.base + segment.address + start, size):
                        return False
            return self._hash_of_data(file.fileno()) == self._initial_data

    def _hash_of_data(self, descriptor: int) -> int:
        """Of the writable segments in the file, since those in memory do not keep their first values."""
        writable = (segment for segment in self._tables.segments if segment.writable)
        return hash(tuple(os.pread(descriptor, segment.size, segment.offset) for segment in writable))


def _end_of_run(parts: list[tuple[int, int, int]]) -> int:
    first = end = parts[0][0]
    for start, size, _ in parts:
        if start > end or start + size - first > _MAX_PART:
            break
        end = start + size
    return end


def _parts_of(tables: ElfTables, unread: range) -> Iterator[tuple[int, int, int]]:
    """Address, size and rights of each run of pages that the loader maps from the file."""
    read_only = range(tables.relro.start // _PAGE * _PAGE, tables.relro.stop // _PAGE * _PAGE)
    left_out = range(-(-unread.start // _PAGE) * _PAGE, unread.stop // _PAGE * _PAGE)
    edges = read_only.start, read_only.stop, left_out.start, left_out.stop
    for segment in (segment for segment in tables.segments if segment.size):
        start, end = segment.address // _PAGE * _PAGE, -(-(segment.address + segment.size) // _PAGE) * _PAGE
        rights = _PROT_READ | _PROT_WRITE * segment.writable | _PROT_EXEC * segment.executable
        while start < end:
            stop = min(edge for edge in (*edges, start + _MAX_PART, end) if edge > start)
            if start not in left_out:
                yield start, stop - start, _PROT_READ if start in read_only else rights
            start = stop
