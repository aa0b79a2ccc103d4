"""Write an ELF library with no code: only dependencies, a search path and absolute symbols."""

from __future__ import annotations

import os
import struct

from pyrtmod.binary import elf

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

_READ_WRITE = 6
_GLOBAL_FUNCTION = 0x12


def build_stub(
    model: bytes,
    needed: Sequence[str],
    symbols: Mapping[str, int],
    search_paths: Mapping[int, str],
) -> bytes:
    """A stub for the same machine as the ELF file that begins with `model`.

    `search_paths` maps DT_RPATH or DT_RUNPATH to its value.
    """
    wide, order = model[4] == 2, ">" if model[5] == 2 else "<"
    word = "Q" if wide else "I"
    header_size, segment_size, symbol_size = (64, 56, 24) if wide else (52, 32, 16)
    strings = bytearray(1)

    def string(text: str) -> int:
        start = len(strings)
        strings.extend(os.fsencode(text) + b"\0")
        return start

    def symbol(name: str, address: int) -> bytes:
        kind = _GLOBAL_FUNCTION, 0, elf.SHN_ABS
        if wide:
            return struct.pack(order + "IBBHQQ", string(name), *kind, address, 0)
        return struct.pack(order + "IIIBBH", string(name), address, 0, *kind)

    def segment(kind: int, start: int, size: int, alignment: int) -> bytes:
        extent = start, start, start, size, size
        if wide:
            return struct.pack(order + "II6Q", kind, _READ_WRITE, *extent, alignment)
        return struct.pack(order + "8I", kind, *extent, _READ_WRITE, alignment)

    table = bytes(symbol_size) + b"".join(symbol(*item) for item in symbols.items())
    count = len(symbols)
    # One bucket, whose chain runs from the last symbol down to the first.
    hashes = struct.pack(f"{order}{count + 4}I", 1, count + 1, count, 0, *range(count))
    entries = [(elf.DT_NEEDED, string(name)) for name in needed]
    entries += [(tag, string(value)) for tag, value in search_paths.items()]

    dynamic_at = header_size + 3 * segment_size
    dynamic_size = (len(entries) + 6) * 2 * struct.calcsize(word)
    table_at = dynamic_at + dynamic_size
    hashes_at = table_at + len(table)
    strings_at = hashes_at + len(hashes)
    entries += [
        (elf.DT_SYMTAB, table_at),
        (elf.DT_SYMENT, symbol_size),
        (elf.DT_HASH, hashes_at),
        (elf.DT_STRTAB, strings_at),
        (elf.DT_STRSZ, len(strings)),
        (0, 0),
    ]
    flags_at = header_size - 16
    return b"".join(
        [
            model[:24],  # identification, type, machine and version
            struct.pack(order + 3 * word, 0, header_size, 0),
            model[flags_at : flags_at + 4],
            struct.pack(order + "6H", header_size, segment_size, 3, 0, 0, 0),
            segment(elf.PT_LOAD, 0, strings_at + len(strings), 1 << 16),
            segment(elf.PT_DYNAMIC, dynamic_at, dynamic_size, 8),
            segment(elf.PT_GNU_STACK, 0, 0, 16),
            *(struct.pack(order + 2 * word, *entry) for entry in entries),
            table,
            hashes,
            strings,
        ]
    )
