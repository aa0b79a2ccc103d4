"""What language models ask of their runtime."""

from functools import partial

from pyrtmod.errors import CallError

from . import paged_cache, sampling, sequences

_OF_CHECKPOINTS = (
    "get_checkpoint_metadata", "get_layout_hash", "export_page_group", "prepare_import",
    "import_page_group", "finish_import",
)  # fmt: skip
_REFUSED = {
    **{f"attention_kv_cache_{name}": "saving a KV cache" for name in _OF_CHECKPOINTS},
    "attention_kv_cache_commit_accepted_token_tree_nodes": "tree attention",
    "attention_kv_cache_append_mla_kv": paged_cache.MLA,
    "attention_kv_cache_debug_get_kv_mla": paged_cache.MLA,
    "kv_cache_disagg_prepare_recv": "disaggregation",
    "kv_cache_disagg_mark_send": "disaggregation",
}


def _refuse(name: str, *arguments: object) -> None:
    raise CallError(f"vm.builtin.{name} is part of {_REFUSED[name]}, which is not supported")


TABLE = paged_cache.TABLE | sampling.TABLE | sequences.TABLE
TABLE |= paged_cache.ATTENTION | {f"vm.builtin.{name}": partial(_refuse, name) for name in _REFUSED}
