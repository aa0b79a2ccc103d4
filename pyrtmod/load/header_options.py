"""`header=`, `include_dirs=` and `defines=` in one form, which holds after `chdir` too."""

from __future__ import annotations

import os
from collections.abc import Mapping

from pyrtmod.dso.search import absolute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def normalized(options: Mapping[str, Any]) -> tuple[list[str], list[str], dict[str, str]]:
    """The headers, the folders and each macro's text."""
    headers = [_header(name) for name in _listed("header", options.get("header"))]
    folders = [
        absolute(os.fsdecode(f)) for f in _listed("include_dirs", options.get("include_dirs"))
    ]
    defines = options.get("defines") or {}
    if not isinstance(defines, Mapping):
        raise TypeError(f"load_module(): defines must map names to values, not be {defines!r}")
    return headers, folders, {name: _macro_text(name, value) for name, value in defines.items()}


def _listed(option: str, value: Any) -> list[Any]:
    items = value if isinstance(value, (list, tuple)) else [] if value is None else [value]
    for item in items:
        if not isinstance(item, (str, bytes, os.PathLike)):
            raise TypeError(f"load_module(): {option} takes a path or a list of them, not {item!r}")
        if not os.fspath(item) or "\0" in os.fsdecode(item):
            raise ValueError(f"load_module(): {option} must not be empty or contain NUL: {item!r}")
    return list(items)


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
