"""Writing a stub: an ELF library with no code, only dependencies and symbols at absolute addresses."""

from __future__ import annotations

import os
import struct

from pyrtmod.binary import elf

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    # A name and a version. Without a version, the name answers for every one.
    Versioned = tuple[str, str | None]

ENTRY_AT = 24  # in the header, for both word sizes
_SHARED_OBJECT = 3
_READ_WRITE = 6
_GLOBAL_FUNCTION = 0x12
_UNVERSIONED = 1
# A reference with no version would match index 2, which is taken to be a library's oldest version.
_FIRST_VERSION = 3


def build_stub(
    model: bytes,
    needed: Sequence[str] = (),
    symbols: Mapping[Versioned, int] = {},
    *,
    names: Mapping[int, str] = {},
    constructor: int | None = None,
    relocates_entry: bool = False,
) -> bytes:
    """A stub for the same machine as the ELF file that begins with `model`.

    `names` has the values of DT_SONAME, DT_RPATH or DT_RUNPATH. `constructor` is the address of a
    function to run before those of all other libraries. With `relocates_entry`, a packed
    relocation adds the stub's address to the word at `ENTRY_AT`, which is 0.
    """
    stub = _Stub(elf.layouts_for(model))
    stub.entries += [(elf.DT_NEEDED, stub.string(name)) for name in needed]
    stub.entries += [(tag, stub.string(name)) for tag, name in names.items()]
    word = stub.layouts.layout("address:word")
    if constructor:
        stub.add_table(elf.DT_INIT_ARRAY, word.pack(address=constructor))
        stub.entries += [(elf.DT_INIT_ARRAYSZ, word.size), (elf.DT_FLAGS_1, elf.DF_1_INITFIRST)]
    if relocates_entry:
        stub.add_table(elf.DT_RELR, word.pack(address=ENTRY_AT))
        stub.entries += [(elf.DT_RELRSZ, word.size), (elf.DT_RELRENT, word.size)]
    stub.add_symbols(symbols)
    if any(version for _, version in symbols):
        stub.add_versions([version for _, version in symbols])
    return stub.finish(model)


class _Stub:
    """One writable segment: the headers, the tables, and last the dynamic section."""

    def __init__(self, layouts: elf.ElfRecords) -> None:
        self.layouts = layouts
        self.entries: list[tuple[int, int]] = []  # of the dynamic section
        self._content = bytearray(layouts.header.size + 3 * layouts.segment.size)
        self._strings = bytearray(1)

    def string(self, text: str) -> int:
        start = len(self._strings)
        self._strings += os.fsencode(text) + b"\0"
        return start

    def add_table(self, tag: int, table: bytes) -> None:
        self.entries.append((tag, self._append(table)))

    def add_symbols(self, symbols: Mapping[Versioned, int]) -> None:
        row, rows = self.layouts.symbol, len(symbols) + 1
        table, buckets, chains = [row.pack()], [0] * rows, [0] * rows
        for index, ((name, _), address) in enumerate(symbols.items(), 1):
            table.append(row.pack(name=self.string(name), address=address, info=_GLOBAL_FUNCTION, section=elf.SHN_ABS))
            bucket = _hash(name) % rows
            chains[index], buckets[bucket] = buckets[bucket], index
        self.add_table(elf.DT_SYMTAB, b"".join(table))
        self.add_table(elf.DT_HASH, struct.pack(f"{self.layouts.order}{2 + 2 * rows}I", rows, rows, *buckets, *chains))
        self.entries.append((elf.DT_SYMENT, row.size))

    def add_versions(self, of_symbols: list[str | None]) -> None:
        """All are hidden, so that each answers only a reference to that very version."""
        indices = {name: index for index, name in enumerate(dict.fromkeys(filter(None, of_symbols)), _FIRST_VERSION)}
        head, tail = self.layouts.layout(elf.VERSION_DEFINED), self.layouts.layout(elf.VERSION_NAME)
        records = b""
        for name, index in indices.items():
            distance = 0 if index == max(indices.values()) else head.size + tail.size
            records += head.pack(revision=1, index=index, count=1, hash=_hash(name), names=head.size, next=distance)
            records += tail.pack(name=self.string(name))
        column = [indices[name] | elf.VERSYM_HIDDEN if name else _UNVERSIONED for name in of_symbols]
        self.add_table(elf.DT_VERDEF, records)
        self.add_table(elf.DT_VERSYM, struct.pack(f"{self.layouts.order}{len(column) + 1}H", 0, *column))
        self.entries.append((elf.DT_VERDEFNUM, len(indices)))

    def finish(self, model: bytes) -> bytes:
        layouts = self.layouts
        self.add_table(elf.DT_STRTAB, bytes(self._strings))
        self.entries += [(elf.DT_STRSZ, len(self._strings)), (0, 0)]
        dynamic = b"".join(layouts.dynamic.pack(tag=tag, value=value) for tag, value in self.entries)
        dynamic_at = self._append(dynamic)
        header = layouts.header.unpack(model)
        header.kind = _SHARED_OBJECT  # the model may be a program
        header.entry = header.sections_at = 0
        header.sections = header.section_size = header.section_names = 0
        header.size = header.segments_at = layouts.header.size
        header.segment_size, header.segments = layouts.segment.size, 3
        headers = (
            layouts.header.pack(**vars(header))
            + self._segment(elf.PT_LOAD, 0, len(self._content), 1 << 16)
            + self._segment(elf.PT_DYNAMIC, dynamic_at, len(dynamic), 8)
            + self._segment(elf.PT_GNU_STACK, 0, 0, 16)
        )
        return headers + self._content[len(headers) :]

    def _append(self, table: bytes) -> int:
        self._content += bytes(-len(self._content) % 8) + table
        return len(self._content) - len(table)

    def _segment(self, kind: int, start: int, size: int, alignment: int) -> bytes:
        extent = {"offset": start, "address": start, "size": size, "memory_size": size}
        return self.layouts.segment.pack(kind=kind, flags=_READ_WRITE, alignment=alignment, **extent)


def _hash(name: str) -> int:
    """That of the System V ABI."""
    value = 0
    for byte in os.fsencode(name):
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value
