"""Builtins for the functions that `R.call_py_func` names, which have a table of their own."""

from __future__ import annotations

from pyrtmod import registry
from pyrtmod.tvm.builtins.table import Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

TABLE = Table()
_functions: dict[str, Callable[..., Any]] = {}


@TABLE.builtin
def register_py_func(name: str, function: Callable[..., Any]) -> None:
    if not isinstance(name, str) or not callable(function):
        raise TypeError(f"expected a name and a function, not {name!r} and {function!r}")
    _functions[name] = function


@TABLE.builtin
def get_py_func(name: str) -> Callable[..., Any]:
    return _functions[name] if name in _functions else registry.get_global_func(name)


@TABLE.builtin
def clear_py_func_registry() -> None:
    _functions.clear()
