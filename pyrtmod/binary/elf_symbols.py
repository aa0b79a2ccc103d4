"""An ELF library's symbols, with their versions and the relocations that name them."""

from __future__ import annotations

from itertools import compress, repeat

from pyrtmod.binary import MAX_SYMBOLS, MAX_TABLE_BYTES, Names, Symbol, corrupt, elf

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import SimpleNamespace

    from pyrtmod.binary import Header, Source

STT_NOTYPE, STT_FUNC, STT_GNU_IFUNC, STB_WEAK = 0, 2, 10, 2
_FEW_SYMBOLS = 1000
_MAX_SEARCHES = 40  # by then, decoding all exports would have cost no more
_RELOCATIONS = {elf.DT_REL: "offset:word info:word", elf.DT_RELA: "offset:word info:word addend:word"}
_DEFINED = "revision:H flags:H index:H count:H hash:I names:I next:I"
_DEFINED_NAME = "name:I next:I"
_NEEDED = "revision:H count:H file:I versions:I next:I"
_NEEDED_VERSION = "hash:I flags:H index:H name:I next:I"


class SymbolTables(elf.ElfTables):
    """The symbols are read at once, and decoded when first asked for."""

    def __init__(self, source: Source, header: Header) -> None:
        super().__init__(source, header)
        self.versions_defined: list[str] = []
        self.versions_needed: list[tuple[str, str]] = []
        self._version_names: dict[int, str] = {}
        self._exports: list[Symbol] | None = None
        self._imports: list[Symbol] | None = None
        self._searches = 0
        self._read_versions(source)
        self._read_symbols(source, header)

    def _read_versions(self, source: Source) -> None:
        what = "a version table"
        budget = iter(range(2 * elf.MAX_ENTRIES))

        def linked(address: int | None, fields: str) -> Iterator[tuple[int, SimpleNamespace]]:
            """Records that each give the distance to the next, with their addresses."""
            layout = self.layouts.layout(fields)
            while address is not None:
                if next(budget, None) is None:
                    raise corrupt(self.path, f"{what} has no end")
                record = source.record(layout, self.offset(address, what), what)
                yield address, record
                address = address + record.next if record.next else None

        for address, version in linked(self.tags.get(elf.DT_VERDEF), _DEFINED):
            if not version.flags & 1:  # the base entry names the file itself
                _, first = next(linked(address + version.names, _DEFINED_NAME))
                name = self._version_names[version.index] = self.string(source, first.name)
                self.versions_defined.append(name)
        for address, library in linked(self.tags.get(elf.DT_VERNEED), _NEEDED):
            file = self.string(source, library.file)
            for _, version in linked(address + library.versions, _NEEDED_VERSION):
                name = self.string(source, version.name)
                self._version_names[version.index & 0x7FFF] = name
                if not version.flags & 2:  # a weak need may go unmet
                    self.versions_needed.append((file, name))

    def _count_symbols(self, source: Source, header: Header) -> int:
        """ELF stores no symbol count: it follows from the hash table."""
        word, what = self.layouts.order + "I", "its hash table"
        if elf.DT_GNU_HASH in self.tags:
            start = self._offset_of(elf.DT_GNU_HASH, what)
            buckets, first, bloom_words = source.numbers(word, start, 3, what)
            if buckets > MAX_SYMBOLS:
                raise corrupt(self.path, f"{what} claims {buckets} buckets")
            start += 16 + bloom_words * header.bits // 8
            last = max(source.numbers(word, start, buckets, what), default=0)
            while first <= last <= MAX_SYMBOLS and last:
                offset = start + 4 * (buckets + last - first)
                count = max(1, min(1024, (source.size - offset) // 4))
                for link in source.numbers(word, offset, count, what):
                    last += 1
                    if link & 1:  # the end of the last chain
                        return last
        elif elf.DT_HASH in self.tags:
            if (header.machine, header.bits) == ("s390", 64):
                word = self.layouts.order + "Q"
            _, chains = source.numbers(word, self._offset_of(elf.DT_HASH, what), 2, what)
            return chains
        # With no exports the hash table is empty, and the symbols end where the next table begins.
        start = self.tags[elf.DT_SYMTAB]
        later = [self.tags[tag] for tag in elf.TABLE_TAGS if self.tags.get(tag, 0) > start]
        return (min(later, default=start) - start) // self.layouts.symbol.size

    def _read_symbols(self, source: Source, header: Header) -> None:
        count = self._count_symbols(source, header)
        if count > MAX_SYMBOLS:
            raise corrupt(self.path, f"it claims {count} symbols; the limit is {MAX_SYMBOLS}")
        size, what = count * self.layouts.symbol.size, "its symbol table"
        self._symbols = source.read(self._offset_of(elf.DT_SYMTAB, what, size), size, what)
        if self.tags[elf.DT_STRSZ] > MAX_TABLE_BYTES:
            raise corrupt(self.path, f"its string table claims {self.tags[elf.DT_STRSZ]} bytes")
        self._versions = (0,) * count
        if elf.DT_VERSYM in self.tags:
            start = self._offset_of(elf.DT_VERSYM, what := "a version table", 2 * count)
            self._versions = source.numbers(self.layouts.order + "H", start, count, what)

    def _offset_of(self, tag: int, what: str, size: int = 1) -> int:
        return self.offset(self.tags[tag], what, size)

    def relocated(self, source: Source, lazy: bool) -> set[str]:
        """The names that a load resolves. A lazy one leaves out functions that are only called."""
        tables = [(elf.DT_RELA, elf.DT_RELASZ, elf.DT_RELA), (elf.DT_REL, elf.DT_RELSZ, elf.DT_REL)]
        if not lazy or self.binds_now:
            kind = elf.DT_RELA if self.tags.get(elf.DT_PLTREL) == elf.DT_RELA else elf.DT_REL
            tables.append((elf.DT_JMPREL, elf.DT_PLTRELSZ, kind))
        shift, what = 32 if self.layouts.bits == 64 else 8, "its relocation table"
        indices = set()
        for tag, size_tag, kind in tables:
            layout = self.layouts.layout(_RELOCATIONS[kind])
            size = self.tags.get(size_tag, 0) // layout.size * layout.size
            if size and tag in self.tags:
                rows = source.read(self._offset_of(tag, what), size, what)
                indices |= {info >> shift for (info,) in layout.column(rows, "info")}
        names = enumerate(self.layouts.symbol.column(self._symbols, "name"))
        return {self.string(source, name) for index, (name,) in names if index in indices}

    def imports(self) -> list[Symbol]:
        if self._imports is None:
            self._imports = self._decode(self._rows_where("section", {0}), defined=False)
        return self._imports

    def exports(self) -> list[Symbol]:
        if self._exports is None:
            self._exports = self._decode(repeat(True), defined=True)
        return self._exports

    def find_exports(self, start: str) -> list[Symbol] | None:
        self._searches += 1
        is_worth_it = len(self._versions) > _FEW_SYMBOLS and self._searches <= _MAX_SEARCHES
        if self._exports is not None or not is_worth_it or not start.isascii():
            return None
        text, starts, place = start.encode(), set(), -1
        while (place := self.strings.find(text, place + 1)) >= 0:
            starts.add(place)
        return self._decode(self._rows_where("name", starts), defined=True) if starts else []

    def _rows_where(self, field: str, values: set[int]) -> Iterator[bool]:
        wanted = {(value,) for value in values}
        return map(wanted.__contains__, self.layouts.symbol.column(self._symbols, field))

    def _decode(self, chosen: Iterable[bool], defined: bool) -> list[Symbol]:
        """The exports or the imports among the rows that are chosen."""
        names, layout = Names(self.strings, self.path), self.layouts.symbol
        indices = list(compress(range(len(self._versions)), chosen))
        table = b"".join([self._symbols[i * layout.size : (i + 1) * layout.size] for i in indices])
        rows = layout.columns(table, "section name info visibility address size")
        current: list[Symbol] = []
        superseded: list[Symbol] = []
        for index, row in zip(indices, rows, strict=True):
            section, start, info, visibility, address, size = row
            if bool(section) != defined:
                continue
            if not start or not info >> 4 or visibility & 3 in (1, 2):  # nameless, local, hidden
                continue
            name = names.at(start)
            version = self._version_names.get(self._versions[index] & 0x7FFF)
            if section == elf.SHN_ABS and name == version:  # a marker for the version itself
                continue
            is_function = info & 15 in (STT_FUNC, STT_GNU_IFUNC)
            if info & 15 == STT_NOTYPE and defined and section != elf.SHN_ABS:  # from assembly
                segment = self.segment_at(address)
                is_function = segment is not None and segment.executable
            symbol = Symbol(name, is_function, address, size, version, info >> 4 == STB_WEAK)
            symbol.superseded = bool(self._versions[index] & 0x8000)
            (superseded if symbol.superseded else current).append(symbol)
        return superseded + current
