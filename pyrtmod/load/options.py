"""The options for loading a shared library: their types, and their checks at run time."""

from __future__ import annotations

from pyrtmod import registry
from pyrtmod.errors import did_you_mean, require_flags

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    from collections.abc import Mapping, Sequence
    from typing import Any, Literal, TypedDict

    Path = str | os.PathLike[str]

    class Options(TypedDict, total=False):
        lazy: bool
        local: bool
        deepbind: bool
        keep_loaded: bool
        defer: bool
        search: Path | Sequence[Path] | None
        own_dependencies: bool
        symbols: Mapping[str, object] | None
        abi: str | None
        alignment: int | None
        staging: Literal["auto", "error", "off"]
        reloadable: bool
        portable: bool
        isolated: bool
        timeout: float | None
        header: Path | Sequence[Path] | None
        include_dirs: Path | Sequence[Path]
        defines: Mapping[str, str | float | None]


LINK_FLAGS = ("lazy", "local", "deepbind", "keep_loaded", "own_dependencies")
FLAGS = (*LINK_FLAGS, "defer", "reloadable", "portable", "isolated")
HEADER_OPTIONS = ("header", "include_dirs", "defines")
NAMES = (*FLAGS, *HEADER_OPTIONS, "search", "symbols", "abi", "alignment", "staging", "timeout")
_MAX_ALIGNMENT = 4096


def check_options(options: Mapping[str, Any]) -> None:
    choices = {"abi": (None, *sorted(registry.ABIS)), "staging": ("auto", "error", "off")}
    for name, value in options.items():
        if name not in NAMES:
            raise TypeError(f"load_module() has no option {name!r}{did_you_mean(name, NAMES)}")
        if name in FLAGS:
            require_flags("load_module", **{name: value})
        if name in choices and value not in choices[name]:
            listed = ", ".join(repr(choice) for choice in choices[name] if choice)
            raise _wrong(f"{name} must be one of {listed}, not {value!r}")
    alignment, timeout = options.get("alignment"), options.get("timeout")
    is_power_of_two = type(alignment) is int and alignment.bit_count() == 1
    if alignment is not None and not (is_power_of_two and 0 < alignment <= _MAX_ALIGNMENT):
        raise _wrong(f"alignment must be a power of two up to {_MAX_ALIGNMENT}, not {alignment!r}")
    if timeout is not None and not (isinstance(timeout, (int, float)) and timeout > 0):
        raise _wrong(f"timeout must be a positive number of seconds, not {timeout!r}")
    if timeout is not None and not options.get("isolated"):
        raise _wrong("timeout needs isolated=True; a call in process cannot be stopped")
    if options.get("symbols") and options.get("isolated"):
        raise _wrong("symbols= cannot cross into an isolated module's process")


def _wrong(complaint: str) -> ValueError:
    return ValueError(f"load_module(): {complaint}")
