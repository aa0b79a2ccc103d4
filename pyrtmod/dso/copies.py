"""Mapping a copy of a file, which the system loader takes for a library of its own."""

from __future__ import annotations

import os
from itertools import count

from pyrtmod.dso.memory_files import DESCRIPTORS, has_descriptor_paths
from pyrtmod.dso.systems import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from pyrtmod.dso.memory_files import MemoryFiles
    from pyrtmod.dso.nodes import Node

_serials = count(1)


def copy_of(node: Node, changes: Mapping[int, bytes], files: MemoryFiles) -> str:
    """A path for the node's content with those changes, in a file that is not mapped yet."""
    private = None if node.parent else node.request.private_copy
    if private and not changes:
        if system.takes_stubs and has_descriptor_paths():  # which holds even if the cache is cleared
            path = f"{DESCRIPTORS}/{private.descriptor}"
        else:
            private.restore()
            path = private.path
        if not system.is_mapped(system.respell(path) or path):
            return path
    with node.open() as file:
        content = bytearray(file.read())
    for offset, replacement in changes.items():
        content[offset : offset + len(replacement)] = replacement
    if system.takes_stubs:
        return files.add(node.path or "", content)
    from pyrtmod.dso import cache

    # The cache names files by content, so a mark at the end keeps this copy apart from others.
    marked = bytes(content), os.fsencode(f"{node.path}:{next(_serials)}")
    path, entry = cache.store(cache.digest_of(marked), marked)
    entry.close()
    return path
