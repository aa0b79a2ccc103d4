"""Read an ELF file the way the loader does: through program headers, never sections."""

from __future__ import annotations

import struct

from pyrtmod.binary.records import Segment, Symbol, Tables
from pyrtmod.binary.source import MAX_NAME_BYTES, MAX_SYMBOLS, corrupt, decode_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pyrtmod.binary.kinds import Header
    from pyrtmod.binary.source import Source

PT_LOAD, PT_DYNAMIC, PT_TLS, PT_GNU_STACK = 1, 2, 7, 0x6474E551
DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_STRSZ, DT_SYMENT = 1, 4, 5, 6, 7, 10, 11
DT_SONAME, DT_RPATH, DT_REL, DT_JMPREL, DT_BIND_NOW = 14, 15, 17, 23, 24
DT_PLTRELSZ, DT_RELASZ, DT_RELSZ, DT_PLTREL = 2, 8, 18, 20
DT_RUNPATH, DT_FLAGS, DT_GNU_HASH, DT_VERSYM = 29, 30, 0x6FFFFEF5, 0x6FFFFFF0
DT_FLAGS_1, DT_VERDEF, DT_VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
DF_BIND_NOW, DF_1_NOW, DF_1_PIE = 8, 1, 0x8000000
STT_NOTYPE, STT_FUNC, STT_GNU_IFUNC, STB_WEAK, SHN_ABS = 0, 2, 10, 2, 0xFFF1
_TABLE_TAGS = (DT_HASH, DT_STRTAB, DT_RELA, DT_REL, DT_JMPREL, DT_GNU_HASH, DT_VERSYM, DT_VERNEED)
_MAX_ENTRIES = 8192  # of the dynamic section, and of each version table
_MAX_SEGMENTS = 256


class ElfTables(Tables):
    """Checks all extents. Symbols are read if `with_symbols`, and decoded when first asked for."""

    readable = True

    def __init__(self, source: Source, header: Header, with_symbols: bool) -> None:
        self._path = source.path
        self._order = ">" if header.big_endian else "<"
        self._wide = header.bits == 64
        self._tags: dict[int, int] = {}
        self._version_names: dict[int, str] = {}
        self._symbols = self._strings = self._symbol_versions = b""
        self._decoded: dict[bool, list[Symbol]] = {}
        dynamic, tls_bytes = self._read_segments(source)
        self._read_dynamic(source, *dynamic)
        flags, more_flags = self._tags.get(DT_FLAGS, 0), self._tags.get(DT_FLAGS_1, 0)
        self._binds_now = DT_BIND_NOW in self._tags or bool(
            flags & DF_BIND_NOW or more_flags & DF_1_NOW
        )
        self.tls_bytes = tls_bytes
        if more_flags & DF_1_PIE:
            header.role = "executable"
        if with_symbols:
            self._read_versions(source)
            self._read_symbols(source, header)

    def _read_segments(self, source: Source) -> tuple[tuple[int, int], int]:
        layout = "32xQ14xHH" if self._wide else "28xI10xHH"
        start, entry_size, count = source.unpack(self._order + layout, 0, "its header")
        layout = self._order + ("IIQQ8xQQ8x" if self._wide else "III4xIII4x")
        if entry_size != struct.calcsize(layout) or count > _MAX_SEGMENTS:
            raise corrupt(self._path, "its program header table is malformed")
        self.segments = segments = []
        dynamic, tls_bytes = None, 0
        for fields in source.table(layout, start, count, "its program header table"):
            if self._wide:
                kind, flags, offset, address, size, memory_size = fields
            else:
                kind, offset, address, size, memory_size, flags = fields
            if kind == PT_LOAD:
                segments.append(Segment(address, offset, size, bool(flags & 1)))
            elif kind == PT_DYNAMIC:
                dynamic = address, size
            elif kind == PT_TLS:
                tls_bytes = memory_size
            elif kind == PT_GNU_STACK:
                self.executable_stack = bool(flags & 1)
        source.require(max((s.offset + s.size for s in segments if s.size), default=0), "its code")
        if dynamic is None or not dynamic[1]:
            raise corrupt(self._path, "it has no dynamic section (a debug-information file?)")
        return dynamic, tls_bytes

    def _offset(self, address: int, what: str, size: int = 1) -> int:
        segment = self.segment_at(address)
        if segment is None or address + size > segment.address + segment.size:
            raise corrupt(self._path, f"{what} lies outside its segments")
        return segment.offset + address - segment.address

    def _read_dynamic(self, source: Source, address: int, size: int) -> None:
        layout = self._order + ("QQ" if self._wide else "II")
        count = min(size // struct.calcsize(layout), _MAX_ENTRIES)
        what = "its dynamic section"
        needed = []
        for tag, value in source.table(layout, self._offset(address, what), count, what):
            if tag == 0:
                break
            if tag == DT_NEEDED:
                needed.append(value)
            self._tags[tag] = value
        else:
            raise corrupt(self._path, f"{what} has no end")
        if not self._tags.keys() >= {DT_STRTAB, DT_SYMTAB, DT_STRSZ}:
            raise corrupt(self._path, f"{what} lacks a symbol or string table")
        for tag in (DT_SYMTAB, *_TABLE_TAGS):
            if self._tags.get(tag):
                self._offset(self._tags[tag], "a dynamic table", 0)
        self._strings_at = self._offset(
            self._tags[DT_STRTAB], "its string table", self._tags[DT_STRSZ]
        )
        self.needed = [self._string(source, index) for index in needed]
        self.soname, self.rpath, self.runpath = (
            self._string(source, self._tags[tag]) if tag in self._tags else None
            for tag in (DT_SONAME, DT_RPATH, DT_RUNPATH)
        )

    def _string(self, source: Source, index: int) -> str:
        if index >= self._tags[DT_STRSZ]:
            raise corrupt(self._path, "a name lies outside its string table")
        return source.name(self._strings_at + index)

    def _read_versions(self, source: Source) -> None:
        what = "a version table"
        budget = iter(range(2 * _MAX_ENTRIES))

        def linked(address: int | None, layout: str) -> Iterator[tuple[Any, ...]]:
            """Records whose last field is the distance to the next, each with its address."""
            while address is not None:
                if next(budget, None) is None:
                    raise corrupt(self._path, f"{what} has no end")
                *fields, step = source.unpack(
                    self._order + layout, self._offset(address, what), what
                )
                yield address, *fields
                address = address + step if step else None

        self.versions_defined = defined = []
        for address, flags, index, names in linked(self._tags.get(DT_VERDEF), "2xHH6xII"):
            if not flags & 1:  # the base entry names the file itself
                name = self._string(source, next(linked(address + names, "II"))[1])
                self._version_names[index] = name
                defined.append(name)
        self.versions_needed = needed = []
        for address, file, entries in linked(self._tags.get(DT_VERNEED), "4xIII"):
            library = self._string(source, file)
            for _, flags, index, name_index in linked(address + entries, "4xHHII"):
                name = self._version_names[index & 0x7FFF] = self._string(source, name_index)
                if not flags & 2:  # a weak need may go unmet
                    needed.append((library, name))

    def _count_symbols(self, source: Source, header: Header, entry_size: int) -> int:
        """ELF stores no symbol count: it follows from the hash table."""
        order, what = self._order, "its hash table"
        if DT_GNU_HASH in self._tags:
            start = self._offset(self._tags[DT_GNU_HASH], what)
            buckets, first, bloom_words = source.unpack(order + "III", start, what)
            if buckets > MAX_SYMBOLS:
                raise corrupt(self._path, f"{what} claims {buckets} buckets")
            start += 16 + bloom_words * header.bits // 8
            (last,) = max(source.table(order + "I", start, buckets, what), default=(0,))
            while first <= last <= MAX_SYMBOLS and last:
                offset = start + 4 * (buckets + last - first)
                words = max(1, min(1024, (source.size - offset) // 4))
                for (word,) in source.table(order + "I", offset, words, what):
                    last += 1
                    if word & 1:  # the end of the last chain
                        return int(last)
        elif DT_HASH in self._tags:
            layout = "8xQ" if header.machine == "s390" and self._wide else "4xI"
            return int(
                source.unpack(order + layout, self._offset(self._tags[DT_HASH], what), what)[0]
            )
        # With no exports the hash table is empty, and the symbols end where the next table begins.
        start = self._tags[DT_SYMTAB]
        later = [self._tags[tag] for tag in _TABLE_TAGS if self._tags.get(tag, 0) > start]
        return (min(later, default=start) - start) // entry_size

    def _read_symbols(self, source: Source, header: Header) -> None:
        def table(tag: int, size: int, what: str) -> bytes:
            return source.read(self._offset(self._tags[tag], what, size), size, what)

        entry_size = 24 if self._wide else 16
        count = self._count_symbols(source, header, entry_size)
        if count > MAX_SYMBOLS:
            raise corrupt(self._path, f"it claims {count} symbols; the limit is {MAX_SYMBOLS}")
        self._symbols = table(DT_SYMTAB, count * entry_size, "its symbol table")
        self._strings = table(DT_STRTAB, self._tags[DT_STRSZ], "its string table")
        self._symbol_versions = (
            table(DT_VERSYM, 2 * count, "a version table")
            if DT_VERSYM in self._tags
            else bytes(2 * count)
        )

    def relocated(self, source: Source, lazy: bool) -> set[str]:
        """The names that a load resolves. A lazy one leaves out functions that are only called."""
        tables = [(DT_RELA, DT_RELASZ, 3), (DT_REL, DT_RELSZ, 2)]
        if not lazy or self._binds_now:
            tables.append(
                (DT_JMPREL, DT_PLTRELSZ, 3 if self._tags.get(DT_PLTREL) == DT_RELA else 2)
            )
        word, shift, symbol_size = ("Q", 32, 24) if self._wide else ("I", 8, 16)
        what = "its relocation table"
        indices = set()
        for tag, size_tag, words in tables:
            layout = self._order + word * words
            count = self._tags.get(size_tag, 0) // struct.calcsize(layout)
            if count and tag in self._tags:
                rows = source.table(layout, self._offset(self._tags[tag], what), count, what)
                indices |= {row[1] >> shift for row in rows}
        return {
            self._string(source, struct.unpack_from(self._order + "I", self._symbols, start)[0])
            for index in indices
            if (start := index * symbol_size) < len(self._symbols)
        }

    def exports(self) -> list[Symbol]:
        return self._decode(True)

    def imports(self) -> list[Symbol]:
        return self._decode(False)

    def _decode(self, defined: bool) -> list[Symbol]:
        if defined in self._decoded:
            return self._decoded[defined]
        strings, wide = self._strings, self._wide
        budget = 16 * len(strings) + MAX_NAME_BYTES  # names may share their tails, within reason
        rows = struct.iter_unpack(self._order + ("IBBHQQ" if wide else "IIIBBH"), self._symbols)
        versions = struct.iter_unpack(self._order + "H", self._symbol_versions)
        section_field = 3 if wide else 5
        current: list[Symbol] = []
        superseded: list[Symbol] = []
        for row, (version_index,) in zip(rows, versions, strict=True):
            if bool(row[section_field]) != defined:
                continue
            if wide:
                start, info, visibility, section, address, size = row
            else:
                start, address, size, info, visibility, section = row
            if not start or not info >> 4 or visibility & 3 in (1, 2):  # nameless, local, hidden
                continue
            end = strings.find(b"\0", start, start + MAX_NAME_BYTES)
            budget -= end - start
            if end < 0 or budget < 0:
                raise corrupt(self._path, "a symbol's name is out of bounds or too long")
            name = decode_name(strings[start:end])
            version = self._version_names.get(version_index & 0x7FFF)
            if section == SHN_ABS and name == version:  # a marker for the version itself
                continue
            is_function = info & 15 in (STT_FUNC, STT_GNU_IFUNC)
            if info & 15 == STT_NOTYPE and defined and section != SHN_ABS:  # hand-written assembly
                segment = self.segment_at(address)
                is_function = segment is not None and segment.executable
            symbol = Symbol(name, is_function, address, size, version, info >> 4 == STB_WEAK)
            (superseded if version_index & 0x8000 else current).append(symbol)
        return self._decoded.setdefault(defined, superseded + current)
