"""d3rlpy's module paths, and the names that only programs written for d3rlpy need."""

from d3rl.compat.imports import replace_d3rlpy

__all__ = ["replace_d3rlpy"]
