"""Builtins' arguments. A model passes Tensors and tuples, and a user whatever is at hand."""

from __future__ import annotations

import functools

from pyrtmod.arrays.dtypes import DataType, Device
from pyrtmod.arrays.exchange import as_tensor, plain_scalar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.arrays.tensor import Tensor


def numpy_for(builtin: str) -> Any:
    try:
        return __import__("numpy")
    except ImportError as error:
        message = f"{builtin} needs NumPy; install it, or supply the function with register_func"
        raise ModuleNotFoundError(message, name="numpy") from error


def tensor_for(builtin: str, value: object) -> Tensor:
    """A view of `value`, so that writes reach it."""
    tensor = as_tensor(value)
    if tensor is None:
        raise TypeError(f"{builtin}: expected an array, not {type(value).__name__}")
    return tensor


def as_in_a_model(value: Any) -> Any:
    """Arrays as Tensors over the same memory, and sequences as tuples."""
    value = plain_scalar(value)
    if isinstance(value, (tuple, list)) and not isinstance(value, Device):
        return tuple(map(as_in_a_model, value))
    return value if isinstance(value, bytes) else as_tensor(value) or value


def for_users(name: str, builtin: Callable[..., Any]) -> Callable[..., Any]:
    """`builtin` behind the conversions that its annotations ask for, which models do without."""
    declared = builtin.__annotations__
    parameters = builtin.__code__.co_varnames[: builtin.__code__.co_argcount]

    def convert(parameter: str, value: Any) -> Any:
        if declared.get(parameter) == "Tensor" and value is not None:  # an unused heap is None
            return tensor_for(name, value)
        return DataType(value) if declared.get(parameter) == "DataType" else as_in_a_model(value)

    @functools.wraps(builtin)
    def call(*values: Any, **named: Any) -> Any:
        return builtin(
            *map(convert, parameters, values),
            *map(as_in_a_model, values[len(parameters) :]),
            **{parameter: convert(parameter, value) for parameter, value in named.items()},
        )

    return call
