"""Other outcomes than the reward, and the long-run value of a series without end."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import d3rl
from d3rl.dataset import MDPDataset
from d3rl.ope import OffPolicyEvaluator, Rule, evaluate, rank
from d3rl.ope.periods import Period
from tests.helpers import QUIET, small
from tests.ope.tasks import always, guesser, guessing, holds


def tank(n, seed=0):
    """Each hour, "drain" earns 1 and adds 0.1 to a debt. That costs twice its size, and fades 10%.

    So draining pays for a few hours, and in the long run earns 1 - 2 = -1 an hour.
    """
    rng = np.random.default_rng(seed)
    drains, debt = rng.random(n) < 0.5, np.full(n, 0.5)
    for t in range(1, n):
        debt[t] = 0.9 * debt[t - 1] + 0.1 * drains[t - 1]
    return pd.DataFrame(
        {
            "time": pd.date_range("2024-01-01", periods=n, freq="h"),
            "debt": debt,
            "action": np.where(drains, "drain", "wait"),
            "reward": rng.normal(drains - 2 * debt, 0.1),
            "noise": 3.0 * drains,
            "smiles": 1.0 - drains,
        }
    )


def series(table, **options):
    table = table if "episode" in table else table.assign(episode=0)
    return d3rl.datasets.from_table(
        table, step="time", observations="debt", ending="timeout", **options
    )


DRAIN, WAIT = (Rule(lambda rows, a=action: a) for action in ("drain", "wait"))


def test_one_series_gives_the_long_run_and_not_the_first_hours(hasty):
    table = tank(2400)
    report = evaluate(DRAIN, series(table), per="1D")
    assert holds(report.estimate, -24) and report.estimate.high - report.estimate.low < 22
    assert (report.verdict, report.per, list(report)) == ("worse", "day", ["fqe", "dice", "sim"])
    assert report.logged_return == pytest.approx(24 * table.reward.mean())
    assert "In the long run, its reward per day" in str(report)
    by_steps = evaluate(DRAIN, series(table), per=12)
    assert by_steps.estimate.value == pytest.approx(report.estimate.value / 2, rel=0.05)

    pieces = evaluate(DRAIN, series(table.assign(episode=table.index // 4)), estimators="dice")
    assert pieces.verdict == "better" and any("pass per=" in note for note in pieces.warnings)


def test_small_steps_that_lead_far_from_the_logs_are_no_evidence(hasty):
    """Each step is covered, but a steady push settles at 100, far beyond the logs."""
    pushes, level = np.random.default_rng(0).choice([-1, 1], 5000), np.zeros(5000)
    for t in range(1, 5000):
        level[t] = 0.99 * level[t - 1] + pushes[t - 1]
    logs = MDPDataset(level[:, None], pushes > 0, level, 0 * level, np.arange(5000) == 4999)
    report = evaluate(always(1), logs, per=1)
    assert (report.verdict, report.uncovered_share) == ("unknown", 0)
    assert "far from any in the logs" in report.estimate.reason


def test_a_long_series_keeps_its_precision(hasty):
    actions = np.random.default_rng(0).integers(2, size=100_000)
    logs = MDPDataset(0.0 * actions, actions, actions, 0 * actions, np.arange(100_000) == 99_999)
    found = evaluate(always(0), logs, per=24, estimators="dice").estimate
    assert (found.value, found.high) == pytest.approx((0, 0), abs=0.3)


def test_a_day_has_only_the_hours_in_which_the_shop_is_open(hasty):
    table = tank(24 * 30)
    table = table[table.time.dt.hour.between(9, 16)]
    report = evaluate(WAIT, series(table, outcomes="smiles"), outcome="smiles", per="1D")
    assert report.logged_return == pytest.approx(table.smiles.sum() / 30)
    assert report.estimate.value == pytest.approx(8, abs=0.1)


def test_a_part_of_the_training_series_is_recognised(hasty):
    table, model = tank(1000), small("dqn")
    model.fit(series(table[:700]), 1, **QUIET)
    parts = (series(part, like=model) for part in (table[300:600], table[450:], table[700:]))
    reasons = [evaluate(model, part, per=12).estimate.reason for part in parts]
    assert ["trained on these" in reason for reason in reasons] == [True, True, False]


def test_series_that_share_their_weather_are_no_independent_samples(hasty):
    rng, weather = np.random.default_rng(0), np.zeros(1000)
    for t in range(1, 1000):
        weather[t] = 0.9 * weather[t - 1] + rng.normal()
    table = pd.concat(tank(1000, i).assign(episode=i, reward=weather) for i in range(4))
    logged = evaluate(WAIT, series(table), per=1).logged_interval
    # The mean of this process has the standard error 1 / (1 - 0.9) / sqrt(1000) = 0.32.
    assert 0.2 < (logged.high - logged.low) / 4 < 0.5


def test_a_cost_should_be_low_and_another_outcome_high(hasty):
    logs = series(tank(600), cost="noise", outcomes="smiles")
    cost = evaluate(DRAIN, logs, outcome="cost", per="2h")
    assert (cost.estimate.value, cost.verdict) == (pytest.approx(6, abs=0.05), "worse")
    assert "its cost per 2 hours" in str(cost)
    smiles = evaluate(WAIT, logs, outcome="smiles", per=1)
    assert (smiles.estimate.value, smiles.verdict) == (pytest.approx(1, abs=0.01), "better")
    assert evaluate(WAIT, logs, outcome="smiles", lower_is_better=True, per=1).verdict == "worse"

    ranking = rank([DRAIN, WAIT], logs, outcome="cost", per=1)
    assert ranking.best is WAIT and ranking.decisive and not ranking.warnings
    assert ranking.candidates[1].shortfall.value == pytest.approx(3, abs=0.05)
    assert (
        OffPolicyEvaluator(logs, outcome="cost", per=1)(DRAIN) == ranking.candidates[1].score < -2.9
    )


def test_the_interval_of_a_cost_allows_for_a_threshold(hasty):
    """Draining takes the debt to 1, which is 0.25 over a limit that the logs seldom pass."""
    table = tank(2400)
    seen = table.debt + np.random.default_rng(1).normal(0, 0.1, len(table))
    logs = series(table.assign(debt=seen, excess=(table.debt - 0.75).clip(0)), cost="excess")
    estimate = evaluate(DRAIN, logs, outcome="cost", per=1).estimate
    assert estimate.value < 0.15 and 0.25 < estimate.high < 1


def test_an_outcome_is_never_observed_and_keeps_its_role_in_a_later_table():
    table = tank(50)
    with pytest.raises(ValueError, match="'debt' is the action or an outcome"):
        series(table, outcomes="debt")
    with pytest.raises(ValueError, match="has a name that d3rl uses"):
        series(
            table.rename(columns={"noise": "action_mask"}),
            action_mask=False,
            outcomes="action_mask",
        )
    later = series(table, like=series(table, outcomes=["noise", "smiles"]))
    assert later.episodes[0].extras["noise"].ravel().tolist() == table.noise.tolist()


@pytest.mark.parametrize(
    "given, words",
    [
        ("1D", "day"),
        ("15min", "15 minutes"),
        (" 2 Weeks", "2 weeks"),
        ("hour", "hour"),
        ("1.5h", "1.5 hours"),
        ("96", "96 steps"),
        (np.int64(1), "step"),
        (timedelta(hours=48), "2 days"),
    ],
)
def test_a_period_is_read_as_people_write_it(given, words):
    assert str(Period.of(given)) == words


@pytest.mark.parametrize("given", ["1M", "1ms", "", "0h", 0, -3, 2.5, True, timedelta(0)])
def test_an_unclear_period_is_refused(given):
    with pytest.raises(ValueError, match="per must be a number of steps, or a length of time"):
        evaluate(guesser(0.5), guessing(10), per=given)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"per": "1D"}, "no times that tell how many steps there are per day"),
        ({"per": 30}, "no longer than per='30 steps'"),
        ({"per": 3, "gamma": 0.9}, "Drop gamma"),
        ({"per": 3, "estimators": "wis"}, "With per=, an estimator"),
        ({"outcome": "cost"}, "no outcome 'cost', only reward. "),
        ({"lower_is_better": "no"}, "lower_is_better must be True or False"),
        ({"target_return": 3}, "for a transformer"),
    ],
)
def test_what_does_not_apply_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(guesser(0.5), guessing(10), **options)


def test_a_short_series_and_a_broken_outcome_are_named(hasty):
    report = evaluate(DRAIN, series(tank(72)), per="1D")
    assert "only 3 periods" in report.estimate.reason and "720 steps" in report.advice
    assert any("terminate" in note for note in evaluate(always(0), guessing(20), per=3).warnings)
    with pytest.raises(ValueError, match=r"pass it as d3rl\.ope\.Rule"):
        evaluate(lambda rows: rows.debt > 0, series(tank(72)), per=3)
    with pytest.raises(ValueError, match="pass per="):
        evaluate(DRAIN, series(tank(72)))
    logs = MDPDataset(np.ones((4, 1)), [0, 1] * 2, *np.ones((2, 4)), extras={"a": np.ones((4, 2))})
    with pytest.raises(ValueError, match="each episode has one row"):
        evaluate(always(0), logs, per=2)
    assert "0 in every row" in evaluate(always(0), guessing(20, scale=0)).estimate.reason
    with pytest.raises(ValueError, match="one number for each step"):
        evaluate(always(0), logs, outcome="a")
