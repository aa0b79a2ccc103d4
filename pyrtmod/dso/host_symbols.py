"""Check the symbols that a user supplies from Python."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping

from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem, cannot_load, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.images import Image, Request


def addresses_of(symbols: Mapping[str, object]) -> dict[str, int]:
    if not hasattr(symbols, "items"):
        raise TypeError(f"symbols must map names to addresses, not be {type(symbols).__name__}")
    addresses = {}
    for name, value in symbols.items():
        if not isinstance(name, str) or not name or "\0" in name:
            raise ValueError(f"symbols: {name!r} is not a symbol name")
        if isinstance(value, (ctypes._CFuncPtr, ctypes.c_void_p, ctypes._Pointer)):  # type: ignore[attr-defined]
            value = ctypes.cast(value, ctypes.c_void_p).value or 0
        if not isinstance(value, int) or isinstance(value, bool):
            hint = "; wrap it in ctypes.CFUNCTYPE(...) to give its C signature"
            raise TypeError(
                f"symbols[{name!r}] must be a ctypes function or an address, "
                f"not {type(value).__name__}{hint if callable(value) else ''}"
            )
        if not value or ctypes.c_size_t(value).value != value:
            raise ValueError(f"symbols[{name!r}]: {value} is not a usable address")
        addresses[name] = value
    return addresses


def require_effect(request: Request, image: Image) -> None:
    """Refuse or warn if the library would not get the request's symbols."""
    if not system.supplies_symbols:
        cause = "symbols= needs Linux with musl, or with glibc 2.28 or newer"
        remedy = "pass callbacks as arguments instead"
        raise cannot_load(request.path, Problem("unsupported", cause, remedy))
    if image.symbols != request.symbols and system.is_mapped(image.path):
        cause = "it is already mapped with other symbols, and a process maps a file only once"
        remedy = "close the other user of this library first, or load a copy of the file"
        raise cannot_load(request.path, Problem("already-mapped", cause, remedy))
    for name, address in request.symbols.items():
        rival = system.symbol(system.global_scope, name)
        if rival not in (None, address) and not request.deepbind:
            warn(f"symbols[{name!r}] loses to a global symbol of that name; pass deepbind=True")
