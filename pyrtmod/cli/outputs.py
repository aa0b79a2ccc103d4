"""Writing a command's files: all of them whole, or none."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from pyrtmod.errors import printable


def is_stream(path: str) -> bool:
    """Whether it is a pipe or a device, which is written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def require_writable(path: str) -> None:
    target = os.path.realpath(path)
    if not is_stream(path) and (os.path.isdir(target) or not os.path.isdir(os.path.dirname(target))):
        raise ValueError(f"cannot write {printable(path)}: its folder is missing, or it is one")


def write_all(outputs: Sequence[tuple[str, Any]], write: Callable[[BinaryIO, Any], object]) -> None:
    """Each file is written beside its place, and all are moved there only when all are whole."""
    partials: dict[str, str] = {}
    streams = []
    try:
        for path, value in outputs:
            if is_stream(path):
                content = io.BytesIO()  # NumPy cannot write to what has no position
                write(content, value)
                streams.append((path, content))
                continue
            target = os.path.realpath(path)  # a symbolic link stays one
            partial = partials[target] = f"{target}.{os.getpid()}.partial"
            with open(partial, "wb") as file:
                if os.path.exists(target):
                    shutil.copymode(target, partial)
                write(file, value)
        for path, content in streams:
            with open(path, "wb") as file:
                file.write(content.getbuffer())
        for target, partial in partials.items():
            os.replace(partial, target)
    finally:
        for leftover in partials.values():
            with contextlib.suppress(OSError):
                os.remove(leftover)
