"""Linux with glibc."""

from __future__ import annotations

import os

from pyrtmod.binary.elf import DT_RPATH, DT_RUNPATH
from pyrtmod.binary.file_types import read_binary
from pyrtmod.dso.systems.elf import ElfSystem, interpreter, program_string, variable_at_start
from pyrtmod.process.libc import GLIBC_VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.dso.systems.base import Users

LOADER_CACHE = "/etc/ld.so.cache"
# The first release for each processor, which names the oldest version of its symbols.
_FIRST_RELEASES = ("2.2.5", "2.17", "2.0", "2.2", "2.3", "2.4", "2.27", "2.36")


class Glibc(ElfSystem):
    c_library = "glibc"
    takes_stubs = can_deepbind = True
    supplies_symbols = GLIBC_VERSION >= (2, 28)  # since when it honours absolute symbols
    refuses_executable_stack = GLIBC_VERSION >= (2, 41)

    def __init__(self) -> None:
        versions = (f"GLIBC_{release}".encode() for release in _FIRST_RELEASES)
        self._oldest = next((known for known in versions if self.address(self.global_scope, "getpid", known)), None)

    def global_symbol(self, name: str, version: str | None = None) -> int | None:
        scope = self.global_scope
        newest = self.address(scope, name)
        if version is None:  # which also matches what libc keeps only for old programs, such as `step`
            return newest or (None if name.startswith("_Z") else self.address(scope, name, self._oldest))
        exact = self.address(scope, name, os.fsencode(version))
        if newest and newest != exact and self._has_no_version(name, newest):
            return newest  # it answers for every version, as a preloaded allocator does
        return exact

    def _has_no_version(self, name: str, address: int) -> bool:
        """Whether the definition at `address` has none. A program's is taken to have none."""
        try:
            definitions = (
                () if self.is_in_program(address) else read_binary(self.file_at(address) or "").tables.definitions(name)
            )
        except OSError:
            return True
        return not definitions or definitions[-1].version is None

    def default_places(self) -> list[str]:
        return [LOADER_CACHE, *system_folders()]

    def library_path(self, value: str) -> list[str]:
        folders = value.replace(";", ":")
        return self.folders_in(folders, interpreter()) if "$" in folders else folders.split(":")

    def search_rules(self, users: Users) -> Iterator[tuple[str, list[str]]]:
        for rule, folders in self._plain_rules(users):
            yield rule, [variant for folder in folders for variant in self.with_variants(folder)]

    def _plain_rules(self, users: Users) -> Iterator[tuple[str, list[str]]]:
        path, tables = users[0]
        if tables.runpath is None:  # an RPATH serves a whole subtree, unless a RUNPATH overrides it
            for its_path, its_tables in users:
                if its_tables.rpath and its_tables.runpath is None:
                    yield "RPATH", self.folders_in(its_tables.rpath, its_path)
            # The interpreter's RPATH ends every chain. Its RUNPATH serves only itself.
            if (rpath := program_string(DT_RPATH)) and program_string(DT_RUNPATH) is None:
                yield "interpreter's RPATH", self.folders_in(rpath, interpreter())
        if variable := variable_at_start("LD_LIBRARY_PATH"):
            yield "LD_LIBRARY_PATH", self.library_path(variable)
        if tables.runpath:
            yield "RUNPATH", self.folders_in(tables.runpath, path)
        if not tables.no_default_folders:
            yield "ld.so.cache", [LOADER_CACHE]
            yield "system", list(filter(os.path.isdir, system_folders()))
        else:  # the cache still serves for what lies elsewhere
            listed = (file for files in (self.index(LOADER_CACHE) or {}).values() for file in files)
            defaults = tuple(f"{folder}/" for folder in system_folders())
            others = (os.path.dirname(file) for file in listed if not file.startswith(defaults))
            yield "ld.so.cache", list(dict.fromkeys(others))

    def with_variants(self, folder: str) -> list[str]:
        builds = os.path.join(folder, "glibc-hwcaps")
        if not os.path.isdir(builds):
            return [folder]
        from pyrtmod.dso.systems.hwcaps import searched_levels

        return [*(os.path.join(builds, level) for level in searched_levels()), folder]

    def tokens(self, library: str) -> dict[str, str]:
        lib = next(filter(os.path.isdir, system_folders()), "/lib").removeprefix("/")
        return super().tokens(library) | {"PLATFORM": os.uname().machine, "LIB": lib}

    def index(self, place: str) -> dict[str, list[str]] | None:
        if place != LOADER_CACHE:
            return None
        from pyrtmod.dso.systems.ld_cache import read_cache

        return read_cache(place)


def system_folders() -> list[str]:
    multiarch = f"lib/{os.uname().machine}-linux-gnu"
    return [f"{root}/{lib}" for lib in (multiarch, "lib64", "lib") for root in ("", "/usr")]
