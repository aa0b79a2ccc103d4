"""All the builtins of language models, as the registry hands them out."""

from pyrtmod.tvm.builtins.language import (
    checkpoints,
    paged_cache,
    paged_creation,
    rnn_state,
    sampling,
    sequences,
    simple_cache,
)

TABLE = {
    **sequences.TABLE,
    **paged_creation.TABLE,
    **paged_cache.TABLE,
    **paged_cache.ATTENTION,
    **checkpoints.TABLE,
    **rnn_state.TABLE,
    **simple_cache.TABLE,
    **sampling.TABLE,
}
