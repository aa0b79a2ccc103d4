"""The paged KV cache. The model brings the kernels, and this keeps the pages that they work on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.exchange import as_tensor
from pyrtmod.arrays.tensor import Tensor, allocate
from pyrtmod.errors import CallError
from pyrtmod.tvm.builtins.language import batches
from pyrtmod.tvm.builtins.language.arguments import (
    array,
    array_of,
    indices,
    instance,
    integer_within,
    integers,
    positive,
)
from pyrtmod.tvm.builtins.language.batches import Batch, Past
from pyrtmod.tvm.builtins.language.pages import PageTable, Tokens
from pyrtmod.tvm.builtins.language.sequences import SequenceState
from pyrtmod.tvm.builtins.table import Table

TABLE = Table()
Kernel = Callable[..., Any]
FULL_LAYER, SLIDING_LAYER = 0, 3
ROPE_NONE, ROPE_NORMAL, ROPE_INLINE = range(3)
FLOAT32 = DataType("float32")
_REFUSED_LAYERS = {1: "MLA (multi-head latent attention)", 2: "linear attention"}
_DEFAULT_LAYER_WINDOW = 1024


class Layout(NamedTuple):
    max_sequences: int
    page_count: int
    page_size: int
    chunk_size: int
    sliding: bool  # whether sequences may have windows
    layer_window: int
    layers: dict[int, int]  # each layer's kind, by its id
    heads: int
    kv_heads: int
    head_size: int
    dtype: DataType


class Rope(NamedTuple):
    mode: int
    scale: float
    theta: float
    factors: Tensor | None


class Kernels(NamedTuple):
    store: Kernel
    attend_to_self: Kernel
    prefill: Kernel
    decode: Kernel
    prefill_sliding: Kernel
    decode_sliding: Kernel
    merge: tuple[Kernel, ...]
    split_rotary: Kernel
    copy_page: Kernel
    read: Kernel


class Scratch:
    """Room for one layer's work on `size` tokens."""

    def __init__(self, layout: Layout, size: int) -> None:
        self.size = size
        self.q, self.k, self.v, self.other = (
            allocate((size, heads, layout.head_size), layout.dtype)
            for heads in (layout.heads, layout.kv_heads, layout.kv_heads, layout.heads)
        )
        self.lse, self.other_lse = (allocate((size, layout.heads), FLOAT32) for _ in range(2))


class PagedKVCache(SequenceState[Tokens, Batch]):
    def __init__(self, layout: Layout, rope: Rope, kernels: Kernels) -> None:
        super().__init__()
        self.layout, self.rope, self.kernels = layout, rope, kernels
        shape = (layout.page_count, 2, layout.kv_heads, layout.page_size, layout.head_size)
        self.pages = {layer: allocate(shape, layout.dtype) for layer in layout.layers}
        # Not a method: a cycle would keep the pages until the next garbage collection.
        copy_page = partial(_copy_page, kernels.copy_page, self.pages)
        self.table = PageTable(layout.page_count, layout.page_size, copy_page)
        self.scratch = Scratch(layout, 1)

    def __repr__(self) -> str:
        free = f"{len(self.table.free)} of {self.table.count} pages free"
        return f"<PagedKVCache: {len(self.sequences)} sequence(s), {free}>"

    def find(self, sequence_id: int) -> Tokens:
        tokens = super().find(sequence_id)
        if tokens.missing_groups is not None:
            raise ValueError(f"the import of sequence {sequence_id} has not been finished")
        return tokens

    def create(self) -> Tokens:
        return Tokens()

    def release(self, record: Tokens) -> None:
        self.table.release(reversed(record.pages))

    def fork(self, parent: Tokens, position: int) -> Tokens:
        return self.table.fork(parent, position)

    def pop(self, record: Tokens, count: int) -> None:
        self.table.pop(record, count)

    def begin(self, records: list[Tokens], lengths: tuple[int, ...]) -> Batch:
        layout, size = self.layout, sum(lengths)
        self._check_lengths(records, lengths)
        scratch = self.scratch if size == self.scratch.size else Scratch(layout, size)
        decoding = size == len(records)
        store_first = decoding and not layout.sliding
        starts = [tokens.length for tokens in records]
        # A token's window includes itself. Given one token more, the kernel would mask it, and
        # then read a variable that it has not set.
        earlier = None if store_first else self._pasts(records, layout.layer_window - 1)
        slots = self.table.extend(zip(records, lengths, strict=True), layout.sliding)
        self.scratch = scratch
        return Batch(
            size,
            decoding,
            store_first,
            batches.bounds_of(lengths),
            indices(starts),
            batches.positions_of(starts, lengths),
            indices(slots),
            earlier or self._pasts(records, layout.layer_window),
        )

    def _check_lengths(self, records: list[Tokens], lengths: tuple[int, ...]) -> None:
        layout = self.layout
        if sum(lengths) > layout.chunk_size:
            raise ValueError(
                f"a step of {sum(lengths)} tokens exceeds the cache's prefill chunk size of "
                f"{layout.chunk_size}; feed the prompt in pieces"
            )
        if SLIDING_LAYER not in layout.layers.values():
            return
        # The kernels ignore the window within a step, and give NaN for a token that sees no past.
        for tokens, length in zip(records, lengths, strict=True):
            longest = max(layout.layer_window - bool(tokens.length), 1)
            if length > longest:
                raise ValueError(
                    f"layers with a window of {layout.layer_window} can take {longest} tokens of "
                    f"this sequence in a step, not {length}; feed the prompt in pieces"
                )

    def _pasts(self, records: list[Tokens], window: int) -> dict[int, Past]:
        layout = self.layout
        pasts = {FULL_LAYER: batches.whole_past(records, layout.page_size, layout.sliding)}
        if SLIDING_LAYER in layout.layers.values():
            pasts[SLIDING_LAYER] = batches.recent_past(records, layout.page_size, window)
        return pasts


def _copy_page(
    kernel: Kernel, layers: dict[int, Tensor], source: int, target: int, length: int
) -> None:
    for pages in layers.values():
        kernel(pages, source, target, length)


def paged(value: object) -> PagedKVCache:
    return instance(value, PagedKVCache, "a paged KV cache")


def _attention_kernel(backend: tuple[Any, ...]) -> Kernel:
    """The compiler pairs each with the name of its calling convention."""
    if not backend:
        return _absent_kernel
    if backend[0] not in ("tir", "tirx"):
        raise CallError(f"attention kernels from {backend[0]} are not supported, only TIR's")
    kernel: Kernel = backend[1]
    return kernel


def _absent_kernel(*arguments: object) -> None:
    raise CallError("the KV cache was created without the attention kernel that this step needs")


def _kernels(given: tuple[Any, ...]) -> Kernels:
    """Those for MLA and token trees, which are refused, are left out."""
    if len(given) not in (15, 16):
        raise CallError(
            f"the model gives its KV cache {len(given)} kernels, not 15; recompile it with TVM 0.27"
        )
    attend_to_self, prefill, decode, prefill_sliding, decode_sliding = map(
        _attention_kernel, given[2:7]
    )
    return Kernels(
        given[0],
        attend_to_self,
        prefill,
        decode,
        prefill_sliding,
        decode_sliding,
        merge=tuple(given[10]),
        split_rotary=given[11],
        copy_page=given[12],
        read=given[13],
    )


@TABLE.builtin
def paged_attention_kv_cache_create(
    sizes: Any,
    layer_bounds: Any,
    heads: int,
    kv_heads: int,
    head_size: int,
    value_head_size: int,
    layer_kinds: Any,
    disaggregated: bool,
    rope_mode: int,
    rope_scale: float,
    rope_theta: float,
    rope_factors: Any,
    example: Any,
    *kernels: Any,
) -> PagedKVCache:
    max_sequences, capacity, chunk_size, page_size, sliding, *rest = integers(sizes, "sizes")
    kinds = integers(layer_kinds, "layer_kinds")
    for kind in set(kinds) - {FULL_LAYER, SLIDING_LAYER}:
        raise CallError(f"{_REFUSED_LAYERS.get(kind, f'attention kind {kind}')} is not supported")
    if disaggregated:
        raise CallError("disaggregation is not supported; compile with enable_disaggregation=False")
    if head_size != value_head_size:
        raise ValueError(f"keys and values differ in size: {head_size} and {value_head_size}")
    bounds = integers(layer_bounds, "layer_bounds")
    if len(bounds) != 2:
        raise CallError(f"pipeline stages are not supported, and the layers are split at {bounds}")
    positive(max_sequences, "the maximum batch size")
    positive(page_size, "the page size")
    page_count = -(-positive(capacity, "the cache's capacity") // page_size) + 1
    if sliding:  # a window may waste part of a page on either side of its gap
        page_count += 2 * max_sequences
        if rope_mode != ROPE_NONE:  # positions change as it slides, so keys are stored unrotated
            rope_mode = ROPE_INLINE
    rope = Rope(rope_mode, float(rope_scale), float(rope_theta), as_tensor(rope_factors))
    if rope.factors is not None and rope.mode != ROPE_NORMAL:
        raise ValueError("RoPE extension factors need the normal RoPE mode, and no sliding window")
    layout = Layout(
        max_sequences,
        page_count,
        page_size,
        positive(chunk_size, "the prefill chunk size"),
        bool(sliding) and SLIDING_LAYER not in kinds,
        positive(rest[0], "the layers' window") if rest else _DEFAULT_LAYER_WINDOW,
        {layer: kinds[layer] for layer in range(*bounds)},
        heads,
        kv_heads,
        head_size,
        array(example, "the example of the cache's dtype").dtype,
    )
    return PagedKVCache(layout, rope, _kernels(kernels))


@TABLE.builtin
def attention_kv_cache_enable_sliding_window_for_seq(
    cache: PagedKVCache, sequence_id: int, window: int, sink: int
) -> None:
    layout = paged(cache).layout
    if not layout.sliding and SLIDING_LAYER not in layout.layers.values():
        raise ValueError("this KV cache was created without support_sliding_window")
    cache.table.enable_window(cache.find(sequence_id), window, sink)


@TABLE.builtin
def attention_kv_cache_empty(cache: PagedKVCache) -> bool:
    return not paged(cache).sequences


@TABLE.builtin
def attention_kv_cache_get_num_available_pages(cache: PagedKVCache) -> int:
    return len(paged(cache).table.free)


@TABLE.builtin
def attention_kv_cache_get_total_sequence_length(cache: PagedKVCache) -> int:
    return sum(tokens.length for tokens in paged(cache).sequences.values())


@TABLE.builtin
def attention_kv_cache_get_sequence_length(cache: PagedKVCache, sequence_id: int) -> int:
    return paged(cache).find(sequence_id).length


@TABLE.builtin
def attention_kv_cache_get_query_positions(cache: PagedKVCache) -> Tensor:
    return paged(cache).current_step().positions


@TABLE.builtin
def attention_kv_cache_debug_get_kv(
    cache: PagedKVCache, sequence_id: int, start: int, end: int, keys: Any, values: Any
) -> None:
    tokens, layout = paged(cache).find(sequence_id), cache.layout
    end = integer_within(end, "end", 1, tokens.length)
    start = integer_within(start, "start", 0, end - 1)
    shape = (len(layout.layers), end - start, layout.kv_heads, layout.head_size)
    keys = array_of(keys, "keys", shape, layout.dtype)
    values = array_of(values, "values", shape, layout.dtype)
    slots = indices([cache.table.slot(tokens, index) for index in range(start, end)])
    for index, pages in enumerate(cache.pages.values()):
        cache.kernels.read(pages, slots, keys, values, index)
