"""Supply symbols from Python on musl, which adds a library's base even to an absolute symbol.

The base is not known before the load. So the symbols get a stub of their own, the carrier, whose
table is corrected in memory. The stub that loads the library then lists the carrier first.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping

from pyrtmod.binary import elf, signature_of
from pyrtmod.binary.stub import build_stub
from pyrtmod.dso.fitness import examine
from pyrtmod.dso.images import Request
from pyrtmod.dso.systems.posix import ElfSystem, LinkMap, link_map
from pyrtmod.dso.systems.stubs import open_stub, stub_file
from pyrtmod.errors import Problem, cannot_load

# musl unmaps nothing and binds a file only once: its stub and symbols, by device and inode.
_bound: dict[tuple[int, int], tuple[int | None, Mapping[str, int]]] = {}


def open_with_symbols(system: ElfSystem, path: str, request: Request) -> int | None:
    binary, problem = examine(path)
    if binary is None or problem:
        return open_stub(system, path, request)  # which reports it
    identity = signature_of(path)[:2]
    if system.is_mapped(path):
        handle, supplied = _bound.get(identity, (None, {}))
        _require_services(system, path, request, supplied)
        return handle
    symbols = {**request.services, **request.symbols}
    bare = request.replace(symbols={}, services={})
    with stub_file(system, build_stub(binary.head, [], symbols, {})) as carrier:
        system.open(carrier, bare)
        record = link_map(carrier)
        assert record
        _subtract_base(record, elf.layouts_for(binary.head), list(symbols.values()))
        handle = open_stub(system, path, bare, first=[carrier])
    _bound[identity] = handle, symbols
    return handle


def _subtract_base(carrier: LinkMap, layouts: elf.Layouts, addresses: list[int]) -> None:
    entries = ctypes.cast(carrier.dynamic, ctypes.POINTER(ctypes.c_size_t * 2))
    table = next(value for tag, value in iter(entries) if tag == elf.DT_SYMTAB)
    size = layouts.symbol.size
    for index, address in enumerate(addresses, 1):
        place = carrier.base + table + index * size
        symbol = layouts.symbol.unpack(ctypes.string_at(place, size))
        symbol.address = (address - carrier.base) % (1 << layouts.bits)
        ctypes.memmove(place, layouts.symbol.pack(**vars(symbol)), size)


def _require_services(
    system: ElfSystem, path: str, request: Request, supplied: Mapping[str, int]
) -> None:
    scopes = system.global_scope, system.open(path, request)
    missing = [
        name
        for name in request.services
        if name not in supplied and not any(system.symbol(scope, name) for scope in scopes)
    ]
    if missing:
        cause = (
            f"it is already mapped without {', '.join(missing)}, and musl binds a file only once"
        )
        remedy = f"load {os.path.basename(request.path)} this way first, or load a copy of it"
        raise cannot_load(request.path, Problem("already-mapped", cause, remedy))
