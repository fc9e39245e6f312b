"""Aggregates scores over tasks and seeds, with the statistics of Agarwal et al. (2021)."""

import math
from collections.abc import Sequence

import numpy as np

from d3rl.ope.results import Interval
from d3rl.types import NDArray

_RESAMPLES = 20_000


def interquartile_mean(scores: Sequence[NDArray]) -> NDArray:
    """Return the mean of the middle half of all scores, given one array (..., runs) for each task.

    The result has the shape (...). Every task has the same weight, however many runs it has.
    """
    from scipy.stats import trim_mean

    common_count = math.lcm(*(task.shape[-1] for task in scores))
    pooled = [np.repeat(task, common_count // task.shape[-1], axis=-1) for task in scores]
    return np.asarray(trim_mean(np.concatenate(pooled, axis=-1), 0.25, axis=-1))


def aggregate(scores: Sequence[NDArray]) -> Interval:
    """Return the interquartile mean with its 95% stratified bootstrap interval.

    Each task's runs are resampled separately. If no task has two runs, the spread is unknown, and
    the ends of the interval are NaN.
    """
    rng, ends = np.random.default_rng(0), [math.nan, math.nan]
    if any(len(task) > 1 for task in scores):
        resampled = [rng.choice(task, (_RESAMPLES, len(task))) for task in scores]
        ends = np.percentile(interquartile_mean(resampled), [2.5, 97.5]).tolist()
    return Interval(float(interquartile_mean(scores)), *ends)
