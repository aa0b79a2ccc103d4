"""Read an ELF file the way the loader does: through program headers, never sections."""

from __future__ import annotations

from pyrtmod.binary.reader import MAX_TABLE_BYTES, RecordFormat, corrupt
from pyrtmod.binary.symbols import Header, Segment, Tables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import SimpleNamespace

    from pyrtmod.binary.reader import Source

PT_LOAD, PT_DYNAMIC, PT_TLS, PT_GNU_STACK, PT_GNU_PROPERTY = 1, 2, 7, 0x6474E551, 0x6474E553
PT_GNU_RELRO = 0x6474E552
PF_X, PF_W = 1, 2
GNU_PROPERTY_X86_ISA_1_NEEDED = 0xC0008002
DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_STRSZ, DT_SYMENT = 1, 4, 5, 6, 7, 10, 11
DT_SONAME, DT_RPATH, DT_REL, DT_JMPREL, DT_BIND_NOW = 14, 15, 17, 23, 24
DT_PLTRELSZ, DT_RELASZ, DT_RELSZ, DT_PLTREL = 2, 8, 18, 20
DT_RUNPATH, DT_FLAGS, DT_GNU_HASH, DT_VERSYM = 29, 30, 0x6FFFFEF5, 0x6FFFFFF0
DT_FLAGS_1, DT_VERDEF, DT_VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
DT_RELRSZ, DT_RELR, DT_RELRENT = 35, 36, 37
DT_INIT, DT_SYMBOLIC, DT_INIT_ARRAY, DT_INIT_ARRAYSZ = 12, 16, 25, 27
DT_FINI, DT_FINI_ARRAYSZ = 13, 28
DT_RELACOUNT, DT_RELCOUNT, DT_VERDEFNUM = 0x6FFFFFF9, 0x6FFFFFFA, 0x6FFFFFFD
DT_AUXILIARY, DT_FILTER = 0x7FFFFFFD, 0x7FFFFFFF
DF_BIND_NOW, DF_1_NOW, DF_1_NOOPEN, DF_1_NODEFLIB, DF_1_PIE = 8, 1, 0x40, 0x800, 0x8000000
DF_SYMBOLIC, DF_1_INITFIRST = 2, 0x20
SHN_ABS = 0xFFF1
VERSYM_HIDDEN = 0x8000
VERSION_DEFINED = "revision:H flags:H index:H count:H hash:I names:I next:I"
VERSION_NAME = "name:I next:I"
TABLE_TAGS = (DT_HASH, DT_STRTAB, DT_RELA, DT_REL, DT_JMPREL, DT_GNU_HASH, DT_VERSYM, DT_VERNEED)
MAX_ENTRIES = 8192  # of the dynamic section, and of each version table
_MAX_SEGMENTS = 256
_MAX_NOTE_BYTES = 1024
_NOTE_HEADER_BYTES = 16  # two sizes, a type and "GNU"
_MACHINES = {
    3: "x86", 8: "mips", 20: "powerpc", 21: "powerpc64", 22: "s390", 40: "arm", 43: "sparc64",
    62: "x86-64", 183: "aarch64", 190: "cuda", 224: "amdgpu", 243: "riscv", 258: "loongarch",
}  # fmt: skip
_ROLES = {1: "object file", 2: "executable", 3: "library"}


class ElfRecords:
    """ELF's records for one word size and byte order."""

    def __init__(self, bits: int, order: str) -> None:
        self.bits, self.order = bits, order
        self._made: dict[str, RecordFormat] = {}
        self.header = self.layout(
            "identity:16s kind:H machine:H version:I entry:word segments_at:word sections_at:word "
            "flags:I size:H segment_size:H segments:H section_size:H sections:H section_names:H"
        )
        extent = "offset:word address:word physical:word size:word memory_size:word"
        if bits == 64:
            self.segment = self.layout(f"kind:I flags:I {extent} alignment:Q")
            self.symbol = self.layout("name:I info:B visibility:B section:H address:Q size:Q")
        else:
            self.segment = self.layout(f"kind:I {extent} flags:I alignment:I")
            self.symbol = self.layout("name:I address:I size:I info:B visibility:B section:H")
        self.dynamic = self.layout("tag:word value:word")

    def layout(self, fields: str) -> RecordFormat:
        if fields not in self._made:
            word = ":Q" if self.bits == 64 else ":I"
            self._made[fields] = RecordFormat(self.order, fields.replace(":word", word))
        return self._made[fields]


_layouts: dict[tuple[int, str], ElfRecords] = {}


def layouts_for(head: bytes) -> ElfRecords:
    _, _, _, _, word_size, byte_order = head[:6]
    key = 32 if word_size == 1 else 64, ">" if byte_order == 2 else "<"
    return _layouts.get(key) or _layouts.setdefault(key, ElfRecords(*key))


def read_header(source: Source) -> Header:
    layouts = layouts_for(source.read(0, 20, "its header"))
    # A file that ends within its header can still be named.
    fields = layouts.header.unpack(source.peek(0, 64).ljust(64, b"\0"))
    machine = _MACHINES.get(fields.machine, f"machine {fields.machine}")
    return Header("ELF", machine, layouts.bits, layouts.order, _ROLES.get(fields.kind, "core dump"))


class ElfTables(Tables):
    """All but the symbols. Checks all extents."""

    readable = True
    relro = range(0)  # the addresses that the loader makes read-only once it has relocated them

    def __init__(self, source: Source, header: Header) -> None:
        self.path = source.path
        self.layouts = layouts_for(source.peek(0, 6))
        self.tags: dict[int, int] = {}
        dynamic = self._read_segments(source)
        self.dynamic_address: int = dynamic.address
        self._read_dynamic(source, dynamic)
        flags, more_flags = self.tags.get(DT_FLAGS, 0), self.tags.get(DT_FLAGS_1, 0)
        self.binds_now = DT_BIND_NOW in self.tags or bool(flags & DF_BIND_NOW or more_flags & DF_1_NOW)
        self.is_symbolic = DT_SYMBOLIC in self.tags or bool(flags & DF_SYMBOLIC)
        self.no_default_folders = bool(more_flags & DF_1_NODEFLIB)
        self.no_dlopen = bool(more_flags & DF_1_NOOPEN)
        self.has_packed_relocations = bool(self.tags.get(DT_RELRSZ))
        if more_flags & DF_1_PIE:
            header.role = "executable"
        self.strings = source.peek(self._strings_at, min(self.tags[DT_STRSZ], MAX_TABLE_BYTES))
        self.may_be_sanitized = b"san_init\0" in self.strings or b"san.so" in self.strings
        # gcc's crtbegin adds one entry to the array, and crti's `_init` opens the code.
        of_crtbegin = self.layouts.bits // 8 if b"_ITM_registerTMCloneTable\0" in self.strings else 0
        of_crti = (None, *(segment.address for segment in self.segments if segment.executable))
        self.has_constructors = self.tags.get(DT_INIT_ARRAYSZ, 0) > of_crtbegin or self.tags.get(DT_INIT) not in of_crti

    def _read_segments(self, source: Source) -> SimpleNamespace:
        """Returns the dynamic one."""
        header = source.record(self.layouts.header, 0, "its header")
        layout, what = self.layouts.segment, "its program header table"
        if header.segment_size != layout.size or header.segments > _MAX_SEGMENTS:
            raise corrupt(self.path, f"{what} is malformed")
        self.segments = segments = []
        dynamic = None
        for row in source.records(layout, header.segments_at, header.segments, what):
            if row.kind == PT_LOAD:
                rights = bool(row.flags & PF_X), bool(row.flags & PF_W)
                segments.append(Segment(row.address, row.offset, row.size, *rights))
            elif row.kind == PT_GNU_RELRO:
                self.relro = range(row.address, row.address + row.memory_size)
            elif row.kind == PT_DYNAMIC:
                dynamic = row
            elif row.kind == PT_TLS:
                self.tls_bytes = row.memory_size
            elif row.kind == PT_GNU_STACK:
                self.executable_stack = bool(row.flags & PF_X)
            elif row.kind == PT_GNU_PROPERTY and _MACHINES.get(header.machine) == "x86-64":
                self._read_properties(source.peek(row.offset, min(row.size, _MAX_NOTE_BYTES)))
        source.require(max((s.offset + s.size for s in segments if s.size), default=0), "its code")
        if dynamic is None or not dynamic.size:
            raise corrupt(self.path, "it has no dynamic section (a debug-information file?)")
        return dynamic

    def _read_properties(self, note: bytes) -> None:
        layout, start = self.layouts.layout("kind:I size:I value:I"), _NOTE_HEADER_BYTES
        while start + layout.size <= len(note):
            entry = layout.unpack(note, start)
            if entry.kind == GNU_PROPERTY_X86_ISA_1_NEEDED:
                self.x86_level = entry.value.bit_length()  # one bit for each level
            start += 8 + entry.size + -entry.size % (self.layouts.bits // 8)

    def _read_dynamic(self, source: Source, segment: SimpleNamespace) -> None:
        layout, what = self.layouts.dynamic, "its dynamic section"
        size = min(segment.size // layout.size, MAX_ENTRIES) * layout.size
        entries = source.read(self.offset(segment.address, what), size, what)
        names: dict[int, list[int]] = {DT_NEEDED: [], DT_FILTER: [], DT_AUXILIARY: []}
        for tag, value in layout.struct.iter_unpack(entries):
            if tag == 0:
                break
            if tag in names:
                names[tag].append(value)
            self.tags[tag] = value
        else:
            raise corrupt(self.path, f"{what} has no end")
        if not self.tags.keys() >= {DT_STRTAB, DT_SYMTAB, DT_STRSZ}:
            raise corrupt(self.path, f"{what} lacks a symbol or string table")
        for tag in (DT_SYMTAB, *TABLE_TAGS):
            if self.tags.get(tag):
                self.offset(self.tags[tag], "a dynamic table", 0)
        self._strings_at = self.offset(self.tags[DT_STRTAB], "its string table", self.tags[DT_STRSZ])
        self.needed, self.filters, self.auxiliaries = (
            [self.string(source, index) for index in indices] for indices in names.values()
        )
        self.soname, self.rpath, self.runpath = (
            self.string(source, self.tags[tag]) if tag in self.tags else None
            for tag in (DT_SONAME, DT_RPATH, DT_RUNPATH)
        )

    def string(self, source: Source, index: int) -> str:
        if index >= self.tags[DT_STRSZ]:
            raise corrupt(self.path, "a name lies outside its string table")
        return source.name(self._strings_at + index)
