"""The index arrays of one step, made once and given to the kernels of every layer."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import NamedTuple

from pyrtmod.arrays.tensor import Tensor
from pyrtmod.tvm.builtins.language.arguments import indices
from pyrtmod.tvm.builtins.language.pages import Tokens


class Past(NamedTuple):
    """The cached tokens that each sequence attends to, in the order of the kernels' arguments."""

    page_bounds: Tensor
    pages: Tensor
    lengths: Tensor
    first_positions: Tensor


class Batch(NamedTuple):
    size: int  # in tokens
    decoding: bool  # one token for each sequence
    store_first: bool  # whether the pasts include this step's own tokens
    bounds: Tensor
    starts: Tensor
    positions: Tensor
    slots: Tensor
    pasts: dict[int, Past]  # by kind of layer


def bounds_of(lengths: Sequence[int]) -> Tensor:
    return indices([0, *accumulate(lengths)])


def positions_of(starts: Sequence[int], lengths: Sequence[int]) -> Tensor:
    ranges = (range(start, start + length) for start, length in zip(starts, lengths, strict=True))
    return indices(list(chain.from_iterable(ranges)))


def whole_past(sequences: Sequence[Tokens], page_size: int, sliding: bool) -> Past:
    """The kernels for sliding windows take two more rows of lengths."""
    rows = [[_last_page_length(tokens, page_size) for tokens in sequences]]
    if sliding:
        sinks = [tokens.sink if tokens.gap else 0 for tokens in sequences]
        rows += [[sink + tokens.gap for sink, tokens in zip(sinks, sequences, strict=True)], sinks]
    return _past([tokens.pages for tokens in sequences], rows, [0] * len(sequences))


def recent_past(sequences: Sequence[Tokens], page_size: int, window: int) -> Past:
    """For a layer that sees only the last `window` tokens."""
    firsts = [max(tokens.length - window, 0) for tokens in sequences]
    pages = [t.pages[first // page_size :] for t, first in zip(sequences, firsts, strict=True)]
    rows = [
        [_last_page_length(tokens, page_size) for tokens in sequences],
        [first % page_size for first in firsts],
        [0] * len(sequences),
    ]
    return _past(pages, rows, firsts)


def _last_page_length(tokens: Tokens, page_size: int) -> int:
    return (tokens.length + tokens.gap - 1) % page_size + 1 if tokens.length else 0


def _past(pages: list[list[int]], rows: list[list[int]], first_positions: list[int]) -> Past:
    shape = (len(rows), len(pages)) if len(rows) > 1 else None
    return Past(
        bounds_of([len(own) for own in pages]),
        indices(list(chain.from_iterable(pages))),
        indices(list(chain.from_iterable(rows)), shape),
        indices(first_positions),
    )
