"""Linux with musl. Its loader is the plainest for ELF, so it also stands in for the BSDs."""

from __future__ import annotations

import os
from collections.abc import Iterator

from pyrtmod.dso.systems.posix import ElfSystem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.dependencies import Node


class Musl(ElfSystem):
    def default_places(self) -> list[str]:
        try:
            with open(f"/etc/ld-musl-{os.uname().machine}.path") as file:
                return file.read().replace(":", "\n").split()
        except OSError:
            return ["/lib", "/usr/local/lib", "/usr/lib"]

    def search_rules(self, parent: Node) -> Iterator[tuple[str, list[str]]]:
        yield "LD_LIBRARY_PATH", list(filter(None, self.library_path_at_start().split(":")))
        for node in parent.ancestry():  # unlike glibc's, a RUNPATH is inherited too
            rule = "RUNPATH" if node.tables.runpath else "RPATH"
            if search_path := node.tables.runpath or node.tables.rpath:
                yield rule, self.folders_in(search_path, node.path or "")
        yield "system", self.default_places()
