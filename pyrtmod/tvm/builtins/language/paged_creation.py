"""Make a paged KV cache from what a model gives, and refuse the kinds of cache that are not supported."""

from functools import partial
from typing import Any

from pyrtmod.arrays.tensor import as_tensor
from pyrtmod.errors import CallError
from pyrtmod.tvm.builtins.language.paged_cache import (
    FULL_LAYER,
    ROPE_INLINE,
    ROPE_NONE,
    ROPE_NORMAL,
    SLIDING_LAYER,
    CacheLayout,
    Kernels,
    PagedKVCache,
    Rope,
)
from pyrtmod.tvm.builtins.language.sequences import ModelKernel
from pyrtmod.tvm.builtins.table import Table, integers, positive, tensor_for

TABLE = Table()
_DEFAULT_LAYER_WINDOW = 1024
_MLA = "MLA (multi-head latent attention)"
_REFUSED_LAYERS = {1: _MLA, 2: "linear attention"}
_REFUSED = {
    "attention_kv_cache_append_mla_kv": _MLA,
    "attention_kv_cache_debug_get_kv_mla": _MLA,
    "kv_cache_disagg_prepare_recv": "disaggregation",
    "kv_cache_disagg_mark_send": "disaggregation",
}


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
    """Those for MLA, which is refused, are left out."""
    if len(given) not in (15, 16):
        raise CallError(f"the model gives its KV cache {len(given)} kernels, not 15; recompile it with TVM 0.27")
    attend_to_self, prefill, decode, prefill_sliding, decode_sliding = map(_attention_kernel, given[2:7])
    tree_in_pages, tree_in_self = map(_attention_kernel, given[7:9])
    if "paged" in getattr(tree_in_self, "__name__", ""):  # TVM 0.27 lists the CPU's the wrong way round
        tree_in_pages, tree_in_self = tree_in_self, tree_in_pages
    return Kernels(
        given[0],
        attend_to_self,
        prefill,
        decode,
        prefill_sliding,
        decode_sliding,
        tree_in_self,
        tree_in_pages,
        merge=tuple(given[10]),
        split_rotary=given[11],
        copy_page=given[12],
        read=given[13],
        copy_slots=given[14],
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
    )
    return PagedKVCache(layout, rope, _kernels(kernels), example.driver)


def _refuse(name: str, *arguments: object) -> None:
    raise CallError(f"vm.builtin.{name} is part of {_REFUSED[name]}, which is not supported")


TABLE.update({f"vm.builtin.{name}": partial(_refuse, name) for name in _REFUSED})
