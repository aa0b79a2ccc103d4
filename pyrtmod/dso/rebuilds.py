"""What to say when a file has changed on disk while its old build is mapped."""

from __future__ import annotations

from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem, cannot_load, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.binary import Signature
    from pyrtmod.dso.images import Image

_STALE_REMEDY = "use load_module(path, reloadable=True) to pick up new builds"


def warn_of_old_build(path: str) -> None:
    warn(
        f"{path} changed on disk while the old build is still mapped, "
        f"so the old code will run; {_STALE_REMEDY}"
    )


def warn_of_old_dependency(image: Image, path: str) -> None:
    warn(
        f"{path} changed on disk, but {image.file} was dropped without close() and keeps "
        "the old build mapped, so the old code will run"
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
