"""LLVM's and Intel's OpenMP runtimes, which abort the process when they meet a second copy of themselves."""

from __future__ import annotations

import os

from pyrtmod.dso.stubs import find_anywhere
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.nodes import Node


def bind_to_first(tree: list[Node], entry: str, model: bytes) -> tuple[dict[str, int], list[Problem]]:
    """For a tree with a runtime, known by `entry`: its users' imports in the process's first one, or why not."""
    runtimes = [node for node in tree if node.is_new() and node.tables.definitions(entry)]
    address = find_anywhere(model, [entry]).get(entry) if runtimes else None
    first = system.file_at(address) if address else None
    if first is None:
        return {}, []
    bindings, lacking = {}, []
    for user in (node for node in tree if node.is_new() and node not in runtimes):
        for symbol in user.tables.imports():
            if any(runtime.tables.definitions(symbol.name) for runtime in runtimes):
                if found := system.symbol_in(first, symbol.name, symbol.version) or system.symbol_in(
                    first, symbol.name
                ):
                    bindings[symbol.name] = found
                elif not symbol.weak:
                    lacking.append(symbol.name)
    if tree[0] in runtimes:
        reason = "it holds that runtime itself, so it cannot be bound to the first"
    elif lacking:
        reason = f"it cannot be bound to the first, which lacks {', '.join(sorted(set(lacking)))}"
    else:
        return bindings, []
    if os.environ.get("KMP_DUPLICATE_LIB_OK", "").lower() in ("1", "true", "yes", "on"):
        return {}, []
    cause = f"{runtimes[0].path} is a second OpenMP runtime beside {first}, which would abort with OMP: Error #15"
    return {}, [Problem("second-runtime", cause, reason, "load it with isolated=True")]
