"""Linux with musl. Its loader is the plainest for ELF, so it also stands in for the BSDs."""

from __future__ import annotations

import ctypes
import os
import struct
from _collections_abc import Mapping  # which `os` has imported already

from pyrtmod.binary import elf, read_with_symbols, signature_of, this_program
from pyrtmod.dso.systems.posix import ElfSystem, dynamic_entries, link_map, program_string
from pyrtmod.errors import Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.mappings import Request

_PARTS_OF_LIBC = ("libc.", "libm.", "libdl.", "librt.", "libpthread.", "libutil.", "libxnet.")
_DT_INIT_ARRAY = 25
_WORD = ctypes.sizeof(ctypes.c_void_p)
# musl unmaps nothing and binds a file only once: its stub and symbols, by device and inode.
_bound: dict[tuple[int, int], tuple[int | None, Mapping[str, int]]] = {}


class _OwnNames(Mapping[str, list[str]]):
    """musl is one file, its loader, which answers to each of these names with any ending."""

    def __init__(self, loader: str) -> None:
        self._loader = loader

    def __getitem__(self, name: str) -> list[str]:
        if not name.startswith(_PARTS_OF_LIBC):
            raise KeyError(name)
        return [self._loader]

    def __iter__(self) -> Iterator[str]:
        return (f"{part}so" for part in _PARTS_OF_LIBC)

    def __len__(self) -> int:
        return len(_PARTS_OF_LIBC)


class Musl(ElfSystem):
    c_library = "musl"

    def __init__(self) -> None:
        libc = self.mapped_path("libc.so") or ""
        self._loader = libc if "musl" in libc else None
        self.supplies_symbols = self._loader is not None

    def open(self, path: str, request: Request, handles: list[int]) -> int:
        """musl maps what glibc refuses: programs, other processors' code, and missing data."""
        from pyrtmod.dso import examine

        binary, problem = examine(path)
        if binary and binary.header and problem:
            raise cannot_load(request.path, problem)
        try:
            return super().open(path, request.replace(lazy=False), handles)
        except OSError:
            if not request.lazy or binary is None or _lacks_data(path):
                raise
        return super().open(path, request, handles)

    def open_stub(self, path: str, request: Request, handles: list[int]) -> int | None:
        """musl adds a library's base, unknown before the load, even to an absolute symbol.

        So the symbols get a stub of their own, the carrier, whose table is corrected in memory.
        The stub that loads the library then lists the carrier first.
        """
        from pyrtmod.dso import examine
        from pyrtmod.dso.systems.stubs import StubFiles, build_stub, open_stub

        symbols = {**request.services, **request.symbols}
        binary, problem = examine(path)
        if not symbols or binary is None or problem:
            return open_stub(self, path, request, handles)  # which reports a problem
        identity = signature_of(path)[:2]
        if self.is_mapped(path):
            handle, supplied = _bound.get(identity, (None, {}))
            self._require_services(path, request, supplied)
            return handle
        bare = request.replace(symbols={}, services={})
        with StubFiles(self) as files:
            carrier = files.add(build_stub(binary.head, [], symbols, {}))
            self.open(carrier, bare, [])
            _subtract_base(carrier, elf.layouts_for(binary.head), list(symbols.values()))
            handle = open_stub(self, path, bare, handles, first=[carrier])
        _bound[identity] = handle, symbols
        return handle

    def _require_services(self, path: str, request: Request, supplied: Mapping[str, int]) -> None:
        scopes = self.global_scope, self.open(path, request, [])
        missing = ", ".join(
            name
            for name in request.services
            if name not in supplied and not any(self.symbol(scope, name) for scope in scopes)
        )
        if missing:
            cause = f"it is already mapped without {missing}, and musl binds a file only once"
            remedy = f"load {os.path.basename(request.path)} this way first, or load a copy of it"
            raise cannot_load(request.path, Problem("already-mapped", cause, remedy))

    def ignores_packed_relocations(self) -> bool:
        from pyrtmod.dso.systems.stubs import applies_packed_relocations

        return self._loader is not None and not applies_packed_relocations(self)

    def is_runtime(self, name: str) -> bool:
        return name == self._loader or super().is_runtime(name)

    def library_places(self) -> list[str]:
        return [*filter(None, [self._loader]), *super().library_places()]

    def index(self, place: str) -> Mapping[str, list[str]] | None:
        return _OwnNames(place) if place == self._loader else None

    def default_places(self) -> list[str]:
        # /lib/ld-musl-armhf.so.1 reads /etc/ld-musl-armhf.path, and likewise under another prefix.
        folder, name = os.path.split(self._loader or "/lib/ld-musl")
        listing = os.path.join(os.path.dirname(folder), "etc", f"{name.partition('.')[0]}.path")
        try:
            with open(listing, "rb") as file:
                return _split(os.fsdecode(file.read()))
        except OSError:
            return ["/lib", "/usr/local/lib", "/usr/lib"]

    def candidates(self, name: str, parent: Node) -> Iterator[tuple[str, list[str]]]:
        if self._loader and name.startswith(_PARTS_OF_LIBC):
            yield "system", [self._loader]
        else:
            yield from super().candidates(name, parent)

    def search_rules(self, parent: Node) -> Iterator[tuple[str, list[str]]]:
        yield "LD_LIBRARY_PATH", _split(self.library_path_at_start())
        for node in parent.ancestry():  # unlike glibc's, a RUNPATH is inherited too
            rule = "RUNPATH" if node.tables.runpath else "RPATH"
            if search_path := node.tables.runpath or node.tables.rpath:
                yield rule, self.folders_in(search_path, node.path or "")
        interpreter = os.path.realpath(this_program())  # which every chain ends with
        if search_path := program_string(elf.DT_RUNPATH) or program_string(elf.DT_RPATH):
            yield "interpreter's RPATH", self.folders_in(search_path, interpreter)
        yield "system", self.default_places()

    def folders_in(self, search_path: str, library: str) -> list[str]:
        if "$" in self.expand(search_path, ""):  # any token but $ORIGIN voids the whole list
            return []
        return [self.expand(folder, library) for folder in _split(search_path)]

    def lost_relocations(self, path: str) -> bool:
        record = link_map(path)
        if record is None:
            return False
        try:  # through a file, since the new content may point anywhere
            with open("/proc/self/mem", "rb", buffering=0) as memory:

                def word(address: int) -> int:
                    memory.seek(address)
                    value: int = struct.unpack("P", memory.read(_WORD))[0]
                    return value

                entry = record.dynamic
                while (tag := word(entry)) not in (0, _DT_INIT_ARRAY):
                    entry += 2 * _WORD
                # The loader had turned the first constructor's offset into an address.
                return bool(tag) and word(record.base + word(entry + _WORD)) < record.base
        except (OSError, ValueError, OverflowError, struct.error):
            return False


def _lacks_data(path: str) -> bool:
    """Whether something is undefined that is not merely a function to be called."""
    from pyrtmod.dso.dependencies import dependency_tree, find_unresolved, relocated

    tree = dependency_tree(path, read_with_symbols(path).tables)
    return bool(relocated(find_unresolved(tree), lazy=True))


def _split(folders: str) -> list[str]:
    """An empty entry is nothing here, where glibc takes it for the working directory."""
    return list(filter(None, folders.replace("\n", ":").split(":")))


def _subtract_base(carrier: str, layouts: elf.Layouts, addresses: list[int]) -> None:
    record, size = link_map(carrier), layouts.symbol.size
    assert record
    table = record.base + dynamic_entries(record)[elf.DT_SYMTAB]
    for index, address in enumerate(addresses, 1):
        place = table + index * size
        symbol = layouts.symbol.unpack(ctypes.string_at(place, size))
        symbol.address = (address - record.base) % (1 << layouts.bits)
        ctypes.memmove(place, layouts.symbol.pack(**vars(symbol)), size)
