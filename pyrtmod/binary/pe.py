"""Read the export and import tables of a Windows DLL."""

from __future__ import annotations

from pyrtmod.binary.records import Segment, Symbol, Tables
from pyrtmod.binary.source import corrupt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.binary.kinds import Header
    from pyrtmod.binary.source import Source

_MAX_SECTIONS = 256
_MAX_LIBRARIES = 4096
_MAX_IMPORTS = 1 << 18
_MAX_EXPORTS = 1 << 16  # ordinals have 16 bits
_SECTION_EXECUTES = 0x20000000


class PeTables(Tables):
    readable = True

    def __init__(self, source: Source, header: Header, with_symbols: bool) -> None:
        self._path = source.path
        self._exports: list[Symbol] = []
        self._imports: list[Symbol] = []
        what = "its header"
        (start,) = source.unpack("<I", 60, what)
        count, optional_size = source.unpack("<H12xH", start + 6, what)
        if count > _MAX_SECTIONS:
            raise corrupt(self._path, f"it claims {count} sections")
        rows = source.table("<12xIII12xI", start + 24 + optional_size, count, "its section table")
        self.segments = [
            Segment(address, offset, size, bool(flags & _SECTION_EXECUTES))
            for address, size, offset, flags in rows
        ]
        source.require(max((s.offset + s.size for s in self.segments), default=0), "its code")
        directories, exports_at, exports_size, imports_at = source.unpack(
            "<IIII", start + 24 + (108 if header.bits == 64 else 92), what
        )
        if directories > 1 and imports_at:
            self._read_imports(source, imports_at, header.bits, with_symbols)
        if directories and exports_at:
            self._read_exports(source, exports_at, exports_size, with_symbols)

    def exports(self) -> list[Symbol]:
        return self._exports

    def imports(self) -> list[Symbol]:
        return self._imports

    def _offset(self, address: int) -> int:
        segment = self.segment_at(address)
        if segment is None:
            raise corrupt(self._path, "a table lies outside its sections")
        return segment.offset + address - segment.address

    def _read_exports(self, source: Source, start: int, size: int, with_symbols: bool) -> None:
        what = "its export table"
        directory = source.unpack("<10I", self._offset(start), what)
        if not any(directory):  # as in a file that was sized first and is still being written
            raise corrupt(self._path, f"{what} is blank")
        if not with_symbols:
            return
        count, named, addresses_at, names_at, ordinals_at = directory[5:]
        if max(count, named) > _MAX_EXPORTS:
            raise corrupt(self._path, f"{what} claims {max(count, named)} entries")
        if not named:
            return
        addresses = source.unpack(f"<{count}I", self._offset(addresses_at), what)
        names = source.unpack(f"<{named}I", self._offset(names_at), what)
        ordinals = source.unpack(f"<{named}H", self._offset(ordinals_at), what)
        for name_at, ordinal in zip(names, ordinals, strict=True):
            if ordinal >= count:
                raise corrupt(self._path, f"{what} has an index out of range")
            address = addresses[ordinal]
            segment = self.segment_at(address)
            forwarded = start <= address < start + size
            is_function = forwarded or (segment is not None and segment.executable)
            self._exports.append(Symbol(source.name(self._offset(name_at)), is_function, address))

    def _read_imports(self, source: Source, start: int, bits: int, with_symbols: bool) -> None:
        what = "its import table"
        self.needed = needed = []
        budget = _MAX_IMPORTS
        for index in range(_MAX_LIBRARIES):
            lookups, name_at, slots = source.unpack(
                "<I8xII", self._offset(start + 20 * index), what
            )
            if not name_at:
                return
            library = source.name(self._offset(name_at))
            needed.append(library)
            offset = self._offset(lookups or slots)
            while with_symbols and budget:
                (entry,) = source.unpack("<Q" if bits == 64 else "<I", offset, what)
                if not entry:
                    break
                if not entry >> (bits - 1):  # otherwise imported by number
                    name = source.name(self._offset(entry) + 2)
                    self._imports.append(Symbol(name, True, library=library))
                offset += bits // 8
                budget -= 1
            if not budget:
                break
        raise corrupt(self._path, f"{what} has no end")
