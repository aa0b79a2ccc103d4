"""The options of `load_module` for a shared library: their types and their checks."""

from __future__ import annotations

import os
from _collections_abc import Mapping  # which `os` has imported already

from pyrtmod import catalog
from pyrtmod.dso.paths import absolute, listed_paths
from pyrtmod.errors import did_you_mean, require_flags

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Literal, TypedDict

    Path = str | os.PathLike[str]

    class Options(TypedDict, total=False):
        lazy: bool
        local: bool
        deepbind: bool | None
        keep_loaded: bool
        defer: bool
        search: Path | Sequence[Path] | None
        own_dependencies: bool | None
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
    choices = {"abi": (None, *sorted(catalog.ABIS)), "staging": ("auto", "error", "off")}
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


def normalized(options: Mapping[str, Any]) -> tuple[list[str], list[str], dict[str, str]]:
    """The headers, the folders and each macro's text, in a form that holds after `chdir` too."""
    headers, folders = (listed_paths("load_module", name, options.get(name)) for name in ("header", "include_dirs"))
    defines = options.get("defines") or {}
    if not isinstance(defines, Mapping):
        raise TypeError(f"load_module(): defines must map names to values, not be {defines!r}")
    macros = {name: _macro_text(name, value) for name, value in defines.items()}
    return list(map(_header, headers)), [absolute(os.fsdecode(f)) for f in folders], macros


def _header(name: Any) -> str:
    """A name such as curl/curl.h is searched for, and anything else is a path."""
    text = os.fsdecode(name)
    is_path = isinstance(name, os.PathLike) or os.path.isabs(text)
    return absolute(text) if is_path or text.startswith(("./", "../", ".\\", "..\\", "~")) else text


def _macro_text(name: object, value: object) -> str:
    if not isinstance(name, str) or not name.partition("(")[0].isidentifier() or "\n" in name:
        raise ValueError(f"load_module(): defines has {name!r}, which is not a macro's name")
    if not isinstance(value, (str, int, float, type(None))) or "\n" in str(value):
        raise TypeError(f"load_module(): defines[{name!r}] must be a number, a line of C or None")
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)
