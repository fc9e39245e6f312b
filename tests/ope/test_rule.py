import numpy as np
import pandas as pd
import pytest

import d3rl
from d3rl.datasets import from_table
from d3rl.ope import Rule, evaluate, rank

N = 1200  # more rows than a rule gets in one call
OBSERVED = ["temp", "ward", "bed", "zip", "awake", "seen"]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    temp = rng.choice([36.6, 38.1, 39.3, np.nan], N)
    return pd.DataFrame(
        {
            "episode": rng.permutation(N),
            "temp": temp,
            "ward": rng.choice(["north", "south", None], N),
            "bed": rng.integers(1, 4, N),
            "zip": rng.choice(["01234", "98765"], N),
            "awake": rng.random(N) < 0.5,
            "seen": pd.date_range("2024-03-01 00:00:00.25", periods=N, freq="37min"),
            "action": rng.choice(["aspirin", "rest"], N),
            "propensity": 0.5,
            "reward": rng.normal(size=N).astype(np.float32),
        }
    )


def load(table, **options):
    shared = {"observations": OBSERVED, "categorical": ["bed", "zip"], "ending": "terminal"}
    return from_table(table, **shared | options)


def value(function, logs, **options):
    return evaluate(Rule(function), logs, estimators=["is"], **options)["is"].value


def by_hand(table, actions):
    return pytest.approx((2 * table.reward * (table.action == actions)).mean(), abs=1e-6)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    "condition",
    [
        lambda rows: rows.temp >= 38.1,  # which float32 would round down
        lambda rows: rows.temp.isna(),
        lambda rows: rows.ward.isna() | (rows.ward == "north"),
        lambda rows: rows.bed == 2,
        lambda rows: rows.zip == "01234",
        lambda rows: ~rows.awake,
        lambda rows: (rows.seen.dt.hour < 9) & (rows.seen.dt.microsecond == 250_000),
    ],
)
def test_a_rule_decides_as_it_does_on_the_users_own_frame(table, condition, saved):
    def function(rows):
        return np.where(condition(rows), "aspirin", "rest")

    table.to_csv("logs.csv", index=False)
    assert value(function, load("logs.csv" if saved else table)) == by_hand(table, function(table))


def test_vectors_unix_times_and_empty_flags_come_back_as_they_were():
    table = pd.DataFrame({"pose": [[0.1, 2.0], [3.0, 4.0]], "awake": [True, None]})
    table = table.assign(timestamp=[1_700_000_000_123, 1_700_000_060_456], action="a", reward=1)
    seen = []
    logs = from_table(table, episode=False, observations=["pose", "awake", "timestamp"])
    value(lambda rows: seen.append(rows) or ["a", "a"], logs)
    assert np.stack(seen[0].pose).tolist() == table.pose.tolist()
    assert seen[0].awake.isna().tolist() == [False, True]
    assert seen[0].timestamp.tolist() == table.timestamp.tolist()


def test_it_sees_no_outcome_and_cannot_change_the_logs(table):
    def careless(rows):
        assert list(rows) == OBSERVED
        actions = np.where(rows.temp > 38, "aspirin", "rest")
        rows.loc[:, "temp"] = 0.0
        return actions

    logs, expected = load(table), by_hand(table, np.where(table.temp > 38, "aspirin", "rest"))
    assert [value(careless, logs), value(careless, logs)] == [expected, expected]


def test_a_sorted_answer_is_matched_to_its_rows(table):
    def by_ward(rows):
        return rows.sort_values("temp").ward.map({"north": "rest"}).fillna("aspirin")

    assert value(by_ward, load(table)) == by_hand(table, by_ward(table).sort_index())


def test_probabilities_go_by_their_labels(table):
    def mostly_rest(rows):
        return pd.DataFrame({"rest": 0.9, "aspirin": 0.1}, rows.index)

    expected = (2 * table.reward * np.where(table.action == "rest", 0.9, 0.1)).mean()
    assert value(mostly_rest, load(table)) == pytest.approx(expected, abs=1e-6)


def test_the_masks_come_by_label(table):
    table["aspirin"], table["rest"] = table.awake | (table.action == "aspirin"), True
    logs = load(table, action_mask=["rest", "aspirin"])
    found = value(lambda rows, action_mask: np.where(action_mask.aspirin, "aspirin", "rest"), logs)
    assert found == by_hand(table, np.where(table.aspirin, "aspirin", "rest"))


def test_amounts_go_by_their_column_names(table):
    table[["dose", "rate"]] = np.random.default_rng(1).normal(size=(N, 2))
    logs = load(table, action=["dose", "rate"])
    named = value(lambda rows: pd.DataFrame({"rate": 0.5, "dose": rows.bed / -3}), logs)
    assert named == value(lambda rows: np.column_stack([rows.bed / -3, [0.5] * len(rows)]), logs)
    with pytest.raises(ValueError, match=r"must give the columns \['dose', 'rate'\]"):
        value(lambda rows: rows[["bed", "temp"]], logs)


def test_it_is_ranked_beside_a_model_on_the_episodes_that_the_model_has_not_seen(table):
    def fever(rows):
        return np.where(rows.temp > 38, "aspirin", "rest")

    train, valid = (logs := load(table)).split(0.5)
    model = d3rl.algos.DiscreteBCConfig().create()
    model.fit(train, n_steps=1, show_progress=False)
    found = {one.name: one.estimate for one in rank([Rule(fever), model], logs, estimator="is")}
    held_out = table[table.episode.isin([int(episode.id) for episode in valid.episodes])]
    assert found["fever"].value == by_hand(held_out, fever(held_out))


def test_it_comes_before_a_model_of_an_earlier_table(table):
    def fever(rows):
        return np.where(rows.temp > 38, "aspirin", "rest")

    earlier, later = table[:200].assign(ward="east", temp=37.0), table[200:]
    model = d3rl.algos.DiscreteBCConfig().create()
    model.fit(load(earlier), n_steps=1, show_progress=False)
    with pytest.warns(d3rl.datasets.UnusualValuesWarning):
        ranking = rank({"rule": Rule(fever), "model": model}, load(later), estimator="is")
    assert {c.name: c.estimate.value for c in ranking}["rule"] == by_hand(later, fever(later))


def test_mistakes_are_named(table):
    with pytest.raises(ValueError, match="'asprin'.* is not an action.*'aspirin', 'rest'"):
        value(lambda rows: ["asprin"] * len(rows), load(table))
    with pytest.raises(ValueError, match="takes a function"):
        Rule("rest")
    arrays = d3rl.dataset.MDPDataset(np.zeros((4, 1)), np.arange(4) % 2, np.ones(4), np.ones(4))
    with pytest.raises(ValueError, match="reads the rows of a table.*from_table"):
        value(lambda rows: [0] * len(rows), arrays)
