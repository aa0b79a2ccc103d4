"""Setting traps: ctypes callbacks that a library reaches in place of the functions that would not return.

An import of libc is trapped in the library's global offset table. An unresolved function is trapped in its
symbol table, as an indirect function, so the loader asks for its address at the first call and keeps the arguments.
"""

from __future__ import annotations

import ctypes
import os
import struct
from _functools import partial  # type: ignore[import-not-found]  # `functools` is slow to import
from _weakref import ref
from ctypes import c_int, c_size_t, c_uint, c_void_p

from pyrtmod import catalog
from pyrtmod.binary.elf_symbols import STB_GLOBAL, STT_GNU_IFUNC, SymbolTables
from pyrtmod.binary.symbols import EXITS, JUMPS
from pyrtmod.dso.mappings import exclusively
from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.base import stem_of
from pyrtmod.dso.systems.posix import link_map
from pyrtmod.errors import printable
from pyrtmod.process.c_api import immortalize
from pyrtmod.process.call_state import callbacks
from pyrtmod.process.signals import finish
from pyrtmod.process.threads import in_subinterpreter
from pyrtmod.unwind.patches import Patches, TablePatches, all_patches
from pyrtmod.unwind.processors import processor
from pyrtmod.unwind.steps import Trap, carry_out, give_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType
    from typing import Any

    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.dso.unresolved import Unresolved
    from pyrtmod.unwind.steps import Steps

_PARAMETERS_OF_EXITS: dict[str, Sequence[Any]] = {
    "exit": [c_int],
    "quick_exit": [c_int],
    "abort": [],
    "__assert_fail": [c_size_t, c_size_t, c_uint, c_size_t],
    "__assert_perror_fail": [c_int, c_size_t, c_uint, c_size_t],
}
_LANGUAGE_RUNTIMES = "gfortran", "stdc++"
_STV_HIDDEN = 2
_UNRESOLVED_STATUS = 127  # the loader's own

# By the address of libc's function. They are shared, and for good: C may have passed the address of `exit` on.
_libc_traps: dict[int, Trap] = {}
_terminate_handlers: dict[int, _TerminateHandler] = {}  # by the address of their runtime's `set_terminate`
immortalize((_libc_traps, _terminate_handlers))


def _planned_by(name: str, *details: object) -> Callable[..., Steps | None]:
    """A function of this package, which is imported when it is needed, and gets `details` after the caller."""
    plan: Callable[..., Steps | None] = partial(_plan, name, details)
    return plan


def _plan(name: str, details: Sequence[object], caller: FrameType | None, *arguments: object) -> Steps | None:
    steps: Steps | None = catalog.imported(f"pyrtmod.unwind.{name}")(caller, *details, *arguments)
    return steps


def _exit_trap(name: str, function: int) -> Trap:
    parameters = _PARAMETERS_OF_EXITS[name]
    return Trap(
        _planned_by("exits:plan_exit", name, function), ctypes.CFUNCTYPE(None, *parameters)(function), parameters
    )


def _jump_trap(function: int) -> Trap:
    from pyrtmod.unwind.jump_watch import watch

    trap = Trap(_planned_by("jumps:plan_longjmp", function), give_up, [c_void_p, c_int])
    watch(trap, function)
    return trap


class _LibraryTraps(TablePatches):
    """Its mapping keeps it."""

    def __init__(self, mapping: Mapping, base: int, tables: SymbolTables) -> None:
        super().__init__(mapping.path, base, tables)
        self._mapping, self._symbols = ref(mapping), tables
        self._kept: dict[str, list[Trap]] = {}
        self.libc_imports: set[str] = set()  # those that may be trapped

    def trap_imports(self) -> None:
        wanted = {*EXITS, "fork", *(JUMPS if callbacks.exist else ())} & self.libc_imports
        if wanted - {*EXITS} and not is_stack_usable():  # these have to go on to libc's, which needs the stack
            wanted &= {*EXITS}
        kinds = *processor.SLOT_RELOCATIONS, processor.VARIABLE_RELOCATION
        for name, kind, slot in self._symbols.slots_of(wanted, kinds):
            if kind == processor.VARIABLE_RELOCATION:
                self.variables[slot] = struct.pack("P", system.global_symbol(name))
            self.contents[slot] = struct.pack("P", self._trap_for(name).address)
        self.update()

    def _trap_for(self, name: str) -> Trap:
        if name == "fork":
            if name not in self._kept:
                plan = _planned_by("forks:plan_fork", self._mapping, system.global_symbol(name))
                self._kept[name] = [Trap(plan, give_up)]
            return self._kept[name][0]
        function = system.global_symbol(name) or 0
        if function not in _libc_traps:
            _libc_traps[function] = _jump_trap(function) if name in JUMPS else _exit_trap(name, function)
        return _libc_traps[function]

    def trap_unresolved(self, names: set[str]) -> None:
        for symbol, entry in self._symbols.entries_of(names - self._kept.keys()):
            details = self._mapping, symbol
            trap = Trap(
                _planned_by("exits:plan_unresolved", *details), partial(_die_of_unresolved, self.path, symbol.name)
            )
            resolver = Trap(
                _planned_by("late_binding:plan_binding", *details), partial(int, trap.address), result=c_size_t
            )
            self._kept[symbol.name] = [trap, resolver]
            start = ctypes.string_at(self.base + entry, 4)  # of its name
            kind, offset = STB_GLOBAL << 4 | STT_GNU_IFUNC, resolver.address - self.base
            self.contents[entry] = start + struct.pack("=BBHq", kind, _STV_HIDDEN, 0, offset)


class _TerminateHandler(Patches):
    """libstdc++ calls it for an exception that nothing catches. Outside a call, the one before it answers."""

    def __init__(self, runtime: str, address: int) -> None:
        super().__init__()
        system.pin(address)
        self._replace = ctypes.PYFUNCTYPE(c_size_t, c_size_t)(address)
        self._read = ctypes.PYFUNCTYPE(c_size_t)(system.symbol_in(runtime, "_ZSt13get_terminatev") or 0)
        self._previous = self._read()
        self._trap = Trap(_planned_by("cxx:plan_terminate", runtime), ctypes.CFUNCTYPE(None)(self._previous))

    def set(self, in_force: bool) -> None:
        old, new = (self._previous, self._trap.address) if in_force else (self._trap.address, self._previous)
        if self._read() == old:  # a handler that the program has set since stays
            self._replace(new)


def set_traps(root: Mapping, unresolved: Unresolved) -> None:
    """In a library that has been opened, and in the dependencies that this package mapped."""
    if not in_subinterpreter:  # whose callbacks may run in the main one
        exclusively(_set_traps, root, unresolved)


def _set_traps(root: Mapping, unresolved: Unresolved) -> None:
    covered = [mapping for mapping in root.with_dependencies() if mapping.is_ours or mapping is root]
    for mapping in covered:
        if not system.is_runtime(mapping.name) or stem_of(mapping.name) in _LANGUAGE_RUNTIMES:
            _trap_library(mapping, root, {symbol.name for node, symbol in unresolved if node.mapping is mapping})
    # These end the process on a library's behalf, whoever has loaded them.
    for runtime in _needed_by(covered, "stdc++"):
        _trap_terminate(runtime)
    for runtime in _needed_by(covered, "gfortran").difference(covered):
        _trap_library(runtime, root, set())


def _needed_by(users: list[Mapping], stem: str) -> set[Mapping]:
    found = (user.dependency(name) for user in users for name in user.tables.needed if stem_of(name) == stem)
    return set(filter(None, found))


def _trap_library(mapping: Mapping, root: Mapping, unresolved: set[str]) -> None:
    record, tables = link_map(mapping.path), mapping.tables
    if record is None or not isinstance(tables, SymbolTables) or record.dynamic != record.base + tables.dynamic_address:
        return
    traps = mapping.kept.get("traps")
    if traps is None or traps.base != record.base:
        if not (mapping.is_ours or mapping.is_current()):  # its tables would be those of another build
            return
        traps = mapping.kept["traps"] = _LibraryTraps(mapping, record.base, tables)
        traps.libc_imports = {name for name in (*EXITS, *JUMPS, "fork") if _imports_from_libc(mapping, root, name)}
        if tables.imports_any("sigaltstack"):  # it may jump from a signal's handler, on a stack too small for Python
            traps.libc_imports.difference_update(JUMPS)
    traps.trap_unresolved(unresolved)
    traps.trap_imports()


def _imports_from_libc(mapping: Mapping, root: Mapping, name: str) -> bool:
    """Rather than from `symbols=`, or from a library that has its own."""
    if name in mapping.symbols or not mapping.tables.imports_any(name):
        return False
    return system.symbol(root.scope, name) in (None, system.symbol_in("libc.so.6", name))


def _trap_terminate(runtime: Mapping) -> None:
    if address := system.symbol_in(runtime.path, "_ZSt13set_terminatePFvvE"):
        if address not in _terminate_handlers:
            _terminate_handlers[address] = _TerminateHandler(runtime.path, address)
        _terminate_handlers[address].update()


def _trap_jumps() -> None:
    """C has been given a Python function, which a `longjmp` could cross. Most programs never get this far."""
    for traps in all_patches():
        if isinstance(traps, _LibraryTraps) and traps.libc_imports.intersection(JUMPS):
            exclusively(traps.trap_imports)


callbacks.when_one_exists(partial(finish, _trap_jumps))


def is_stack_usable() -> bool:
    """Whether this process's stack can be walked, and a return on it be changed."""
    try:
        return not in_subinterpreter and catalog.imported("pyrtmod.unwind.stack:IS_USABLE")
    except OSError:  # there is no libgcc_s
        return False


def call_ender(otherwise: Callable[[BaseException], object]) -> Callable[[BaseException], object]:
    """A `report` for `native_entry`, after which the callback's return ends the C call with the exception."""
    report: Callable[[BaseException], object] = partial(carry_out, 1, _planned_by("calls:plan_end"), otherwise)
    return report


def _die_of_unresolved(library: str, name: str) -> None:
    os.write(2, os.fsencode(printable(f"{library}: undefined symbol: {name}") + "\n"))
    os._exit(_UNRESOLVED_STATUS)
