"""The order of a table's rows, and where and how its episodes end."""

from datetime import datetime

import numpy as np
import pytest

from d3rl.datasets import from_table

ROWS = np.arange(6)
IDS = {"episode": ROWS // 2}


def read(columns, **options):
    """Each episode's states, which are its row numbers, and whether it terminated."""
    table = {"state": ROWS, "action": ROWS % 2, "reward": ROWS + 1.0} | columns
    dataset = from_table(table, **{"observations": "state"} | options)
    return [(e.observations[:, 0].tolist(), e.terminated) for e in dataset.episodes]


def flags(**texts):
    return {name: list(map(int, text)) for name, text in texts.items()}


def pairs(*terminated):
    return list(zip([[0, 1], [2, 3], [4, 5]], terminated, strict=True))


@pytest.mark.parametrize("ids", [{}, IDS])
@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (flags(dones="010001", timeouts="000100"), {}),
        (flags(terminateds="010001", truncateds="000100"), {}),
        (flags(terminations="010001", truncations="000101"), {}),
        (flags(is_terminal="010001", is_last="010101"), {}),
        (flags(terminal="010001", episode_start="101010"), {}),
        (flags(terminated="010001", done="010101"), {}),
        (flags(not_done="101010", is_truncated="000100"), {}),
        (flags(done="010101", **{"TimeLimit.truncated": "000100"}), {}),
        (flags(dones="010101", timeouts="000100"), {"terminal": "dones"}),
        (flags(died="010001", done="010101"), {"terminal": "died"}),
    ],
)
def test_all_the_flags_are_used(ids, columns, options):
    assert read(ids | columns, **options) == pairs(True, False, True)


def test_gymnasiums_terminated_is_a_terminal_at_the_time_limit_too():
    assert read(flags(terminated="010101", truncated="000100")) == pairs(True, True, True)


@pytest.mark.parametrize(
    ("columns", "role"),
    [
        (flags(done="000101", gameOver="010000"), "terminal"),
        (flags(done="010101", hit_time_limit="000100"), "timeout"),
        (flags(done="000101", end_episode="010000"), "terminal"),
        (flags(done="000101", last_step="010000"), "terminal"),
        (flags(done="000101", is_final="010000"), "terminal"),
        (IDS | flags(agent_done="010000"), "terminal"),
    ],
)
def test_a_column_that_looks_like_a_flag_is_asked_about(columns, role):
    *_, name = columns
    with pytest.raises(ValueError, match=f"{role}='{name}'.*{role}=False"):
        read(columns)
    assert len(read(columns, **{role: name})) == 3


def test_a_column_that_only_sounds_like_a_flag_is_not():
    columns = flags(homework_done="100100", timeout="999999") | {"episode_start": ["May"] * 6}
    assert read(IDS | columns, ending="timeout") == pairs(False, False, False)


@pytest.mark.parametrize(
    ("columns", "options", "terminated"),
    [
        ({}, {"reward": False}, [True] * 3),
        ({"reward": [0, 1, 0, 0, 0, 5]}, {}, [True] * 3),
        ({"t": ROWS % 2}, {"observations": ["state", "t"]}, [True] * 3),
        (flags(timeout="000100"), {}, [True, False, True]),
        (flags(terminal="000100"), {}, [False, True, False]),
        ({"next_state": [1, None, 3, 9, 5, None]}, {}, [True, False, True]),
    ],
)
def test_the_ending_is_inferred_where_the_data_settles_it(columns, options, terminated):
    assert read(IDS | columns, **options) == pairs(*terminated)


@pytest.mark.parametrize(
    "columns",
    [
        IDS,
        IDS | {"t": ROWS % 2},
        IDS | {"reward": ROWS % 2, "next_state": ROWS + 1},
        flags(is_last="010101"),
    ],
)
def test_any_other_ending_is_asked_for(columns):
    with pytest.raises(ValueError, match="ending='terminal'.*ending='timeout'"):
        read(columns)
    assert read(columns, ending="timeout") == pairs(False, False, False)
    assert read(columns, ending="terminal") == pairs(True, True, True)


def test_rows_after_the_last_flag_of_a_table_without_ids_are_cut_off():
    assert read(flags(timeout="010100")) == pairs(False, False, False)


def order(columns, **options):
    return [rows for rows, _ in read({"episode": ROWS // 3} | columns, reward=False, **options)]


def days(pattern, numbers=(11, 10, 9, 14, 13, 12)):
    return [pattern.format(number) for number in numbers]


@pytest.mark.parametrize(
    "columns",
    [
        {"timestamp": 9 - ROWS},
        {"logged": days("2024-01-{:02} 08:30:00.5")},
        {"when": days("1/{}/2024 8:30 AM")},
        {"when": days("{} Jan 2024")},
        {"when": days("{}:30")},
        {"when": days("2020-{:02}", (6, 5, 4, 3, 2, 1))},
        {"when": days("Mon, {} Jan 2024 08:30:00 GMT")},
        {"logged": [datetime(2024, 1, 9 - row) for row in ROWS], "born": ["1970-01-01"] * 6},
    ],
)
def test_a_column_of_times_orders_rows_that_are_newest_first(columns):
    assert order(columns) == [[2, 1, 0], [5, 4, 3]]
    assert order(columns, step=False) == [[0, 1, 2], [3, 4, 5]]


def test_a_timestamp_orders_shuffled_rows_and_a_table_without_ids():
    assert order({"Timestamp": [2, 1, 3, 5, 9, 7]}) == [[1, 0, 2], [3, 5, 4]]
    found = read(flags(done="100100") | {"timestamp": 9 - ROWS})
    assert found == [([5, 4, 3], True), ([2, 1, 0], True)]


@pytest.mark.parametrize(
    "columns",
    [
        {"when": 20240109 - ROWS},
        {"when": ["2024-01-02", "", "2024-01-01", *days("2024-01-{:02}", (3, 2, 1))]},
        {"when": 1.7e12 - ROWS},
        {"next_visit": days("2024-01-{:02}", (2, 1, 3, 5, 9, 7))},
        {"week": 9 - ROWS},
        {"week": [2, 1, 3, 1, 3, 2]},
        {"T": [30.5, 20.5, 25, 1, 2, 3]},
    ],
)
def test_other_columns_that_speak_against_the_order_are_asked_about(columns):
    (name,) = columns
    with pytest.raises(ValueError, match=f"step='{name}'.*step=False"):
        order(columns)


@pytest.mark.parametrize(
    "columns",
    [
        {
            "when": days("{}/1/2024", (9, 10, 13, 2, 3, 4)),
            "due": days("2024-01-{:02}", (2, 1, 3) * 2),
        },
        {"when": ["12/30/2023", "12/31/2023", "1/1/2024"] * 2},
        {"response_time": [0.3, 0.1, 0.2, 0.9, 0.1, 0.5], "days_left": 9 - ROWS},
    ],
)
def test_rows_that_are_in_order_stay_so(columns):
    assert order(columns) == [[0, 1, 2], [3, 4, 5]]


def test_interleaved_episodes_need_a_sign_that_their_rows_are_in_order():
    mixed = {"episode": ROWS % 2}
    with pytest.raises(ValueError, match="not together.*step=False"):
        order(mixed)
    for columns, options in [
        ({}, {"step": False}),
        ({"day": ROWS}, {}),
        (flags(done="000011"), {}),
    ]:
        assert order(mixed | columns, **options) == [[0, 2, 4], [1, 3, 5]]


def test_skipped_steps_are_asked_about():
    columns = {"episode": [7] * 6, "t": [0, 1, 2, 5, 6, 7]} | flags(done="000001")
    with pytest.raises(ValueError, match="before row 3.*gaps='cut'.*gaps='join'"):
        read(columns)
    assert read(columns, gaps="cut") == [([0, 1, 2], False), ([3, 4, 5], True)]
    assert read(columns, gaps="join") == [([0, 1, 2, 3, 4, 5], True)]
