"""`relax.run.*`: the operators that TVM itself writes in Python."""

from __future__ import annotations

from typing import Any

from pyrtmod.arrays.tensor import Tensor, tensor
from pyrtmod.tvm.builtins import tensors
from pyrtmod.tvm.builtins.table import Table, as_in_a_model, for_users, numpy_for, tensor_for

TABLE = Table()
_RELAX = "relax.run."


@TABLE.under(_RELAX)
def unique(
    array: Any, in_order: int, with_index: int, with_inverse: int, with_counts: int, axis: int | None = None
) -> Tensor | tuple[Tensor, ...]:
    """Unless `in_order`, the values come as they first occur."""
    numpy = numpy_for(f"{_RELAX}unique")
    source = tensor_for(f"{_RELAX}unique", array).numpy()
    values, index, inverse, counts = numpy.unique(source, True, True, True, axis)
    if not in_order:
        order = index.argsort()
        values, index, counts = values.take(order, axis), index[order], counts[order]
        inverse = numpy.asarray(order.argsort()[inverse])
    optional = (index, with_index), (inverse, with_inverse), (counts, with_counts)
    extras = [tensor(result) for result, is_wanted in optional if is_wanted]
    return (tensor(values), *extras) if extras else tensor(values)


@TABLE.under(_RELAX)
def nonzero(array: Any) -> Tensor:
    numpy = numpy_for(f"{_RELAX}nonzero")
    source = numpy.atleast_1d(tensor_for(f"{_RELAX}nonzero", array).numpy())
    return tensor(numpy.stack(source.nonzero()))


@TABLE.under(_RELAX)
def assert_op(condition: Any, template: str, *values: Any) -> None:
    condition = as_in_a_model(condition)
    is_flag = isinstance(condition, Tensor) and (condition.dtype, condition.shape) == ("bool", ())
    if not is_flag and not isinstance(condition, int):
        raise ValueError(f"{_RELAX}assert_op: expected a bool scalar, not {condition!r}")
    if not tensors.read_if_cond(condition):
        raise AssertionError(_text("assert_op", template, values, ", ") or "Assertion Failed")


def _print(template: str, *values: Any) -> None:
    print(_text("print", template, values, " "))


TABLE[f"{_RELAX}print"] = _print
TABLE[f"{_RELAX}shape_to_tensor"] = for_users(f"{_RELAX}shape_to_tensor", tensors.shape_to_tensor)


def _text(builtin: str, template: str, values: tuple[Any, ...], separator: str) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, Tensor):
            numpy_for(_RELAX + builtin)
            return str(value.numpy())
        if type(value) is tuple and not all(type(item) is int for item in value):  # not a shape
            return f"({', '.join(map(shown, value))})"
        return str(value)

    texts = map(shown, as_in_a_model(values))
    return template.format(*texts) if template else separator.join(texts)
