"""Compares the estimators and intervals with formulas on padded arrays, identities and scipy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from d3rl.dataset.flat_steps import Steps
from d3rl.ope import estimators
from d3rl.ope.estimators import Mean, Weights
from d3rl.ope.intervals import Intervals

quick = settings(max_examples=40, deadline=None, derandomize=True)
ragged = given(
    st.lists(st.integers(1, 6), min_size=2, max_size=7),
    st.sampled_from([0.0, 0.5, 1.0]),
    st.integers(0, 99),
)


def everything(steps, log_ratios, r, q, v, gamma):
    w = Weights.of(steps, log_ratios)
    found = {}
    for prefix, weighted in (("", False), ("w", True)):
        found[prefix + "is"] = estimators.importance_sampling(w, r, gamma, weighted)
        found[prefix + "pdis"] = estimators.per_decision(w, r, gamma, weighted)
        found[prefix + "dr"] = estimators.doubly_robust(w, r, q, v, gamma, weighted)
    return found


def padded_formulas(lengths, ratios, r, q, v, gamma):
    """The textbook sums, with ratio 1 and nothing earned after an episode's end."""
    inside = np.arange(max(lengths)) < np.array(lengths)[:, None]

    def pad(values, fill=0.0):
        table = np.full(inside.shape, fill)
        table[inside] = values
        return table

    r, q, v, discounts = pad(r), pad(q), pad(v), gamma ** np.arange(inside.shape[1])
    plain, found = pad(ratios, 1.0).cumprod(1), {}
    for prefix, w in (("", plain), ("w", plain / (plain.mean(0) + 1e-300))):
        before = np.column_stack([np.ones(len(w)), w[:, :-1]])
        found[prefix + "is"] = w[:, -1] * (r @ discounts)
        found[prefix + "pdis"] = (w * r) @ discounts
        found[prefix + "dr"] = (w * (r - q) + before * v) @ discounts
    return found, plain


def random_arrays(lengths, seed):
    rng = np.random.default_rng(seed)
    ratios = rng.choice([0, 0.3, 1, 2.5], sum(lengths), p=[0.1, 0.3, 0.3, 0.3])
    with np.errstate(divide="ignore"):
        return ratios, np.log(ratios), *rng.normal(size=(3, sum(lengths)))


@quick
@ragged
def test_the_estimates_are_those_of_the_padded_formulas(lengths, gamma, seed):
    ratios, logs, *rest = random_arrays(lengths, seed)
    steps = Steps(np.array(lengths))
    expected, weights = padded_formulas(lengths, ratios, *rest, gamma)
    for key, statistic in everything(steps, logs, *rest, gamma).items():
        values = statistic.per_episode
        assert values.mean() == pytest.approx(expected[key].mean(), abs=1e-9), key
        # An episode's value is the estimate plus its derivative in that episode's relative weight.
        nudged = 1 + 1e-7 * (len(lengths) * np.eye(len(lengths)) - 1)
        slopes = (statistic.resampled(nudged) - values.mean()) / 1e-7
        np.testing.assert_allclose(values, values.mean() + slopes, atol=1e-4, err_msg=key)
    sizes = weights.sum(0) ** 2 / ((weights**2).sum(0) + 1e-300)
    np.testing.assert_allclose(Weights.of(steps, logs).effective_sample_sizes, sizes)


@quick
@ragged
def test_a_resample_is_the_estimate_on_those_episodes(lengths, gamma, seed):
    ratios, logs, *rest = random_arrays(lengths, seed)
    steps = Steps(np.array(lengths))
    drawn = np.random.default_rng(seed).integers(len(lengths), size=len(lengths))
    rows = np.concatenate([np.flatnonzero(steps.episode == i) for i in drawn])
    expected, _ = padded_formulas(steps.lengths[drawn], *(a[rows] for a in (ratios, *rest)), gamma)
    counts = np.bincount(drawn, minlength=len(lengths))[None]
    for key, statistic in everything(steps, logs, *rest, gamma).items():
        assert statistic.resampled(counts)[0] == pytest.approx(expected[key].mean(), abs=1e-9), key


@quick
@ragged
def test_the_identities(lengths, gamma, seed):
    _, logs, r, _, _ = random_arrays(lengths, seed)
    steps, zeros = Steps(np.array(lengths)), np.zeros_like(r)
    episodes = np.split(r, np.cumsum(lengths)[:-1])
    tails = [[e[t:] @ gamma ** np.arange(len(e) - t) for t in range(len(e))] for e in episodes]
    returns, exact = [tail[0] for tail in tails], np.concatenate(tails)
    np.testing.assert_allclose(steps.tail_sums(r, gamma), exact)

    for statistic in everything(steps, zeros, r, zeros, zeros, gamma).values():  # pi = b
        np.testing.assert_allclose(statistic.per_episode, returns)
    no_q = everything(steps, logs, r, zeros, zeros, gamma)
    for dr, pdis in (("dr", "pdis"), ("wdr", "wpdis")):
        np.testing.assert_allclose(no_q[dr].per_episode, no_q[pdis].per_episode)

    # With deterministic transitions, Q of the logged action is r + gamma V', for any V.
    v = exact + np.random.default_rng(seed).normal(size=len(r))
    q = r + gamma * np.concatenate([[*part[1:], 0] for part in np.split(v, steps.first[1:])])
    with_q = everything(steps, logs, r, q, v, gamma)
    for statistic in (with_q["dr"], with_q["wdr"]):
        np.testing.assert_allclose(statistic.per_episode, v[steps.first], atol=1e-9)


@pytest.mark.parametrize("log_ratio", [-5.0, 5.0])
def test_weights_beyond_float64_still_give_the_weighted_mean(log_ratio):
    steps, rewards, logs = Steps(np.array([1000, 1000])), np.zeros(2000), np.full(2000, log_ratio)
    rewards[[999, 1999]] = 1, 5
    logs[1000] += np.log(3)
    found = everything(steps, logs, rewards, 0 * rewards, 0 * rewards, 1.0)
    for key in ("wis", "wpdis", "wdr"):
        assert found[key].per_episode.mean() == pytest.approx((1 + 3 * 5) / 4)
    assert np.isfinite(found["is"].per_episode).all()
    assert Weights.of(steps, logs).effective_sample_sizes[-1] == pytest.approx(16 / 10)


def test_the_kernel_is_a_density_in_every_dimension():
    centre, action, widths = np.array([[0.0, 1, 2], [0.3, 0.5, 4], [0.5, 1, 2]])
    expected = stats.multivariate_normal(centre, widths**2).logpdf(action)
    assert estimators.log_kernel(centre, action, widths) == pytest.approx(expected)


def interval(method, values, confidence=0.95):
    intervals = Intervals(method, confidence, seed=0)
    found = intervals.around(*intervals.draws(Mean(np.array(values, float))))
    return found.low, found.high


def test_the_intervals_have_their_textbook_widths():
    values = [0, 1, 2, 5]  # mean 2, variance 14 / 3, range 5
    assert interval("t", values, 0.9) == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval(0.9))
    )
    assert interval("hoeffding", values) == pytest.approx((2 - 3.39525, 2 + 3.39525), abs=1e-4)
    assert interval("bernstein", values) == pytest.approx((2 - 20.2388, 2 + 20.2388), abs=1e-3)


def test_the_bootstrap_agrees_with_scipy():
    values = np.random.default_rng(0).exponential(size=300)
    theirs = stats.bootstrap((values,), np.mean, method="percentile", random_state=0)
    assert interval("bootstrap", values) == pytest.approx(theirs.confidence_interval, abs=0.01)


@pytest.mark.parametrize("method", ["bootstrap", "t", "hoeffding", "bernstein"])
def test_a_difference_is_paired(method):
    intervals, values = Intervals(method, 0.95, 0), np.arange(50.0)
    (higher,), (lower,) = (
        replace(intervals, horizon=10**5).draws(Mean(values + 2)),
        intervals.draws(Mean(values)),
    )
    gap = intervals.around(higher - lower)
    assert (gap.low, gap.value, gap.high) == pytest.approx((2, 2, 2))
