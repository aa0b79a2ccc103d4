"""The loader for shared libraries, `runtime.module.loadfile_so`."""

from __future__ import annotations

from pyrtmod.dso.images import check_file
from pyrtmod.dso.search import normalize, resolve
from pyrtmod.errors import did_you_mean
from pyrtmod.opening import open_module
from pyrtmod.origins import SourceFile, attach_origins
from pyrtmod.tvm.detect import ABIS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.dso.search import Name
    from pyrtmod.module import Module

_OPTIONS = (
    "lazy", "local", "deepbind", "defer", "keep_loaded", "symbols", "abi", "alignment", "staging",
    "reloadable", "portable", "isolated", "timeout",
)  # fmt: skip
_CHOICES = {"abi": (None, *ABIS), "staging": ("auto", "error", "off")}
_MAX_ALIGNMENT = 4096


def loadfile_so(path: Name, fmt: str = "", **options: Any) -> Module:
    """Load a shared library. `load_module` lists the options; `fmt` makes no difference."""
    _check(options)
    copy: Any = path if type(path).__name__ == "PrivateCopy" else None  # from a portable pickle
    file = copy.original if copy else resolve(normalize(path))
    if copy is None:
        file = check_file(file)[0]
        if options.get("reloadable") or options.get("portable"):
            from pyrtmod.dso.private_copy import PrivateCopy

            copy = PrivateCopy.of_file(file)
    source = SourceFile(file, copy, options)
    rest = {
        k: v
        for k, v in options.items()
        if k not in ("reloadable", "portable", "isolated", "timeout")
    }
    if options.get("isolated"):
        from pyrtmod.isolation.module import open_isolated

        module = open_isolated(file, copy, options.get("timeout"), rest)
    else:
        module = open_module(file, copy, **rest)
    mapping = module.library._mapping if module.library else None
    if mapping is not None and mapping.is_stale:
        source.disown()
    attach_origins(module, source)
    return module


def _check(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in _OPTIONS:
            raise TypeError(f"load_module() has no option {name!r}{did_you_mean(name, _OPTIONS)}")
        if name in _CHOICES and value not in _CHOICES[name]:
            choices = ", ".join(repr(choice) for choice in _CHOICES[name] if choice)
            raise ValueError(f"load_module(): {name} must be one of {choices}, not {value!r}")
    alignment, timeout = options.get("alignment"), options.get("timeout")
    is_power_of_two = type(alignment) is int and alignment.bit_count() == 1
    if alignment is not None and not (is_power_of_two and 0 < alignment <= _MAX_ALIGNMENT):
        raise ValueError(
            f"load_module(): alignment must be a power of two up to {_MAX_ALIGNMENT}, "
            f"not {alignment!r}"
        )
    if timeout is not None and not (isinstance(timeout, (int, float)) and timeout > 0):
        raise ValueError(
            f"load_module(): timeout must be a positive number of seconds, not {timeout!r}"
        )
    if timeout is not None and not options.get("isolated"):
        raise ValueError(
            "load_module(): timeout needs isolated=True; a call in process cannot be stopped"
        )
    if options.get("symbols") and options.get("isolated"):
        raise ValueError("load_module(): symbols= cannot cross into an isolated module's process")
