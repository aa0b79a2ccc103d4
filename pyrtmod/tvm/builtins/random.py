"""`tvm.contrib.random.*`, which kernels call."""

from __future__ import annotations

from typing import Any

from pyrtmod.arrays.tensor import empty
from pyrtmod.tvm.builtins.table import Table, in_place, numpy_for, tensor_for

TABLE = Table()
_RANDOM = "tvm.contrib.random."
_WORD = (1 << 64) - 1
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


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
        self.numpy, self.output = numpy_for(self.name), in_place(self.name, output)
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


@TABLE.under(_RANDOM)
def random_fill(output: Any) -> None:
    """Numbers from 1 to 10, so that none is zero in any dtype. The output may be on a device."""
    name = f"{_RANDOM}random_fill"
    numpy, target = numpy_for(name), tensor_for(name, output)
    values = empty(target.shape, target.dtype)
    values.numpy()[...] = numpy.random.default_rng().uniform(1, 10, target.shape)
    target.copy_from(values)


TABLE[f"{_RANDOM}random_fill_for_measure"] = random_fill
