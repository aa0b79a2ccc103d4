"""An ELF library's symbols, with their versions and the relocations that name them."""

from __future__ import annotations

from itertools import chain, compress, count

from pyrtmod.binary import elf
from pyrtmod.binary.elf import read_header as read_header
from pyrtmod.binary.reader import MAX_SYMBOLS, MAX_TABLE_BYTES, Names, corrupt
from pyrtmod.binary.symbols import Symbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Iterator, Sequence, Set
    from types import SimpleNamespace

    from pyrtmod.binary.reader import Source
    from pyrtmod.binary.symbols import Header

STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_TLS, STT_GNU_IFUNC = 0, 1, 2, 6, 10
STB_GLOBAL, STB_WEAK, STB_GNU_UNIQUE = 1, 2, 10
VER_FLG_BASE, VER_FLG_WEAK = 1, 2
_FEW_SYMBOLS = 1000  # up to which decoding all exports is quicker than searching for some
_RELOCATIONS = {elf.DT_REL: "offset:word info:word", elf.DT_RELA: "offset:word info:word addend:word"}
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
        self._replaceable: dict[bool, list[Symbol]] = {}
        self._has_replaceable: bool | None = None
        self._export_hashes: frozenset[int] | None = None
        self._version_flags: dict[tuple[str, str], int] = {}  # where each needed version has them in the file
        self._buckets: Sequence[int] = ()  # of the GNU hash table
        self._hashes: Sequence[int] = ()  # one for each symbol from `_first_hashed` on
        self._first_hashed = 0
        self._read_versions(source)
        self._read_symbols(source, header)
        self._read_relocations(source)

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

        for address, version in linked(self.tags.get(elf.DT_VERDEF), elf.VERSION_DEFINED):
            if not version.flags & VER_FLG_BASE:  # the base entry names the file itself
                _, first = next(linked(address + version.names, elf.VERSION_NAME))
                name = self._version_names[version.index] = self.string(source, first.name)
                self.versions_defined.append(name)
        for address, library in linked(self.tags.get(elf.DT_VERNEED), _NEEDED):
            file = self.string(source, library.file)
            for place, version in linked(address + library.versions, _NEEDED_VERSION):
                name = self.string(source, version.name)
                self._version_names[version.index & 0x7FFF] = name
                if not version.flags & VER_FLG_WEAK:  # a weak need may go unmet
                    self.versions_needed.append((file, name))
                    flags_at = self.layouts.layout(_NEEDED_VERSION).offset_of("flags")
                    self._version_flags[file, name] = self.offset(place, what) + flags_at

    def _count_symbols(self, source: Source, header: Header) -> int:
        """ELF stores no symbol count: it follows from the hash table."""
        word, what = self.layouts.order + "I", "its hash table"
        if elf.DT_GNU_HASH in self.tags:
            start = self._offset_of(elf.DT_GNU_HASH, what)
            buckets, first, bloom_words = source.numbers(word, start, 3, what)
            if buckets > MAX_SYMBOLS:
                raise corrupt(self.path, f"{what} claims {buckets} buckets")
            start += 16 + bloom_words * header.bits // 8
            self._buckets, self._first_hashed = source.numbers(word, start, buckets, what), first
            start += 4 * buckets
            last = max(self._buckets, default=0)
            while first <= last <= MAX_SYMBOLS and last:
                offset = start + 4 * (last - first)
                ahead = max(1, min(64, (source.size - offset) // 4))
                for link in source.numbers(word, offset, ahead, what):
                    last += 1
                    if link & 1:  # the end of the last chain
                        self._hashes = source.numbers(word, start, last - first, what)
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
        total = self._count_symbols(source, header)
        if total > MAX_SYMBOLS:
            raise corrupt(self.path, f"it claims {total} symbols; the limit is {MAX_SYMBOLS}")
        size, what = total * self.layouts.symbol.size, "its symbol table"
        self._symbols = source.read(self._offset_of(elf.DT_SYMTAB, what, size), size, what)
        if self.tags[elf.DT_STRSZ] > MAX_TABLE_BYTES:
            raise corrupt(self.path, f"its string table claims {self.tags[elf.DT_STRSZ]} bytes")
        self._versions: Sequence[int] = bytes(total)
        if elf.DT_VERSYM in self.tags:
            start = self._offset_of(elf.DT_VERSYM, what := "a version table", 2 * total)
            self._versions = source.numbers(self.layouts.order + "H", start, total, what)

    def _offset_of(self, tag: int, what: str, size: int = 1) -> int:
        return self.offset(self.tags[tag], what, size)

    def _read_relocations(self, source: Source) -> None:
        """All but the relative ones, which name no symbol and are by far the most."""
        of_calls = elf.DT_RELA if self.tags.get(elf.DT_PLTREL) == elf.DT_RELA else elf.DT_REL
        self._relocations: dict[int, tuple[int, bytes]] = {}  # for each table's tag, its kind and its rows
        for tag, size_tag, kind, relative in (
            (elf.DT_RELA, elf.DT_RELASZ, elf.DT_RELA, self.tags.get(elf.DT_RELACOUNT, 0)),
            (elf.DT_REL, elf.DT_RELSZ, elf.DT_REL, self.tags.get(elf.DT_RELCOUNT, 0)),
            (elf.DT_JMPREL, elf.DT_PLTRELSZ, of_calls, 0),
        ):
            if tag in self.tags:
                row_size, what = self.layouts.layout(_RELOCATIONS[kind]).size, "its relocation table"
                if (size := (self.tags.get(size_tag, 0) // row_size - relative) * row_size) > 0:
                    start = self._offset_of(tag, what) + relative * row_size
                    self._relocations[tag] = kind, source.read(start, size, what)

    def _relocated_rows(self, lazy: bool = False) -> list[int]:
        shift, rows = 32 if self.layouts.bits == 64 else 8, set()
        for tag, (kind, table) in self._relocations.items():
            if tag != elf.DT_JMPREL or not lazy or self.binds_now:
                rows |= {info >> shift for (info,) in self.layouts.layout(_RELOCATIONS[kind]).column(table, "info")}
        return sorted(row for row in rows if 0 < row < len(self._versions))

    def relocated(self, lazy: bool) -> set[str]:
        """The names that a load resolves. A lazy one leaves out functions that are only called."""
        rows = self._relocated_rows(lazy)
        return {symbol.name for defined in (True, False) for symbol in self._decode(rows, defined)}

    def replaceable(self, weak: bool = False) -> list[Symbol]:
        if weak not in self._replaceable:
            self._replaceable[weak] = self._decode(self._replaceable_rows(weak), defined=True)
        return self._replaceable[weak]

    def has_replaceable(self) -> bool:
        if self._has_replaceable is None:
            rows = self._replaceable_rows(weak=False)
            self._has_replaceable = any(self._decode([row], defined=True) for row in reversed(rows))
        return self._has_replaceable

    def _replaceable_rows(self, weak: bool) -> list[int]:
        """Imports are among them."""
        bindings = (STB_WEAK,) if weak else (STB_GLOBAL, STB_GNU_UNIQUE)
        infos, visibilities = self._bytes_of("info"), self._bytes_of("visibility")
        rows = [] if self.is_symbolic else self._relocated_rows()
        return [row for row in rows if infos[row] >> 4 in bindings and not visibilities[row] & 3]

    def has_unique_symbols(self) -> bool:
        infos = self._bytes_of("info")
        return any(STB_GNU_UNIQUE << 4 | kind in infos for kind in (STT_OBJECT, STT_TLS))

    def imports(self) -> list[Symbol]:
        if self._imports is None:
            self._imports = self._decode(self._rows_where("section", {0}), defined=False)
        return self._imports

    def exports(self) -> list[Symbol]:
        if self._exports is None:
            self._exports = self._decode(range(len(self._versions)), defined=True)
        return self._exports

    def find_exports(self, start: str) -> list[Symbol] | None:
        if self._exports is not None or len(self._versions) <= _FEW_SYMBOLS or not start.isascii():
            return None
        text, starts, place = start.encode(), set(), -1
        while (place := self.strings.find(text, place + 1)) >= 0:
            starts.add(place)
        return self._decode(self._rows_where("name", starts), defined=True) if starts else []

    def definitions(self, name: str) -> Sequence[Symbol]:
        """Looked up in the hash table, as the loader does."""
        if not self._hashes or self._exports is not None or not name.isascii():
            return super().definitions(name)
        wanted = _gnu_hash(name)
        rows, first = [], self._buckets[wanted % len(self._buckets)]
        for row in range(first, self._first_hashed + len(self._hashes)) if first >= max(self._first_hashed, 1) else ():
            link = self._hashes[row - self._first_hashed]
            if link | 1 == wanted | 1:
                rows.append(row)
            if link & 1:
                break
        return [symbol for symbol in self._decode(rows, defined=True) if symbol.name == name] if rows else ()

    def export_hashes(self) -> frozenset[int]:
        if self._export_hashes is None:
            hashes = self._hashes or [_gnu_hash(symbol.name) for symbol in self.exports()]
            self._export_hashes = frozenset(chain(hashes, map((1).__xor__, hashes)))
        return self._export_hashes

    def exports_among(self, hashes: Set[int]) -> list[Symbol]:
        if not self._hashes:
            return [symbol for symbol in self.exports() if _gnu_hash(symbol.name) in hashes]
        rows = list(compress(count(self._first_hashed), map(hashes.__contains__, self._hashes)))
        return self._decode(rows, defined=True)

    def mentions(self, name: str) -> bool:
        return f"{name}\0".encode("utf-8", "surrogateescape") in self.strings

    def unique_as_weak(self, names: Collection[str]) -> dict[int, bytes]:
        """The changes, by offset in the file, that turn these unique symbols into weak ones."""
        layout, strings = self.layouts.symbol, Names(self.strings, self.path)
        start = self._offset_of(elf.DT_SYMTAB, "its symbol table") + layout.offset_of("info")
        return {
            start + row * layout.size: bytes([STB_WEAK << 4 | info & 15])
            for row, (name, info) in enumerate(layout.columns(self._symbols, "name info"))
            if info >> 4 == STB_GNU_UNIQUE and strings.at(name) in names
        }

    def entries_of(self, names: Collection[str]) -> list[tuple[Symbol, int]]:
        """These imports, each with the address of its row in the symbol table."""
        start, size = self.tags[elf.DT_SYMTAB], self.layouts.symbol.size
        return [(symbol, start + row * size) for row, symbol in self._imports_named(names).items()]

    def slots_of(self, names: Collection[str], kinds: Collection[int]) -> list[tuple[str, int, int]]:
        """These imports, each with the kind of a relocation that stores it, one of `kinds`, and its address."""
        shift, found = 32 if self.layouts.bits == 64 else 8, self._imports_named(names).items()
        wanted = {row << shift | kind: (symbol.name, kind) for row, symbol in found for kind in kinds}
        return [
            (*wanted[info], address)
            for kind, table in (self._relocations.values() if wanted else ())
            for address, info in self.layouts.layout(_RELOCATIONS[kind]).columns(table, "offset info")
            if info in wanted
        ]

    def _imports_named(self, names: Collection[str]) -> dict[int, Symbol]:
        """By their rows."""
        layout, strings = self.layouts.symbol, Names(self.strings, self.path)
        undefined = self._rows_where("section", {0}) if names else []
        table = b"".join([self._symbols[row * layout.size : (row + 1) * layout.size] for row in undefined])
        starts = layout.column(table, "name")
        rows = [row for row, (start,) in zip(undefined, starts, strict=True) if strings.at(start) in names]
        return {row: symbol for row in rows for symbol in self._decode([row], defined=False)}

    def versions_as_weak(self, needs: Iterable[tuple[str, str]]) -> dict[int, bytes]:
        """The changes, by offset in the file, after which the loader does not insist on these versions."""
        weak = self.layouts.layout("flags:H").pack(flags=VER_FLG_WEAK)
        return {self._version_flags[need]: weak for need in needs}

    def _bytes_of(self, field: str) -> bytes:
        """A field of one byte, for each symbol."""
        return self._symbols[self.layouts.symbol.offset_of(field) :: self.layouts.symbol.size]

    def _rows_where(self, field: str, values: set[int]) -> list[int]:
        wanted = {(value,) for value in values}
        return list(compress(count(), map(wanted.__contains__, self.layouts.symbol.column(self._symbols, field))))

    def _decode(self, rows: Sequence[int], defined: bool) -> list[Symbol]:
        """The exports or the imports among these rows."""
        names, layout = Names(self.strings, self.path), self.layouts.symbol
        table = b"".join([self._symbols[row * layout.size : (row + 1) * layout.size] for row in rows])
        current: list[Symbol] = []
        superseded: list[Symbol] = []
        for row, fields in zip(rows, layout.columns(table, "section name info visibility address size"), strict=True):
            section, start, info, visibility, address, size = fields
            if bool(section) != defined:
                continue
            binding, kind = info >> 4, info & 15
            if not start or not binding or visibility & 3 in (1, 2):  # nameless, local, hidden
                continue
            name = names.at(start)
            version = self._version_names.get(self._versions[row] & ~elf.VERSYM_HIDDEN)
            if section == elf.SHN_ABS and name == version:  # a marker for the version itself
                continue
            is_function = kind in (STT_FUNC, STT_GNU_IFUNC)
            if kind == STT_NOTYPE and defined and section != elf.SHN_ABS:  # from assembly
                segment = self.segment_at(address)
                is_function = segment is not None and segment.executable
            symbol = Symbol(name, is_function, address, size, version, binding == STB_WEAK)
            symbol.superseded = bool(self._versions[row] & elf.VERSYM_HIDDEN)
            symbol.unique, symbol.thread_local = binding == STB_GNU_UNIQUE, kind == STT_TLS
            (superseded if symbol.superseded else current).append(symbol)
        return superseded + current


def _gnu_hash(name: str) -> int:
    """The table stores all of it but the lowest bit, which marks the end of a chain."""
    value = 5381
    for byte in name.encode("utf-8", "backslashreplace"):
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


read_tables = SymbolTables
