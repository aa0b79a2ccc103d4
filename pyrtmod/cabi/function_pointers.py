"""Checked calls through function pointers."""

from __future__ import annotations

import functools

from pyrtmod.cabi.calls import make_function
from pyrtmod.cabi.declaration import Declaration
from pyrtmod.cabi.types import Signature
from pyrtmod.cabi.types.functions import NativeFunction
from pyrtmod.cabi.types.pointers import is_marker
from pyrtmod.dso.images import Image, LibraryClaim
from pyrtmod.dso.library import Lease

_NO_LIBRARY = "<function pointer>"


def function_at(signature: Signature, address: int, lease: Lease | None) -> NativeFunction:
    """One that cannot be called can still be passed on, so only calling it is refused."""
    reason = signature.why_not_callable()
    if reason or is_marker(address):

        def refuse(*arguments: object) -> None:
            raise TypeError(f"{name} cannot be called: {reason or 'it is not an address'}")

        name = f"function_at_{address:#x}"
        function = NativeFunction(name, refuse)
        function.address, function.signature, function.lease = address, signature, None
        function.is_pointer = True
        return function
    declaration = Declaration.of(f"function_at_{address:#x}", signature, signature.name)
    return declared_at(declaration, address, lease)


def declared_at(declaration: Declaration, address: int, lease: Lease | None) -> NativeFunction:
    if is_marker(address):
        raise ValueError(f"{address:#x} is not the address of a function")
    function = make_function(lease or _unknown_library(), declaration, address)
    function.is_pointer = True
    return function


@functools.cache
def _unknown_library() -> Lease:
    """It is never closed, and may hold any callback."""
    claim = LibraryClaim(Image(_NO_LIBRARY, None), _NO_LIBRARY, is_stale=False)
    claim.image.calls_back = True
    return Lease(_NO_LIBRARY, lambda: claim)
