"""Find a library's own functions whose calls would go to a global one of the same name."""

from __future__ import annotations

import os
import re
import sys

from pyrtmod.binary import relocated_names
from pyrtmod.dso.demangle import demangle
from pyrtmod.dso.dependencies import Node
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem, plural

REPLACED = "replaced-function"
_MAX_LISTED = 20
# Meant to exist once in a process: namespaces std, __gnu_cxx and __cxxabiv1, operators new and
# delete, and the names that C reserves for the compiler and its libraries.
_OF_THE_RUNTIME = re.compile(
    r"_Z(T[hv]\w+?_|GTt)?(N[KVRO]*)?(S[tabsiod]|9__gnu_|10__cxxabiv1)|_Z(n[wa]|d[la])|_[_A-Y]"
)


def replacement_problems(library: Node) -> list[Problem]:
    path = library.path or ""
    if system.format != "ELF" or system.is_runtime(library.tables.soname or path):
        return []
    rivals = {
        symbol.name: rival
        for symbol in library.tables.exports()
        if symbol.is_function and not symbol.weak and not _OF_THE_RUNTIME.match(symbol.name)
        if (rival := _global_provider(symbol.name, symbol.version))
        if os.path.realpath(rival) != os.path.realpath(path)
    }
    # Only the library's own calls are diverted, and only those that the linker left to the loader.
    names = sorted(rivals.keys() & relocated_names(path, lazy=False)) if rivals else []
    if not names:
        return []
    lines = [f"  {demangle(name)}: {rivals[name]}" for name in names[:_MAX_LISTED]]
    if len(names) > _MAX_LISTED:
        lines.append(f"  and {len(names) - _MAX_LISTED} more")
    cause = f"its calls to {plural(len(names), 'function')} of its own would go to another file:"
    remedy = "load it with deepbind=True, link it with -Wl,-Bsymbolic-functions, or rename them"
    return [Problem(REPLACED, cause, *lines, remedy)]


def _global_provider(name: str, version: str | None) -> str | None:
    assert sys.platform != "win32"
    from pyrtmod.dso.systems.posix import file_at

    address = system.symbol(system.global_scope, name, version)
    return file_at(address) if address else None
