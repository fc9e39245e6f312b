"""The limits on the size and the nesting of what d3rl reads. docs/limits.md states them."""

# Files
MAX_JSON_BYTES = 256 << 20
MAX_TOML_OR_YAML_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_ROW_BYTES = 64 << 20  # one row of a text file
MAX_COLUMNS = 200_000  # of a text file, where each takes about 10 kB while it is parsed
# A compressed file may expand to this size, and beyond it to this many times its own size.
MAX_FREE_EXPANSION_BYTES = 64 << 20
MAX_EXPANSION_RATIO = 200

# Datasets
MAX_VALUES_PER_STEP = 1 << 28
MAX_ACTIONS = 500_000
MAX_COMBINATIONS = 1 << 16  # of the discrete parts of an action
MAX_FLAGS = 1 << 14  # in the one-hot encoding of one array of an observation
MAX_MISSING_EPISODES = 100_000  # that a dataset counts but does not hold
MAX_MINARI_NAMES = 10_000
MAX_LEROBOT_TASKS = 1 << 22
MAX_LEROBOT_NUMBER = 10**12

# Settings
MAX_SIZE = 10_000_000
MAX_MULTIPLE = 10_000
MAX_TRIALS = 100_000

# Networks
MAX_LAYER_WEIGHTS = 1 << 28
MAX_WEIGHTS = 1 << 30
MAX_WEIGHT_ARRAYS = 250_000
MAX_UNSTORED_WEIGHTS = 1 << 24
