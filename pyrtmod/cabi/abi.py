"""Plain C as a calling convention: the library needs nothing from its host."""

from __future__ import annotations

from pyrtmod.cabi.library_module import LibraryModule
from pyrtmod.dso.images import NO_FUNCTION_TAKEN
from pyrtmod.dso.library import Lease, open_library
from pyrtmod.dso.plan import LinkPlan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from pyrtmod.binary.library_file import LibraryFile
    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.images import LibraryClaim, Request
    from pyrtmod.module import Module


class PlainC:
    """It takes any library, so the class is its own `detect`."""

    name = "c"
    needs_current_build = False

    def __init__(self, file: LibraryFile, options: Mapping[str, object]) -> None:
        self._functions = file.functions()

    def plan(self, tree: list[Node]) -> LinkPlan:
        return LinkPlan(tree, pins=[NO_FUNCTION_TAKEN])

    def link(self, plan: LinkPlan, request: Request) -> LibraryClaim:
        return open_library(request)

    def modules(self, file: LibraryFile, lease: Lease) -> list[Module]:
        return [LibraryModule(lease, file, self._functions)]

    def outline(self, file: LibraryFile) -> dict[str, None]:
        return dict.fromkeys(self.modules(file, Lease(file.path, None))[0].function_names())

    def obstacles(self, file: LibraryFile) -> dict[str, str]:
        return {}
