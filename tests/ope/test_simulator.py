"""The learned simulator, for tasks in which a row and its action fix the next row."""

import numpy as np
import pytest

from d3rl.dataset import MDPDataset
from d3rl.ope import behaviour, evaluate, rank
from d3rl.ope.logs import Logs
from d3rl.ope.model import forecaster
from d3rl.ope.model.state import State
from tests.ope.tasks import guesser, guessing, holds

STEPS = 80


def rolled(policy, place):
    """A ball lies in one of two hollows, and earns its place. Only steady pushes get it across."""
    rows = []
    for _ in range(STEPS):
        pushes = policy(place[:, None])
        rows.append((place, pushes))
        place = place + 0.3 * (place - place**3) + 0.2 * pushes
    return np.transpose(rows, (1, 2, 0))


def pushing(strength):
    return lambda x: np.full(len(x), strength)


def test_a_small_change_of_a_policy_can_lead_over_a_cliff(monkeypatch):
    monkeypatch.setattr(behaviour, "_MOST_CHECKS", 1)
    monkeypatch.setattr(forecaster, "_MOST_STEPS", 0)
    rng = np.random.default_rng(0)
    starts = rng.uniform(-1.2, 1.2, 100)
    places, pushes = rolled(lambda x: rng.normal(0, 1, len(x)), starts).reshape(2, -1)
    ends = np.arange(len(places)) % STEPS == STEPS - 1
    logs = MDPDataset(places[:, None], pushes[:, None], places, 0 * ends, ends)
    policies = {"too weak": pushing(0.4), "enough": pushing(0.8)}

    for candidate in rank(policies, logs, estimator="sim", show_progress=False):
        truth = rolled(policies[candidate.name], starts)[0].sum(1).mean()
        assert candidate.estimate.value == pytest.approx(truth, abs=6)
        assert holds(candidate.estimate, truth) and candidate.estimate.reliable


def test_a_fine_ripple_in_the_motion_is_not_taken_for_noise():
    rng, x, rows = np.random.default_rng(0), np.zeros((50, 2)), []
    for _ in range(40):
        rows.append(np.c_[x, pushes := rng.normal(size=50)])
        x = 0.8 * x + np.c_[pushes, x[:, 0] + 0.02 * np.sin(50 * pushes)]
    rows, ends = np.stack(rows, 1).reshape(-1, 3), np.arange(2000) % 40 == 39
    logs = MDPDataset(rows[:, :2], rows[:, 2:], rows[:, 0], 0 * ends, ends)
    assert State(Logs(logs), is_endless=False).is_mechanical


def test_a_clock_is_no_machine():
    rng, hours = np.random.default_rng(0), np.arange(2400) % 24
    x = np.c_[np.sin(hours * np.pi / 12), np.cos(hours * np.pi / 12)]
    logs = MDPDataset(x, rng.integers(2, size=2400), rng.normal(size=2400), 0 * hours, hours == 23)
    assert not State(Logs(logs), is_endless=False).is_mechanical


def test_a_task_with_chance_has_no_simulator(hasty):
    logs = guessing(100)
    assert "sim" not in evaluate(guesser(1.0), logs)
    alone = evaluate(guesser(1.0), logs, estimators="sim")
    assert alone.verdict == "unknown" and "fix the next row" in alone.estimate.reason


def test_a_policy_that_makes_a_swing_grow_is_not_called_better(hasty):
    """The swing's mean stays at 0, so only the simulator sees it leave the logs."""
    rng, swing, rows = np.random.default_rng(0), np.zeros(100), []
    for _ in range(40):
        rows.append((swing, pushes := rng.normal(size=100)))
        swing = -0.9 * swing + 0.2 * pushes
    swings, pushes = np.transpose(rows, (1, 2, 0)).reshape(2, -1)
    rewards, ends = pushes**2 - 10 * swings**2, np.arange(4000) % 40 == 39
    logs = MDPDataset(swings[:, None] + 0.01, pushes[:, None], rewards, 0 * ends, ends)
    report = evaluate(lambda x: -1.5 * x[:, 0] + 0.5, logs)
    assert report.verdict != "better" and "far from any in the logs" in report["sim"].reason
