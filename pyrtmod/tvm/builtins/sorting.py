"""`tvm.contrib.sort.*`, which kernels call. Equal elements keep their order."""

from __future__ import annotations

from typing import Any

from pyrtmod.tvm.builtins.table import Table, in_place, numpy_for, tensor_for

TABLE = Table()
_SORT = "tvm.contrib.sort."
_PARTITIONED_FROM = 256  # elements in a row; shorter ones are faster to sort all at once


class _Rows:
    """The input of one call, seen with the sorted axis last."""

    def __init__(self, builtin: str, source: Any, axis: int, ascending: bool) -> None:
        self._name = _SORT + builtin
        self.numpy = numpy_for(self._name)
        self._axis, self._ascending = axis, ascending
        self.values = self.view(source)
        self.length: int = self.values.shape[-1]

    def view(self, array: Any) -> Any:
        given = in_place(self._name, array)
        if not -given.ndim <= self._axis < given.ndim:
            raise ValueError(f"{self._name}: an array of shape {given.shape} has no axis {self._axis}")
        return self.numpy.moveaxis(given, self._axis, -1)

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
