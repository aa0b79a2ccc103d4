"""What language models ask of their runtime."""

from pyrtmod.tvm.builtins.language import paged_cache, sampling, sequences

TABLE = paged_cache.TABLE | paged_cache.ATTENTION | sampling.TABLE | sequences.TABLE
