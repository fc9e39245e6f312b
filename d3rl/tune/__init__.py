"""Sweeps: train and score every combination of algorithms, settings, datasets and seeds."""

from d3rl.tune.summary import Summary
from d3rl.tune.sweeps import dry_run, sweep

__all__ = ["Summary", "dry_run", "sweep"]
