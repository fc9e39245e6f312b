"""Sweeps: train and score every combination of algorithms, settings, datasets and seeds."""

from typing import TYPE_CHECKING

from d3rl.core.extras import on_first_use

if TYPE_CHECKING:
    from d3rl.tune.summary import Summary
    from d3rl.tune.sweeps import dry_run, sweep

__all__ = ["Summary", "dry_run", "sweep"]

# These names are imported on first use, so that ``import d3rl`` stays fast.
_HOMES = {"Summary": "summary", "dry_run": "sweeps", "sweep": "sweeps"}
__getattr__, __dir__ = on_first_use(__name__, _HOMES)
