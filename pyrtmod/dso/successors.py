"""Map a file afresh while an earlier mapping of it, which nobody can close any more, stays."""

from __future__ import annotations

import itertools
import os

from pyrtmod.binary import open_regular
from pyrtmod.dso import cache
from pyrtmod.dso.systems import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.images import Image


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
    # The cache names files by content, so a mark at the end keeps this copy apart from others.
    mark = [os.fsencode(f"{image.file}:{generation}")]
    with open_regular(image.file) as file:
        digest = cache.digest_of(itertools.chain(cache.chunks_of(file), mark))
        image.path, entry = cache.store(digest, itertools.chain(cache.chunks_of(file), mark))
    entry.close()
    image.is_copy = True
