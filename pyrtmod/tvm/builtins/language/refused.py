"""Builtins of features that are not supported, so that calling one says which."""

from __future__ import annotations

from functools import partial

from pyrtmod.errors import CallError
from pyrtmod.tvm.builtins.table import Table

_FEATURES = {
    "vm.builtin.attention_kv_cache_commit_accepted_token_tree_nodes": "tree attention",
    "vm.builtin.attention_kv_cache_append_mla_kv": "MLA (multi-head latent attention)",
    "vm.builtin.attention_kv_cache_debug_get_kv_mla": "MLA (multi-head latent attention)",
    "vm.builtin.kv_cache_disagg_prepare_recv": "disaggregation",
    "vm.builtin.kv_cache_disagg_mark_send": "disaggregation",
}


def _refuse(name: str, *arguments: object) -> None:
    raise CallError(f"{name} is part of {_FEATURES[name]}, which is not supported")


TABLE = Table({name: partial(_refuse, name) for name in _FEATURES})
