"""How builtins are listed, and how they take their arguments.

A model passes Tensors and tuples, and a user whatever is at hand.
"""

from __future__ import annotations

import functools
from operator import index

from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.dtypes import DataType, Device, plain_scalar
from pyrtmod.arrays.tensor import Tensor, as_tensor, misplaced, view
from pyrtmod.errors import in_context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, SupportsIndex, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])
    T = TypeVar("T")


class Table(dict[str, "Callable[..., Any]"]):
    def builtin(self, function: F, prefix: str = "vm.builtin.") -> F:
        """A decorator that lists `function` under its own name."""
        self[prefix + function.__name__] = function
        return function

    def under(self, prefix: str) -> Callable[[F], F]:
        return lambda function: self.builtin(function, prefix)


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


def numpy_for(builtin: str) -> Any:
    try:
        return __import__("numpy")
    except ImportError as error:
        message = f"{builtin} needs NumPy; install it, or supply the function with register_func"
        raise ModuleNotFoundError(message, name="numpy") from error


def tensor_for(name: str, value: object) -> Tensor:
    """A view of `value`, so that writes reach it."""
    tensor = as_tensor(value)
    if tensor is None:
        raise TypeError(f"{name}: expected an array, not {type(value).__name__}")
    return tensor


def on_the_cpu(name: str, value: object) -> Tensor:
    """For an array that NumPy is to write to: of a device's it would have only a copy."""
    tensor = tensor_for(name, value)
    if tensor.driver is not HOST:
        raise in_context(misplaced(tensor, HOST), name)
    return tensor


def in_place(name: str, value: object) -> Any:
    """A NumPy view for a builtin that keeps none, which so needs no copy of a kernel's transient tensor."""
    tensor = on_the_cpu(name, value)
    return view(tensor, tensor.data_ptr, tensor.shape, tensor.dtype, tensor.byte_strides, tensor.readonly).numpy()


def array_of(value: object, name: str, shape: tuple[int, ...], dtype: str) -> Tensor:
    tensor = tensor_for(name, value)
    if tensor.dtype != dtype:
        raise TypeError(f"{name} must have dtype {dtype}, not {tensor.dtype}")
    if tensor.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {tensor.shape}")
    return tensor


def instance(value: object, kind: type[T], description: str) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {description}, not {type(value).__name__}")
    return value


def integer(value: SupportsIndex, name: str) -> int:
    try:
        return index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {value!r}") from None


def integer_within(value: SupportsIndex, name: str, low: int, high: int) -> int:
    number = integer(value, name)
    if not low <= number <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {number}")
    return number


def positive(value: SupportsIndex, name: str) -> int:
    number = integer(value, name)
    if number < 1:
        raise ValueError(f"{name} must be positive, not {number}")
    return number


def integers(values: Any, name: str) -> tuple[int, ...]:
    try:
        return tuple(map(index, values.numpy() if isinstance(values, Tensor) else values))
    except TypeError:
        raise TypeError(f"{name} must be a sequence of ints, not {values!r}") from None
