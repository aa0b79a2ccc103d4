"""The operators that TVM leaves to the host. In sorting, equal elements keep their order."""

from __future__ import annotations

from typing import Any

from pyrtmod.arrays.tensor import Tensor, tensor
from pyrtmod.tvm.builtins import tensors
from pyrtmod.tvm.builtins.table import Table, as_in_a_model, for_users, numpy_for, on_the_cpu, tensor_for

TABLE = Table()
_RELAX = "relax.run."
_SORT = "tvm.contrib.sort."
_RANDOM = "tvm.contrib.random."
_WORD = (1 << 64) - 1
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_PARTITIONED_FROM = 256  # elements in a row; shorter ones are faster to sort all at once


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


class _Rows:
    """The input of one call, seen with the sorted axis last."""

    def __init__(self, builtin: str, source: Any, axis: int, ascending: bool) -> None:
        self._name = _SORT + builtin
        self.numpy = numpy_for(self._name)
        self._axis, self._ascending = axis, ascending
        self.values = self.view(source)
        self.length: int = self.values.shape[-1]

    def view(self, array: Any) -> Any:
        given = on_the_cpu(self._name, array)
        if not -len(given.shape) <= self._axis < len(given.shape):
            raise ValueError(f"{self._name}: {given!r} has no axis {self._axis}")
        return self.numpy.moveaxis(given.numpy(), self._axis, -1)

    def output(self, array: Any, length: int, holds_values: bool = False) -> Any:
        rows = self.view(array)
        if rows.shape != (*self.values.shape[:-1], length):
            expected = list(self.values.shape[:-1])
            expected.insert(self._axis % self.values.ndim, length)
            raise ValueError(f"{self._name}: expected an output of shape {tuple(expected)}")
        if holds_values and rows.dtype != self.values.dtype:
            raise TypeError(f"{self._name}: expected an output of {self.values.dtype}, not {rows.dtype}")
        return rows

    def order(self, values: Any) -> Any:
        if self._ascending:
            return values.argsort(kind="stable")
        # Negating would overflow integers, and reversing only the result would reverse ties.
        return values.shape[-1] - 1 - values[..., ::-1].argsort(kind="stable")[..., ::-1]

    def first(self, count: int) -> Any:
        """The first `count` positions of each row's order."""
        if self.length < max(_PARTITIONED_FROM, 8 * count):
            return self.order(self.values)[..., :count]
        rank = count - 1 if self._ascending else self.length - count
        bounds = self.numpy.partition(self.values, rank)[..., rank, None]
        losing = self.values > bounds if self._ascending else self.values < bounds
        positions = self.numpy.empty((*self.values.shape[:-1], count), "int64")
        for row in self.numpy.ndindex(self.values.shape[:-1]):
            (candidates,) = (~losing[row]).nonzero()
            positions[row] = candidates[self.order(self.values[row][candidates])[:count]]
        return positions

    def at(self, positions: Any) -> Any:
        return self.numpy.take_along_axis(self.values, positions, -1)


@TABLE.under(_SORT)
def sort(source: Any, output: Any, axis: int, ascending: bool) -> None:
    rows = _Rows("sort", source, axis, ascending)
    rows.output(output, rows.length, holds_values=True)[:] = rows.at(rows.order(rows.values))


@TABLE.under(_SORT)
def argsort(source: Any, output: Any, axis: int, ascending: bool) -> None:
    rows = _Rows("argsort", source, axis, ascending)
    rows.output(output, rows.length)[:] = rows.order(rows.values)


@TABLE.under(_SORT)
def argsort_nms(source: Any, counts: Any, output: Any, axis: int, ascending: bool) -> None:
    """Sort only as much of each row as `counts` says. The other positions stay in place."""
    rows = _Rows("argsort_nms", source, axis, ascending)
    positions = rows.output(output, rows.length)
    indices = list(rows.numpy.ndindex(positions.shape[:-1]))
    valid = tensor_for(f"{_SORT}argsort_nms", counts).numpy().ravel().tolist()
    if len(valid) != len(indices) or max(valid, default=0) > rows.length:
        raise ValueError(f"{_SORT}argsort_nms: expected {len(indices)} counts of at most {rows.length}")
    positions[:] = rows.numpy.arange(rows.length)
    for row, count in zip(indices, valid, strict=True):
        if count > 0:
            positions[row][:count] = rows.order(rows.values[row][:count])


@TABLE.under(_SORT)
def topk(source: Any, *rest: Any) -> None:
    """Takes the outputs, then k, the axis, which outputs they are, and whether to ascend."""
    *outputs, k, axis, wanted, ascending = rest
    kinds = {"both": ("values", "indices"), "values": ("values",), "indices": ("indices",)}
    if wanted not in kinds or len(outputs) != len(kinds[wanted]):
        raise ValueError(
            f"{_SORT}topk: expected two outputs for 'both', or one for 'values' or 'indices', "
            f"not {len(outputs)} for {wanted!r}"
        )
    rows = _Rows("topk", source, axis, ascending)
    k = k if k > 0 else rows.length
    positions = rows.first(k)
    for kind, output in zip(kinds[wanted], outputs, strict=True):
        found = rows.at(positions) if kind == "values" else positions
        rows.output(output, k, holds_values=kind == "values")[..., : rows.length] = found


def _splitmix64(state: int) -> int:
    state += _GOLDEN_RATIO
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        state &= _WORD
        state = (state ^ state >> shift) * factor
    return state


class _Draw:
    """One call's generator, an MT19937, and the array that it fills. Seeds of 0 and 0 are none.

    Numbers are made from it as in GNU's C++ library, so that seeds give TVM's.
    """

    def __init__(self, builtin: str, output: Any, kind: str, seed: int = 0, other: int = 0) -> None:
        self.name = _RANDOM + builtin
        self.numpy, self.output = numpy_for(self.name), on_the_cpu(self.name, output).numpy()
        if kind not in self.output.dtype.name:
            raise TypeError(f"{self.name}: expected an output of {kind}, not {self.output.dtype}")
        seed &= _WORD
        mixed = _splitmix64(seed) ^ (_splitmix64(other) + _GOLDEN_RATIO + (seed << 6) + (seed >> 2)) & _WORD
        self.generator = self.numpy.random.RandomState((mixed ^ mixed >> 32) % 2**32 if seed or other else None)

    def require_above(self, name: str, value: float, bound: float) -> None:
        if not value > bound:
            raise ValueError(f"{self.name}: {name} must be above {bound}, not {value}")

    def fractions(self, *shape: int) -> Any:
        """In float32, from 0 to just below 1."""
        words = self.generator.randint(0, 2**32, shape, "uint32")
        return (words.astype("float32") * 2.0**-32).clip(None, 1 - 2.0**-24)


@TABLE.under(_RANDOM)
def uniform(*arguments: Any) -> None:
    *seeds, low, high, output = arguments
    draw = _Draw("uniform", output, "float32", *seeds)
    draw.require_above("high", high, low)
    low, high = draw.numpy.float32([low, high])
    draw.output[...] = draw.fractions(*draw.output.shape) * (high - low) + low


@TABLE.under(_RANDOM)
def normal(*arguments: Any) -> None:
    """By Marsaglia's polar method: each point within the unit circle gives two numbers."""
    *seeds, mean, scale, output = arguments
    draw = _Draw("normal", output, "float32", *seeds)
    draw.require_above("the scale", scale, 0)
    numpy, size = draw.numpy, draw.output.size
    values = numpy.empty(0, "float32")
    while len(values) < size:
        points = 2 * draw.fractions(size, 2) - 1
        squares = (points * points).sum(1)
        inside = (squares > 0) & (squares <= 1)
        factors = numpy.sqrt(-2 * numpy.log(squares[inside]) / squares[inside])
        values = numpy.append(values, points[inside, ::-1] * factors[:, None])
    draw.output.flat = values * scale + mean


@TABLE.under(_RANDOM)
def randint(low: int, high: int, output: Any) -> None:
    """The range is cut to what the output can hold."""
    draw = _Draw("randint", output, "int")
    draw.require_above("high", high, low)
    limits = draw.numpy.iinfo(draw.output.dtype)
    bounds = max(low, limits.min), min(high, limits.max + 1)
    draw.output[...] = draw.generator.randint(*bounds, draw.output.shape, limits.dtype)
