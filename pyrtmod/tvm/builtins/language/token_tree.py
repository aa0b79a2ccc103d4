"""The guesses of speculative decoding: a sequence's last tokens, each of which follows some earlier one."""

from __future__ import annotations

from collections.abc import Sequence

ROOT = -1  # the parent of a token that follows the sequence's settled part


class TokenTree:
    """Nodes are numbered in the order of their tokens, so a parent comes before its children."""

    def __init__(self, parents: Sequence[int] = ()) -> None:
        self.parents = tuple(parents)
        self.depths: list[int] = []
        for node, parent in enumerate(parents):
            if not ROOT <= parent < node:
                raise ValueError(
                    f"the parent of a token tree's node {node} must be -1 or an earlier node, not {parent}"
                )
            self.depths.append(0 if parent == ROOT else self.depths[parent] + 1)

    def __len__(self) -> int:
        return len(self.parents)

    def branches(self) -> bool:
        """Whether any token does not follow the one just before it."""
        return any(parent != node - 1 for node, parent in enumerate(self.parents))

    def path_to(self, leaf: int) -> list[int]:
        """The nodes from a root down to `leaf`, or none for -1."""
        path = []
        while leaf != ROOT:
            path.append(leaf)
            leaf = self.parents[leaf]
        return path[::-1]

    def mask(self) -> list[int]:
        """Two numbers for each node: its place in depth-first order, and the place after its last descendant.

        The kernels let a token see the nodes whose range holds its own place.
        """
        sizes = [1] * len(self)
        for node in reversed(range(len(self))):
            if self.parents[node] != ROOT:
                sizes[self.parents[node]] += sizes[node]
        next_place = {ROOT: 0}  # of each node's next child
        mask: list[int] = []
        for node, parent in enumerate(self.parents):
            place = next_place[parent]
            next_place[parent], next_place[node] = place + sizes[node], place + 1
            mask += place, place + sizes[node]
        return mask
