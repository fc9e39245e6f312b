"""Policies that act on the episode so far."""

import numpy as np
import pandas as pd
import pytest

import d3rl
from d3rl.ope import Rule, evaluate
from d3rl.ope.choices import choose
from d3rl.ope.logs import Logs
from d3rl.ope.options import Options
from tests.helpers import QUIET, small
from tests.ope.tasks import holds


def switching(n, steps=4):
    """A step pays 1 if its action differs from the one before. No row shows that one."""
    rng = np.random.default_rng(0)
    actions = rng.choice(["left", "right"], (n, steps))
    rewards = np.c_[np.zeros(n), actions[:, 1:] != actions[:, :-1]]
    episode, step = np.divmod(np.arange(n * steps), steps)
    columns = {
        "action": actions.ravel(),
        "reward": rewards.ravel(),
        "x": rng.normal(size=n * steps),
    }
    return pd.DataFrame(columns).assign(episode=episode, step=step)


def loaded(table):
    return d3rl.datasets.from_table(table, observations="x", ending="terminal")


def test_a_rule_that_remembers_its_last_action_is_valued(hasty):
    def alternate(rows, memory):
        return np.where(memory.last_action == "left", "right", "left")

    report = evaluate(Rule(alternate), loaded(switching(1000).assign(propensity=0.5)))
    assert report.uses_history and report.verdict == "better"
    assert holds(report["dice"], 3) and report["wis"].value == pytest.approx(3)


def test_a_rules_memory_stays_with_its_episode_and_holds_only_the_past(hasty):
    seen = []

    def add_up(rows, memory):
        memory["total"] = memory.get("total", 0) + rows.x
        seen.append(memory.fillna("none").to_numpy().tolist())
        return ["left"] * len(rows)

    table = pd.DataFrame({"episode": [1, 2, 2, 2, 3, 3], "x": [1.0, 10, 20, 30, 100, 200]})
    table = table.assign(action=["left", "right", "left"] * 2, reward=np.arange(6.0))
    evaluate(Rule(add_up), loaded(table), estimators="wis")
    assert seen == [
        [["none", "none", 1], ["none", "none", 10], ["none", "none", 100]],
        [["right", 1, 30], ["right", 4, 300]],
        [["left", 2, 60]],
    ]


@pytest.mark.parametrize("name", ["discrete_decision_transformer", "decision_transformer"])
def test_a_transformer_is_asked_as_predict_table_asks_it(hasty, name):
    table = switching(24)
    if not (is_discrete := name.startswith("discrete")):
        table["action"] = table.x.shift(1).fillna(0.5)
    model, later = small(name), table[table.episode >= 12]
    model.fit(loaded(table[table.episode < 12]), 3, seed=0, **QUIET)
    for aim in ({}, {"target_return": -40.0}):
        choices = choose(model, Logs(loaded(later), model), Options(**aim), None)
        chosen, expected = model.data_schema.table.decode, model.predict_table(later, **aim)
        if is_discrete:
            assert chosen(choices.actions[:, 0]).tolist() == expected.tolist()
        else:
            assert chosen(choices.actions[:, 0]) == pytest.approx(expected, abs=1e-5)
    report = evaluate(model, loaded(table))
    assert report.uses_history and report.n_episodes == 12
    with pytest.raises(ValueError, match="no distribution to sample"):
        evaluate(model, loaded(table), sample=True)
