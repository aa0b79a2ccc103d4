"""Tell that a library which does not link was built for another C library."""

from __future__ import annotations

from pyrtmod.dso.dependencies import ALREADY_LOADED, Node
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem

_WHEELS = {"glibc": "manylinux", "musl": "musllinux"}


def is_glibc() -> bool:
    marker = "gnu_get_libc_version"
    return system.format == "ELF" and system.symbol(system.global_scope, marker) is not None


def _c_library_named(name: str) -> str | None:
    if name == "libc.so" or name.startswith(("libc.musl-", "ld-musl-")):
        return "musl"
    return "glibc" if name == "libc.so.6" or name.startswith("ld-linux") else None


def c_library_problems(tree: list[Node]) -> list[Problem]:
    """To be asked only once something is missing: musl runs many a library built for glibc."""
    if system.format != "ELF":
        return []
    own = "glibc" if is_glibc() else "musl"
    for node in tree:
        for name in node.tables.needed if node.found_by != ALREADY_LOADED else ():
            if (other := _c_library_named(name)) not in (None, own):
                problem = Problem(
                    "wrong-c-library",
                    f"it was built for another C library, {other} (it needs {name}), "
                    f"and this Python runs on {own}",
                    f"get the build for {own} (of a wheel, the {_WHEELS[own]} one), or rebuild it",
                )
                return [node.as_dependency(problem) if node.parent else problem]
    return []
