"""Write an ELF library with no code: only dependencies, a search path and absolute symbols."""

from __future__ import annotations

import os
import struct

from pyrtmod.binary import elf

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

ENTRY_AT = 24  # in the header, for both word sizes
_READ_WRITE = 6
_GLOBAL_FUNCTION = 0x12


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
        layouts.symbol.pack(
            name=string(name), address=at, info=_GLOBAL_FUNCTION, section=elf.SHN_ABS
        )
        for name, at in symbols.items()
    )
    count = len(symbols)
    # One bucket, whose chain runs from the last symbol down to the first.
    hashes = struct.pack(f"{layouts.order}{count + 4}I", 1, count + 1, count, 0, *range(count))
    entries = [(elf.DT_NEEDED, string(name)) for name in needed]
    entries += [(tag, string(value)) for tag, value in search_paths.items()]

    dynamic_at = layouts.header.size + 3 * layouts.segment.size
    dynamic_size = (len(entries) + 9) * layouts.dynamic.size  # with room for those below
    packed = layouts.layout("address:word").pack(address=ENTRY_AT)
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
