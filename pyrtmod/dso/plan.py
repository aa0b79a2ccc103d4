"""All that is decided about a library before it is opened."""

from __future__ import annotations

from pyrtmod.dso.fitness import DANGEROUS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from pyrtmod.dso.dependencies import Node, Provider
    from pyrtmod.errors import Problem


class LinkPlan:
    """A value: making one runs no code of any library. Loading runs it; inspection reports it."""

    def __init__(
        self,
        tree: list[Node],
        *,
        services: Sequence[str] = (),
        preloads: Mapping[Provider, str | None] = {},
        deepbind: bool = False,
        keep_loaded: bool = False,
        pins: Sequence[str] = (),
        problems: Sequence[Problem] = (),
    ) -> None:
        self.tree = tree
        self.services = services  # undefined symbols that the calling convention supplies
        self.deepbind = deepbind
        self.keep_loaded = keep_loaded
        self.pins = pins  # the convention's reasons to leave it mapped when it is dropped
        wanted = {node.provider: node.path for node in tree if node.provider} | dict(preloads)
        self.preloads = {provider: path for provider, path in wanted.items() if path}
        # Reasons not to try. A dependency that seems to be missing is none: the system may find it.
        self.problems = [
            *problems,
            *(provider.missing() for provider, path in wanted.items() if not path),
            *(
                n.as_dependency(n.problem)
                for n in tree
                if n.problem and n.problem.kind in DANGEROUS
            ),
        ]
        self.warnings: list[str] = []
        if any(node.rival or node.displaced for node in tree):
            from pyrtmod.dso.namesakes import obstacles, sharing_warnings

            self.problems += obstacles(tree)
            self.warnings += sharing_warnings(tree)
