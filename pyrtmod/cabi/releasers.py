"""The owners of the Handles that functions declared with `release=` return."""

from __future__ import annotations

import ctypes
import functools
import weakref

from pyrtmod.binary import read_with_symbols
from pyrtmod.cabi.callbacks import guarded
from pyrtmod.dso.fitness import examine
from pyrtmod.dso.systems import system
from pyrtmod.errors import NotFoundError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.images import LibraryClaim

# These ask no other allocator, so their memory goes to the `free` that lies beside them.
_ALLOCATORS = {"malloc", "calloc", "realloc", "aligned_alloc", "memalign", "valloc", "pvalloc"}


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
_releasers: dict[tuple[int, str, bool], weakref.ref[Releaser]] = {}


def releaser_for(claim: LibraryClaim, name: str, producer: str = "") -> Releaser:
    """The function `name`, to free what the library's function `producer` returns."""
    is_allocator = producer in _ALLOCATORS
    key = id(claim), name, is_allocator
    known = _releasers.get(key)
    releaser = known() if known else None
    if releaser is None:
        address = claim.find_symbol(name)
        if not address:
            raise NotFoundError(f"{claim.path} has no function {name!r} to use for release=")
        if not is_allocator:
            address = _as_the_library_calls(claim, name, address)
        releaser = Releaser(claim, name, address)
        # A callback written in Python, as WeakValueDictionary's is, would swallow Ctrl-C.
        _releasers[key] = weakref.ref(releaser, functools.partial(_releasers.pop, key))
    return releaser


def _as_the_library_calls(claim: LibraryClaim, name: str, own: int) -> int:
    """A global function, such as a preloaded allocator's, comes before a dependency's."""
    rival = system.format == "ELF" and system.symbol(system.global_scope, name)
    if not rival or rival == own or claim.image.deepbind:
        return own
    return own if _defines(claim.image.path, claim.image.signature, name) else rival


@functools.lru_cache
def _defines(path: str, build: object, name: str) -> bool:
    binary, _ = examine(path, read_with_symbols)
    defined = {symbol.name for symbol in binary.tables.exports()} if binary else set()
    # The C library has a `free`, and yet is built to let a replacement take over.
    return name in defined and "__libc_start_main" not in defined
