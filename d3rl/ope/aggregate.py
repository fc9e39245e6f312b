"""Scores over tasks and seeds, with the statistics of Agarwal et al. (2021)."""

import math
from collections.abc import Sequence

import numpy as np

from d3rl.ope.results import Interval
from d3rl.types import NDArray

_RESAMPLES = 20_000


def interquartile_mean(scores: Sequence[NDArray]) -> NDArray:
    """Of one array (..., runs) for each task. Tasks count equally, whatever their runs."""
    from scipy.stats import trim_mean

    common_count = math.lcm(*(task.shape[-1] for task in scores))
    pooled = [np.repeat(task, common_count // task.shape[-1], axis=-1) for task in scores]
    return np.asarray(trim_mean(np.concatenate(pooled, axis=-1), 0.25, axis=-1))


def aggregate(scores: Sequence[NDArray]) -> Interval:
    """The same with its 95% interval, in which each task's runs are resampled by themselves.

    If no task has two runs, nothing tells of the spread, and the ends are NaN.
    """
    rng, ends = np.random.default_rng(0), [math.nan, math.nan]
    if any(len(task) > 1 for task in scores):
        resampled = [rng.choice(task, (_RESAMPLES, len(task))) for task in scores]
        ends = np.percentile(interquartile_mean(resampled), [2.5, 97.5]).tolist()
    return Interval(float(interquartile_mean(scores)), *ends)
