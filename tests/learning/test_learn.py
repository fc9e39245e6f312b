"""``d3rl.learn`` from end to end."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import d3rl
from d3rl.dataset import MDPDataset
from d3rl.learning.candidates import Candidate, candidates_for
from d3rl.learning.problem import Problem, dataset_from
from d3rl.learning.search import Search
from tests.helpers import random_dataset
from tests.learning.tables import COLUMNS, learned, truth, visits
from tests.learning.test_choice import score
from tests.ope.tasks import holds
from tests.ope.test_long_run import tank


def test_it_finds_the_best_rule_and_its_interval_holds_the_truth():
    result = learned(visits(), effort="normal")
    gain, _ = truth(result.policy)
    assert result.verdict == "better" and gain > 0.37 and holds(result.report.estimate, gain)
    names = {entry.name.split(",")[0] for entry in result.leaderboard}
    assert (names, result.failures) == ({"cloning", "FQI", "CQL", "IQL"}, {})
    assert result.report.estimate.value <= result.leaderboard[0].estimate.value
    assert str(result).startswith("The policy looks better")
    assert json.loads(json.dumps(result.to_dict()))["verdict"] == "better"
    assert list(Path("d3rl_logs").iterdir()) == []


def test_on_noise_it_says_first_that_there_is_no_gain():
    result = learned(visits().assign(gain=np.random.default_rng(5).normal(size=800)))
    assert result.verdict == "unknown"
    assert str(result).startswith("These logs do not show a gain. Keep the logged behaviour.")


def test_the_policy_knows_the_logs_that_it_was_trained_on():
    logs = d3rl.datasets.from_table(visits(300), **COLUMNS, cost="price")
    report = d3rl.ope.evaluate(learned(logs, budget=0.3).policy, logs)
    assert "trained on these episodes" in report.estimate.reason


def test_a_budget_is_kept_with_the_cases_that_gain_most():
    result = learned(visits(2000), cost="price", budget=0.3)
    gain, cost = truth(result.policy)
    assert result.verdict == "better" and cost <= 0.3 and gain > 0.25
    assert holds(result.cost.estimate, cost) and "against a budget of 0.3" in " ".join(
        str(result).split()
    )


def test_finer_prices_lie_just_below_the_lowest_that_keeps_the_budget():
    """Above some price nobody is treated, so chance may favour any of the higher ones."""
    problem = Problem(
        d3rl.datasets.from_table(visits(), **COLUMNS, cost="price"), None, 1, "quick", 0
    )
    recipe = candidates_for(problem)[1]
    scores = [
        (replace(recipe, price=price), {"reward": score(gain, 0.1), "cost": score(cost, 0.1)})
        for price, gain, cost in [(4, 5, 2), (16, 1, 0), (64, 1.01, 0)]
    ]
    finer = Search(problem, Path(), None, scores).finer_prices()
    assert [c.price for c in finer] == pytest.approx([11.31, 8, 5.66], abs=0.01)


def test_a_budget_that_nothing_keeps_gives_no_verdict():
    table = visits()
    result = learned(table.assign(price=table.price + 1), cost="price", budget=0.5)
    assert result.verdict == "unknown" and truth(result.policy)[1] < 0.1
    assert str(result).startswith("These logs do not show that any candidate keeps the budget.")


def test_logs_that_exceed_the_budget_are_not_recommended():
    table = visits()
    result = learned(table.assign(gain=table.gain + 3 * table.price), cost="price", budget=0.2)
    assert str(result).startswith("The logged behaviour exceeds the budget. This policy keeps it")


def test_a_series_is_cut_at_its_gaps_without_being_told_how_it_ends():
    table = tank(400).assign(site=1).drop(range(5, 400, 7))
    logs = dataset_from(table, {"episode": "site", "step": "time", "observations": "debt"}, True)
    assert len(logs.episodes) == 58


def test_logs_without_observations_get_a_page():
    learned(visits(100), observations=False).to_html("page.html")
    assert "depends on no column" in Path("page.html").read_text()


def test_a_series_is_judged_by_its_long_run():
    columns = {"episode": "site", "step": "time", "observations": "debt"}
    result = learned(tank(2400).assign(site=1), **columns, per="1D")
    assert result.policy.predict_table({"debt": 0.5}) == ["wait"] and result.report.per == "day"
    result.to_html("page.html")
    assert "reward per day" in Path("page.html").read_text()
    assert max(example.n_skipped for example in result.explanation.examples) > 500


def test_a_reward_at_a_time_limit_counts_and_actions_may_be_continuous():
    actions, t = np.random.default_rng(0).normal(size=(2400, 1)), np.arange(2400) % 12
    rewards = (t == 11) * -((actions[:, 0] - 1) ** 2)
    logs = MDPDataset(1.0 * t[:, None], actions, rewards, 0 * t, t == 11)
    result = learned(logs, effort="thorough")
    assert result.policy.predict(np.array([[11.0]])) == pytest.approx(1, abs=0.3)
    assert "MOPO, with a learned model" in [entry.name for entry in result.leaderboard]
    assert (result.verdict, result.failures) == ("better", {})


def test_the_policy_obeys_masks():
    table = visits().assign(allowed="aspirin|rest")
    table.loc[(table.drug == "rest") & (table.index % 2 == 0), "allowed"] = "rest"
    policy = learned(table, action_mask="allowed").policy
    rows = {"temp": [40, 40], "ward": ["north"] * 2, "allowed": ["aspirin|rest", "rest"]}
    assert policy.predict_table(rows).tolist() == ["aspirin", "rest"]


def training(monkeypatch, interfere):
    """Calls ``interfere(name, number of episodes)`` before each training."""
    trained = Candidate.trained

    def watched(self, problem, dataset):
        interfere(self.name, len(dataset.episodes))
        return trained(self, problem, dataset)

    monkeypatch.setattr(Candidate, "trained", watched)


def test_a_candidate_that_fails_stops_no_other(monkeypatch):
    def fail(name, count):
        if name == "cloning" or (name == "FQI, bold" and count == 300):
            raise RuntimeError("out of luck")

    training(monkeypatch, fail)
    result = learned(visits(300))
    assert result.report.policy == "FQI, cautious"
    assert "cloning failed. RuntimeError: out of luck" in str(result)


def test_an_interrupted_call_goes_on_and_gives_the_same_result(monkeypatch):
    whole, calls = learned(visits(300), seed=3), []

    def interrupt(name, _):
        calls.append(name)
        if len(calls) == 5:
            raise KeyboardInterrupt

    training(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        learned(visits(300), seed=3)
    assert learned(visits(300), seed=3).to_dict() == whole.to_dict()
    assert len(calls) == 3 * 2 + 1 + 1  # on each half, on all the logs, and the interrupted one


@pytest.mark.parametrize(
    "logs, options, message",
    [
        (visits(9), {}, "at least 10 episodes"),
        (visits(50), {"budget": 1}, "no outcome 'cost'"),
        (visits(50).assign(price=0), {"cost": "price", "budget": 1}, "0 in every row"),
        (visits(50), {"effort": "high"}, "effort must be"),
        (visits(50), {"cost": "price", "budget": float("nan")}, "budget must be"),
        (visits(50), {"reward": False}, "no rewards"),
        (visits(50), {"per": 10}, "each episode has one row"),
        (visits(50), {"jobs": 2, "ray": "auto"}, "Leave jobs out"),
        (random_dataset(n=200), {"action": "a"}, "leave out action"),
        (random_dataset(kind="image", n=200), {}, "takes vectors"),
    ],
)
def test_a_mistake_is_refused_before_any_work(logs, options, message):
    with pytest.raises(ValueError, match=message):
        learned(logs, **options)
    assert not Path("d3rl_logs").exists()
