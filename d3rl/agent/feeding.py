"""Fitting an algorithm's sampler to the way in which ``fit`` will use its batches."""

import math
from dataclasses import replace
from typing import Any

from d3rl.agent.config import SCALERS
from d3rl.agent.interface import Interface
from d3rl.core import configs, trees
from d3rl.core.overrides import is_built_in
from d3rl.dataset.samplers.base import ColumnSampler, FunctionSampler, Sampler


def for_updates(sampler: Sampler[Any], interface: Interface) -> Sampler[Any]:
    """Return a sampler of the same batches, with only what ``interface`` and its learner need."""
    scalers = filter(None, (getattr(interface.config, name) for name in SCALERS))
    if not all(is_built_in(part) for scaler in scalers for part in configs.parts(scaler)):
        return FunctionSampler(sampler.sample)  # a user's scaler gets single batches
    if not (isinstance(sampler, ColumnSampler) and sampler.row_size):
        return sampler
    if is_built_in(interface.impl):  # no built-in loss reads the extras
        sampler = replace(sampler, columns={**sampler.columns, "extras": {}})
    if interface.one_hot or interface.vision:  # a block holds the encoded rows
        sizes = map(math.prod, trees.flatten_shape(interface.impl.observation_shape)[0])
        is_raw = interface.vision and "observations" not in sampler.columns
        sampler = replace(sampler, row_size=None if is_raw else sum(sizes))
    return sampler
