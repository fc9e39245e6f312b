"""Tables that are not whole episodes: single decisions, rows of only a state, and series."""

import numpy as np
import pandas as pd
import pytest

import d3rl
from d3rl.datasets import from_table
from tests.helpers import QUIET, all_transitions, small


def steps(table, **options):
    """Each transition's state, action, reward, next state and terminal flag."""
    dataset = from_table(table, **{"observations": "x", "action_labels": [0, 1]} | options)
    return [
        (t.observation[0], t.action[0], t.reward[0], t.next_observation[0], t.terminal)
        for t in all_transitions(dataset)
    ]


def test_each_row_may_be_a_decision_by_itself():
    table = {"x": [5, 6], "action": [1, 0], "reward": [2, 3], "timestamp": ["2024-01-01"] * 2}
    with pytest.raises(ValueError, match="episode=False"):
        steps(table)
    for options in ({}, {"step": "timestamp"}):
        assert steps(table, episode=False, **options) == [(5, 1, 2, 0, 1), (6, 0, 3, 0, 1)]


def test_decisions_without_a_context_find_the_best_arm():
    table = {"action": ["a", "b", "c"] * 20, "reward": [0, 1, 0] * 20}
    model = small("dqn", learning_rate=0.03)
    model.fit(from_table(table, episode=False), 100, seed=0, **QUIET)
    assert model.predict_table({"user": [7, 8]}).tolist() == ["b", "b"]
    assert from_table(table | {"id": range(60)}, episode=False, observations=False).size() == 60


N = None
LAYOUTS = {
    "the first row is the reset": {"action": [N, 0, 1, N, 1], "reward": [N, 1, 2, 0, 3]},
    "the last row is the final state": {"action": [0, 1, N, 1, N], "reward": [1, 2, N, 3, N]},
    "a reward comes with the next state": {"action": [0, 1, N, 1, N], "reward": [N, 1, 2, N, 3]},
    "the last row adds an outcome": {"action": [0, 1, N, 1, N], "reward": [1, 0.5, 1.5, N, 3]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("division", [{"episode": [1, 1, 1, 2, 2]}, {"done": [0, 0, 1, 0, 1]}])
def test_each_action_is_paired_with_the_state_before_it(layout, division):
    table = {"x": [10, 11, 12, 20, 21]} | LAYOUTS[layout] | division
    options = {"ending": "timeout"} if "episode" in division else {"timeout": "done"}
    expected = [(10, 0, 1, 11, 0), (11, 1, 2, 12, 0), (20, 1, 3, 21, 0)]
    assert steps(table, **options) == expected


def test_propensities_go_with_the_action_and_masks_with_the_state():
    table = {"x": [1, 2, 3, 4, 5], "action": [N, "a", "b", N, "b"], "done": [N, 0, 1, N, 1]}
    table |= {"propensity": [N, 0.1, 0.2, N, 0.3], "action_mask": ["a", "b", N, "a|b", N]}
    first, second = (e.extras for e in from_table(table, observations="x").episodes)
    assert (first["propensity"].tolist(), second["propensity"].tolist()) == ([0.1, 0.2], [0.3])
    assert first["action_mask"].tolist() == [[True, False], [False, True]]


def test_a_flag_may_stand_on_the_last_action_before_a_final_state():
    table = {"episode": [1] * 3, "x": [1, 2, 3], "action": [0, 1, N], "done": [0, 1, N]}
    assert steps(table) == [(1, 0, 0, 2, 0), (2, 1, 0, 0, 1)]


def test_any_other_row_without_an_action_is_refused():
    table = {"episode": [1, 1, 2, 2], "x": range(4), "action": [N, 0, 1, 0]}
    with pytest.raises(ValueError, match="'action' is empty in row 0.*only a state"):
        steps(table)


def test_an_outcome_may_be_written_only_at_the_end():
    table = {"episode": [1, 1, 1, 2, 2], "x": range(5), "action": [0, 1, 0, 1, 0]}
    assert [s[2] for s in steps(table | {"reward": [N, N, 5, N, 7]})] == [0, 0, 5, 0, 7]
    with pytest.raises(ValueError, match="'reward' is empty in row 1"):
        steps(table | {"reward": [1, N, 5, 1, 7]})


def series(times, **options):
    table = {"timestamp": times, "x": range(len(times)), "action": [0] * len(times), "site": "A"}
    options = {"episode": "site", "step": "timestamp", "ending": "timeout"} | options
    return from_table(pd.DataFrame(table), observations="x", **options)


def sizes(dataset):
    return [(episode.size(), episode.terminated) for episode in dataset.episodes]


QUARTERS = pd.date_range("2024-03-13", periods=30, freq="15min").delete([10, 11, 12, 20])


@pytest.mark.parametrize(
    "times", [QUARTERS, QUARTERS.strftime("%m/%d/%Y %I:%M %p"), QUARTERS.as_unit("s").astype(int)]
)
@pytest.mark.parametrize("options", [{}, {"step": None}, {"episode": None}])
def test_a_series_is_cut_off_at_its_gaps(times, options):
    assert sizes(series(times, **options)) == [(10, False), (7, False), (9, False)]


def test_only_a_fixed_interval_has_gaps():
    assert sizes(series(QUARTERS, gaps="join")) == [(26, False)]
    assert sizes(series(QUARTERS, ending="terminal")) == [(10, False), (7, False), (9, True)]
    assert {episode.id for episode in series(QUARTERS).episodes} == {"A"}
    visits = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 1, 5, 7, 30, 33], "D")
    months = pd.date_range("2024-01-01", periods=14, freq="MS")
    for times in (visits, months, pd.bdate_range("2024-01-01", periods=30)):
        assert sizes(series(times)) == [(len(times), False)]


def test_dates_with_two_readings_are_asked_about_only_if_the_order_depends_on_them():
    assert series(["1/3/2024", "1/2/2024"]).episodes[0].observations.tolist() == [[1], [0]]
    with pytest.raises(ValueError, match="dates='mdy'"):
        series(["1/2/2024", "2/1/2024"])


@pytest.mark.parametrize("when", [0.3, "2024-01-08", pd.Timestamp("2024-01-07 12:00")])
def test_a_series_is_held_out_by_time(when):
    earlier, later = series(pd.date_range("2024-01-01", periods=10)).split_by_time(when)
    assert [t.next_observation[0] for t in all_transitions(earlier)] == [1, 2, 3, 4, 5, 6, 7]
    assert later.episodes[0].observations.ravel().tolist() == [7, 8, 9]


def test_an_episode_that_terminates_is_held_out_whole_by_its_end():
    days = np.datetime64("2024-01-01") + np.array([0, 1, 2, 8, 9, 11])
    table = {"episode": [1, 1, 2, 2, 3, 3], "step": days, "state": range(6), "action": [0] * 6}
    dataset = from_table(table)
    halves = dataset.split_by_time("2024-01-05")
    assert [[e.id for e in half.episodes] for half in halves] == [["1"], ["2", "3"]]
    with pytest.raises(ValueError, match="Nothing would be on one side"):
        dataset.split_by_time("2025-01-01")
    with pytest.raises(ValueError, match="has no times"):
        from_table(table | {"step": [0, 1] * 3}).split_by_time(0.5)


def test_empty_next_cells_decide_the_ending_only_if_nothing_speaks_against_it():
    table = {"episode": [1, 1, 2, 2], "x": [1, 2, 3, 4], "action": [0, 1] * 2, "reward": [1] * 4}
    dataset = from_table(table | {"next_x": [2, N, 4, N]}, observations="x", ending="timeout")
    assert sizes(dataset) == [(2, False)] * 2
    with pytest.raises(ValueError, match="ending='terminal'"):
        from_table(table | {"next_x": [N, 9, 4, N]}, observations="x")


def test_a_final_state_may_be_marked_as_r_writes_it():
    table = {"episode": [1] * 3, "x": [1, 2, 3], "action": ["0", "1", "NA"]}
    found = steps(table | {"reward": ["4", "5", "NA"]}, ending="timeout")
    assert found == [(1, 0, 4, 2, 0), (2, 1, 5, 3, 0)]


def test_times_without_dates_that_may_pass_midnight_are_asked_about():
    for step in ("timestamp", None):
        with pytest.raises(ValueError, match="may go past midnight"):
            series(["22:00", "23:00", "00:00", "01:00"], step=step)


@pytest.mark.parametrize("interval", ["h", "15min"])
def test_the_hour_that_repeats_in_autumn_keeps_its_rows_in_order(interval):
    times = pd.date_range("2024-10-26 22:00", periods=40, freq=interval, tz="Europe/Berlin")
    (episode,) = series(times.tz_localize(None)).episodes
    assert episode.observations.ravel().tolist() == list(range(40))


def test_weekends_go_by_the_local_clock():
    assert series(pd.bdate_range("2024-01-01", periods=40, tz="Europe/Berlin")).size() == 1


def test_a_series_that_continues_the_training_steps_is_recognised():
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=10)
    table = {"episode": np.repeat(range(4), 10), "step": np.tile(days, 4), "state": rng.random(40)}
    logs = from_table(table | {"action": [0, 1] * 20, "reward": rng.random(40)}, ending="timeout")
    earlier, later = logs.split_by_time(0.3)
    model = small("dqn")
    model.fit(earlier, 1, **QUIET)
    reports = (str(d3rl.ope.evaluate(model, data, estimators=["wis"])) for data in (logs, later))
    assert ["trained on these episodes" in " ".join(r.split()) for r in reports] == [True, False]
