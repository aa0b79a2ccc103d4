"""From a file to the loader that is registered for its format."""

from __future__ import annotations

from pyrtmod import registry
from pyrtmod.dso.checks import examine
from pyrtmod.dso.paths import LIBRARY_SUFFIXES, is_bare, search_folders, split_suffix
from pyrtmod.dso.search import find_library, not_found
from pyrtmod.errors import Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PREFIX = "runtime.module.loadfile_"


def load_file(name: str, fmt: str, /, **options: Any) -> Any:
    """Call the loader for a normalized name and a format, which by default is the suffix."""
    if not isinstance(fmt, str):
        raise TypeError(f"load_module(): fmt must be a str, not {type(fmt).__name__}")
    given = fmt.lstrip(".")
    chosen = given or split_suffix(name)[1]
    if chosen.lower() in LIBRARY_SUFFIXES:
        chosen = "so"
    loader = registry.get_global_func(_PREFIX + chosen, True) if chosen[:1].isalpha() or given else None
    if loader is None:
        if given:
            raise cannot_load(name, _no_loader(chosen))
        name = _library_named(name, chosen, search_folders("load_module", options.get("search")))
        chosen, loader = "so", registry.get_global_func(_PREFIX + "so")
    return loader(name, chosen, **options)


def _library_named(name: str, suffix: str, search: tuple[str, ...]) -> str:
    """A file whose suffix means nothing is judged by its content."""
    found = find_library(name, search=search)
    if found is None and is_bare(name):
        problem: Problem | None = not_found(name, search)
    else:
        binary, problem = examine(found or name)
        if found and (binary is None or binary.header):
            return found  # native code, or damaged: its own loader says the rest
    raise cannot_load(name, *filter(None, [problem, _no_loader(suffix) if suffix or found else None]))


def _no_loader(fmt: str) -> Problem:
    known = registry.names_under(_PREFIX)
    return Problem(
        "missing-loader",
        f"there is no loader for the format {fmt!r}" if fmt else "its name has no suffix to choose a loader by",
        f"available: {', '.join(known)}",
        f"pass fmt=, or register {_PREFIX}{fmt or '<fmt>'}",
    )
