"""Read an ELF file the way the loader does: through program headers, never sections."""

from __future__ import annotations

import struct

from pyrtmod.binary.layout import Layout
from pyrtmod.binary.records import Header, Segment, Symbol, Tables
from pyrtmod.binary.source import MAX_NAME_BYTES, MAX_SYMBOLS, MAX_TABLE_BYTES, corrupt, decode_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import SimpleNamespace

    from pyrtmod.binary.source import Source

PT_LOAD, PT_DYNAMIC, PT_TLS, PT_GNU_STACK, PT_GNU_PROPERTY = 1, 2, 7, 0x6474E551, 0x6474E553
GNU_PROPERTY_X86_ISA_1_NEEDED = 0xC0008002
DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_STRSZ, DT_SYMENT = 1, 4, 5, 6, 7, 10, 11
DT_SONAME, DT_RPATH, DT_REL, DT_JMPREL, DT_BIND_NOW = 14, 15, 17, 23, 24
DT_PLTRELSZ, DT_RELASZ, DT_RELSZ, DT_PLTREL = 2, 8, 18, 20
DT_RUNPATH, DT_FLAGS, DT_GNU_HASH, DT_VERSYM = 29, 30, 0x6FFFFEF5, 0x6FFFFFF0
DT_FLAGS_1, DT_VERDEF, DT_VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
DT_AUXILIARY, DT_FILTER = 0x7FFFFFFD, 0x7FFFFFFF
DF_BIND_NOW, DF_1_NOW, DF_1_NOOPEN, DF_1_NODEFLIB, DF_1_PIE = 8, 1, 0x40, 0x800, 0x8000000
STT_NOTYPE, STT_FUNC, STT_GNU_IFUNC, STB_WEAK, SHN_ABS = 0, 2, 10, 2, 0xFFF1
_TABLE_TAGS = (DT_HASH, DT_STRTAB, DT_RELA, DT_REL, DT_JMPREL, DT_GNU_HASH, DT_VERSYM, DT_VERNEED)
_MAX_ENTRIES = 8192  # of the dynamic section, and of each version table
_MAX_SEGMENTS = 256
_MAX_NOTE_BYTES = 1024
_NOTE_HEADER_BYTES = 16  # two sizes, a type and "GNU"
_MACHINES = {
    3: "x86", 8: "mips", 20: "powerpc", 21: "powerpc64", 22: "s390", 40: "arm", 43: "sparc64",
    62: "x86-64", 183: "aarch64", 190: "cuda", 224: "amdgpu", 243: "riscv", 258: "loongarch",
}  # fmt: skip
_ROLES = {1: "object file", 2: "executable", 3: "library"}
_RUNS_CODE_LATER = frozenset((
    "pthread_create", "thrd_create", "clone", "timer_create", "mq_notify", "getaddrinfo_a",
    "aio_read", "aio_read64", "aio_write", "aio_write64", "lio_listio", "lio_listio64",
    "PyThread_start_new_thread",
    "pthread_key_create", "__pthread_key_create", "tss_create", "__cxa_thread_atexit",
    "__cxa_thread_atexit_impl",
    "signal", "sigaction", "__sigaction", "sigset", "ssignal", "bsd_signal", "sysv_signal",
    "__sysv_signal",
))  # fmt: skip
_STARTS_STD_THREAD = "_ZNSt6thread15_M_start_thread"  # libc++ calls pthread_create instead


class Layouts:
    """ELF's records for one word size and byte order."""

    def __init__(self, bits: int, order: str) -> None:
        def layout(fields: str) -> Layout:
            return Layout(order, fields.replace(":word", ":Q" if bits == 64 else ":I"))

        self.bits, self.order = bits, order
        self.header = layout(
            "identity:16s kind:H machine:H version:I entry:word segments_at:word sections_at:word "
            "flags:I size:H segment_size:H segments:H section_size:H sections:H section_names:H"
        )
        extent = "offset:word address:word physical:word size:word memory_size:word"
        if bits == 64:
            self.segment = layout(f"kind:I flags:I {extent} alignment:Q")
            self.symbol = layout("name:I info:B visibility:B section:H address:Q size:Q")
        else:
            self.segment = layout(f"kind:I {extent} flags:I alignment:I")
            self.symbol = layout("name:I address:I size:I info:B visibility:B section:H")
        self.property = layout("kind:I size:I value:I")
        self.dynamic = layout("tag:word value:word")
        self.relocations = {
            DT_REL: layout("offset:word info:word"),
            DT_RELA: layout("offset:word info:word addend:word"),
        }
        self.defined = layout("revision:H flags:H index:H count:H hash:I names:I next:I")
        self.defined_name = layout("name:I next:I")
        self.needed = layout("revision:H count:H file:I versions:I next:I")
        self.needed_version = layout("hash:I flags:H index:H name:I next:I")


_layouts: dict[tuple[int, str], Layouts] = {}


def layouts_for(head: bytes) -> Layouts:
    _, _, _, _, word_size, byte_order = head[:6]
    key = 32 if word_size == 1 else 64, ">" if byte_order == 2 else "<"
    return _layouts.get(key) or _layouts.setdefault(key, Layouts(*key))


def read_header(source: Source) -> Header:
    layouts = layouts_for(source.read(0, 20, "its header"))
    # A file that ends within its header can still be named.
    fields = layouts.header.unpack(source.peek(0, 64).ljust(64, b"\0"))
    machine = _MACHINES.get(fields.machine, f"machine {fields.machine}")
    return Header("ELF", machine, layouts.bits, layouts.order, _ROLES.get(fields.kind, "core dump"))


class ElfTables(Tables):
    """Checks all extents. Symbols are read if `with_symbols`, and decoded when first asked for."""

    readable = True

    def __init__(self, source: Source, header: Header, with_symbols: bool) -> None:
        self._path = source.path
        self._layouts = layouts_for(source.peek(0, 6))
        self._tags: dict[int, int] = {}
        self._version_names: dict[int, str] = {}
        self._symbols = self._strings = self._symbol_versions = b""
        self._decoded: dict[bool, list[Symbol]] = {}
        self._read_dynamic(source, self._read_segments(source))
        flags, more_flags = self._tags.get(DT_FLAGS, 0), self._tags.get(DT_FLAGS_1, 0)
        self._binds_now = DT_BIND_NOW in self._tags or bool(
            flags & DF_BIND_NOW or more_flags & DF_1_NOW
        )
        self.no_default_folders = bool(more_flags & DF_1_NODEFLIB)
        self.no_dlopen = bool(more_flags & DF_1_NOOPEN)
        if more_flags & DF_1_PIE:
            header.role = "executable"
        strings = source.peek(self._strings_at, min(self._tags[DT_STRSZ], MAX_TABLE_BYTES))
        self.may_be_sanitized = b"san_init\0" in strings or b"san.so" in strings
        if with_symbols or self.may_be_sanitized:
            self._strings = strings
            self._read_versions(source)
            self._read_symbols(source, header)

    def _read_segments(self, source: Source) -> SimpleNamespace:
        """Returns the dynamic one."""
        header = source.record(self._layouts.header, 0, "its header")
        layout, what = self._layouts.segment, "its program header table"
        if header.segment_size != layout.size or header.segments > _MAX_SEGMENTS:
            raise corrupt(self._path, f"{what} is malformed")
        self.segments = segments = []
        dynamic = None
        for row in source.records(layout, header.segments_at, header.segments, what):
            if row.kind == PT_LOAD:
                segments.append(Segment(row.address, row.offset, row.size, bool(row.flags & 1)))
            elif row.kind == PT_DYNAMIC:
                dynamic = row
            elif row.kind == PT_TLS:
                self.tls_bytes = row.memory_size
            elif row.kind == PT_GNU_STACK:
                self.executable_stack = bool(row.flags & 1)
            elif row.kind == PT_GNU_PROPERTY and _MACHINES.get(header.machine) == "x86-64":
                self._read_properties(source.peek(row.offset, min(row.size, _MAX_NOTE_BYTES)))
        source.require(max((s.offset + s.size for s in segments if s.size), default=0), "its code")
        if dynamic is None or not dynamic.size:
            raise corrupt(self._path, "it has no dynamic section (a debug-information file?)")
        return dynamic

    def _read_properties(self, note: bytes) -> None:
        layout, start = self._layouts.property, _NOTE_HEADER_BYTES
        while start + layout.size <= len(note):
            entry = layout.unpack(note, start)
            if entry.kind == GNU_PROPERTY_X86_ISA_1_NEEDED:
                self.x86_level = entry.value.bit_length()  # one bit for each level
            start += 8 + entry.size + -entry.size % (self._layouts.bits // 8)

    def _offset(self, address: int, what: str, size: int = 1) -> int:
        segment = self.segment_at(address)
        if segment is None or address + size > segment.address + segment.size:
            raise corrupt(self._path, f"{what} lies outside its segments")
        return segment.offset + address - segment.address

    def _read_dynamic(self, source: Source, segment: SimpleNamespace) -> None:
        layout, what = self._layouts.dynamic, "its dynamic section"
        size = min(segment.size // layout.size, _MAX_ENTRIES) * layout.size
        entries = source.read(self._offset(segment.address, what), size, what)
        names: dict[int, list[int]] = {DT_NEEDED: [], DT_FILTER: [], DT_AUXILIARY: []}
        for tag, value in layout.struct.iter_unpack(entries):
            if tag == 0:
                break
            if tag in names:
                names[tag].append(value)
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
        self.needed, self.filters, self.auxiliaries = (
            [self._string(source, index) for index in indices] for indices in names.values()
        )
        self.soname, self.rpath, self.runpath = (
            self._string(source, self._tags[tag]) if tag in self._tags else None
            for tag in (DT_SONAME, DT_RPATH, DT_RUNPATH)
        )

    def _string(self, source: Source, index: int) -> str:
        if index >= self._tags[DT_STRSZ]:
            raise corrupt(self._path, "a name lies outside its string table")
        return source.name(self._strings_at + index)

    def _read_versions(self, source: Source) -> None:
        layouts, what = self._layouts, "a version table"
        budget = iter(range(2 * _MAX_ENTRIES))

        def linked(address: int | None, layout: Layout) -> Iterator[tuple[int, SimpleNamespace]]:
            """Records that each give the distance to the next, with their addresses."""
            while address is not None:
                if next(budget, None) is None:
                    raise corrupt(self._path, f"{what} has no end")
                record = source.record(layout, self._offset(address, what), what)
                yield address, record
                address = address + record.next if record.next else None

        self.versions_defined = defined = []
        for address, version in linked(self._tags.get(DT_VERDEF), layouts.defined):
            if not version.flags & 1:  # the base entry names the file itself
                _, first = next(linked(address + version.names, layouts.defined_name))
                name = self._version_names[version.index] = self._string(source, first.name)
                defined.append(name)
        self.versions_needed = needed = []
        for address, library in linked(self._tags.get(DT_VERNEED), layouts.needed):
            file = self._string(source, library.file)
            for _, version in linked(address + library.versions, layouts.needed_version):
                name = self._string(source, version.name)
                self._version_names[version.index & 0x7FFF] = name
                if not version.flags & 2:  # a weak need may go unmet
                    needed.append((file, name))

    def _count_symbols(self, source: Source, header: Header) -> int:
        """ELF stores no symbol count: it follows from the hash table."""
        word, what = self._layouts.order + "I", "its hash table"
        if DT_GNU_HASH in self._tags:
            start = self._offset(self._tags[DT_GNU_HASH], what)
            buckets, first, bloom_words = source.numbers(word, start, 3, what)
            if buckets > MAX_SYMBOLS:
                raise corrupt(self._path, f"{what} claims {buckets} buckets")
            start += 16 + bloom_words * header.bits // 8
            last = max(source.numbers(word, start, buckets, what), default=0)
            while first <= last <= MAX_SYMBOLS and last:
                offset = start + 4 * (buckets + last - first)
                count = max(1, min(1024, (source.size - offset) // 4))
                for link in source.numbers(word, offset, count, what):
                    last += 1
                    if link & 1:  # the end of the last chain
                        return last
        elif DT_HASH in self._tags:
            if (header.machine, header.bits) == ("s390", 64):
                word = self._layouts.order + "Q"
            _, chains = source.numbers(word, self._offset(self._tags[DT_HASH], what), 2, what)
            return chains
        # With no exports the hash table is empty, and the symbols end where the next table begins.
        start = self._tags[DT_SYMTAB]
        later = [self._tags[tag] for tag in _TABLE_TAGS if self._tags.get(tag, 0) > start]
        return (min(later, default=start) - start) // self._layouts.symbol.size

    def _read_symbols(self, source: Source, header: Header) -> None:
        def table(tag: int, size: int, what: str) -> bytes:
            return source.read(self._offset(self._tags[tag], what, size), size, what)

        count = self._count_symbols(source, header)
        if count > MAX_SYMBOLS:
            raise corrupt(self._path, f"it claims {count} symbols; the limit is {MAX_SYMBOLS}")
        self._symbols = table(DT_SYMTAB, count * self._layouts.symbol.size, "its symbol table")
        if self._tags[DT_STRSZ] > MAX_TABLE_BYTES:
            raise corrupt(self._path, f"its string table claims {self._tags[DT_STRSZ]} bytes")
        self._symbol_versions = (
            table(DT_VERSYM, 2 * count, "a version table")
            if DT_VERSYM in self._tags
            else bytes(2 * count)
        )

    def relocated(self, source: Source, lazy: bool) -> set[str]:
        """The names that a load resolves. A lazy one leaves out functions that are only called."""
        tables = [(DT_RELA, DT_RELASZ, DT_RELA), (DT_REL, DT_RELSZ, DT_REL)]
        if not lazy or self._binds_now:
            kind = DT_RELA if self._tags.get(DT_PLTREL) == DT_RELA else DT_REL
            tables.append((DT_JMPREL, DT_PLTRELSZ, kind))
        shift, what = 32 if self._layouts.bits == 64 else 8, "its relocation table"
        indices = set()
        for tag, size_tag, kind in tables:
            layout = self._layouts.relocations[kind]
            size = self._tags.get(size_tag, 0) // layout.size * layout.size
            if size and tag in self._tags:
                rows = source.read(self._offset(self._tags[tag], what), size, what)
                indices |= {info >> shift for info in layout.columns(rows, "info")}
        names = enumerate(self._layouts.symbol.columns(self._symbols, "name"))
        return {self._string(source, name) for index, name in names if index in indices}

    def exports(self) -> list[Symbol]:
        return self._decode(True)

    def imports(self) -> list[Symbol]:
        return self._decode(False)

    def runs_by_itself(self) -> bool:
        names = (symbol.name for symbol in self.imports())
        return any(n in _RUNS_CODE_LATER or n.startswith(_STARTS_STD_THREAD) for n in names)

    def _decode(self, defined: bool) -> list[Symbol]:
        if defined in self._decoded:
            return self._decoded[defined]
        strings = self._strings
        budget = 16 * len(strings) + MAX_NAME_BYTES  # names may share their tails, within reason
        rows = self._layouts.symbol.columns(
            self._symbols, "section name info visibility address size"
        )
        versions = struct.iter_unpack(self._layouts.order + "H", self._symbol_versions)
        current: list[Symbol] = []
        superseded: list[Symbol] = []
        for row, (version_index,) in zip(rows, versions, strict=True):
            if bool(row[0]) != defined:
                continue
            section, start, info, visibility, address, size = row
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
            symbol.superseded = bool(version_index & 0x8000)
            (superseded if symbol.superseded else current).append(symbol)
        return self._decoded.setdefault(defined, superseded + current)


read_tables = ElfTables
