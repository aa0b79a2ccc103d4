"""What language models ask of their runtime. Each file gives its own table."""

from pyrtmod.tvm.builtins.language import (
    attention,
    checkpoints,
    paged_cache,
    refused,
    rnn_state,
    sampling,
    sequences,
    simple_cache,
)

TABLE = {
    **attention.TABLE,
    **checkpoints.TABLE,
    **paged_cache.TABLE,
    **refused.TABLE,
    **rnn_state.TABLE,
    **sampling.TABLE,
    **sequences.TABLE,
    **simple_cache.TABLE,
}
