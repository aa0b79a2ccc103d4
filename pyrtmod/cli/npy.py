"""The .npy files that the call command reads and writes."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
from typing import Any

from pyrtmod.errors import printable

_MAGIC = b"\x93NUMPY"


def numpy() -> Any:
    try:
        return __import__("numpy")
    except ImportError:
        raise ValueError(".npy files and array results need NumPy: pip install numpy") from None


def load(path: str) -> Any:
    load_array = numpy().load
    try:
        with open(path, "rb") as file:
            head = file.peek(len(_MAGIC))
            if not head.startswith(_MAGIC):  # NumPy would take it for a pickle
                raise ValueError(_describe_other(head))
            return load_array(file, allow_pickle=False)
    except (OSError, EOFError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read {printable(path)}: {cause}") from None


def _describe_other(head: bytes) -> str:
    if not head:
        return "it is empty"
    if head.startswith(b"PK"):
        return "it is an .npz archive; write one of its arrays with numpy.save"
    return (
        "it is not in NumPy's binary .npy format; write it with numpy.save, "
        "after numpy.loadtxt if it is text"
    )


def is_stream(path: str) -> bool:
    """Whether it is a pipe or a device, which is written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def require_writable(path: str) -> None:
    numpy()
    target = os.path.realpath(path)
    if not is_stream(path) and (
        os.path.isdir(target) or not os.path.isdir(os.path.dirname(target))
    ):
        raise ValueError(f"cannot write {printable(path)}: its folder is missing, or it is one")


def save_all(outputs: list[tuple[str, Any]]) -> None:
    """Each file is written beside its place, and all are moved there only when all are whole."""
    partials: dict[str, str] = {}
    streams = []
    try:
        for path, value in outputs:
            if is_stream(path):
                content = io.BytesIO()  # NumPy cannot write to what has no position
                numpy().save(content, numpy().asarray(value), allow_pickle=False)
                streams.append((path, content))
                continue
            target = os.path.realpath(path)  # a symbolic link stays one
            partial = partials[target] = f"{target}.{os.getpid()}.partial"
            with open(partial, "wb") as file:
                if os.path.exists(target):
                    shutil.copymode(target, partial)
                numpy().save(file, numpy().asarray(value), allow_pickle=False)
        for path, content in streams:
            with open(path, "wb") as file:
                file.write(content.getbuffer())
        for target, partial in partials.items():
            os.replace(partial, target)
    finally:
        for leftover in partials.values():
            with contextlib.suppress(OSError):
                os.remove(leftover)
