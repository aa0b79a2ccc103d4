"""The operators that Relax leaves to the host."""

from __future__ import annotations

from pyrtmod.arrays.exchange import tensor
from pyrtmod.arrays.tensor import Tensor
from pyrtmod.tvm.builtins import shapes
from pyrtmod.tvm.builtins.arguments import as_in_a_model, for_users, numpy_for, tensor_for
from pyrtmod.tvm.builtins.table import Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TABLE = Table()
_PREFIX = "relax.run."


@TABLE.under(_PREFIX)
def unique(
    array: Any,
    in_order: int,
    with_index: int,
    with_inverse: int,
    with_counts: int,
    axis: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Unless `in_order`, the values come as they first occur."""
    numpy = numpy_for(f"{_PREFIX}unique")
    source = tensor_for(f"{_PREFIX}unique", array).numpy()
    values, index, inverse, counts = numpy.unique(source, True, True, True, axis)
    if not in_order:
        order = index.argsort()
        values, index, counts = values.take(order, axis), index[order], counts[order]
        inverse = numpy.asarray(order.argsort()[inverse])
    optional = (index, with_index), (inverse, with_inverse), (counts, with_counts)
    extras = [tensor(result) for result, is_wanted in optional if is_wanted]
    return (tensor(values), *extras) if extras else tensor(values)


@TABLE.under(_PREFIX)
def nonzero(array: Any) -> Tensor:
    numpy = numpy_for(f"{_PREFIX}nonzero")
    source = numpy.atleast_1d(tensor_for(f"{_PREFIX}nonzero", array).numpy())
    return tensor(numpy.stack(source.nonzero()))


@TABLE.under(_PREFIX)
def assert_op(condition: Any, template: str, *values: Any) -> None:
    condition = as_in_a_model(condition)
    is_flag = isinstance(condition, Tensor) and (condition.dtype, condition.shape) == ("bool", ())
    if not is_flag and not isinstance(condition, int):
        raise ValueError(f"{_PREFIX}assert_op: expected a bool scalar, not {condition!r}")
    if not shapes.read_if_cond(condition):
        raise AssertionError(_text("assert_op", template, values, ", ") or "Assertion Failed")


def _print(template: str, *values: Any) -> None:
    print(_text("print", template, values, " "))


TABLE[f"{_PREFIX}print"] = _print
TABLE[f"{_PREFIX}shape_to_tensor"] = for_users(f"{_PREFIX}shape_to_tensor", shapes.shape_to_tensor)


def _text(builtin: str, template: str, values: tuple[Any, ...], separator: str) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, Tensor):
            numpy_for(_PREFIX + builtin)
            return str(value.numpy())
        if type(value) is tuple and not all(type(item) is int for item in value):  # not a shape
            return f"({', '.join(map(shown, value))})"
        return str(value)

    texts = map(shown, as_in_a_model(values))
    return template.format(*texts) if template else separator.join(texts)
