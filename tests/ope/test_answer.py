"""The one answer: which estimate it is, what its interval counts, and what is said beside it."""

import re

import numpy as np
import pytest

from d3rl.dataset import MDPDataset
from d3rl.ope import evaluate, rank
from d3rl.ope.answer import chosen
from d3rl.ope.sensitivity import STRONGEST, hidden_cause
from tests.ope.results import FEW, estimate
from tests.ope.tasks import always, guesser, guessing, holds


@pytest.mark.parametrize(
    "rows, key",
    [
        ({"dice": (20, 1), "wdr": (8, 1.2)}, "wdr"),
        ({"dice": (8, 1), "wdr": (20, 1.3)}, "dice"),
        ({"dice": (20, 1, FEW), "wdr": (8, 9)}, "wdr"),
        ({"is": (30, 1), "wis": (8, 2), "wdr": (9, 1, FEW)}, "wis"),
        ({"wdr": (30, 1, FEW), "dice": (12, 1, FEW)}, "dice"),
        ({"is": (30, 1, FEW)}, "is"),
    ],
)
def test_the_answer_is_chosen_by_reliability_and_width_and_never_by_value(rows, key):
    assert chosen({name: estimate(*row) for name, row in rows.items()}) == key


def dosing(n, seed=0, steps=8):
    """A dose adds 1 to a hidden level that fades, and that a row shows only through much noise.

    The last step pays the level. The logs dose half the time.
    """
    rng, level, seen = np.random.default_rng(seed), np.zeros(n), []
    doses = rng.integers(2, size=(n, steps))
    for dose in doses.T:
        seen.append(rng.normal(level, 1))
        level = 0.8 * level + dose
    ends = np.arange(n * steps) % steps == steps - 1
    rewards = ends * np.repeat(rng.normal(level, 0.3), steps)
    return MDPDataset(np.stack(seen, 1).reshape(-1, 1), doses.ravel(), rewards, ends)


def test_a_noisy_view_of_a_hidden_state_needs_the_history(hasty):
    full_dose = (1 - 0.8**8) / 0.2
    for candidate in rank({"all": always(1), "none": always(0)}, dosing(1000)):
        truth, report = full_dose * (candidate.name == "all"), candidate.report
        assert report.uses_history and report.estimate.reliable
        assert holds(report.estimate, truth) and report.estimate.high - report.estimate.low < 1.5
        assert report.verdict == ("better" if truth else "worse")


def test_models_whose_errors_persist_are_not_believed(hasty):
    """The reward is a fine pattern in a slow state, which a few features cannot follow."""
    rng, ends = np.random.default_rng(0), np.arange(4000) % 100 == 99
    x = np.repeat(rng.normal(size=(40, 6)), 100, 0) + rng.normal(0, 0.02, (4000, 6)).cumsum(0)
    logs = MDPDataset(x, rng.integers(2, size=4000), np.sin(3 * x).prod(1), 0 * ends, ends)
    coin = evaluate(lambda x: (np.sin(1000 * x[:, 0]) > 0).astype(int), logs, estimators="dice")
    assert "too intricate" in coin.estimate.reason


def test_a_row_that_is_the_whole_state_needs_none(hasty):
    assert not evaluate(guesser(1.0), guessing(300), estimators="dice").uses_history


def test_an_action_may_pay_early_and_cost_late_though_no_row_tells_the_step(hasty):
    rng, t = np.random.default_rng(0), np.arange(2000) % 4
    actions = rng.integers(2, size=2000)
    rewards = rng.normal(actions * np.array([3, 1, -1, -2])[t], 0.1)
    logs = MDPDataset(rng.normal(size=(2000, 1)), actions, rewards, t == 3)
    found = evaluate(always(1), logs, estimators="dice").estimate
    assert holds(found, 1) and found.high - found.low < 0.3


def test_the_intervals_hold_the_truth_and_noise_gets_no_verdict(hasty):
    held = decided = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, actions = rng.normal(size=(300, 2)), rng.integers(3, size=300)
        logs = MDPDataset(x, actions, rng.normal(size=300), np.arange(300) % 3 == 2)
        report = evaluate(lambda x: 2 * (x[:, 0] > 0), logs, estimators="dice", interval="t")
        held, decided = held + holds(report.estimate, 0), decided + (report.verdict != "unknown")
        assert report.estimate.reliable and report.estimate.high - report.estimate.low < 2.5
    assert held >= 18 and decided <= 2


def confounded(n, with_propensities):
    """An unseen flag pays 1, and makes the action 1 nine times as likely. No action matters."""
    rng = np.random.default_rng(0)
    flag, follows = rng.integers(2, size=n), rng.random(n) < 0.9
    extras = {"propensity": np.where(follows, 0.9, 0.1)} if with_propensities else {}
    actions = np.where(follows, flag, 1 - flag)
    return MDPDataset(rng.normal(size=(n, 1)), actions, flag, np.ones(n), extras=extras)


def test_logged_propensities_overrule_a_model_that_a_hidden_cause_misleads(hasty):
    report = evaluate(always(1), confounded(2000, with_propensities=True))
    assert (report.estimator, report.verdict) == ("wdr", "unknown") and holds(report.estimate, 0.5)
    assert report["dice"].value > 0.8 and "contradict wdr" in report["dice"].reason


def test_a_hidden_cause_as_strong_as_the_real_one_would_overturn_the_verdict():
    report = evaluate(always(1), confounded(2000, with_propensities=False), estimators="dice")
    # The gain is 0.4. A factor G can move 0.5 * 0.1 * (G - 1) of it, and the true one is 9.
    assert report.verdict == "better" and 6 < report.hidden_cause < 9.5
    assert f"by a factor of {report.hidden_cause:.2g}" in " ".join(str(report).split())


def test_the_strength_of_a_hidden_cause_by_hand():
    # Half the weight is open to doubt. At G = 3, a quarter of it triples, all on the surprise -1,
    # and the rest falls to a third: the mean moves by 0.5 * (3 - 1 / 3) / 4.
    weights, half, surprises = np.full(100, 0.01), np.full(100, 0.5), np.tile([1.0, -1.0], 50)
    assert hidden_cause(weights, half, surprises, 1 / 3) == pytest.approx(3)
    assert hidden_cause(weights, half, surprises, -1 / 3) == pytest.approx(3)
    assert hidden_cause(weights, half, surprises, 0.6) == STRONGEST
    assert hidden_cause(weights, 2 * half, surprises, 0.01) == STRONGEST


def test_the_advice_names_a_number_of_episodes_that_settles_it(hasty):
    def report(n):
        return evaluate(guesser(0.53), noisy(n), estimators="wis", interval="t")

    def noisy(n):
        right = np.arange(n) % 2
        rewards = right + np.where(np.arange(n) % 4 < 2, 10, -10)
        extras = {"propensity": np.full(n, 0.5)}
        return MDPDataset(np.full((n, 1), 101.0), right, rewards, np.ones(n), extras=extras)

    # The gain is 0.03, and an episode's share of it has the deviation 0.6: (2.8 * 20)^2 = 3,136.
    first = report(400)
    needed = int(re.search(r"about ([\d,]+) episodes", first.advice)[1].replace(",", ""))
    assert (first.verdict, needed) == ("unknown", 3200)
    assert (report(needed).verdict, report(needed).advice) == ("better", "")


@pytest.mark.filterwarnings("ignore:1 of the 3 actions have no data")
def test_the_advice_follows_the_cause():
    def advice(policy, logs):
        return evaluate(policy, logs, estimators="wis").advice

    assert "the policy's own actions" in advice(always(2), guessing(200, action_size=3))
    assert "at least 30 episodes" in advice(guesser(0.5), guessing(5))
    assert "no difference to find" in advice(guesser(0.5), guessing(50))


def test_logs_that_keep_one_treatment_cover_each_treatment_but_no_switch(hasty):
    rng = np.random.default_rng(0)
    x, actions = rng.normal(size=(1200, 1)), np.repeat(np.arange(300) % 2, 4)
    logs = MDPDataset(x, actions, actions + x[:, 0], np.arange(1200) % 4 == 3)
    policies = (always(1), lambda x: (x[:, 0] > 0).astype(int))
    steady, switching = (evaluate(policy, logs, estimators="dice") for policy in policies)
    assert (steady.verdict, steady.uncovered_share) == ("better", 0)
    # It switches at half of the three later steps.
    assert (switching.verdict, switching.uncovered_share) == (
        "unknown",
        pytest.approx(3 / 8, abs=0.04),
    )


def test_a_probability_is_not_estimated_beyond_1(hasty):
    rng, ends = np.random.default_rng(0), np.arange(3000) % 10 == 9
    actions = rng.integers(2, size=(300, 10))
    wins = np.repeat(actions.sum(1) > 4, 10) * ends
    so_far = (actions.cumsum(1) - actions).reshape(-1, 1)
    found = evaluate(always(1), MDPDataset(1.0 * so_far, actions.ravel(), wins, ends)).estimate
    assert found.low < found.value <= found.high == 1
