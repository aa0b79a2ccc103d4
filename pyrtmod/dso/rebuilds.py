"""What to do when a file has changed on disk while its old build is mapped."""

from __future__ import annotations

import itertools
import os

from pyrtmod.binary import Signature, open_regular
from pyrtmod.dso.images import Image, Request
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem, cannot_load, warn

_STALE_REMEDY = "use load_module(path, reloadable=True) to pick up new builds"


def warn_of_old_build(path: str) -> None:
    warn(
        f"{path} changed on disk while the old build is still mapped, "
        f"so the old code will run; {_STALE_REMEDY}"
    )


def refuse_if_damaged(image: Image, signature: Signature | None) -> None:
    """`signature` is that of the mapped inode, which was written to or merely touched."""
    path = image.file
    assert signature and image.signature
    is_resized = signature[2] != image.signature[2]
    if system.is_mapped(image.path) and (is_resized or system.lost_relocations(image.path)):
        warn(f"{path} changed on disk while the old build is still mapped; {_STALE_REMEDY}")
        cause = "it was overwritten in place while mapped, so its code in memory is damaged"
        remedy = "restart Python, which may crash on its way out"
        raise cannot_load(path, Problem("overwritten", cause, remedy))


def gives_way(image: Image, signature: Signature | None, request: Request) -> bool:
    """An image that all its users dropped must not stand in the way of a different load."""
    if not signature or image.is_global:  # global symbols would win over those of a successor
        return False
    if request.symbols and request.symbols != image.symbols:
        return True
    return not request.copy and signature != image.signature and not image.is_same_file(signature)


def name_successor(image: Image, earlier: list[Image]) -> None:
    """Give `image` a path that the system loader will not take for one of `earlier`.

    The loader knows a library by its name and by its inode. So a new file needs only a new
    spelling, which keeps its `$ORIGIN`, and a file that is mapped already needs a copy.
    """
    generation = len(earlier)
    is_new_file = not any(old.is_same_file(image.signature) for old in earlier)
    if is_new_file and (spelling := system.respell(image.file, generation)):
        image.path = spelling
        return
    from pyrtmod.dso import cache

    # The cache names files by content, so a mark at the end keeps this copy apart from others.
    mark = [os.fsencode(f"{image.file}:{generation}")]
    with open_regular(image.file) as file:
        digest = cache.digest_of(itertools.chain(cache.chunks_of(file), mark))
        image.path, entry = cache.store(digest, itertools.chain(cache.chunks_of(file), mark))
    entry.close()
    image.is_copy = True
