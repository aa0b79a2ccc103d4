"""Bounds far above what real headers need, so that a runaway one is refused soon."""

MAX_INCLUDE_DEPTH = 200
MAX_ARGUMENT_DEPTH = 100  # macro calls within the arguments of macro calls
MAX_FILE_BYTES = 16 << 20
MAX_LINE_EXPANSION = 4_000_000  # characters that the macros of one line take and make

# These count over one header with all that it includes, each time that it is included.
MAX_INCLUDES = 50_000
MAX_TOTAL_CHARACTERS = 32 << 20  # without comments and false branches
MAX_TOTAL_EXPANSION = 40_000_000
