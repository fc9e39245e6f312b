"""An ONNX policy takes a table's raw columns, and gives its labels."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import helper

from d3rl.datasets import from_table
from d3rl.export import onnx_dates, onnx_graph
from tests.datasets import clinic
from tests.datasets.test_table_encoding import SPELLINGS
from tests.helpers import QUIET, small

TYPES = {"tensor(string)": str, "tensor(float)": np.float32, "tensor(double)": float}


def served(model, columns, **more):
    """Export the model, and run it as a server without d3rl would."""
    model.save_policy("policy.onnx")
    onnx.checker.check_model("policy.onnx", full_check=True)
    session = onnxruntime.InferenceSession("policy.onnx")
    inputs = [i for i in session.get_inputs() if i.name not in more]
    feed = {i.name: np.array(list(columns[i.name]), TYPES[i.type]) for i in inputs} | more
    return dict(zip((o.name for o in session.get_outputs()), session.run(None, feed), strict=True))


def fitted(name, table, settings=None, **columns):
    model = small(name, **settings or {})
    model.fit(from_table(table, **columns), 2, seed=0, **QUIET)
    return model


def test_a_messy_table_goes_to_a_served_decision_and_next_months_retrains_it():
    table = clinic.stays(2000)
    files = [clinic.save(table, name) for name in ("us.csv", "german.csv", "book.xlsx")]
    logs, *others = (from_table(path, **clinic.COLUMNS) for path in files)
    for other in others:
        for ours, theirs in zip(logs.episodes[::50], other.episodes[::50], strict=True):
            np.testing.assert_equal(ours.serialize(), theirs.serialize())
    model = small("dqn", hidden=[32], gamma=0.0, batch_size=128, learning_rate=0.003)
    model.fit(logs, 400, seed=0, **QUIET)

    codes = [f"{family}99.9" for family in clinic.FAMILIES]
    row = {"Seen": "2/3/2024 9:15 AM", "Temp": np.nan, "Pulse": 80, "Ward": "Süd", "Smoker": "no"}
    found = served(model, pd.DataFrame(row | {"Diagnosis": codes}))
    assert found["Drug"].tolist() == [*map(clinic.best_drug, codes)] and not found["unusual"].any()

    later = clinic.stays(200, seed=1, month=2, codes=clinic.CODES + codes)
    model.fit(from_table(clinic.save(later, "february.csv"), like=model), 50, seed=0, **QUIET)
    right = model.predict_table(pd.DataFrame(row | {"Diagnosis": codes})) == found["Drug"]
    assert right.mean() >= 0.9


@pytest.mark.filterwarnings("ignore::d3rl.datasets.UnusualValuesWarning")
def test_the_file_encodes_every_kind_of_column_as_predict_table_does():
    table = clinic.stays(300)
    rng = np.random.default_rng(0)
    table["add"], table["unit"] = list(rng.random((len(table), 2))), table.index % 3
    table["timestamp"] = table["Seen"].dt.as_unit("ms").astype(int)
    table["Doses"] = list(rng.random((len(table), 2)))
    observed = [*clinic.COLUMNS["observations"], "add", "unit", "timestamp"]
    columns = {"observations": observed, "action": ["Price", "Doses"], "cost": None}
    model = fitted("bc", table, **clinic.COLUMNS | columns, categorical="unit")

    rows = table[:40].astype({"unit": float})
    rows.loc[1, "Temp"], rows.loc[2, "Ward"], rows.loc[3, "Diagnosis"] = 98.6, "Ost", "J99"
    by_patient = rows.groupby("Patient")
    previous = {
        "previous.Seen": np.array(list(by_patient["Seen"].shift()), str),
        "previous.timestamp": np.array(by_patient["timestamp"].shift(), float),
    }
    found = served(model, rows, **previous)
    actions = np.column_stack([found["Price"], found["Doses"]])
    np.testing.assert_allclose(actions, model.predict_table(rows), rtol=1e-4, atol=1e-4)
    assert np.argwhere(found["unusual"]).tolist() == [[1, 1], [2, 4]]


def test_the_file_reads_the_usual_spellings_of_a_date():
    graph = onnx_graph.Graph()
    seconds = onnx_dates.seconds(graph.input("cells", onnx_graph.TEXT, ["rows", 1]), None)
    output = helper.make_tensor_value_info(seconds.name, seconds.kind, ["rows", 1])
    versions = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 2)]
    whole = helper.make_graph(graph.nodes, "dates", graph.inputs, [output], graph.constants)
    model = helper.make_model(whole, opset_imports=versions, ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = {
        **{evening: 1705168800 for evening, _ in SPELLINGS},
        **{midnight: 1705276800 for _, midnight in SPELLINGS},
        **{"OCT 2023": 1696118400, "2023-10": 1696118400, "8:30:15.5": 30615.5},
        **dict.fromkeys(["", "soon", "2024-02-30", "01/02/2024", "1/15/2024 25:00"], np.nan),
        **dict.fromkeys(["garbage 18:00", "2024-01-13 18:99", "20240113 18:00"], np.nan),
        "2024-01-13 18:00UTC": 1705168800,
    }
    for cells in (list(expected), [""]):
        (found,) = session.run(None, {"cells": np.array(cells)[:, None]})
        np.testing.assert_equal(
            dict(zip(cells, found[:, 0], strict=True)), {c: expected[c] for c in cells}
        )


def test_masks_come_from_their_columns_and_each_action_column_is_an_output():
    table = {"x": [1.0, 2, 3], "drug": ["a", "b", "b"], "dose": [5, 5, 20]}
    table["may"] = ["a 5", "b 5|a 5", "a 5 | b 20"]
    columns = {"observations": "x", "action": ["drug", "dose"], "action_mask": "may"}
    model = fitted("discrete_bc", table, episode=False, **columns)
    found = served(model, {"x": [1, 1], "may": ["b 20", "a 5"]})
    assert (found["drug"].tolist(), found["dose"].tolist()) == (["b", "a"], [20, 5])
    assert found["action_index"].tolist() == [2, 0]
    with pytest.raises(Exception, match="out of data bounds"):
        served(model, {"x": [1], "may": [""]})


def test_a_transformer_takes_the_raw_rows_of_its_episode():
    table = {"episode": [0] * 3, "timestep": [0, 1, 2], "ward": ["a", "b", "a"]}
    table |= {"action": [0.5, 2.0, 1.0], "reward": [1, 0, 2]}
    columns = {"observations": ["timestep", "ward"], "ending": "terminal"}
    model = fitted("decision_transformer", table, **columns)
    history = {
        "history.action": np.float32(table["action"])[:, None],
        "history.return_to_go": np.float32([[3], [2], [2]]),
        "history.timestep": np.arange(1, 4),
    }
    found = served(model, table, **history)["action"]
    np.testing.assert_allclose(found, model.predict_table(table)[-1], rtol=1e-4)


@pytest.mark.exhaustive
def test_a_policy_with_a_history_and_one_without_a_context():
    table = {"episode": [0] * 4, "ward": ["a", "b"] * 2, "action": [0.5, 2.0, 1.0, 0.7]}
    model = fitted("flow_bc", table, {"history_size": 2}, observations="ward")
    found = served(model, {"ward": [["a", "c"]]})
    assert found["action"].shape == (1, 3) and found["unusual"].tolist() == [[[False], [True]]]
    model = fitted("discrete_bc", {"action": ["a", "b"]}, episode=False)
    assert served(model, {})["action"].tolist() == model.predict_table({"user": 1}).tolist()


def test_a_file_may_take_encoded_observations_instead():
    model = fitted("discrete_bc", {"state": ["a", "b"], "action": ["u", "v"]}, episode=False)
    model.save_policy("policy.onnx", raw_columns=False)
    x = np.float32(model.encode_table({"state": ["a", "b"]}))
    (found,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"input_0": x})
    assert found.tolist() == model.predict(x).tolist()
    with pytest.raises(ValueError, match="raw_columns needs an .onnx file"):
        model.save_policy("policy.pt2", raw_columns=True)
