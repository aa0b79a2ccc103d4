"""Builtins for closures, calls and tuples."""

from __future__ import annotations

from pyrtmod import registry
from pyrtmod.arrays.allocator import release_idle
from pyrtmod.tvm.builtins.table import Table, tensor_for
from pyrtmod.tvm.values import entering, share

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

TABLE = Table()
_functions: dict[str, Callable[..., Any]] = {}


class Closure:
    def __init__(self, function: Callable[..., Any], captured: tuple[Any, ...]) -> None:
        self.function, self.captured = function, captured

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments, *self.captured)


@TABLE.builtin
def make_closure(function: Callable[..., Any], *captured: Any) -> Callable[..., Any]:
    return Closure(function, captured)


@TABLE.builtin
def invoke_closure(context: object, function: Callable[..., Any], *arguments: Any) -> Any:
    return entering(function(*arguments))


@TABLE.builtin
def call_tir_dyn(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments[:-1], *arguments[-1])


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


@TABLE.builtin
def call_py_func(call: tuple[str, tuple[Any, ...]]) -> Any:
    share(call[1])
    return entering(get_py_func(call[0])(*call[1]))


@TABLE.builtin
def invoke_debug_func(effect: None, name: str, line: str, *arguments: Any) -> None:
    share(arguments)
    registry.get_global_func(name)(line, *arguments)


@TABLE.builtin
def debug_print(line: str, array: Any) -> None:
    """What `nn.op.print_` names to `invoke_debug_func`."""
    tensor = tensor_for("debug_print", array)
    print(f"{line}: shape = {tensor.shape}, dtype = {tensor.dtype}, data =\n{tensor.numpy()}")


@TABLE.builtin
def make_tuple(*items: Any) -> tuple[Any, ...]:
    return items


@TABLE.builtin
def tuple_getitem(items: tuple[Any, ...], index: int) -> Any:
    return items[index]


@TABLE.builtin
def tuple_reset_item(items: tuple[Any, ...], index: int) -> None:
    """A hint that the item may be freed early, which an immutable tuple cannot follow."""


@TABLE.builtin
def copy(value: Any) -> Any:
    """Between registers: the value itself."""
    return value


@TABLE.builtin
def null_value() -> None:
    return None


TABLE["vm.builtin.memory_manager.clear"] = release_idle
