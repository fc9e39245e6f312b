import csv
import gzip
import io
import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import d3rl
from d3rl.datasets import from_table, load
from tests.helpers import all_transitions

CLEAN = """\
id,t,weight kg,ward,smoker,drug,r,done
10,1,1250.5,Süd,true,None,-1.5,1
2,0,70.25,north,false,aspirin,0.5,0
10,0,80,north,true,ibuprofen,0,0
2,1,71,Süd,false,None,2,0
"""
NAMES = {
    **{"episode": "id", "step": "t", "observations": ["weight kg", "ward", "smoker"]},
    **{"action": "drug", "reward": "r"},
}
# By episode and step: weight, Süd, north, smoker; then the action, the reward and the end.
EXPECTED = [
    ([[70.25, 0, 1, 0], [71, 1, 0, 0]], [1, 0], [0.5, 2], False),
    ([[80, 0, 1, 1], [1250.5, 1, 0, 1]], [2, 0], [0, -1.5], True),
]


def contents(dataset):
    return [
        (
            e.observations.tolist(),
            e.actions.ravel().tolist(),
            e.rewards.ravel().tolist(),
            e.terminated,
        )
        for e in dataset.episodes
    ]


def read(text, **options):
    Path("log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return from_table("log.csv", **NAMES | options)


def frame(text=CLEAN):
    return pd.read_csv(io.StringIO(text), keep_default_na=False)


def simple(**columns):
    """Two rows of one episode, with some columns changed."""
    return {"episode": [0, 0], "x": [1.0, 2.0], "action": ["a", "b"], "done": [0, 1]} | columns


def labels(dataset):
    return dataset.dataset_info.metadata["table"]["labels"]


@pytest.mark.parametrize(
    "make",
    [
        frame,
        lambda: (
            frame().astype({"ward": "category", "id": float, "r": object}).set_index(["id", "t"])
        ),
        lambda: pl.read_csv(CLEAN.encode()),
        lambda: pl.read_csv(CLEAN.encode(), schema_overrides={"drug": pl.Categorical}),
        lambda: pa.Table.from_pandas(frame()),
        lambda: frame().to_dict("list"),
    ],
)
def test_every_kind_of_frame(make):
    dataset = from_table(make(), **NAMES)
    assert contents(dataset) == EXPECTED
    assert labels(dataset) == [["None"], ["aspirin"], ["ibuprofen"]]


def test_every_kind_of_file():
    frame().to_parquet("a.parquet")
    frame().to_json("a.jsonl", orient="records", lines=True)
    frame().to_csv("a.tsv", sep="\t")
    Path("a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    for path in ("a.parquet", "a.jsonl", "a.tsv", "a.csv.gz"):
        assert contents(load(path, **NAMES)) == EXPECTED, path


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
AS_SAVED = {
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1250,5", "1.250,50"),
    "quoted thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "semicolons and points": CLEAN.replace(",", ";"),
    "Excel's sep line": "sep=;\n" + GERMAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n2,", "\n\n,,,,,,,\n  \n,,\n2,") + "\n\n",
    "title": 'Ward 7, "spring"; all patients\nExported,2024-01-01\n\n' + CLEAN,
    "other names": CLEAN.replace("weight kg", " Weight_KG ").replace("drug", "DRUG"),
    "split accents": CLEAN.replace("ü", "u\u0308", 1),
    "NumPy's header and flags": "# " + CLEAN.replace(",1\n", ",1.000e+00\n"),
    "whole floats": CLEAN.replace("\n2,1", "\n2.0,1"),
    "quotes after spaces": CLEAN.replace(",aspirin", ', "aspirin"'),
    "a note of two lines": CLEAN.replace("\n", ',"3,7\nb"\n').replace('"3,7\nb"', "note", 1),
    "spaces": CLEAN.replace(",", " , "),
    "flags": CLEAN.replace("true", "YES").replace("false", "no").replace(",1\n", ",TRUE\n"),
    "trailing commas": CLEAN.replace("0\n", "0,\n").replace("1\n", "1,\n"),
    "no last newline": CLEAN.strip(),
}


@pytest.mark.parametrize("variant", AS_SAVED)
def test_a_file_as_people_save_it_gives_the_same_dataset(variant):
    assert contents(read(AS_SAVED[variant])) == EXPECTED
    assert read(AS_SAVED[variant]).dataset_info.metadata == read(CLEAN).dataset_info.metadata


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("70.25", "heavy", "column 'weight kg' has 'heavy' in row 3"),
        ("70.25", "inf", "has 'inf' in row 3"),
        ("70.25", '"70,25"', "has '70,25' in row 3|has '1250.5' in row 2"),
        ("aspirin", " ", "column 'drug' is empty in row 3"),
        ("aspirin", "5", "column 'drug' has 'None' in row 2.*categorical"),
        ("2,1,71", "\n  \n2,0,71", "column 't' has '0' in row 7. Row 3 of the same episode"),
        ("2,1,71", "2,1/2/24,71", "column 't' has '1/2/24' in row 5"),
        ("0.5,0", "0.5,1", "column 'done' has '1' in row 3. But its episode goes on"),
        ("0.5,0", "0.5,maybe", "column 'done' has 'maybe' in row 3"),
        ("None,2,0\n", "No", "row 5 has 6 cells, but the header has 8"),
        ("0.5,0", '0.5,"0', "a quote in row 3 swallows the rows after it"),
        ("2,0\n", '2,"0', "a quote in row 5 is never closed"),
        (",ward,", ",room,", "there is no column 'ward'. The table has: id, t, weight kg, room"),
        (",smoker,", ",ward,", r"'ward' could be 'ward' \(column 4\) and"),
    ],
)
def test_what_is_missing_or_ambiguous_is_named(old, new, message):
    with pytest.raises(ValueError, match=f"^log.csv: .*({message})"):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize(("cell", "delimiter"), [("1.250", ";"), ("1,250", "\t")])
def test_a_number_with_two_readings_needs_the_decimal_mark(cell, delimiter):
    Path("a.csv").write_text(
        "episode,x,action,done\n0,@,0,1\n".replace(",", delimiter).replace("@", cell)
    )
    with pytest.raises(ValueError, match="in row 2. That could be a fraction or thousands"):
        load("a.csv", observations="x")
    found = {d: contents(load("a.csv", observations="x", decimal=d))[0][0][0][0] for d in ".,"}
    assert found[cell[1]] == 1.25 and sorted(found.values()) == [1.25, 1250]


@pytest.mark.parametrize(
    "cells",
    [
        ["$5", "$7"],
        ["5%", "7 %"],
        ["70.5 kg", "NA"],
        ["5 minutes", "USD 5.10"],
    ],
)
def test_amounts_are_not_taken_for_categories(cells):
    with pytest.raises(ValueError, match="looks like an amount or a date"):
        from_table(simple(x=cells), observations="x")
    dataset = from_table(simple(x=cells), observations="x", categorical="x")
    assert contents(dataset)[0][0] == [[1, 0], [0, 1]]


def test_usual_names_are_found_and_other_observations_are_asked_for():
    table = simple(reward=[3, 4], next_x=[2.0, None], cured=[0, 1], **{"Unnamed: 0": [0, 1]})
    with pytest.raises(ValueError, match=r"observations=\['x', 'cured'\]$"):
        from_table(table)
    assert contents(from_table(table, observations="x")) == [([[1], [2]], [0, 1], [3, 4], True)]
    with pytest.raises(ValueError, match="a policy cannot observe it"):
        from_table(table, observations=["x", "reward"], reward="reward", next_observations=False)


@pytest.mark.parametrize(
    ("observed", "others"),
    [
        (["obs_0", "obs1", "obs2", "observation.state", "State"], []),
        (["obs", "feature age"], ["obs2", "state_after", "obstacle", "statement"]),
    ],
)
@pytest.mark.filterwarnings("ignore:The observations are")
def test_columns_whose_names_say_so_are_the_observations(observed, others):
    table = {"action": [0, 1], "done": [0, 1]} | dict.fromkeys([*others, *observed], (1, 2))
    features = from_table(table).dataset_info.metadata["table"]["features"]
    assert [feature["name"] for feature in features] == observed


def test_without_ids_the_flags_cut():
    table = {"x": [1, 2, 3], "t": [0, 1, 0], "action": [0, 1, 0], "done": [0, 1, 1]}
    assert [e.size() for e in from_table(table, observations="x").episodes] == [2, 1]
    with pytest.raises(ValueError, match="nothing says where episodes end"):
        from_table(table, observations="x", terminal=False)


@pytest.mark.parametrize(
    "steps",
    [
        [2**60 + 1, 2**60],
        ["10", "9.5"],
        ["2024-01-02", "2024-01-01 23:59"],
        ["2024-01-01T09:00Z", "2024-01-01T10:00+02:00"],
        pd.to_datetime(["2024-01-02", "2024-01-01"]),
    ],
)
def test_steps_sort_as_numbers_or_times(steps):
    dataset = from_table(simple(step=steps, done=[1, 0]), observations="x")
    assert contents(dataset)[0][0] == [[2], [1]]


def test_actions_that_are_spelled_in_two_ways_are_asked_about():
    table = simple(action=["Rest", "rest"], x=["north", "North"])
    with pytest.warns(UserWarning, match="both 'North' and 'north'"):
        with pytest.raises(ValueError, match="both 'Rest' and 'rest'.*action_labels="):
            from_table(table, observations="x")
        dataset = from_table(table, observations="x", action_labels=["rest", "Rest"])
    assert contents(dataset)[0][1] == [1, 0]


@pytest.mark.parametrize("word", ["NA", "NaN", "null", "NULL", "#N/A", r"\N", "Null", "?"])
def test_what_tools_write_for_a_missing_value_is_missing(word):
    for role in ("action", "episode", "reward", "propensity"):
        cells = ["a" if role == "action" else "1", word]
        with pytest.raises(
            ValueError, match=f"'{role}' has .* in row 1. That stands for a missing"
        ):
            from_table(simple(**{role: cells}), observations="x")
    with pytest.raises(ValueError, match="'action_mask' has .* in row 1"):
        from_table(simple(action_mask=["a", word]), observations="x")
    table = simple(action=["a", word], episode=[word] * 2)
    dataset = from_table(table, observations="x", action_labels=[word, "a"], categorical="episode")
    assert (contents(dataset)[0][1], dataset.episodes[0].id) == ([1, 0], word)


@pytest.mark.parametrize(
    "ids", [["1.23457E+15"] * 2, ["1,23457E+15"] * 2, [1.23457e15] * 2, [2.0**60 + 1e3] * 2]
)
def test_ids_and_codes_that_were_rounded_are_refused(ids):
    for name in ("episode", "x", "action"):
        with pytest.raises(ValueError, match=f"'{name}' has .* in row 0. That number was rounded"):
            from_table(simple(**{name: ids}), observations="x", categorical=name)


@pytest.mark.parametrize("cell", ["1e+05", "1.234567890123000000e+12", 1234567890123.0])
def test_long_ids_that_kept_their_digits_are_accepted(cell):
    assert from_table(simple(episode=[cell] * 2), observations="x").size() == 1


@pytest.mark.parametrize("delimiter", ",\t")
def test_points_among_whole_numbers_may_group_thousands(delimiter):
    def values(cells, reward="1", **options):
        rows = ["x,action,reward,done", *(f"{cell},0,{reward},1" for cell in cells)]
        Path("a.csv").write_text("\n".join(rows).replace(",", delimiter))
        return [e.observations.item() for e in load("a.csv", observations="x", **options).episodes]

    with pytest.raises(ValueError, match="'2.219' in row 3. That could be a fraction or thousands"):
        values(["987", "2.219"])
    assert values(["987", "2.219"], decimal=",") == [987, 2219]
    assert values(["987", "2.219"], reward="0.5") == [987, 2.219]
    with pytest.raises(ValueError, match="could be a fraction or thousands"):
        values(["1.250", "2.219"])
    assert values(["987", "2.219", "0.125"]) == [987, 2.219, 0.125]


@pytest.mark.parametrize("columns", [{"action": range(70)}, {"action": [[1, 2]] * 70}])
def test_many_whole_numbers_may_be_choices_or_amounts(columns):
    table = {"state": range(70), "done": [1] * 70} | columns
    with pytest.raises(ValueError, match="action_space='discrete' or action_space='continuous'"):
        from_table(table)
    assert labels(from_table(table, action_space="continuous")) is None


def test_each_row_keeps_its_own_next_observation():
    table = {"x": [1, 2, 7, 8], "y": [2, 3, 8, 9], "action": [0, 1, 0, 1]}
    with pytest.warns(UserWarning, match="first in row 1, the next observation is not"):
        dataset = from_table(table, observations="x", next_observations="y", ending="timeout")
    found = [
        (t.observation[0], t.next_observation[0], t.terminal) for t in all_transitions(dataset)
    ]
    assert found == [(1, 2, 0), (2, 3, 0), (7, 8, 0), (8, 9, 0)]


@pytest.mark.parametrize(
    ("columns", "options", "expected", "actions"),
    [
        ({"action": [1.0, 0.0]}, {}, [[0], [1]], [1, 0]),
        ({"action": [True, False]}, {}, [[False], [True]], [1, 0]),
        ({"action": ["no", "yes"]}, {"action_labels": ["yes", "no"]}, [["yes"], ["no"]], [1, 0]),
        ({"action": ["07", "7"]}, {"categorical": "action"}, [["07"], ["7"]], [0, 1]),
        ({"action": ["7", "none"]}, {"action_labels": ["none", 7]}, [["none"], [7]], [1, 0]),
        ({"action": ["02", "01"]}, {"action_labels": ["01", "02"]}, [["01"], ["02"]], [1, 0]),
        ({"action": ["TRUE", "true"]}, {"action_labels": ["TRUE"]}, [["TRUE"]], [0, 0]),
        ({"action": [2**60, 2**60 + 1]}, {}, [[str(2**60)], [str(2**60 + 1)]], [0, 1]),
        ({"action": [[1], [0]], "done": [[False], [True]]}, {}, [[0], [1]], [1, 0]),
        ({"action": [0.5, 2]}, {}, None, [0.5, 2]),
        ({"action": [0.5, 2]}, {"action_space": "discrete"}, [[0.5], [2]], [0, 1]),
        ({"action": [1, 2]}, {"action_space": d3rl.ActionSpace.CONTINUOUS}, None, [1, 2]),
        ({"action": [[0.5, 1], [2, 3]]}, {}, None, [0.5, 1, 2, 3]),
        ({"u": [0.5, 1], "v": [2, 3]}, {"action": ["v", "u"]}, None, [2, 0.5, 3, 1]),
        ({"dose": [20, 5]}, {"action": ["action", "dose"]}, [["a", 20], ["b", 5]], [0, 1]),
    ],
)
def test_kinds_of_action(columns, options, expected, actions):
    dataset = from_table(simple(**columns), observations="x", **options)
    assert (labels(dataset), contents(dataset)[0][1]) == (expected, actions)


def test_numbers_with_gaps_become_indices_with_a_notice():
    with pytest.warns(UserWarning, match=r"The actions \[5, 20\] become the indices from 0"):
        assert labels(from_table(simple(action=[20, 5]), observations="x")) == [[5], [20]]


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"m": ["a", "b | a"]}, {"action_mask": "m"}),
        ({"m": [["a"], ["b", "a"]]}, {"action_mask": "m"}),
        ({"m": [[1, 0], [1, 1]]}, {"action_mask": "m", "action_labels": ["a", "b"]}),
        ({"may_b": ["no", "yes"], "may_a": [1, 1]}, {"action_mask": ["may_b", "may_a"]}),
        ({"action": [0, 1], "m": [[0], [1, 0]]}, {"action_mask": "m"}),
        ({"u": [0, 1], "v": [1, 1]}, {"action_mask": {"b": "u", "a": "v"}}),
    ],
)
def test_masks_and_propensities_travel_with_their_rows(columns, options):
    table = simple(p=[0.25, 1], step=[1, 0], done=[1, 0], **columns)
    extras = from_table(table, observations="x", propensity="p", **options).episodes[0].extras
    assert extras["action_mask"].tolist() == [[True, True], [True, False]]
    assert extras["propensity"].tolist() == [1, 0.25]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"action_mask": ["b", "b"]}, {}, "'a' in row 0. But the action_mask of that row forbids"),
        ({"action_mask": ["a|c", "b"]}, {}, r"'a\|c' in row 0"),
        ({"u": [1, 1], "v": [1, 1]}, {"action_mask": ["u", "v"]}, "Pass it as {label: column}"),
        ({"propensity": [0.5, 0]}, {}, "'propensity' has 0.0 in row 1"),
        ({"propensity": [1.5, 1]}, {}, "at most 1"),
        ({"x": [[1, 2], [3]]}, {}, "in row 1. Each row needs a list of the same length"),
    ],
)
def test_impossible_values_are_refused(columns, options, message):
    with pytest.raises(ValueError, match=message):
        from_table(simple(**columns), observations="x", **options)


def test_a_step_that_is_also_a_feature_still_orders():
    dataset = from_table(simple(step=[1, 0], done=[1, 0]), observations=["step", "x"])
    assert contents(dataset)[0][0] == [[0, 2], [1, 1]]


def test_next_observations_of_only_some_columns_get_a_notice():
    with pytest.warns(UserWarning, match="Only some observations have a next_ column"):
        dataset = from_table(simple(y=[1, 2], next_x=[2, 3]), observations=["x", "y"])
    assert dataset.episodes[0].final_observation is None


def test_only_used_columns_tell_the_decimal_mark_and_all_their_rows_do():
    Path("a.csv").write_text('episode,x,action,done,tags\n0,1.250,0,1,"3,7"\n')
    with pytest.raises(ValueError, match="a fraction or thousands"):
        load("a.csv", observations="x")
    rows = "".join(f"{i}\t1.250\t0\t1\t{'0,5' if i == 400 else 1}\n" for i in range(401))
    Path("a.tsv").write_text("episode\tx\taction\tdone\treward\n" + rows)
    assert contents(load("a.tsv", observations="x"))[0][0] == [[1250]]


def test_thousands_of_prices_are_not_thousands_of_actions():
    table = {"x": range(99), "action": [f"${i}.50" for i in range(99)], "done": [1] * 99}
    with pytest.raises(ValueError, match="looks like an amount"):
        from_table(table, observations="x")


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (torch.tensor([1.0, 2.0]), {}, [[1], [2]]),
        (torch.eye(2), {}, [[1, 0], [0, 1]]),
        (np.arange(4).reshape(2, 1, 2), {}, [[0, 1], [2, 3]]),
        ([np.ones(2, "f"), np.zeros(2)], {}, [[1, 1], [0, 0]]),
        ([{"a": 1, "b": 2}, {"a": 3, "b": 4}], {}, [[1, 2], [3, 4]]),
        (pd.Series(pd.cut([5, 1], [0, 2, 9])), {"categorical": "x"}, [[0, 1], [1, 0]]),
        (pa.array(["b", "a"], pa.string_view()), {}, [[0, 1], [1, 0]]),
    ],
)
def test_other_types_of_cell(cells, options, expected):
    unused = {
        "picture": [np.eye(2)] * 2,
        "mixed": [pd.NA, object()],
        "episode": [uuid.UUID(int=1)] * 2,
    }
    dataset = from_table(simple(x=cells, **unused), observations="x", **options)
    assert contents(dataset)[0][0] == expected


WORDS = st.text("abäß ,;\"'=", min_size=1, max_size=4).map(lambda text: f"w{text}z")


@given(
    st.lists(
        st.lists(
            st.tuples(st.floats(-1e6, 1e6), WORDS, st.integers(-9, 9)), min_size=1, max_size=3
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.randoms(),
)
def test_any_shuffled_table_comes_back(episodes, delimiter, mark, encoding, random):
    rows = [
        (i, t, repr(x).replace(".", mark), word, reward)
        for i, steps in enumerate(episodes)
        for t, (x, word, reward) in enumerate(steps)
    ]
    random.shuffle(rows)
    with Path("a.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [("episode", "t", "x", "action", "reward"), *rows]
        )
    dataset = load("a.csv", observations="x", ending="terminal", decimal=mark, categorical="action")
    found = [
        [(x[0], labels(dataset)[a][0], r) for x, a, r in zip(*episode[:3], strict=True)]
        for episode in contents(dataset)
    ]
    assert found == episodes


@given(st.integers(0, len(CLEAN)), st.integers(0, 3), st.binary(max_size=3))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_file_loads_or_is_named(position, cut, junk):
    content = CLEAN.encode()
    try:
        steps = sum(
            e.size() for e in read(content[:position] + junk + content[position + cut :]).episodes
        )
    except ValueError as error:
        assert str(error).startswith("log.csv") and "is damaged" not in str(error)
    else:
        assert steps == 4


def test_nesting_beyond_the_limit_is_refused():
    Path("a.jsonl").write_text(
        '{"x": 1}\n' + json.dumps({"x": 0}).replace("0", "[" * 99 + "]" * 99)
    )
    with pytest.raises(ValueError, match="a.jsonl: its JSON is nested more than 32 deep"):
        load("a.jsonl")
