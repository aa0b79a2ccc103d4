"""The .npy files that the call command reads and writes."""

from __future__ import annotations

import functools
from typing import Any, BinaryIO

from pyrtmod.cli import files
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


def require_writable(path: str) -> None:
    numpy()
    files.require_writable(path)


def save_all(outputs: list[tuple[str, Any]]) -> None:
    files.write_all([(path, functools.partial(_save, value)) for path, value in outputs])


def _save(value: Any, file: BinaryIO) -> None:
    numpy().save(file, numpy().asarray(value), allow_pickle=False)
