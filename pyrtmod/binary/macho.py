"""Read a Mach-O file, or the slice of a universal one that this process would use."""

from __future__ import annotations

import functools
import os
from bisect import bisect_right
from collections.abc import Iterator
from types import SimpleNamespace

from pyrtmod.binary.reader import (
    MAX_NAME_BYTES,
    MAX_SYMBOLS,
    MAX_TABLE_BYTES,
    Names,
    RecordFormat,
    Source,
    corrupt,
    decode_name,
)
from pyrtmod.binary.symbols import Header, Segment, Symbol, Tables

_MACHINES = {7: "x86", 12: "arm", 18: "powerpc", 0x1000007: "x86-64", 0x100000C: "aarch64"}
_MACHINES_BY_UNAME = {"x86_64": 0x1000007, "arm64": 0x100000C, "aarch64": 0x100000C}
_ROLES = {
    1: "object file", 2: "executable", 4: "core dump", 6: "library", 8: "library",
    10: "debug-information file",
}  # fmt: skip
_THIN_MAGICS = {
    b"\xce\xfa\xed\xfe": (32, "<"), b"\xcf\xfa\xed\xfe": (64, "<"),
    b"\xfe\xed\xfa\xce": (32, ">"), b"\xfe\xed\xfa\xcf": (64, ">"),
}  # fmt: skip
_UNIVERSAL = RecordFormat(">", "magic:I slices:I")
_SLICES = {
    0xCAFEBABE: RecordFormat(">", "machine:I subtype:I offset:I size:I alignment:I"),
    0xCAFEBABF: RecordFormat(">", "machine:I subtype:I offset:Q size:Q alignment:I reserved:I"),
}
_MAX_SLICES = 19  # a Java class has the same magic, and a version of 45 or more in this place
_MAX_COMMANDS = 8192
_MAX_COMMAND_BYTES = 1 << 20
_MAX_SECTIONS = 255  # a symbol gives its section in one byte

LC_SEGMENT, LC_SYMTAB, LC_LOAD_DYLIB, LC_ID_DYLIB, LC_LOAD_WEAK_DYLIB = 1, 2, 0xC, 0xD, 0x18
LC_SEGMENT_64, LC_RPATH, LC_REEXPORT_DYLIB, LC_DYLD_INFO = 0x19, 0x1C, 0x1F, 0x22
LC_LOAD_UPWARD_DYLIB, LC_DYLD_EXPORTS_TRIE, LC_REQ_DYLD = 0x23, 0x33, 0x80000000
N_STAB, N_PEXT, N_TYPE, N_EXT, N_UNDF, N_SECT, N_INDR = 0xE0, 0x10, 0xE, 1, 0, 0xE, 0xA
N_WEAK_REF, N_WEAK_DEF, MH_TWOLEVEL, VM_PROT_EXECUTE = 0x40, 0x80, 0x80, 4
_HOLDS_INSTRUCTIONS = 0x80000400
_LINKS = (LC_LOAD_DYLIB, LC_LOAD_WEAK_DYLIB, LC_REEXPORT_DYLIB, LC_LOAD_UPWARD_DYLIB)
_KIND, _ABSOLUTE, _WEAK, _FORWARDED = 3, 2, 4, 8  # the flags of an export in the trie
_MAX_COMPRESSION = 256  # how much longer than the trie its names may be, all told


class _Layouts:
    """Mach-O's records for one word size and byte order."""

    def __init__(self, bits: int, order: str) -> None:
        def layout(fields: str, more_in_64: str = "") -> RecordFormat:
            if bits == 64:
                return RecordFormat(order, f"{fields} {more_in_64}".replace(":word", ":Q"))
            return RecordFormat(order, fields.replace(":word", ":I"))

        self.header = layout("magic:I machine:I subtype:I kind:I commands:I commands_size:I flags:I", "reserved:I")
        self.command = layout("kind:I size:I")
        self.named = layout("name:I")
        self.segment = layout(
            "name:16s address:word memory_size:word offset:word size:word most_rights:I rights:I sections:I flags:I"
        )
        self.section = layout(
            "name:16s segment:16s address:word size:word offset:I alignment:I relocations:8s flags:I reserved:8s",
            "padding:I",
        )
        self.symbol_table = layout("offset:I count:I strings_at:I strings_size:I")
        self.tries = {
            LC_DYLD_INFO: layout("fixups:32s offset:I size:I"),
            LC_DYLD_EXPORTS_TRIE: layout("offset:I size:I"),
        }
        self.symbol = layout("name:I kind:B section:B details:H address:word")


_layouts_for = functools.cache(_Layouts)


def _own_slice(source: Source) -> tuple[int, int] | None:
    """Offset and size of the part for this process, or of the first if none is."""
    head = source.peek(0, _UNIVERSAL.size)
    if head[:4] in _THIN_MAGICS:
        return 0, source.size
    universal = _UNIVERSAL.unpack(head.ljust(_UNIVERSAL.size, b"\0"))
    if universal.magic not in _SLICES or not 0 < universal.slices <= _MAX_SLICES:
        return None
    layout = _SLICES[universal.magic]
    slices = source.records(layout, _UNIVERSAL.size, universal.slices, "its list of slices")
    source.require(max(part.offset + part.size for part in slices), "its last slice")
    # macOS answers with the architecture of the process, so with x86_64 under Rosetta.
    running = _MACHINES_BY_UNAME.get(os.uname().machine) if hasattr(os, "uname") else None
    fitting = [part for part in slices if part.machine == running]
    # The lowest subtype is the plain one: arm64 rather than arm64e.
    chosen = min(fitting, key=lambda part: part.subtype & 0xFFFFFF, default=slices[0])
    return chosen.offset, chosen.size


def read_header(source: Source) -> Header | None:
    extent = _own_slice(source)
    shape = _THIN_MAGICS.get(source.peek(extent[0], 4)) if extent else None
    if extent is None or shape is None:  # a universal file may hold static archives
        return None
    fields = source.record(_layouts_for(*shape).header, extent[0], "its header")
    machine = _MACHINES.get(fields.machine, f"machine {fields.machine:#x}")
    return Header("Mach-O", machine, *shape, _ROLES.get(fields.kind, "system file"))


class MachOTables(Tables):
    """Checks all extents. Symbols are read at once, and decoded when first asked for.

    Their names are C's, without the leading underscore. Libraries are known by install name.
    """

    readable = True

    def __init__(self, source: Source, header: Header) -> None:
        self.path = source.path
        self._start, self._size = _own_slice(source) or (0, source.size)
        self._layouts = layouts = _layouts_for(header.bits, ">" if header.big_endian else "<")
        self._sections: list[SimpleNamespace] = []
        self._header_address = 0
        self._libraries: list[str] = []  # in the order by which imports refer to them
        self._symbols = self._strings = b""
        self._trie: bytes | None = None
        self._exports: list[Symbol] | None = None
        self._imports: list[Symbol] | None = None
        self.segments: list[Segment] = []
        self.needed: list[str] = []
        self.auxiliaries: list[str] = []
        self.run_paths: list[str] = []
        fields = source.record(layouts.header, self._start, "its header")
        self._names_libraries = bool(fields.flags & MH_TWOLEVEL)
        tables = {}
        for kind, body in self._commands(source, fields):
            if kind in (LC_SEGMENT, LC_SEGMENT_64):
                self._add_segment(source, body)
            elif kind in _LINKS:
                self._libraries.append(name := self._name_in(body))
                (self.auxiliaries if kind == LC_LOAD_WEAK_DYLIB else self.needed).append(name)
            elif kind == LC_ID_DYLIB:
                self.soname = self._name_in(body)
            elif kind == LC_RPATH:
                self.run_paths.append(self._name_in(body))
            elif kind == LC_SYMTAB or kind in layouts.tries:
                tables[kind] = body
        self._read_symbols(source, tables)

    def _commands(self, source: Source, header: SimpleNamespace) -> Iterator[tuple[int, bytes]]:
        """The kind of each load command, and what follows its kind and size."""
        layout, what = self._layouts.command, "its list of load commands"
        if header.commands > _MAX_COMMANDS or header.commands_size > _MAX_COMMAND_BYTES:
            raise corrupt(self.path, f"{what} is too long")
        data = self._read(source, self._layouts.header.size, header.commands_size, what)
        start = 0
        for _ in range(header.commands):
            command = self._record(layout, data, start)
            if not layout.size <= command.size <= len(data) - start:
                raise corrupt(self.path, f"a load command claims {command.size} bytes")
            yield command.kind & ~LC_REQ_DYLD, data[start + layout.size : start + command.size]
            start += command.size

    def _record(self, layout: RecordFormat, data: bytes, start: int = 0) -> SimpleNamespace:
        if start + layout.size > len(data):
            raise corrupt(self.path, "a load command is too short")
        return layout.unpack(data, start)

    def _name_in(self, body: bytes) -> str:
        start = self._record(self._layouts.named, body).name - self._layouts.command.size
        raw, terminator, _ = body[start:].partition(b"\0")
        if start < self._layouts.named.size or not terminator:
            raise corrupt(self.path, "a name lies outside its load command")
        return decode_name(raw)

    def _require(self, source: Source, end: int, what: str) -> None:
        source.require(self._start + end, what)
        if end > self._size:
            raise corrupt(self.path, f"{what} lies outside its slice")

    def _read(self, source: Source, offset: int, size: int, what: str) -> bytes:
        self._require(source, offset + size, what)
        return source.read(self._start + offset, size, what)

    def _add_segment(self, source: Source, body: bytes) -> None:
        row, section = self._record(self._layouts.segment, body), self._layouts.section
        if len(self._sections) + row.sections > _MAX_SECTIONS:
            raise corrupt(self.path, f"it claims more than {_MAX_SECTIONS} sections")
        self._sections += [
            self._record(section, body, self._layouts.segment.size + index * section.size)
            for index in range(row.sections)
        ]
        if row.size:
            self._require(source, row.offset + row.size, "its code")
            executable = bool(row.rights & VM_PROT_EXECUTE)
            self.segments.append(Segment(row.address, self._start + row.offset, row.size, executable))
            if not row.offset:
                self._header_address = row.address

    def _read_symbols(self, source: Source, commands: dict[int, bytes]) -> None:
        for kind, layout in self._layouts.tries.items():
            if kind in commands:
                trie = self._record(layout, commands[kind])
                self._trie = self._read(source, trie.offset, trie.size, "its export trie")
        if LC_SYMTAB not in commands:
            return
        table = self._record(self._layouts.symbol_table, commands[LC_SYMTAB])
        if table.count > MAX_SYMBOLS:
            detail = f"it claims {table.count} symbols; the limit is {MAX_SYMBOLS}"
            raise corrupt(self.path, detail)
        size = table.count * self._layouts.symbol.size
        self._symbols = self._read(source, table.offset, size, "its symbol table")
        self._strings = self._read(source, table.strings_at, table.strings_size, "its string table")

    def _external_symbols(self) -> Iterator[tuple[str, int, int, int]]:
        """Name, type, details and address."""
        names = Names(self._strings, self.path)
        for start, kind, details, address in self._layouts.symbol.columns(self._symbols, "name kind details address"):
            if kind & (N_STAB | N_PEXT | N_EXT) == N_EXT and (name := names.at(start)).startswith("_"):
                yield name[1:], kind & N_TYPE, details, address

    def _definitions(self) -> Iterator[Symbol]:
        """Exports that are yet to be sized and, if they have an address, classified."""
        if self._trie is None:  # linked for Mac OS X 10.5 or older
            for name, kind, details, address in self._external_symbols():
                if kind != N_UNDF:
                    at = address if kind == N_SECT else 0
                    yield Symbol(name, kind == N_INDR, at, weak=bool(details & N_WEAK_DEF))
            return
        for raw, flags, offset in walk_trie(self._trie, self.path):
            if raw.startswith(b"_"):  # dlsym can ask for no other name
                is_forwarded = bool(flags & _FORWARDED)
                at = 0 if is_forwarded or flags & _KIND == _ABSOLUTE else self._header_address + offset
                yield Symbol(decode_name(raw[1:]), is_forwarded, at, weak=bool(flags & _WEAK))

    def exports(self) -> list[Symbol]:
        if self._exports is None:
            exports = list(self._definitions())
            self._place_in_sections(exports)
            self._exports = exports
        return self._exports

    def _place_in_sections(self, exports: list[Symbol]) -> None:
        """Mach-O records neither types nor sizes, and keeps constants in the segment of the code.

        So a symbol is what its section holds, and reaches to the next export at most.
        """
        sections = sorted((s for s in self._sections if s.size), key=lambda s: s.address)
        starts = [section.address for section in sections]
        ends = sorted({*(s.address for s in exports), *(s.address + s.size for s in sections)})
        for symbol in exports:
            position = bisect_right(starts, symbol.address)
            section = sections[position - 1] if position and symbol.address else None
            if section and symbol.address < section.address + section.size:
                symbol.is_function = bool(section.flags & _HOLDS_INSTRUCTIONS)
                symbol.size = ends[bisect_right(ends, symbol.address)] - symbol.address

    def imports(self) -> list[Symbol]:
        """`library` is None for one that any library in the process may provide."""
        if self._imports is None:
            by_ordinal = dict(enumerate(self._libraries[:253], 1)) if self._names_libraries else {}
            self._imports = [
                Symbol(
                    name,
                    is_function=False,  # there is no telling
                    weak=bool(details & N_WEAK_REF),
                    library=by_ordinal.get(details >> 8),
                )
                for name, kind, details, _ in self._external_symbols()
                if kind == N_UNDF
            ]
        return self._imports


class _Cursor:
    def __init__(self, data: bytes, path: str) -> None:
        self._data, self._path = data, path
        self.position = 0

    def byte(self) -> int:
        if self.position >= len(self._data):
            raise corrupt(self._path, "a node lies outside its export trie")
        self.position += 1
        return self._data[self.position - 1]

    def number(self) -> int:
        """An unsigned LEB128."""
        value = 0
        for shift in range(0, 64, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise corrupt(self._path, "a number in its export trie has no end")

    def text(self) -> bytes:
        start = self.position
        end = self._data.find(b"\0", start, start + MAX_NAME_BYTES)
        if end < 0:
            raise corrupt(self._path, "a name is unterminated or too long")
        self.position = end + 1
        return self._data[start:end]


def walk_trie(data: bytes, path: str) -> Iterator[tuple[bytes, int, int]]:
    """Each export in the prefix tree: its name, flags and offset from the file's header."""
    cursor = _Cursor(data, path)
    pending = [(b"", 0)] if data else []
    seen = {0}
    budget = min(_MAX_COMPRESSION * len(data), 2 * MAX_TABLE_BYTES)
    while pending:
        name, cursor.position = pending.pop()
        if details_size := cursor.number():
            children_at = cursor.position + details_size
            yield name, cursor.number(), cursor.number()
            cursor.position = children_at
        for _ in range(cursor.byte()):
            longer, child = name + cursor.text(), cursor.number()
            if child in seen:
                raise corrupt(path, "its export trie has a loop")
            seen.add(child)
            budget -= len(longer)
            if budget < 0 or len(longer) > MAX_NAME_BYTES or len(seen) > 2 * MAX_SYMBOLS:
                raise corrupt(path, "its export trie has too many names, or too long ones")
            pending.append((longer, child))


read_tables = MachOTables
