"""Save a sequence of a paged KV cache and restore it, in TVM's format: a group for each layer."""

from __future__ import annotations

import ctypes
import json
from typing import Any

from pyrtmod.arrays.tensor import Tensor, compacted, copy_into, empty, part, rows, size_of
from pyrtmod.tvm.builtins.language.paged_cache import PagedKVCache, paged
from pyrtmod.tvm.builtins.language.pages import Tokens
from pyrtmod.tvm.builtins.language.sequences import kv_state_clear
from pyrtmod.tvm.builtins.table import Table, array_of, integer, integer_within

TABLE = Table()
_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


def _layout(cache: PagedKVCache) -> dict[str, Any]:
    """What two caches must agree on, in the order in which it is hashed."""
    layout, rope = paged(cache).layout, cache.rope
    if layout.sliding or cache.has_sliding_layers or rope.factors is not None:
        raise ValueError("a cache with sliding windows or RoPE extension factors has no checkpoint")
    return {
        "format_version": 1,
        "cache_type": "relax.vm.PagedAttentionKVCache",
        "page_size": layout.page_size,
        "num_layers": len(layout.layers),
        "layer_begin": min(layout.layers),
        "layer_end": max(layout.layers) + 1,
        "num_qo_heads": layout.heads,
        "num_kv_heads": layout.kv_heads,
        "qk_head_dim": layout.head_size,
        "v_head_dim": layout.head_size,
        "dtype": str(layout.dtype),
        "rope_mode": ("none", "normal", "inline")[rope.mode],
        "rotary_scale": rope.scale,
        "rotary_theta": rope.theta,
        "has_rope_ext_factors": False,
        "support_sliding_window": False,
        "support_layer_sliding_window": False,
        "page_group_layout": "1,num_logical_pages,2,num_kv_heads,page_size,qk_head_dim",
        "attn_kinds": ["mha"] * len(layout.layers),
    }


def _group_shape(cache: PagedKVCache, length: int) -> tuple[int, ...]:
    layout = cache.layout
    return 1, cache.table.pages_for(length), 2, layout.kv_heads, layout.page_size, layout.head_size


def _description(cache: PagedKVCache, length: int) -> dict[str, Any]:
    """All that a checkpoint of `length` tokens must say in order to fit `cache`."""
    layout, shape = cache.layout, _group_shape(cache, length)
    pages = [
        {"logical_page_index": index, "start_pos": start, "length": min(layout.page_size, length - start)}
        for index, start in enumerate(range(0, length, layout.page_size))
    ]
    groups = [
        {
            "group_index": index,
            "layer_begin": layer,
            "layer_end": layer + 1,
            "num_logical_pages": len(pages),
            "dtype": str(layout.dtype),
            "shape": list(shape),
            "nbytes": size_of(shape, layout.dtype),
        }
        for index, layer in enumerate(layout.layers)
    ]
    return {
        **_layout(cache),
        "layout_hash": attention_kv_cache_get_layout_hash(cache),
        "seq_length": length,
        "logical_pages": pages,
        "groups": groups,
    }


def _pages(cache: PagedKVCache, tokens: Tokens, group: int, data: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each of the sequence's pages in one layer, and its place in that group's compact `data`."""
    layers = list(cache.pages.values())
    layer = layers[integer_within(group, "the group", 0, len(layers) - 1)]
    pages = [rows(layer, page) for page in tokens.pages]
    return [(page, part(data, i * page.nbytes, page.shape)) for i, page in enumerate(pages)]


def _importing(cache: PagedKVCache, sequence_id: int) -> tuple[Tokens, set[int]]:
    _layout(cache)
    tokens = cache.sequences.get(sequence_id)
    if tokens is None or tokens.missing_groups is None:
        raise ValueError(f"no import was prepared for sequence {sequence_id}")
    return tokens, tokens.missing_groups


@TABLE.builtin
def attention_kv_cache_get_layout_hash(cache: PagedKVCache) -> str:
    fields = []
    for key, value in _layout(cache).items():
        if isinstance(value, list):
            value = ",".join(value)
        fields.append(f"{key}={value}" if isinstance(value, str) else f"{key}={value:.17g}")
    digest = _FNV_BASIS
    for byte in ";".join(fields).encode():
        digest = (digest ^ byte) * _FNV_PRIME % 2**64
    return f"{digest:016x}"


@TABLE.builtin
def attention_kv_cache_get_checkpoint_metadata(cache: PagedKVCache, sequence_id: int) -> str:
    tokens, layout = paged(cache).find(sequence_id), cache.layout
    tokens.require_settled("a checkpoint")
    origin = {
        "seq_id": sequence_id.__index__(),
        "reserved_num_seqs": layout.max_sequences,
        "num_total_pages": layout.page_count,
        "prefill_chunk_size": layout.chunk_size,
    }
    return json.dumps(_description(cache, tokens.length) | origin)


@TABLE.builtin
def attention_kv_cache_export_page_group(cache: PagedKVCache, sequence_id: int, group: int, out: Any) -> None:
    _layout(cache)
    tokens, layout = cache.find(sequence_id), cache.layout
    out = array_of(out, "the output", _group_shape(cache, tokens.length), layout.dtype)
    if out.readonly:
        raise ValueError("the output is read-only")
    exported = empty(out.shape, out.dtype)
    for page, place in _pages(cache, tokens, group, exported):
        copy_into(place, page)
    # A page has a strip of tokens for each head. Past the last token lie other sequences' remains.
    token = size_of([layout.head_size], layout.dtype)
    unused = -tokens.length % layout.page_size * token
    for strip in range(2 * layout.kv_heads if unused else 0):
        end = exported.address + exported.nbytes - strip * layout.page_size * token
        ctypes.memset(end - unused, 0, unused)
    copy_into(out, exported)


@TABLE.builtin
def attention_kv_cache_prepare_import(cache: PagedKVCache, sequence_id: int, metadata: str) -> None:
    """As in TVM, this removes every sequence."""
    _layout(cache)
    given, table = json.loads(metadata), cache.table
    if not isinstance(given, dict) or "seq_length" not in given:
        raise ValueError("this is not the metadata of a checkpoint")
    capacity = table.count * table.size
    length = integer_within(given["seq_length"], "the checkpoint's length", 0, capacity)
    for key, expected in _description(cache, length).items():
        if given.get(key) != expected:
            raise ValueError(f"the checkpoint does not fit this cache: they differ in {key}")
    number = integer(sequence_id, "a sequence id")
    kv_state_clear(cache)
    tokens = cache.sequences[number] = Tokens()
    table.extend([(tokens, length)], slide=False)
    tokens.missing_groups = set(range(len(cache.pages)))


@TABLE.builtin
def attention_kv_cache_import_page_group(cache: PagedKVCache, sequence_id: int, group: int, data: Any) -> None:
    tokens, missing = _importing(cache, sequence_id)
    shape = _group_shape(cache, tokens.length)
    source = compacted(array_of(data, "the group", shape, cache.layout.dtype))
    for page, place in _pages(cache, tokens, group, source):
        copy_into(page, place)
    missing.discard(group)


@TABLE.builtin
def attention_kv_cache_finish_import(cache: PagedKVCache, sequence_id: int) -> None:
    tokens, missing = _importing(cache, sequence_id)
    if missing:
        raise ValueError(f"the groups {sorted(missing)} have not been imported")
    tokens.missing_groups = None
