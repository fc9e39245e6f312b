"""The limits on the size and the nesting of what d3rl reads. docs/limits.md states them."""

MAX_JSON_BYTES = 256 << 20
MAX_DEPTH = 32
MAX_VALUES_PER_STEP = 1 << 28
