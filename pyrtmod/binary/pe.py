"""Read the header, exports and imports of a Windows DLL."""

from pyrtmod.binary.reader import RecordFormat, Source, corrupt
from pyrtmod.binary.symbols import Header, Segment, Symbol, Tables

_MACHINES = {0x14C: "x86", 0x1C4: "arm", 0x8664: "x86-64", 0xAA64: "aarch64"}
_MAX_SECTIONS = 256
_MAX_LIBRARIES = 4096
_MAX_IMPORTS = 1 << 18
_MAX_EXPORTS = 1 << 16  # ordinals have 16 bits
_IS_DLL, _IS_64_BIT, _SECTION_EXECUTES = 0x2000, 0x20B, 0x20000000
_DOS_HEADER = RecordFormat("<", "program:60s start:I")
_HEADER = RecordFormat("<", "magic:4s machine:H sections:H time:I debug:8s optional_size:H flags:H")
_DIRECTORIES_AT = {32: 92, 64: 108}  # within the optional header, which follows
_DIRECTORIES = RecordFormat("<", "count:I exports:I exports_size:I imports:I")
_SECTION = RecordFormat("<", "name:8s memory_size:I address:I size:I offset:I for_objects:12s flags:I")
_EXPORTS = RecordFormat("<", "flags:I time:I version:I name:I base:I count:I named:I addresses:I names:I ordinals:I")
_IMPORT = RecordFormat("<", "lookups:I time:I forwarders:I name:I slots:I")


def read_header(source: Source) -> Header | None:
    if source.size < _DOS_HEADER.size:
        return None
    data = source.peek(source.record(_DOS_HEADER, 0, "its header").start, _HEADER.size + 2)
    if len(data) < _HEADER.size + 2 or not data.startswith(b"PE\0\0"):
        return None
    fields = _HEADER.unpack(data)
    machine = _MACHINES.get(fields.machine, f"machine {fields.machine:#x}")
    bits = 64 if int.from_bytes(data[_HEADER.size :], "little") == _IS_64_BIT else 32
    return Header("PE", machine, bits, "<", "library" if fields.flags & _IS_DLL else "executable")


class PeTables(Tables):
    readable = True

    def __init__(self, source: Source, header: Header) -> None:
        self.path = source.path
        self._exports: list[Symbol] = []
        self._imports: list[Symbol] = []
        what = "its header"
        start = source.record(_DOS_HEADER, 0, what).start
        fields, optional = source.record(_HEADER, start, what), start + _HEADER.size
        if fields.sections > _MAX_SECTIONS:
            raise corrupt(self.path, f"it claims {fields.sections} sections")
        sections_at = optional + fields.optional_size
        self.segments = [
            Segment(row.address, row.offset, row.size, bool(row.flags & _SECTION_EXECUTES))
            for row in source.records(_SECTION, sections_at, fields.sections, "its section table")
        ]
        source.require(max((s.offset + s.size for s in self.segments), default=0), "its code")
        directories = source.record(_DIRECTORIES, optional + _DIRECTORIES_AT[header.bits], what)
        if directories.count > 1 and directories.imports:
            self._read_imports(source, directories.imports, header.bits)
        if directories.count and directories.exports:
            self._read_exports(source, directories.exports, directories.exports_size)

    def exports(self) -> list[Symbol]:
        return self._exports

    def imports(self) -> list[Symbol]:
        return self._imports

    def _read_exports(self, source: Source, start: int, size: int) -> None:
        what = "its export table"
        table = source.record(_EXPORTS, self.offset(start, what), what)
        if not any(vars(table).values()):  # a file that was sized first and is still being written
            raise corrupt(self.path, f"{what} is blank")
        if not table.named:
            return
        if max(table.count, table.named) > _MAX_EXPORTS:
            raise corrupt(self.path, f"{what} claims {max(table.count, table.named)} entries")
        addresses = source.numbers("<I", self.offset(table.addresses, what), table.count, what)
        names = source.numbers("<I", self.offset(table.names, what), table.named, what)
        ordinals = source.numbers("<H", self.offset(table.ordinals, what), table.named, what)
        for name_at, ordinal in zip(names, ordinals, strict=True):
            if ordinal >= table.count:
                raise corrupt(self.path, f"{what} has an index out of range")
            address = addresses[ordinal]
            segment = self.segment_at(address)
            forwarded = start <= address < start + size
            is_function = forwarded or (segment is not None and segment.executable)
            self._exports.append(Symbol(source.name(self.offset(name_at, what)), is_function, address))

    def _read_imports(self, source: Source, start: int, bits: int) -> None:
        what = "its import table"
        self.needed = needed = []
        budget = _MAX_IMPORTS
        for index in range(_MAX_LIBRARIES):
            row = source.record(_IMPORT, self.offset(start + _IMPORT.size * index, what), what)
            if not row.name:
                return
            library = source.name(self.offset(row.name, what))
            needed.append(library)
            offset = self.offset(row.lookups or row.slots, what)
            while budget:
                (entry,) = source.numbers("<Q" if bits == 64 else "<I", offset, 1, what)
                if not entry:
                    break
                if not entry >> (bits - 1):  # otherwise imported by number
                    name = source.name(self.offset(entry, what) + 2)
                    self._imports.append(Symbol(name, True, library=library))
                offset += bits // 8
                budget -= 1
            if not budget:
                break
        raise corrupt(self.path, f"{what} has no end")


read_tables = PeTables
