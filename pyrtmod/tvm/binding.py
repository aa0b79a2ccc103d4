"""Bind a library to this host's services, whose names a real TVM makes global."""

from __future__ import annotations

import ctypes
import functools

from pyrtmod.dso.dependencies import ALREADY_LOADED
from pyrtmod.dso.systems import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.dependencies import Node

_SANITIZER_MARKS = ("__asan_init", "__tsan_init", "__msan_init", "__hwasan_init")


def is_global(name: str) -> bool:
    return bool(system.symbol(system.global_scope, name))


def may_deepbind() -> bool:
    """A sanitizer ends the process when it sees RTLD_DEEPBIND."""
    return not any(map(is_global, _SANITIZER_MARKS))


@functools.cache
def _libc() -> ctypes.CDLL:
    """Made once, since each CDLL has a class of its own, which only the collector frees."""
    return ctypes.CDLL("libc.so.6")


def replacements_of_libc(tree: list[Node]) -> dict[str, int]:
    """What the process uses in libc's place, such as a preloaded malloc. Deepbind would skip it."""
    libc = _libc()._handle
    names = {
        symbol.name
        for node in tree
        if node.found_by != ALREADY_LOADED
        for symbol in node.tables.imports()
    }
    replacements = {}
    for name in names:
        original = system.symbol(libc, name)
        current = original and system.symbol(system.global_scope, name)
        if current and current != original:
            replacements[name] = current
    return replacements
