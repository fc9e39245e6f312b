"""Empty cells, many codes and dates as features, and who fits their encoding."""

import math
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from d3rl.dataset.table_schema import schema_of
from d3rl.dataset.tabular import encoded
from d3rl.datasets import UnusualValuesWarning, from_table, load, save
from tests.datasets import clinic
from tests.helpers import QUIET, assert_same_state, small


def single_steps(cells, **options):
    """A dataset in which each of the cells is an episode."""
    table = {"x": cells, "action": np.arange(len(cells)) % 2}
    return from_table(table, observations="x", episode=False, **options)


def matrix(dataset):
    return np.concatenate([episode.observations for episode in dataset.episodes])


def names(dataset):
    return schema_of(dataset.dataset_info.metadata).names()["feature_names"]


def raised(dataset):
    """The names of the flags that each row sets."""
    return [set(np.array(names(dataset))[row == 1]) for row in matrix(dataset)]


@pytest.mark.parametrize("empty", [None, "", " ", "NA", "n/a", "NaN", "#N/A", "-", "None"])
def test_an_empty_number_gets_the_median_and_a_flag(empty):
    dataset = single_steps(["1", empty, "2.5", "10"])
    assert names(dataset) == ["x", "x is empty"]
    assert matrix(dataset).tolist() == [[1, 0], [2.5, 1], [2.5, 0], [10, 0]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["b", None, "a"], [[0, 0, 1], [1, 0, 0], [0, 1, 0]]),
        (["yes", "", "YES", "no"], [[1, 0], [1, 1], [1, 0], [0, 0]]),
        ([True, None, True], [[1, 0], [1, 1], [1, 0]]),
        ([[1, 2], None, [3, None]], [[1, 2, 0], [2, 2, 1], [3, 2, 1]]),
        ([None, None], [[0, 1], [0, 1]]),
    ],
)
def test_other_kinds_of_cell_may_be_empty_too(cells, expected):
    assert matrix(single_steps(cells)).tolist() == expected


def test_an_empty_cell_is_not_filled_from_a_later_row():
    table = {"episode": [0, 0, 1, 1, 1], "x": [None, 50, 1, 2, 3], "action": [0, 1, 0, 1, 0]}
    assert matrix(from_table(table, observations="x"))[0].tolist() == [2.5, 1]


def test_a_code_for_a_missing_number_is_empty_if_it_stands_apart():
    with pytest.warns(UserWarning, match="-999 is taken for an empty cell"):
        assert matrix(single_steps([1, -999, 3])).tolist() == [[1, 0], [2, 1], [3, 0]]
    with pytest.warns(UserWarning, match="is taken for an empty cell"):
        assert matrix(single_steps([-4, 9999, -999, 8]))[:, 0].tolist() == [-4, 2, 2, 8]
    assert matrix(single_steps([-900, 50, -999])).ravel().tolist() == [-900, 50, -999]
    assert matrix(single_steps([1, -999], unusual="keep")).tolist() == [[1], [-999]]


def test_rare_and_new_codes_share_the_flags_of_their_prefixes():
    rare = [f"DX-{family}{number}" for family in "JK" for number in range(10, 50)]
    first = single_steps(["DX-J10"] * 10 + rare)
    assert raised(first)[0] == {"x=DX-J10", "x=DX-J*", "x=DX-J1*"}
    assert raised(first)[-1] == {"x=DX-K*", "x=DX-K4*"}
    later = single_steps(["DX-K4Z", "DX-J99", "other"], like=first)
    assert raised(later) == [{"x=DX-K*", "x=DX-K4*"}, {"x=DX-J*"}, set()]


def test_a_code_that_one_long_episode_repeats_is_still_rare():
    codes = np.repeat([f"{letter}{n}" for letter in "AB" for n in range(40)], 30)
    table = {"episode": np.arange(len(codes)) // 30, "x": codes, "action": [0, 1] * 1200}
    assert all(name.endswith("*") for name in names(from_table(table, observations="x")))


def test_a_few_codes_that_look_like_numbers_do_not_make_a_column_numeric():
    assert names(single_steps(["V27", "E849", "428", "V10", "V11"]))[0] == "x=428"


def test_memory_is_in_proportion_to_the_table_in_training_too():
    cells = np.random.default_rng(0).integers(200, size=100_000)
    table = {"x": [f"code{n}" for n in cells], "action": cells % 2, "done": [0] * 99_999 + [1]}
    small("discrete_bc").fit(single_steps(["a", "b"]), 1, **QUIET)  # its imports are not counted
    tracemalloc.start()
    dataset = from_table(table, observations="x")
    small("discrete_bc").fit(dataset, 2, **QUIET)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 200 * 8 / 4


def test_observations_that_are_encoded_on_demand_are_the_same(monkeypatch):
    table = clinic.stays(150)
    whole = from_table(table, **clinic.COLUMNS)
    monkeypatch.setattr(encoded, "_SMALL_BYTES", 0)
    monkeypatch.setattr(encoded, "_MOST_GROWTH", 0)
    deferred = from_table(table, **clinic.COLUMNS)
    assert not deferred.episodes[0].observations.flags.writeable
    save(deferred, "logs.h5")
    table.to_parquet("logs.parquet")
    mapped = load("logs.parquet", mmap=True, cache_dir="cache", **clinic.COLUMNS)
    for same in (deferred, pickle.loads(pickle.dumps(deferred)), load("logs.h5"), mapped):
        np.testing.assert_array_equal(matrix(same), matrix(whole))
    for name in ("discrete_cql", "discrete_decision_transformer"):
        models = small(name), small(name)
        for model, dataset in zip(models, (whole, deferred), strict=True):
            model.fit(dataset, 3, seed=0, **QUIET)
        assert_same_state(*models, tolerance=1e-6)
    deferred.append_episode(whole.episodes[3])
    np.testing.assert_array_equal(
        deferred.episodes[-1].observations, whole.episodes[3].observations
    )


# Saturday, 13 January 2024, at six in the evening, and the next Monday at midnight.
SPELLINGS = [
    ["2024-01-13 18:00", "2024-01-15"],
    ["2024-01-13T18:00:00.000+02:00", "2024-01-15T00:00:00+02:00"],
    ["2024-01-13T18:00:00Z", "2024-01-15T00:00Z"],
    ["1/13/2024 6:00 PM", "1/15/2024 12:00 AM"],
    ["01/13/24 6:00:00pm", "01/15/24"],
    ["13/01/2024 18:00", "15/01/2024 0:00"],
    ["13.01.2024, 18:00", "15.1.24"],
    ["2024/01/13 18:00:00", "20240115"],
    ["13-Jan-2024 18:00", "15 January 2024"],
    ["Sat, 13 Jan 2024 18:00:00 GMT", "Monday, Jan 15th, 2024"],
    ["13. Januar 2024 18:00 Uhr", "15-JAN-24"],
]
TYPED = [
    pd.to_datetime(SPELLINGS[0], format="ISO8601"),
    pd.to_datetime(SPELLINGS[0], format="ISO8601").tz_localize("Asia/Tokyo"),
    [1705168800, 1705276800],
    [1705168800000.0, 1705276800000.0],
]


@pytest.mark.parametrize("cells", SPELLINGS + TYPED, ids=lambda cells: str(cells[0]))
def test_a_time_orders_the_rows_and_gives_the_hour_the_weekday_and_the_interval(cells):
    table = {"episode": [0, 0], "time": cells[::-1], "action": [0, 1]}
    dataset = from_table(table, observations="time", step="time")
    interval = math.log(1 + 30 * 3600)  # the only interval is also the usual one
    expected = [[-1, 0, 0, 0, 0, 0, 0, 1, 0, interval], [0, 1, 1, 0, 0, 0, 0, 0, 0, interval]]
    np.testing.assert_allclose(matrix(dataset), expected, atol=1e-6)
    assert dataset.episodes[0].actions.ravel().tolist() == [1, 0]


def test_a_date_with_two_readings_is_asked_about_and_the_answer_is_kept():
    cells = ["01/02/2024", "01/03/2024"]
    with pytest.raises(
        ValueError, match="dates='mdy' for 2024-01-02 or dates='dmy' for 2024-02-01"
    ):
        single_steps(cells)
    first = single_steps(cells, dates="dmy")
    assert ["x: Thu" in flags for flags in raised(first)] == [True, False]
    assert "x: Mon" in raised(single_steps(["01/04/2024"] * 2, like=first))[0]
    with pytest.raises(ValueError, match="'01/13/2024' in row 0.* in the order dmy"):
        single_steps(["01/13/2024"], like=first)


@pytest.mark.parametrize("bad", ["02/30/2024", "1/15/2024 25:00", "soon", "1/15/202"])
@pytest.mark.parametrize("role", ["observations", "step"])
def test_one_bad_date_is_the_one_that_is_blamed(bad, role):
    table = {"episode": [0] * 3, "x": [1, 2, 3], "action": [0, 1, 0]}
    table["when"] = ["01/13/2024", "01/14/2024", bad]
    with pytest.raises(ValueError, match=f"has '{bad}' in row 2. That is not a date"):
        from_table(table, **{"observations": "x", "step": False, role: "when"})


def test_the_held_out_episodes_do_not_shape_the_encoding():
    table = clinic.stays(400)
    train, held_out = from_table(table, **clinic.COLUMNS).split(0.5)
    is_held_out = table["Patient"].isin([episode.id for episode in held_out.episodes])
    temp, empty = names(train).index("Temp"), names(train).index("Temp is empty")
    table.loc[is_held_out, "Temp"] += 1
    table.loc[is_held_out, "Diagnosis"] = table["Diagnosis"].mask(table.index % 2 == 0, "Z99")
    halves = from_table(table, **clinic.COLUMNS).split(0.5)
    for rows in map(matrix, halves):
        assert set(rows[rows[:, empty] == 1, temp]) == {table["Temp"][~is_held_out].median()}
    assert "Diagnosis=Z99" not in names(halves[0]) and names(halves[0]) == names(halves[1])


def test_a_later_table_inherits_the_encoding_and_the_roles():
    first, table = from_table(clinic.stays(100), **clinic.COLUMNS), clinic.stays(30, 1, month=2)
    later = from_table(table.iloc[::-1, ::-1], like=first)
    assert names(later) == names(first) and later.size() == 30
    episode = next(e for e in later.episodes if e.id == "P2-7")
    assert episode.terminated
    assert episode.extras["cost"].tolist() == table["Price"][table["Patient"] == "P2-7"].tolist()


def test_a_cost_is_never_observed():
    table = {"state": [1], "state_cost": [5], "action": [0], "done": [1]}
    assert names(from_table(table, cost="state_cost")) == ["state"]
    with pytest.raises(ValueError, match="a policy cannot observe it"):
        from_table(table, cost="state_cost", observations=["state", "state_cost"])


def test_far_numbers_in_later_logs_are_reported_and_a_new_unit_is_asked_about():
    celsius = np.linspace(36, 40, 101)
    first = single_steps(celsius)
    with pytest.warns(UnusualValuesWarning, match="'x' has values far .* in rows 1, 2"):
        assert matrix(single_steps([37, 60, -999], like=first)).ravel().tolist() == [37, 60, 38]
    with pytest.raises(ValueError, match="most of the column 'x'.*unusual='keep'"):
        single_steps(1.8 * celsius + 32, like=first)
    assert matrix(single_steps(celsius + 50, like=first, unusual="keep"))[0] == 86


@pytest.mark.parametrize(
    "cell",
    [
        "2024011318",
        202401131800,
        "20240113T180000Z",
        "13JAN2024:18:00:00",
        "13/Jan/2024:18:00:00 +0100",
        "2024-01-13 18:00 CET",
    ],
)
def test_compact_and_machine_made_times(cell):
    dataset = from_table(
        {"timestamp": [cell], "action": [0]}, observations="timestamp", episode=False
    )
    assert "timestamp: Sat" in raised(dataset)[0] and matrix(dataset)[0, 0] == -1


def test_a_date_is_not_read_against_the_stated_order_or_with_a_doubtful_year():
    with pytest.raises(ValueError, match="'01.02.2024' in row 0. A date with points"):
        single_steps(["01.02.2024"] * 2, dates="mdy")
    with pytest.raises(ValueError, match="dates='ymd' for 2024-01-01"):
        single_steps([f"24/01/{day:02}" for day in range(1, 29)])


def test_a_date_of_birth_gets_a_notice():
    table = {"episode": [0, 0, 1], "born": ["1950-03-04"] * 2 + ["2019-03-02"], "action": [0, 1, 0]}
    with pytest.warns(UserWarning, match="If you mean an age"):
        from_table(table, observations="born")


def test_a_typing_error_does_not_stretch_the_limits():
    first = single_steps(np.append(np.linspace(36, 40, 300), 98.6))
    with pytest.warns(UnusualValuesWarning, match="such as 70"):
        single_steps([37, 70], like=first)


def test_a_later_table_that_lacks_a_column_of_the_earlier_one_says_so():
    first, table = from_table(clinic.stays(100), **clinic.COLUMNS), clinic.stays(20, 1)
    with pytest.raises(ValueError, match="had its episode in 'Patient'"):
        from_table(table.rename(columns={"Patient": "Case"}), like=first)
    with pytest.warns(UserWarning, match="had its cost in 'Price'"):
        from_table(table.drop(columns="Price"), like=first)


def test_a_dump_in_another_unit_is_refused_too():
    model = small("discrete_bc")
    model.fit(single_steps(np.linspace(36, 40, 101)), 1, **QUIET)
    save(single_steps(np.linspace(97, 104, 101)), "later.h5")
    with pytest.raises(ValueError, match="most of the column 'x' is far outside"):
        model.fit(load("later.h5"), 1, **QUIET)
