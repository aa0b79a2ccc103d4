"""The owners of the Handles that functions declared with `release=` return."""

from __future__ import annotations

import ctypes
import weakref

from pyrtmod.cabi.callbacks import guarded
from pyrtmod.errors import NotFoundError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.images import LibraryClaim


class Releaser:
    """The owner of the handles that one C function frees. It keeps that function mapped."""

    def __init__(self, claim: LibraryClaim, name: str, address: int) -> None:
        self.claim = claim
        self.name = name
        self.address = address
        self._free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)

    def release(self, values: list[int]) -> None:
        guarded(self.claim, list, map(self._free, values))

    def __repr__(self) -> str:
        return f"{self.name}() in {self.claim.path}"


# Shared while handles are alive, so that `release_all` finds one owner for them.
_releasers: weakref.WeakValueDictionary[tuple[int, str], Releaser] = weakref.WeakValueDictionary()


def releaser_for(claim: LibraryClaim, name: str) -> Releaser:
    key = id(claim), name
    releaser = _releasers.get(key)
    if releaser is None:
        address = claim.find_symbol(name)
        if not address:
            raise NotFoundError(f"{claim.path} has no function {name!r} to use for release=")
        releaser = _releasers.setdefault(key, Releaser(claim, name, address))
    return releaser
