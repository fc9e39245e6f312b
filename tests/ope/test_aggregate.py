import math

import numpy as np
import pytest
from scipy import stats

from d3rl.ope.aggregate import aggregate


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ([[5]], 5),
        ([[1, 2, 30]], 11),
        ([[100, 1, 2, 4], [3, 8, -50, 9]], (2 + 3 + 4 + 8) / 4),
        ([[0, 1, 2], [3, 4, 5], [6, 16, 80]], (2 + 3 + 4 + 5 + 6) / 5),
        ([[10], [0, 4, 50]], (4 + 10 + 10 + 10) / 4),  # the single run counts three times
    ],
)
def test_the_interquartile_mean_by_hand(tasks, expected):
    assert aggregate(list(map(np.array, tasks))).value == pytest.approx(expected)


def ends(*tasks):
    found = aggregate(list(map(np.array, tasks)))
    return [found.low, found.high]


def test_the_interval_resamples_runs_but_not_tasks():
    assert ends([0, 0, 0], [100, 100, 100]) == [50, 50]
    # Each end is three equal draws, whose chance of 1/27 is above 2.5%.
    assert ends([0, 3, 30]) == [0, 30]


def test_single_runs_give_no_interval():
    assert all(map(math.isnan, ends([1], [2])))


def test_the_interval_against_scipy():
    def middle_half(*tasks, axis):
        return np.sort(np.concatenate(tasks, axis=axis))[..., 6:18].mean(axis)

    rng = np.random.default_rng(0)
    tasks = list(rng.normal([[0], [5], [9]], 4, (3, 8)))
    expected = stats.bootstrap(tasks, middle_half, n_resamples=20_000, method="percentile")
    assert ends(*tasks) == pytest.approx(expected.confidence_interval, abs=0.08)
