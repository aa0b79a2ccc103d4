"""Choose a token, and adjust logits beforehand. This needs NumPy.

Sums run in float32 and in order, as TVM's do, so that the same random number picks the same token.
"""

import math
from typing import Any

from pyrtmod.arrays.tensor import Tensor, as_tensor, empty
from pyrtmod.tvm.builtins.table import Table, numpy_for, on_the_cpu, tensor_for

TABLE = Table()
_GREEDY_BELOW = 1e-6
_LIKELY_SHARE = 1 / 1024  # of top_p; sorting only the tokens above it is nearly always enough


def _numpy() -> Any:
    return numpy_for("sampling")


def _float32(value: Any, name: str) -> Any:
    tensor = tensor_for(name, value)
    if tensor.dtype != "float32":
        raise TypeError(f"{name} must have dtype float32, not {tensor.dtype}")
    if not tensor.shape or not tensor.shape[-1]:
        raise ValueError(f"{name} must have a value for each token, not the shape {tensor.shape}")
    return tensor.numpy()


def _row(value: Any, name: str) -> Any:
    """A view of the one distribution in `value`."""
    values = _float32(value, name)
    if values.size != values.shape[-1]:
        raise ValueError(f"{name} must be a single row, not of the shape {values.shape}")
    return values[(0,) * (values.ndim - 1)]


def _writable_row(logits: Any) -> Any:
    row = _row(on_the_cpu("logits", logits), "logits")
    if not row.flags.writeable:
        raise ValueError("logits are changed in place, but this array is read-only")
    return row


def _array_or_sequence(value: Any) -> Any:
    tensor = as_tensor(value)
    return _numpy().asarray(value if tensor is None else tensor)


def _integers(value: Any, name: str) -> Any:
    values = _array_or_sequence(value)
    if values.size and values.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {values.dtype}")
    return values.astype("int64").ravel()


def _token_ids(value: Any, vocabulary: int) -> Any:
    ids = _integers(value, "token_ids")
    for stray in ids[(ids < 0) | (ids >= vocabulary)]:
        raise ValueError(f"the token id {stray} is outside the vocabulary of {vocabulary}")
    return ids


def _require_numbers(uniform: float = 0, **others: float) -> None:
    for name, value in {"the uniform sample": uniform, **others}.items():
        if not hasattr(value, "__float__"):
            raise TypeError(f"{name} must be a number, not {value!r}")
        if math.isnan(value):
            raise ValueError(f"{name} must be a number, not {value}")
    if not 0 <= uniform <= 1:
        raise ValueError(f"the uniform sample must be from 0 to 1, not {uniform}")


def _descending(values: Any) -> Any:
    return _numpy().argsort(-values, kind="stable")


def _draw(sums: Any, top_p: float, uniform: float) -> int:
    """An index into `sums`, the running total of probabilities in descending order."""
    nucleus = sums[: sums.astype("float64").searchsorted(top_p) + 1]
    shares = (nucleus / nucleus[-1]).astype("float64")
    return min(int(shares.searchsorted(uniform, side="right")), len(nucleus) - 1)


@TABLE.builtin
def sample_top_p_from_logits(logits: Any, temperature: float, top_p: float, uniform: float) -> int:
    numpy, row = _numpy(), _row(logits, "logits")
    _require_numbers(uniform, temperature=temperature, top_p=top_p)
    best = int(row.argmax())  # the first NaN, if there is one
    if numpy.isnan(row[best]) or row[best] == -numpy.inf:
        raise ValueError(f"cannot sample from logits whose maximum is {row[best]}")
    if temperature < _GREEDY_BELOW or row[best] == numpy.inf:
        return best
    order = _descending(row)
    with numpy.errstate(over="ignore", under="ignore"):
        weights = numpy.exp((row[order] - row[best]) * numpy.float32(1 / temperature))
    sums = (weights / weights.cumsum()[-1]).cumsum()
    return int(order[_draw(sums, top_p, uniform)])


@TABLE.builtin
def sample_top_p_from_prob(probabilities: Any, top_p: float, uniform: float) -> int:
    row = _row(probabilities, "probabilities")
    _require_numbers(uniform, top_p=top_p)
    tokens = (row > max(top_p, 0) * _LIKELY_SHARE).nonzero()[0]
    if top_p >= 1 or row[tokens].sum() <= top_p:
        tokens = (row > 0).nonzero()[0]
    if not tokens.size:
        raise ValueError("cannot sample from probabilities that are all zero, negative or NaN")
    tokens = tokens[_descending(row[tokens])]
    if uniform * top_p < row[tokens[0]].item():  # TVM's shortcut, which favours the likeliest a bit
        return int(tokens[0])
    return int(tokens[_draw(row[tokens].cumsum(), top_p, uniform)])


@TABLE.builtin
def multinomial_from_uniform(probabilities: Any, uniforms: Any) -> Tensor:
    rows = _float32(probabilities, "probabilities")
    draws = _array_or_sequence(uniforms)
    if rows.ndim < 2 or rows.size != len(rows) * rows.shape[-1] or draws.size != len(rows):
        raise ValueError(
            f"expected a row of probabilities for each uniform sample, not the shapes {rows.shape} and {draws.shape}"
        )
    reached = rows.reshape(len(rows), rows.shape[-1]).cumsum(axis=1) > draws.reshape(-1, 1)
    reached[:, -1] = True  # rounding may leave the total short of the sample
    tokens = empty((len(rows), 1), "int64")
    tokens.numpy()[:, 0] = reached.argmax(axis=1)
    return tokens


@TABLE.builtin
def apply_repetition_penalty(logits: Any, token_ids: Any, penalty: float) -> None:
    """A token that is listed twice is penalized twice."""
    numpy, row = _numpy(), _writable_row(logits)
    _require_numbers(penalty=penalty)
    if penalty <= 0:
        raise ValueError(f"the repetition penalty must be positive, not {penalty}")
    ids, repeats = numpy.unique(_token_ids(token_ids, len(row)), return_counts=True)
    with numpy.errstate(over="ignore", invalid="ignore"):
        factors = float(penalty) ** repeats
        row[ids] = numpy.where(row[ids] < 0, row[ids] * factors, row[ids] / factors)


@TABLE.builtin
def apply_presence_and_frequency_penalty(
    logits: Any, token_ids: Any, counts: Any, presence: float, frequency: float
) -> None:
    row = _writable_row(logits)
    _require_numbers(presence=presence, frequency=frequency)
    ids, counts = _token_ids(token_ids, len(row)), _integers(counts, "the counts")
    if len(ids) != len(counts):
        raise ValueError(f"there are {len(ids)} token id(s), but {len(counts)} count(s)")
    _numpy().subtract.at(row, ids, counts * float(frequency) + presence)


@TABLE.builtin
def apply_softmax_with_temperature(logits: Any, temperature: float) -> None:
    numpy, row = _numpy(), _writable_row(logits)
    _require_numbers(temperature=temperature)
    if temperature <= 0:
        raise ValueError(f"the temperature must be positive, not {temperature}")
    with numpy.errstate(over="ignore", under="ignore"):
        weights = numpy.exp((row - row.max()) / numpy.float32(temperature))
    row[:] = weights / weights.sum(dtype="float64")
