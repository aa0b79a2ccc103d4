"""A function that was unresolved at the load, and that a later library may provide by its first call."""

from __future__ import annotations

from functools import partial

from pyrtmod.dso.fixups import all_link_maps
from pyrtmod.dso.mappings import exclusively
from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.posix import name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from pyrtmod.binary.symbols import Symbol
    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.unwind.steps import Steps


def plan_binding(caller: FrameType | None, find_user: Callable[[], Mapping], symbol: Symbol) -> Steps | None:
    """The last step gives the loader the function's address. Nothing tells us when its user is done with it."""
    address = exclusively(_find, find_user(), symbol)
    return [partial(system.pin, address), lambda: address] if address else None


def _find(user: Mapping, symbol: Symbol) -> int | None:
    """As the loader would: in the global scope, then in that of each library which has come to need `user`."""
    if address := system.global_symbol(symbol.name, symbol.version) or user.services.get(symbol.name):
        return address
    for library in filter(None, [name_of(record) for record in all_link_maps()]):
        if (address := system.symbol_in(library, symbol.name, symbol.version)) and _has_in_scope(library, user):
            return address
    return None


def _has_in_scope(library: str, user: Mapping) -> bool:
    own = ((export.name, system.symbol_in(user.path, export.name)) for export in user.tables.exports())
    return any(address and system.symbol_in(library, name) == address for name, address in own)
