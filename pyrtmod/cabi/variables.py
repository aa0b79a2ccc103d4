"""A library's global variables."""

from __future__ import annotations

import ctypes

from pyrtmod.binary import relocated_names
from pyrtmod.cabi.scope import Export, Unusable
from pyrtmod.cabi.structures.fields import Variable, field_at
from pyrtmod.cabi.types import Array, Char, Float, Integer
from pyrtmod.dso.images import LibraryClaim
from pyrtmod.dso.library import Lease
from pyrtmod.dso.systems import system
from pyrtmod.errors import NotFoundError


class _ConstantText:
    """`const char name[]` is read as a `const char *` result is."""

    def __init__(self, address: int) -> None:
        self._text = ctypes.string_at(address)

    def get(self) -> bytes:
        return self._text

    def set(self, value: object) -> None:
        raise TypeError("the variable is const")


def variable_in(lease: Lease, export: Export) -> Variable | _ConstantText:
    claim = lease.acquire()
    address = _address_in_use(claim, export.symbol)  # each time, since it may be thread-local
    type = export.type
    if (
        export.const
        and isinstance(type, Array)
        and isinstance(type.element, Char)
        and not type.length
    ):
        return _ConstantText(address)
    known: Variable | None = claim.kept.get((export, address))
    if known is not None:
        return known
    try:
        variable = field_at(type, address, lease, export.const)
    except ValueError as error:
        raise Unusable(f"{export.source.where}: {export.symbol} cannot be used: {error}") from None
    if not isinstance(type, (Integer, Float)):
        lease.pin()  # addresses come out of it
        claim.kept[export, address] = variable  # and it keeps alive what is assigned to it
    return variable


def _address_in_use(claim: LibraryClaim, symbol: str) -> int:
    """The library's own code may use a global copy, as libc does of a program's `stdout`."""
    own = claim.find_symbol(symbol)
    if not own:
        raise NotFoundError(f"{claim.path} has no variable {symbol!r}")
    rival = system.symbol(system.global_scope, symbol)
    if not rival or rival == own or claim.image.deepbind:
        return own
    return rival if symbol in relocated_names(claim.image.path, lazy=True) else own
