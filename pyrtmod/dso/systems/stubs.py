"""Stubs: ELF libraries with no code, through which another gets symbols and a search path."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import struct

from pyrtmod.binary import elf, read_binary, this_program
from pyrtmod.dso import examine
from pyrtmod.dso.systems.posix import link_map

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import IO

    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.mappings import Request
    from pyrtmod.dso.systems.posix import ElfSystem

_serial = itertools.count(1)
_open_folders: dict[tuple[int, int], int] = {}  # descriptors by device and inode
_SHARED_OBJECT = 3
_ENTRY_AT = 24  # in the header, for both word sizes
_READ_WRITE = 6
_GLOBAL_FUNCTION = 0x12


def open_stub(
    system: ElfSystem, path: str, request: Request, handles: list[int], first: Sequence[str] = ()
) -> int | None:
    """If `path` is a private copy, the stub finds its dependencies from where the original lies.

    The files in `first` come before the library in the search for symbols.
    """
    binary, problem = examine(path)
    if binary is None or problem:
        system.open(path, request, handles)  # for the system loader's own words
        raise OSError(f"{path} changed while it was being opened")
    tables, symbols = binary.tables, {**request.services, **request.symbols}
    tag, search_path = (elf.DT_RUNPATH, tables.runpath) if tables.runpath else (elf.DT_RPATH, tables.rpath)
    if not (first or symbols or request.tree or (request.copy and search_path)):
        return None
    needed, search_paths = [path], {}
    if search_path and (request.copy or request.tree):
        search_paths[tag] = ":".join(map(_listable, system.folders_in(search_path, request.path)))
    with StubFiles(system) as files:
        if request.tree:
            # Paths fix the files and their order. The namers go first, so that each file has
            # the name that it is needed by before anything asks for it.
            nodes = [node for node in request.tree[1:] if node.path]
            namers = map(files.add, _namers(binary.head, nodes))
            needed = [*namers, path, *map(_reference, nodes)]
        elif search_paths:
            needed += tables.needed
        stub = build_stub(binary.head, [*first, *needed], symbols, search_paths)
        return system.open(files.add(stub), request, handles)


@functools.cache
def applies_packed_relocations(system: ElfSystem) -> bool:
    """The loader is tried, since musl does not tell its version and Alpine patches old ones."""
    model = read_binary(this_program()).head
    with StubFiles(system) as files:
        path = files.add(build_stub(model, [], {}, {}, relocates_entry=True))
        ctypes.PyDLL(path)  # not `system.open`, which would ask this very question
        record = link_map(path)
    assert record
    return ctypes.c_size_t.from_address(record.base + _ENTRY_AT).value != 0


def _reference(node: Node) -> str:
    """A loaded library goes by its name, since its file may be gone."""
    return node.name if node.is_loaded() else node.path or node.name


def _namers(model: bytes, nodes: list[Node]) -> Iterator[bytes]:
    """For each folder, a stub that asks there for files by name, since they may lack a SONAME."""
    names: dict[str, list[str]] = {}
    for node in nodes:
        if not node.is_loaded() and not node.conflicts_with and "/" not in node.name:
            names.setdefault(os.path.dirname(node.path or ""), []).append(node.name)
    for folder, needed in names.items():
        yield build_stub(model, needed, {}, {elf.DT_RPATH: _listable(folder or os.curdir)})


class StubFiles:
    """Gives stubs paths for the loader, which are valid until the end of its `with` block."""

    def __init__(self, system: ElfSystem) -> None:
        self._system = system
        self._files: list[IO[bytes]] = []

    def __enter__(self) -> StubFiles:
        return self

    def __exit__(self, *exception: object) -> None:
        for file in self._files:
            file.close()

    def add(self, content: bytes) -> str:
        try:
            os.stat("/proc/self/fd")
            descriptor = os.memfd_create("pyrtmod-stub")
        except (OSError, AttributeError):  # this system has no files in memory
            from pyrtmod.dso import cache

            path, entry = cache.store(cache.digest_of([content]), [content])
            self._files.append(entry)
            return path
        self._files.append(file := open(descriptor, "wb"))
        file.write(content)
        file.flush()
        # The loader knows libraries by name and descriptor numbers are reused, so each stub gets
        # its own spelling of the path.
        return self._system.respell(f"/proc/self/fd/{descriptor}", next(_serial))


def _listable(folder: str) -> str:
    """A name for the folder that can stand in a search path, where a colon ends a name."""
    if ":" not in folder:
        return folder
    if not os.path.isdir(folder):
        return os.devnull
    # Never closed: it is the `$ORIGIN` of whatever is found there.
    status = os.stat(folder)
    identity = status.st_dev, status.st_ino
    if identity not in _open_folders:
        _open_folders[identity] = os.open(folder, os.O_RDONLY)
    return f"/proc/self/fd/{_open_folders[identity]}"


def build_stub(
    model: bytes,
    needed: Sequence[str],
    symbols: Mapping[str, int],
    search_paths: Mapping[int, str],
    relocates_entry: bool = False,
) -> bytes:
    """A stub for the same machine as the ELF file that begins with `model`.

    `search_paths` maps DT_RPATH or DT_RUNPATH to its value. With `relocates_entry`, a packed
    relocation adds the stub's address to the `entry` of its header, which is 0.
    """
    layouts = elf.layouts_for(model)
    strings = bytearray(1)

    def string(text: str) -> int:
        start = len(strings)
        strings.extend(os.fsencode(text) + b"\0")
        return start

    def segment(kind: int, start: int, size: int, alignment: int) -> bytes:
        extent = {"offset": start, "address": start, "size": size, "memory_size": size}
        return layouts.segment.pack(kind=kind, flags=_READ_WRITE, alignment=alignment, **extent)

    table = layouts.symbol.pack() + b"".join(
        layouts.symbol.pack(name=string(name), address=at, info=_GLOBAL_FUNCTION, section=elf.SHN_ABS)
        for name, at in symbols.items()
    )
    count = len(symbols)
    # One bucket, whose chain runs from the last symbol down to the first.
    hashes = struct.pack(f"{layouts.order}{count + 4}I", 1, count + 1, count, 0, *range(count))
    entries = [(elf.DT_NEEDED, string(name)) for name in needed]
    entries += [(tag, string(value)) for tag, value in search_paths.items()]

    dynamic_at = layouts.header.size + 3 * layouts.segment.size
    dynamic_size = (len(entries) + 9) * layouts.dynamic.size  # with room for those below
    packed = layouts.layout("address:word").pack(address=_ENTRY_AT)
    packed_at = dynamic_at + dynamic_size
    table_at = packed_at + len(packed)
    if relocates_entry:
        size = len(packed)
        entries += [(elf.DT_RELR, packed_at), (elf.DT_RELRSZ, size), (elf.DT_RELRENT, size)]
    hashes_at = table_at + len(table)
    strings_at = hashes_at + len(hashes)
    entries += [
        (elf.DT_SYMTAB, table_at),
        (elf.DT_SYMENT, layouts.symbol.size),
        (elf.DT_HASH, hashes_at),
        (elf.DT_STRTAB, strings_at),
        (elf.DT_STRSZ, len(strings)),
    ]
    dynamic = b"".join(layouts.dynamic.pack(tag=tag, value=value) for tag, value in entries)
    header = layouts.header.unpack(model)
    header.kind = _SHARED_OBJECT  # the model may be a program
    header.entry = header.sections_at = 0
    header.sections = header.section_size = header.section_names = 0
    header.size = header.segments_at = layouts.header.size
    header.segment_size, header.segments = layouts.segment.size, 3
    return b"".join(
        [
            layouts.header.pack(**vars(header)),
            segment(elf.PT_LOAD, 0, strings_at + len(strings), 1 << 16),
            segment(elf.PT_DYNAMIC, dynamic_at, dynamic_size, 8),
            segment(elf.PT_GNU_STACK, 0, 0, 16),
            dynamic.ljust(dynamic_size, b"\0"),
            packed,
            table,
            hashes,
            strings,
        ]
    )
