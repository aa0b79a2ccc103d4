"""Finding, opening and closing shared libraries, and saying why that failed.

This file has what all of that begins with: a library's name in its normal form.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.search import Name


def normalize(name: Name) -> str:
    """An absolute path, or a bare name that is to be searched for."""
    if type(name) is str and os.sep == "/" and name[:1] == "/" and name[-1] != "/":
        if "/." not in name and "//" not in name and ".." not in name and "\0" not in name:
            return name  # it is normal already
    if not isinstance(name, (str, bytes, os.PathLike)):
        raise TypeError(f"a library's path must be str, bytes or PathLike, not {name!r}")
    text = os.fsdecode(name)
    if not text:
        raise ValueError("a library's path must not be empty")
    if "\0" in text:
        raise ValueError(f"a library's path must not contain a NUL character: {text!r}")
    if isinstance(name, (str, bytes)) and is_bare(text) and text != "~":
        return text
    return absolute(text)


def absolute(path: str) -> str:
    if path.startswith("~"):
        path = os.path.expanduser(path)
    if ".." in path and sys.platform != "win32":  # collapsing "link/.." would name another folder
        folder, name = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(path)


def is_bare(name: str) -> bool:
    return os.sep not in name and "/" not in name
