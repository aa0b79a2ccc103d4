"""Arrays as .npy files, for which alone the command needs NumPy."""

from __future__ import annotations

from typing import Any, BinaryIO

from pyrtmod.errors import printable


def require_numpy() -> Any:
    try:
        return __import__("numpy")
    except ImportError:
        raise ValueError(".npy files and array results need NumPy: pip install numpy") from None


def load_array(path: str) -> Any:
    load = require_numpy().load
    try:
        with open(path, "rb") as file:
            head = file.peek()
            if not head:
                raise ValueError("it is empty")
            if head.startswith(b"PK"):
                raise ValueError("it is an .npz archive; write one of its arrays with numpy.save")
            if not head.startswith(b"\x93NUMPY"):  # NumPy would take it for a pickle
                raise ValueError(
                    "it is not in NumPy's binary .npy format; write it with numpy.save, "
                    "after numpy.loadtxt if it is text"
                )
            return load(file, allow_pickle=False)
    except (OSError, EOFError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read {printable(path)}: {cause}") from None


def save_array(file: BinaryIO, value: Any) -> None:
    require_numpy().save(file, require_numpy().asarray(value), allow_pickle=False)
