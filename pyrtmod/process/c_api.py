"""Functions of CPython's C API."""

from __future__ import annotations

import ctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    """A function of Python's C API, without changing the types that others set on `pythonapi`."""
    function = ctypes.pythonapi[name]  # a new object, unlike the attribute
    function.restype, function.argtypes = result, parameters
    return function


# Keeps its argument past interpreter shutdown, for native code that runs until the very end.
immortalize = python_api("Py_IncRef", None, ctypes.py_object)
