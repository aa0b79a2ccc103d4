"""Runtimes whose threads a forked child lacks, and would wait for: GNU OpenMP's and Go's."""

from __future__ import annotations

import ctypes
import os

from pyrtmod.dso.mappings import mapping_named
from pyrtmod.dso.systems import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pyrtmod.dso.mappings import Mapping

_OMP_PAUSE_SOFT = 1
_Function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)
_pauses: dict[int, Callable[[int], int]] = {}  # each by its address
_limits: dict[int, Callable[[int], int]] = {}
_go_libraries: set[Mapping] = set()


def watch_openmp(mapping: Mapping) -> None:
    """Its threads end before a fork, and parent and child each start new ones. LLVM's runtime sees to itself."""
    if system.symbol(mapping.scope, "__kmpc_fork_call"):
        return
    for scope in (mapping.scope, system.global_scope):  # it may be bound to either
        if address := system.symbol(scope, "omp_pause_resource_all"):
            _pauses[address] = _Function(address)
        elif address := system.symbol(scope, "omp_set_num_threads"):  # before gcc 9, a child can only do without
            _limits[address] = _Function(address)
        if address:
            system.pin(address)


def watch_go(mapping: Mapping, address: int) -> None:
    """`address` lies in the library or dependency that holds Go's runtime."""
    _go_libraries.update(filter(None, [mapping, mapping_named(system.file_at(address) or "")]))


def _before_fork() -> None:
    for pause in list(_pauses.values()):
        pause(_OMP_PAUSE_SOFT)


def _in_child() -> None:
    for limit in _limits.values():
        limit(1)
    for mapping in _go_libraries:
        cause = (
            "it needs Go's runtime, whose threads do not exist after a fork; "
            "start the process with multiprocessing's 'spawn' method, or load the library with isolated=True"
        )
        mapping.stop(cause, is_replaceable=False)


os.register_at_fork(before=_before_fork, after_in_child=_in_child)
