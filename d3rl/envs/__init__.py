"""Working with gymnasium and gym envs."""

from d3rl.envs.adapter import seed_env

__all__ = ["seed_env"]
