"""What loading asks of a calling convention, and the choice of one for a file."""

from __future__ import annotations

from pyrtmod import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Protocol

    from pyrtmod.binary.library_file import LibraryFile
    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.images import LibraryClaim, Request
    from pyrtmod.dso.library import Lease
    from pyrtmod.dso.plan import LinkPlan
    from pyrtmod.load.options import Options
    from pyrtmod.module import Module

    class Abi(Protocol):
        """One library as its convention sees it. `detect(file, options)` makes one, or None."""

        name: str
        needs_current_build: bool  # whether an older build that is still mapped will not do

        def plan(self, tree: list[Node]) -> LinkPlan: ...

        def link(self, plan: LinkPlan, request: Request) -> LibraryClaim:
            """Open the library with the plan's services. The rest of the plan is done already."""

        def modules(self, file: LibraryFile, lease: Lease) -> list[Module]:
            """The file's modules, the root first. The library may not be open yet."""

        def outline(self, file: LibraryFile) -> Mapping[str, Sequence[str] | None]:
            """The root's functions, with their inputs where known. It loads no large data."""

        def obstacles(self, file: LibraryFile) -> Mapping[str, str]:
            """For each of those that cannot run, why, in words that follow its name."""


def choose_abi(file: LibraryFile, options: Options) -> Abi:
    chosen = options.get("abi")
    targets = [target for name, (_, target) in registry.ABIS.items() if chosen in (None, name)]
    for target in dict.fromkeys(targets):
        detect: Callable[[LibraryFile, Options], Abi | None] = registry.imported(target)
        if abi := detect(file, options):
            return abi
    raise AssertionError("the last convention takes any library")
