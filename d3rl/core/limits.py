"""The limits on the size and the nesting of what d3rl reads. docs/limits.md states them."""

MAX_JSON_BYTES = 256 << 20
MAX_DEPTH = 32
MAX_VALUES_PER_STEP = 1 << 28
MAX_ROW_BYTES = 64 << 20  # one row of a text file
# A compressed file may expand to this size, and beyond it to this many times its own size.
MAX_FREE_EXPANSION_BYTES = 64 << 20
MAX_EXPANSION_RATIO = 200
MAX_COLUMNS = 200_000  # of a text file, where each takes about 10 kB while it is parsed
MAX_MISSING_EPISODES = 100_000  # that a dataset counts but does not hold
MAX_COMBINATIONS = 1 << 16  # of the discrete parts of an action
MAX_FLAGS = 1 << 14  # in the one-hot encoding of one array of an observation
