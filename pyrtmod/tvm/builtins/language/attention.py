"""Attention for one layer: the builtins that call a paged KV cache's kernels, in order.

Attention over two sets of keys is merged by way of each one's `lse`, the log of its softmax's sum.
"""

from __future__ import annotations

from typing import Any

from pyrtmod.arrays.tensor import Tensor, view
from pyrtmod.tvm.builtins.language.arguments import array, array_of
from pyrtmod.tvm.builtins.language.batches import Batch
from pyrtmod.tvm.builtins.language.paged_cache import (
    FLOAT32,
    ROPE_INLINE,
    ROPE_NORMAL,
    SLIDING_LAYER,
    PagedKVCache,
    paged,
)
from pyrtmod.tvm.builtins.table import Table

TABLE = Table()
_SLIDING_LAYER_ROPE = 1.0, 10000.0  # TVM fixes the scale and theta of such layers


def _step(cache: PagedKVCache, layer: int) -> Batch:
    if layer not in paged(cache).pages:
        raise ValueError(f"the KV cache has {len(cache.pages)} layers, and no layer {layer!r}")
    return cache.current_step()


def _per_token(cache: PagedKVCache, batch: Batch, value: Any, name: str, heads: int) -> Tensor:
    tensor, layout = array(value, name), cache.layout
    if tensor.shape and tensor.shape[0] != batch.size:
        raise ValueError(
            f"the model was given {tensor.shape[0]} token(s), but kv_state_begin_forward "
            f"announced {batch.size}"
        )
    return array_of(tensor, name, (batch.size, heads, layout.head_size), layout.dtype)


def _lse(cache: PagedKVCache, batch: Batch, value: Any) -> Tensor:
    return array_of(value, "lse", (batch.size, cache.layout.heads), FLOAT32)


def _without_padding(value: Any, name: str, size: int) -> Tensor:
    """A model of fixed shape may be given more rows than the step has tokens."""
    tensor = array(value, name)
    if not tensor.shape or tensor.shape[0] <= size:
        return tensor
    shape = (size, *tensor.shape[1:])
    return view(tensor, tensor.data_ptr, shape, tensor.dtype, tensor.byte_strides, tensor.readonly)


def _attend_to_self(
    cache: PagedKVCache,
    batch: Batch,
    scale: float,
    qkv: tuple[Tensor, Tensor, Tensor],
    out: Tensor,
    lse: Tensor,
) -> None:
    (q, k, v), rope, causal = qkv, cache.rope, 1
    cache.kernels.attend_to_self(
        q, batch.bounds, k, v, batch.bounds, batch.positions, batch.starts, out, lse,
        causal, int(rope.mode == ROPE_INLINE), rope.scale, rope.theta, scale,
    )  # fmt: skip


def _attend_to_past(
    cache: PagedKVCache,
    batch: Batch,
    layer: int,
    scale: float,
    q: Tensor,
    out: Tensor,
    lse: Tensor,
    masked: bool = False,
) -> None:
    """`masked` hides what lies outside the layer's window from each query in turn."""
    kernels, rope, kind = cache.kernels, cache.rope, cache.layout.layers[layer]
    sliding = kind == SLIDING_LAYER or cache.layout.sliding
    rotation = _SLIDING_LAYER_ROPE if kind == SLIDING_LAYER else (rope.scale, rope.theta)
    arrays = (cache.pages[layer], *batch.pasts[kind], batch.positions, out, lse)
    scalars = (int(rope.mode == ROPE_INLINE), *rotation, scale)
    if batch.decoding:
        decode = kernels.decode_sliding if sliding else kernels.decode
        decode(q, *arrays, *scalars)
    else:
        prefill = kernels.prefill_sliding if sliding else kernels.prefill
        prefill(q, batch.bounds, *arrays, int(masked), *scalars)


def _attend(
    cache: PagedKVCache,
    batch: Batch,
    layer: int,
    scale: float,
    qkv: tuple[Tensor, Tensor, Tensor],
    out: Tensor,
) -> None:
    room, kind = cache.scratch, cache.layout.layers[layer]
    if batch.store_first:
        _attend_to_past(cache, batch, layer, scale, qkv[0], out, room.lse)
        return
    _attend_to_self(cache, batch, scale, qkv, out, room.lse)
    if batch.pasts[kind].pages.nbytes:
        masked = kind == SLIDING_LAYER
        _attend_to_past(cache, batch, layer, scale, qkv[0], room.other, room.other_lse, masked)
        cache.kernels.merge[0](out, room.lse, room.other, room.other_lse)


@TABLE.builtin
def attention_kv_cache_attention_with_fused_qkv(
    cache: PagedKVCache, layer: int, scale: float, fused: Any, out: Any
) -> None:
    batch = _step(cache, layer)
    layout, kernels, rope, room = cache.layout, cache.kernels, cache.rope, cache.scratch
    fused = _without_padding(fused, "qkv", batch.size)
    fused = _per_token(cache, batch, fused, "qkv", layout.heads + 2 * layout.kv_heads)
    out = _without_padding(out, "the output", batch.size)
    out = _per_token(cache, batch, out, "the output", layout.heads)
    qkv = room.q, room.k, room.v
    rotation = int(rope.mode == ROPE_NORMAL) if rope.factors is None else rope.factors
    kernels.split_rotary(fused, batch.positions, *qkv, rotation)
    if batch.store_first:
        kernels.store(cache.pages[layer], room.k, room.v, batch.slots)
    _attend(cache, batch, layer, float(scale), qkv, out)
    if not batch.store_first:
        kernels.store(cache.pages[layer], room.k, room.v, batch.slots)


def _separate(
    cache: PagedKVCache, batch: Batch, q: Any, k: Any, v: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        _per_token(cache, batch, q, "q", cache.layout.heads),
        _per_token(cache, batch, k, "k", cache.layout.kv_heads),
        _per_token(cache, batch, v, "v", cache.layout.kv_heads),
    )


@TABLE.builtin
def attention_kv_cache_attention_with_shared_kv(
    cache: PagedKVCache, source_layer: int, scale: float, q: Any, k: Any, v: Any, out: Any
) -> None:
    batch = _step(cache, source_layer)
    out = _per_token(cache, batch, out, "the output", cache.layout.heads)
    _attend(cache, batch, source_layer, float(scale), _separate(cache, batch, q, k, v), out)


@TABLE.builtin
def attention_kv_cache_self_attention(
    cache: PagedKVCache, layer: int, scale: float, q: Any, k: Any, v: Any, out: Any, lse: Any
) -> None:
    batch = _step(cache, layer)
    out = _per_token(cache, batch, out, "the output", cache.layout.heads)
    qkv = _separate(cache, batch, q, k, v)
    _attend_to_self(cache, batch, float(scale), qkv, out, _lse(cache, batch, lse))


@TABLE.builtin
def attention_kv_cache_cross_attention(
    cache: PagedKVCache, layer: int, scale: float, q: Any, out: Any, lse: Any
) -> None:
    batch = _step(cache, layer)
    q = _per_token(cache, batch, q, "q", cache.layout.heads)
    out = _per_token(cache, batch, out, "the output", cache.layout.heads)
    _attend_to_past(cache, batch, layer, float(scale), q, out, _lse(cache, batch, lse))


@TABLE.builtin
def attention_kv_cache_merge_attn_output_inplace(
    cache: PagedKVCache, out: Any, lse: Any, other: Any, other_lse: Any
) -> tuple[Any, Any]:
    paged(cache).kernels.merge[-1](out, lse, other, other_lse)
    return out, lse
