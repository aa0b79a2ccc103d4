"""Linux with glibc."""

from __future__ import annotations

import os

from pyrtmod.binary.elf import DT_STRTAB
from pyrtmod.dso.systems.posix import ElfSystem, Words, dynamic_entries, file_at, link_map
from pyrtmod.process.libc import GLIBC_VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.dso.dependencies import Node

LOADER_CACHE = "/etc/ld.so.cache"


class Glibc(ElfSystem):
    c_library = "glibc"

    def __init__(self) -> None:
        self.supplies_symbols = GLIBC_VERSION >= (2, 28)  # since when it honours absolute symbols
        self.refuses_executable_stack = GLIBC_VERSION >= (2, 41)

    def close(self, handles: list[int]) -> bool:
        # Asking by name would open the file again. A handle is the address of its `link_map`.
        inside = Words.from_address(handles[0])[2] if len(handles) == 1 else None
        super().close(handles)
        return inside is not None and file_at(inside) is None

    def default_places(self) -> list[str]:
        return [LOADER_CACHE, *system_folders()]

    def search_rules(self, parent: Node) -> Iterator[tuple[str, list[str]]]:
        from pyrtmod.dso.systems.glibc_search import search_rules

        for rule, folders in search_rules(self, parent):
            yield rule, [variant for folder in folders for variant in self.with_variants(folder)]

    def with_variants(self, folder: str) -> list[str]:
        builds = os.path.join(folder, "glibc-hwcaps")
        if not os.path.isdir(builds):
            return [folder]
        from pyrtmod.dso.systems.glibc_search import searched_levels

        return [*(os.path.join(builds, level) for level in searched_levels()), folder]

    def tokens(self, library: str) -> dict[str, str]:
        lib = next(filter(os.path.isdir, system_folders()), "/lib").removeprefix("/")
        return super().tokens(library) | {"PLATFORM": os.uname().machine, "LIB": lib}

    def index(self, place: str) -> dict[str, list[str]] | None:
        if place != LOADER_CACHE:
            return None
        from pyrtmod.dso.systems.glibc_search import read_cache

        return read_cache(place)

    def lost_relocations(self, path: str) -> bool:
        record = link_map(path)
        # glibc had turned this offset into an address
        return bool(record and dynamic_entries(record).get(DT_STRTAB, 0) < record.base)


def system_folders() -> list[str]:
    multiarch = f"lib/{os.uname().machine}-linux-gnu"
    return [f"{root}/{lib}" for lib in (multiarch, "lib64", "lib") for root in ("", "/usr")]
