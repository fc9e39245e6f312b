"""Joining the halves' scores, and choosing among candidates."""

from dataclasses import replace

import numpy as np
import pytest

from d3rl.learning.choice import choose
from d3rl.learning.scores import Score


def score(value, error=1.0, seed=0, **others):
    draws = np.random.default_rng(seed).normal(size=2000).tolist()
    return replace(Score(value, value, error, error, 0, draws, "", 0, None, False, [1]), **others)


def test_the_winner_among_equals_is_not_too_high_on_average():
    rng, raw, corrected = np.random.default_rng(0), [], []
    blanks = [score(0, seed=i) for i in range(6)]
    for gains in rng.normal(size=(150, 6)):
        choice = choose([replace(s, gain=g) for s, g in zip(blanks, gains, strict=True)], [0.5] * 6)
        raw.append(gains[choice.order[0]])
        corrected.append(raw[-1] - choice.optimism)
    assert np.mean(raw) == pytest.approx(1.27, abs=0.15)  # the mean of the largest of six normals
    assert np.mean(corrected) == pytest.approx(0, abs=0.25)


def test_a_clear_winner_or_one_among_twins_loses_nothing():
    assert choose([score(0), score(20, seed=1)], [1, 0]).optimism == pytest.approx(0, abs=0.01)
    assert choose([score(1), score(1.1)], [0, 0]).optimism == pytest.approx(0, abs=0.05)


def test_noisy_estimates_leave_the_choice_to_the_favourite_and_sharp_ones_do_not():
    assert choose([score(1.0), score(1.2, seed=1)], [1, 0.25]).order[0] == 0
    assert choose([score(1.0, 0.05), score(1.2, 0.05, 1)], [1, 0.25]).order[0] == 1


def test_an_unreliable_estimate_does_not_win_by_its_size():
    assert choose([score(100, reason="A guess."), score(1, 0.2, 1)], [1, 0]).order[0] == 1


def test_without_a_reliable_estimate_a_policy_that_is_in_doubt_loses_to_cloning():
    cloning = score(-9, reason="A guess.")
    bad, vague = score(-5, reason="A guess."), score(5, 8, reason="A guess.")
    for other in (bad, vague, score(50, reason="A guess.", uncovered_share=0.3)):
        assert choose([other, cloning], [1, 0]).order[0] == 1


def test_where_every_estimate_is_a_loss_cloning_is_chosen():
    assert choose([score(-1, 5), score(-2, 2, 1)], [1, 0]).order[0] == 1


def test_a_cost_must_be_reliable_and_below_the_budget_by_a_margin():
    rewards = [score(gain, 0.1, gain) for gain in (9, 8, 7, 6)]
    costs = [score(0.9, 0.1), score(0.1, 0.1, reason="A guess."), score(0.8, 0.1), score(0, 0.1)]
    choice = choose(rewards, [0] * 4, costs, budget=1)
    assert (choice.order[0], choice.keeps_budget.tolist()) == (2, [False, False, True, True])


def test_the_halves_are_correlated_and_their_disagreement_counts():
    agreeing = score(4).joined(score(5))
    assert (agreeing.gain, agreeing.gain_error) == (4.5, pytest.approx(0.75**0.5))
    assert score(0).joined(score(10)).gain_error > 4.9
    assert score(4, model_error=1).joined(score(4, model_error=1)).gain_error == 1
