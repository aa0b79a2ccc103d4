"""From a file to its loader."""

from __future__ import annotations

from pyrtmod import registry
from pyrtmod.dso.fitness import examine
from pyrtmod.dso.search import (
    LIBRARY_SUFFIXES,
    find_library,
    is_bare,
    normalize,
    not_found,
    split_suffix,
)
from pyrtmod.errors import Problem, cannot_load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.dso.search import Name
    from pyrtmod.module import Module

_PREFIX = "runtime.module.loadfile_"


def load_module(path: Name, fmt: str = "", **options: Any) -> Module:
    """Load a file through `runtime.module.loadfile_<fmt>`; by default `fmt` is the file's suffix.

    Shared libraries take DSOLibrary's options, and:

    - `abi`: "c", "packed" or "ffi", where detection cannot tell.
    - `alignment`, `staging` ("auto", "error" or "off"): when arrays are copied for a kernel.
    - `reloadable`: map a private copy, so that the file can be rebuilt and `reload()` works.
    - `portable`: pickles carry the library's bytes.
    - `isolated`, `timeout`: run the library in a child process, with a limit in seconds per call.

    >>> zlib = load_module("z")
    >>> zlib.declare("unsigned long adler32(unsigned long, const char *, unsigned)")(1, "a", 1)
    6422626
    """
    name = normalize(path)
    if not isinstance(fmt, str):
        raise TypeError(f"load_module(): fmt must be a str, not {type(fmt).__name__}")
    given = fmt.lstrip(".")
    chosen = given or split_suffix(name)[1]
    if chosen.lower() in LIBRARY_SUFFIXES:
        chosen = "so"
    loader = (
        registry.get_global_func(_PREFIX + chosen, True) if chosen[:1].isalpha() or given else None
    )
    if loader is None:
        if given:
            raise cannot_load(name, _no_loader(chosen))
        _require_library(name, chosen)
        chosen, loader = "so", registry.get_global_func(_PREFIX + "so")
    module: Module = loader(name, chosen, **options)
    return module


def _require_library(name: str, suffix: str) -> None:
    """A file whose suffix means nothing is judged by its content."""
    found = find_library(name)
    if found is None and is_bare(name):
        problem: Problem | None = not_found(name)
    else:
        binary, problem = examine(found or name)
        if found and (binary is None or binary.header):
            return  # native code, or damaged: its own loader says the rest
    raise cannot_load(
        name, *filter(None, [problem, _no_loader(suffix) if suffix or found else None])
    )


def _no_loader(fmt: str) -> Problem:
    known = registry.names_under(_PREFIX)
    return Problem(
        "missing-loader",
        f"there is no loader for the format {fmt!r}"
        if fmt
        else "its name has no suffix to choose a loader by",
        f"available: {', '.join(known)}",
        f"pass fmt=, or register {_PREFIX}{fmt or '<fmt>'}",
    )
