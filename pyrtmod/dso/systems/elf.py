"""What the loaders of glibc and musl agree on."""

from __future__ import annotations

import ctypes
import os
import struct
from itertools import count

from pyrtmod.binary.elf import DT_INIT_ARRAY, DT_STRTAB, ElfTables
from pyrtmod.binary.reader import this_program
from pyrtmod.dso.systems.posix import LinkMap, Posix, link_map

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from pyrtmod.binary.symbols import Tables
    from pyrtmod.dso.systems.base import Users

_spellings = count(1)
_at_start: dict[str, str] = {}
_program_strings: dict[int, str | None] = {}


class ElfSystem(Posix):
    format = "ELF"
    default_places: Callable[[], list[str]]
    search_rules: Callable[[Users], Iterator[tuple[str, list[str]]]]
    library_path: Callable[[str], list[str]]  # the folders in a value of LD_LIBRARY_PATH
    _preloaded: list[str] | None = None

    def global_symbol(self, name: str, version: str | None = None) -> int | None:
        return self.address(self.global_scope, name)

    def is_in_program(self, address: int) -> bool:
        program = link_map("")
        return program is not None and self.file_at(address) == self.file_at(program.dynamic)

    def preloaded(self) -> list[str]:
        if self._preloaded is None:
            names = f"{variable_at_start('LD_PRELOAD')} {_text_of('/etc/ld.so.preload') or ''}".replace(":", " ")
            paths = (self.mapped_path(self.expand(name, interpreter())) for name in names.split())
            self._preloaded = [path for path in paths if path and not self.is_runtime(path)]
        return self._preloaded

    def respell(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        detour = f"{next(_spellings):b}".replace("0", "/").replace("1", "./")
        return f"{folder}/{detour}{name}"

    def was_overwritten(self, path: str, tables: Tables) -> bool:
        record = link_map(path)
        if record is None or not isinstance(tables, ElfTables):
            return False
        if record.dynamic != record.base + tables.dynamic_address:
            return True
        if DT_INIT_ARRAY not in tables.tags:
            return False
        try:  # through a file, since the new content may point anywhere
            with open("/proc/self/mem", "rb", buffering=0) as memory:
                memory.seek(record.base + tables.tags[DT_INIT_ARRAY])
                (constructor,) = struct.unpack("P", memory.read(struct.calcsize("P")))
        except (OSError, ValueError, OverflowError, struct.error):
            return False
        return bool(constructor < record.base)  # the loader had turned that offset into an address

    def late_library_path(self) -> list[str]:
        return [folder for folder in self.library_path(os.environ.get("LD_LIBRARY_PATH", "")) if folder.strip()]

    def library_places(self) -> list[str]:
        return [*self.late_library_path(), *self.default_places()]

    def candidates(self, name: str, users: Users) -> Iterator[tuple[str, list[str]]]:
        if "/" in name:
            yield "path", [self.expand(os.path.dirname(name), users[0][0])]
        else:
            yield from self.search_rules(users)

    def tokens(self, library: str) -> dict[str, str]:
        return {"ORIGIN": os.path.dirname(library)}

    def expand(self, folder: str, library: str) -> str:
        for token, value in self.tokens(library).items() if "$" in folder else ():
            folder = folder.replace(f"${{{token}}}", value).replace(f"${token}", value)
        return folder

    def folders_in(self, search_path: str, library: str) -> list[str]:
        """The folders in an RPATH or RUNPATH of the file `library`."""
        return [self.expand(folder, library) for folder in search_path.split(":")]

    def dependency_remedy(self, is_installed: bool, for_import: bool) -> str:
        action = "add" if is_installed else "install it, add"
        when = " before Python starts" if for_import else ""
        return f"{action} its folder to LD_LIBRARY_PATH{when}, or link with -Wl,-rpath,'$ORIGIN' and ship it alongside"


def variable_at_start(name: str) -> str:
    """As the loader read it; changing it in a running process has no effect."""
    if name not in _at_start:
        variables = _text_of("/proc/self/environ")
        if variables is None:
            return os.environ.get(name, "")
        _at_start[name] = f"\0{variables}".partition(f"\0{name}=")[2].partition("\0")[0]
    return _at_start[name]


def _text_of(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return None


def interpreter() -> str:
    """The file whose folder is the program's `$ORIGIN`."""
    return os.path.realpath(this_program())


def dynamic_entries(record: LinkMap) -> dict[int, int]:
    entries = ctypes.cast(record.dynamic, ctypes.POINTER(ctypes.c_size_t * 2))
    count = 0
    while entries[count][0]:
        count += 1
    return dict(entries[:count])


def program_string(tag: int) -> str | None:
    """One from the interpreter's own dynamic section, such as its RPATH."""
    if tag not in _program_strings:
        _program_strings[tag] = _read_program_string(tag)
    return _program_strings[tag]


def _read_program_string(tag: int) -> str | None:
    record = link_map("")
    if not record or tag not in (entries := dynamic_entries(record)):
        return None
    strings = entries[DT_STRTAB]
    if strings < record.base:  # musl leaves it an offset, as glibc does on some processors
        strings += record.base
    return os.fsdecode(ctypes.string_at(strings + entries[tag]))
