"""The paged KV cache. The model brings the kernels, and this calls them on its pages, in order.

Attention over two sets of keys is merged by way of each one's `lse`, the log of its softmax's sum.
"""

from collections import defaultdict
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from pyrtmod.arrays.driver import Driver
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.tensor import Tensor, allocate, as_tensor, copy_of, rows
from pyrtmod.errors import CallError
from pyrtmod.tvm.builtins.language.pages import PageTable, Past, Tokens
from pyrtmod.tvm.builtins.language.sequences import ModelKernel, SequenceState
from pyrtmod.tvm.builtins.table import Table, array_of, instance, integer_within, integers, positive, tensor_for
from pyrtmod.tvm.series import Repeated

TABLE = Table()
ATTENTION = Table()  # a replay relies on these to keep none of the tensors that they are given
QKV = tuple[Tensor, Tensor, Tensor]
Call = tuple[Any, ...]  # a kernel and its arguments
FULL_LAYER, SLIDING_LAYER = 0, 3
ROPE_NONE, ROPE_NORMAL, ROPE_INLINE = range(3)
_MLA = "MLA (multi-head latent attention)"
_REFUSED_LAYERS = {1: _MLA, 2: "linear attention"}
_REFUSED = {
    "attention_kv_cache_commit_accepted_token_tree_nodes": "tree attention",
    "attention_kv_cache_append_mla_kv": _MLA,
    "attention_kv_cache_debug_get_kv_mla": _MLA,
    "kv_cache_disagg_prepare_recv": "disaggregation",
    "kv_cache_disagg_mark_send": "disaggregation",
}
_FLOAT32 = DataType("float32")
_DEFAULT_LAYER_WINDOW = 1024
_SLIDING_LAYER_ROPE = 1.0, 10000.0  # TVM fixes the scale and theta of such layers


class CacheLayout(NamedTuple):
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
    driver: Driver


class Rope(NamedTuple):
    mode: int
    scale: float
    theta: float
    factors: Tensor | None


class Kernels(NamedTuple):
    store: ModelKernel
    attend_to_self: ModelKernel
    prefill: ModelKernel
    decode: ModelKernel
    prefill_sliding: ModelKernel
    decode_sliding: ModelKernel
    merge: tuple[ModelKernel, ...]
    split_rotary: ModelKernel
    copy_page: ModelKernel
    read: ModelKernel


class Batch(NamedTuple):
    """The index arrays of one step, for the kernels of every layer."""

    size: int  # in tokens
    decoding: bool  # one token for each sequence
    store_first: bool  # whether the pasts include this step's own tokens
    bounds: Tensor
    starts: Tensor
    positions: Tensor
    slots: Tensor
    pasts: dict[int, tuple[Tensor, ...]]  # by kind of layer


class Scratch:
    """Room for one layer's work on `size` tokens."""

    def __init__(self, layout: CacheLayout, size: int) -> None:
        self.size = size
        self.q, self.k, self.v, self.other = (
            allocate((size, heads, layout.head_size), layout.dtype, driver=layout.driver)
            for heads in (layout.heads, layout.kv_heads, layout.kv_heads, layout.heads)
        )
        self.lse, self.other_lse = (allocate((size, layout.heads), _FLOAT32, driver=layout.driver) for _ in range(2))


class PagedKVCache(SequenceState[Tokens, Batch]):
    def __init__(self, layout: CacheLayout, rope: Rope, kernels: Kernels) -> None:
        super().__init__(layout.driver)
        self.layout, self.rope, self.kernels = layout, rope, kernels
        shape = (layout.page_count, 2, layout.kv_heads, layout.page_size, layout.head_size)
        self.pages = {layer: allocate(shape, layout.dtype, driver=layout.driver) for layer in layout.layers}
        # Not a method: a cycle would keep the pages until the next garbage collection.
        copy_page = partial(_copy_page, kernels.copy_page, self.pages)
        self.table = PageTable(layout.page_count, layout.page_size, copy_page)
        self.scratch = Scratch(layout, 1)
        self.has_sliding_layers = SLIDING_LAYER in layout.layers.values()
        # Layers of one kind and scale make the same calls, for as long as steps have equal batches.
        self._repeated: defaultdict[tuple[int, float], Repeated] = defaultdict(Repeated)
        self._last_batch: Batch | None = None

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
        indices = self.indices
        pasts: dict[int, tuple[Tensor, ...]] = {}
        for kind, past in (earlier or self._pasts(records, layout.layer_window)).items():
            bounds, pages, last_lengths, firsts = past
            pasts[kind] = (
                indices(("bounds", kind), bounds),
                indices(("pages", kind), pages),
                indices(("lengths", kind), last_lengths, len(last_lengths) // len(firsts)),
                indices(("firsts", kind), firsts),
            )
        pairs = zip(starts, lengths, strict=True)
        positions = starts if decoding else [start + i for start, n in pairs for i in range(n)]
        batch = Batch(
            size,
            decoding,
            store_first,
            indices("bounds", [0, *accumulate(lengths)]),
            indices("starts", starts),
            indices("positions", positions),
            indices("slots", slots),
            pasts,
        )
        if batch != self._last_batch:  # tensors are equal only to themselves, and the size stands for the scratch
            self._repeated.clear()
            self._last_batch = batch
        return batch

    def _check_lengths(self, records: list[Tokens], lengths: tuple[int, ...]) -> None:
        layout = self.layout
        if sum(lengths) > layout.chunk_size:
            raise ValueError(
                f"a step of {sum(lengths)} tokens exceeds the cache's prefill chunk size of "
                f"{layout.chunk_size}; feed the prompt in pieces"
            )
        if not self.has_sliding_layers:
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
        pasts = {FULL_LAYER: self.table.whole_past(records, self.layout.sliding)}
        if self.has_sliding_layers:
            pasts[SLIDING_LAYER] = self.table.recent_past(records, window)
        return pasts

    def step_of(self, layer: int) -> Batch:
        if layer not in self.pages:
            raise ValueError(f"the KV cache has {len(self.pages)} layers, and no layer {layer!r}")
        return self.current_step()

    def per_token(self, value: Any, name: str, heads: int = 0, padded: bool = False) -> Tensor:
        """An array with a row for each token of this step. One of fixed shape may be `padded`."""
        layout, size = self.layout, self.scratch.size
        shape = size, heads or layout.heads, layout.head_size
        if type(value) is Tensor and value.shape == shape and value.dtype is layout.dtype:
            return value
        tensor = tensor_for(name, value)
        given = tensor.shape[0] if tensor.shape else size
        if padded and given > size:
            tensor = rows(tensor, 0, size)
        elif given != size:
            raise ValueError(f"the model was given {given} token(s), but kv_state_begin_forward announced {size}")
        return array_of(tensor, name, shape, layout.dtype)

    def checked_qkv(self, q: Any, k: Any, v: Any) -> QKV:
        heads = self.layout.kv_heads
        return self.per_token(q, "q"), self.per_token(k, "k", heads), self.per_token(v, "v", heads)

    def checked_lse(self, value: Any) -> Tensor:
        return array_of(value, "lse", self.scratch.lse.shape, _FLOAT32)

    def attending_to_self(self, batch: Batch, scale: float, qkv: QKV, out: Tensor, lse: Tensor) -> Call:
        (q, k, v), rope, causal = qkv, self.rope, 1
        arrays = q, batch.bounds, k, v, batch.bounds, batch.positions, batch.starts, out, lse
        scalars = causal, int(rope.mode == ROPE_INLINE), rope.scale, rope.theta, float(scale)
        return self.kernels.attend_to_self, *arrays, *scalars

    def attending_to_past(
        self, batch: Batch, layer: int, scale: float, q: Tensor, out: Tensor, lse: Tensor, masked: bool = False
    ) -> Call:
        """`masked` hides what lies outside the layer's window from each query in turn."""
        kernels, rope, kind = self.kernels, self.rope, self.layout.layers[layer]
        sliding = kind == SLIDING_LAYER or self.layout.sliding
        rotation = _SLIDING_LAYER_ROPE if kind == SLIDING_LAYER else (rope.scale, rope.theta)
        arrays = (self.pages[layer], *batch.pasts[kind], batch.positions, out, lse)
        scalars = (int(rope.mode == ROPE_INLINE), *rotation, float(scale))
        if batch.decoding:
            return kernels.decode_sliding if sliding else kernels.decode, q, *arrays, *scalars
        return kernels.prefill_sliding if sliding else kernels.prefill, q, batch.bounds, *arrays, int(masked), *scalars

    def attending(self, batch: Batch, layer: int, scale: float, qkv: QKV, out: Tensor) -> list[Call]:
        room, kind = self.scratch, self.layout.layers[layer]
        if batch.store_first:
            return [self.attending_to_past(batch, layer, scale, qkv[0], out, room.lse)]
        calls = [self.attending_to_self(batch, scale, qkv, out, room.lse)]
        _, pages, *_ = batch.pasts[kind]
        if pages.nbytes:
            masked = kind == SLIDING_LAYER
            calls.append(self.attending_to_past(batch, layer, scale, qkv[0], room.other, room.other_lse, masked))
            calls.append((self.kernels.merge[0], out, room.lse, room.other, room.other_lse))
        return calls

    def store_and_attend(self, batch: Batch, layer: int, scale: float, fused: Tensor, out: Tensor) -> None:
        pages, repeated = self.pages[layer], self._repeated[self.layout.layers[layer], float(scale)]
        if repeated.rerun(fused, pages, out):
            return
        kernels, rope, room = self.kernels, self.rope, self.scratch
        qkv, rotation = (room.q, room.k, room.v), rope.factors or int(rope.mode == ROPE_NORMAL)
        store = kernels.store, pages, room.k, room.v, batch.slots
        attend = self.attending(batch, layer, scale, qkv, out)
        calls = [(kernels.split_rotary, fused, batch.positions, *qkv, rotation)]
        calls += [store, *attend] if batch.store_first else [*attend, store]
        _run(*calls)
        repeated.note(calls, fused, pages, out)


def _run(*calls: Call) -> None:
    for kernel, *arguments in calls:
        kernel(*arguments)


def _copy_page(kernel: ModelKernel, layers: dict[int, Tensor], source: int, target: int, length: int) -> None:
    for pages in layers.values():
        kernel(pages, source, target, length)


def paged(value: object) -> PagedKVCache:
    return instance(value, PagedKVCache, "a paged KV cache")


def _attention_kernel(backend: tuple[Any, ...]) -> ModelKernel:
    """The compiler pairs each with the name of its calling convention."""
    if not backend:
        return _absent_kernel
    if backend[0] not in ("tir", "tirx"):
        raise CallError(f"attention kernels from {backend[0]} are not supported, only TIR's")
    kernel: ModelKernel = backend[1]
    return kernel


def _absent_kernel(*arguments: object) -> None:
    raise CallError("the KV cache was created without the attention kernel that this step needs")


def _kernels(given: tuple[Any, ...]) -> Kernels:
    """Those for MLA and token trees, which are refused, are left out."""
    if len(given) not in (15, 16):
        raise CallError(f"the model gives its KV cache {len(given)} kernels, not 15; recompile it with TVM 0.27")
    attend_to_self, prefill, decode, prefill_sliding, decode_sliding = map(_attention_kernel, given[2:7])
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
    example = tensor_for("the example of the cache's dtype and device", example)
    layout = CacheLayout(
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
        example.dtype,
        example.driver,
    )
    return PagedKVCache(layout, rope, _kernels(kernels))


@TABLE.builtin
def attention_kv_cache_enable_sliding_window_for_seq(
    cache: PagedKVCache, sequence_id: int, window: int, sink: int
) -> None:
    if not paged(cache).layout.sliding and not cache.has_sliding_layers:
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
    return copy_of(paged(cache).current_step().positions)  # the next step overwrites its own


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
    slots = cache.indices("read", [cache.table.slot(tokens, index) for index in range(start, end)])
    for index, pages in enumerate(cache.pages.values()):
        cache.kernels.read(pages, slots, keys, values, index)


@ATTENTION.builtin
def attention_kv_cache_attention_with_fused_qkv(
    cache: PagedKVCache, layer: int, scale: float, fused: Any, out: Any
) -> None:
    batch = paged(cache).step_of(layer)
    fused = cache.per_token(fused, "qkv", cache.layout.heads + 2 * cache.layout.kv_heads, padded=True)
    cache.store_and_attend(batch, layer, scale, fused, cache.per_token(out, "the output", padded=True))


@ATTENTION.builtin
def attention_kv_cache_attention_with_shared_kv(
    cache: PagedKVCache, source_layer: int, scale: float, q: Any, k: Any, v: Any, out: Any
) -> None:
    batch, out = paged(cache).step_of(source_layer), cache.per_token(out, "the output")
    _run(*cache.attending(batch, source_layer, scale, cache.checked_qkv(q, k, v), out))


@ATTENTION.builtin
def attention_kv_cache_self_attention(
    cache: PagedKVCache, layer: int, scale: float, q: Any, k: Any, v: Any, out: Any, lse: Any
) -> None:
    batch, out = paged(cache).step_of(layer), cache.per_token(out, "the output")
    _run(cache.attending_to_self(batch, scale, cache.checked_qkv(q, k, v), out, cache.checked_lse(lse)))


@ATTENTION.builtin
def attention_kv_cache_cross_attention(
    cache: PagedKVCache, layer: int, scale: float, q: Any, out: Any, lse: Any
) -> None:
    batch, out = paged(cache).step_of(layer), cache.per_token(out, "the output")
    _run(cache.attending_to_past(batch, layer, scale, cache.per_token(q, "q"), out, cache.checked_lse(lse)))


@ATTENTION.builtin
def attention_kv_cache_merge_attn_output_inplace(
    cache: PagedKVCache, out: Any, lse: Any, other: Any, other_lse: Any
) -> tuple[Any, Any]:
    paged(cache).kernels.merge[-1](out, lse, other, other_lse)
    return out, lse


def _refuse(name: str, *arguments: object) -> None:
    raise CallError(f"vm.builtin.{name} is part of {_REFUSED[name]}, which is not supported")


TABLE.update({f"vm.builtin.{name}": partial(_refuse, name) for name in _REFUSED})
