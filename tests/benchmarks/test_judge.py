"""The judge of off-policy evaluation is itself checked, against values that are known otherwise."""

import importlib

import gymnasium
import numpy as np
import pandas as pd
import pytest

import d3rl
from tests.conftest import ROOT

SIMULATED = ["offers", "level", "noise", "clinic", "stock", "cooling", "cartpole", "pendulum"]
SIMULATED += ["tutoring", "machines", "loans", "seats", "servers"]


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "off_policy")
    for name in ("scores", "truth"):
        importlib.import_module(f"suite.{name}")
    return importlib.import_module("suite")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("name, env_id", [("cartpole", "CartPole-v1"), ("pendulum", "Pendulum-v1")])
def test_the_control_tasks_move_as_gymnasiums_do(suite, rng, name, env_id):
    task, env = suite.TASKS[name](), gymnasium.make(env_id).unwrapped
    state = task.start(1, rng)
    env.reset(seed=0)
    env.state = state.to_numpy(copy=True)[0]
    for _ in range(100):
        rows = task.observe(state, rng)
        actions = task.draw(task.behaviour(rng)(rows), rng)
        outcome = task.step(state, actions, rng)
        seen, reward, terminal, *_ = env.step(actions[0] if name == "cartpole" else actions)
        assert task.observe(state, rng).to_numpy()[0] == pytest.approx(seen, abs=1e-4)
        assert (outcome.reward[0], np.all(outcome.terminal)) == (pytest.approx(reward), terminal)
        if terminal:
            break
    assert terminal == (name == "cartpole")


def test_a_true_value_is_the_one_by_formula(suite, rng):
    task = suite.TASKS["level"]()
    found = suite.truth.measure(task, task.always("wait"), rng, 40_000)["reward"]
    # The level after t steps is Gaussian with variance 1 + 0.04 t.
    exact = -np.sqrt(2 / np.pi * (1 + 0.04 * np.arange(1, 6))).sum()
    assert found.value == pytest.approx(exact, abs=3 * found.error)
    assert (found.error, found.covered) == (pytest.approx(found.deviation / 200), 1)


@pytest.mark.parametrize("name", SIMULATED)
def test_the_logs_load_whole_and_every_rule_acts_on_them(suite, rng, name):
    task = (suite.TASKS | suite.UNTUNED)[name]()
    task.warm_up, task.horizon = 0, min(task.horizon, 40)
    table, options = task.logs(20, rng)
    logs = d3rl.datasets.from_table(table, **options)
    assert sum(e.compute_return() for e in logs.episodes) == pytest.approx(table.reward.sum(), 1e-4)
    assert ("propensity" in table) == task.logs_propensities
    for rule in task.rules().values():
        actions = task.draw(rule(table[options["observations"]]), rng)
        propensities = task.record(table, actions)["propensity"]
        assert np.isfinite(actions).all() and propensities.shape == (len(table),)


def test_the_logged_propensities_are_those_of_the_logged_actions(suite, rng):
    table, _ = suite.TASKS["offers"]().logs(40_000, rng)
    assert (1 / table.propensity).groupby(table.action).sum().tolist() == pytest.approx(
        [40_000] * 4, rel=0.05
    )


def test_the_measures_by_hand(suite):
    columns = ["place", "low", "high", "reliable", "verdict", "truth", "covered"]
    rows = [
        (0, 1.5, 2.5, True, "better", 2.0, 1.0),  # right
        (1, 0.5, 1.0, True, "better", -1.0, 1.0),  # wrong, and it misses
        (2, -9.0, 9.0, False, "unknown", 1.0, 0.5),  # not covered, so no verdict is due
        (3, -1.0, -0.1, True, "worse", -0.01, 1.0),  # a tie
    ]
    records = pd.DataFrame(rows, columns=columns).assign(task="a", episodes=2000, seed=0, seconds=2)
    records = records.assign(
        gain=records.truth, gain_error=0.01, logged_deviation=1.0, untuned=False
    )
    # The places differ from the true ones by 0, 2, 1 and 1, so Spearman's is 1 - 6 * 6 / 60.
    last = suite.scores.table(records).splitlines()[-1]
    assert last == "| all | 3 of 4 | 1 of 3 | 2 of 4 | 1 of 2 | 0.40 | 2.0 |"
