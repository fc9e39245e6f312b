"""From a shuffled CSV to answers in the user's labels."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import d3rl
from d3rl.cli import cli
from d3rl.datasets import from_table
from tests.helpers import QUIET, dataset_for, needs_torchscript, small

NAMES = {"episode": "id", "observations": ["ward", "age"], "action": "drug", "ending": "terminal"}
NEW = pd.DataFrame({"AGE": [30, 60], "note": ["", "x"], "ward": ["south", "north"]})


def logs(n=200):
    """The north needs =rest, and the south aspirin."""
    rng = np.random.default_rng(0)
    ward, drug = rng.choice(["north", "south"], n), rng.choice(["=rest", "aspirin", "ice"], n)
    paid = drug == np.where(ward == "north", "=rest", "aspirin")
    columns = {"id": np.arange(n) // 2, "t": np.arange(n) % 2, "age": rng.integers(20, 70, n)}
    return pd.DataFrame(columns | {"ward": ward, "drug": drug, "reward": 3.0 * paid}).sample(frac=1)


def run(*arguments):
    return CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout


def trained(name="discrete_cql", table=None, **options):
    algo = small(name)
    algo.fit(from_table(logs() if table is None else table, **NAMES | options), 1, **QUIET)
    return algo


def test_train_and_predict_on_the_command_line():
    logs().to_csv("logs.csv", index=False)
    NEW.to_csv("new.csv", sep=";")
    Path("c.toml").write_text(
        "learning_rate = 0.002\ngamma = 0\n"
        '[dataset]\nepisode = "id"\naction = "wrong"\nending = "terminal"'
    )
    columns = ["--action-columns", "drug", "--observation-columns", "ward, age"]
    run(
        "train", "discrete_cql", "logs.csv", *columns, "--config=c.toml", "--steps=150", "--out=run"
    )
    assert run("predict", "run/model.d3", "new.csv") == "drug\naspirin\n'=rest\n"
    answers = json.loads(run("predict", "run/model.d3", "new.csv", "--json"))
    assert answers == [{"drug": "aspirin"}, {"drug": "=rest"}]


def test_an_error_spells_its_option_for_the_command_line():
    logs().to_csv("logs.csv", index=False)
    line = ["convert", "logs.csv", "a.h5", "--format=d3rlpy", "--episode-column=id"]
    for question, answer in [
        ("with --action-columns\\.", ["--action-columns", "drug"]),
        ("--observation-columns age,ward$", ["--observation-columns", "age,ward"]),
        ("pass --read ending=timeout", ["--read", "ending=timeout"]),
    ]:
        with pytest.raises(ValueError, match=question):
            run(*line)
        line += answer
    run(*line)
    assert d3rl.datasets.load("a.h5").transition_count == 100


def test_the_encoding_survives_files_and_splits():
    from_table(logs(), **NAMES).split(0.5)[0].dump("a.h5")
    algo = small("discrete_bc")
    algo.fit(d3rl.datasets.load("a.h5"), 1, **QUIET)
    algo.save_model("m.pt")
    loaded = small("discrete_bc")
    loaded.load_model("m.pt")
    indices = algo.predict([[0, 1, 30], [1, 0, 60]])
    assert loaded.predict_table(NEW).tolist() == [["=rest", "aspirin", "ice"][i] for i in indices]


def test_several_action_columns():
    table = logs().assign(dose=lambda t: t.age % 2 * 5, heat=lambda t: t.age / 99)
    algo = trained("discrete_bc", table, action=["drug", "dose"])
    algo.impl.policy._fc.bias.data[3] = 1e4
    assert algo.predict_table(NEW).tolist() == [["aspirin", 5]] * 2
    algo = trained("bc", table.assign(dose=0.5), action=["heat", "dose"])
    np.testing.assert_array_equal(algo.predict_table(NEW), algo.predict([[0, 1, 30], [1, 0, 60]]))


def test_what_the_model_has_not_seen_is_reported():
    with pytest.warns(
        UserWarning, match="'ward' has values that are new, such as 'east', in row 1"
    ):
        trained().predict_table(NEW.assign(ward=["north", "east"]))
    algo = small("dqn")
    algo.fit(dataset_for("dqn"), 1, **QUIET)
    with pytest.raises(ValueError, match="not trained on a table"):
        algo.predict_table(NEW)


def test_a_dump_that_is_encoded_otherwise_is_refused_until_it_is_made_alike():
    algo, other = trained(), logs().query("drug != '=rest'").assign(t=0, id=lambda t: t.index)
    from_table(other, **NAMES).dump("other.h5")
    unlike = d3rl.datasets.load("other.h5")
    for use in (
        lambda data: algo.fit(data, 1, **QUIET),
        lambda data: d3rl.metrics.TDErrorEvaluator()(algo, data),
        lambda data: d3rl.dataset.MixedReplayBuffer(from_table(logs(), **NAMES), data, 0.5),
    ):
        with pytest.raises(ValueError, match="action labels.*like="):
            use(unlike)
    with pytest.warns(UserWarning, match="1 of the 3 actions have no data"):
        alike = from_table(other, episode="id", ending="terminal", like=algo)
    assert {episode.actions.item() for episode in alike.episodes} == {1, 2}
    algo.fit(alike, 1, **QUIET)


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_exported_files_carry_the_names_and_labels():
    algo = trained()
    expected = {
        "feature_names": ["ward=north", "ward=south", "age"],
        "action_names": ["drug"],
        "action_labels": ["=rest", "aspirin", "ice"],
    }
    for suffix in ("pt", "pt2", "onnx"):
        algo.save_policy(f"p.{suffix}")
    script, program = dict.fromkeys(expected, ""), dict.fromkeys(expected, "")
    torch.jit.load("p.pt", _extra_files=script)
    torch.export.load("p.pt2", extra_files=program)
    onnx = onnxruntime.InferenceSession("p.onnx").get_modelmeta().custom_metadata_map
    for notes in (script, program, onnx):
        assert {key: json.loads(notes[key]) for key in expected} == expected


def test_without_rewards_only_imitation_trains():
    table = logs().drop(columns="reward")
    from_table(table, **NAMES).dump("a.h5")
    for name in ("discrete_bc", "discrete_decision_transformer"):
        assert trained(name, table).grad_step == 1
    with pytest.raises(ValueError, match="DiscreteCQL learns from rewards.*Train DiscreteBC"):
        small("discrete_cql").fit(d3rl.datasets.load("a.h5"), 1, **QUIET)


def test_an_empty_row_of_a_frame_does_not_shift_the_answers():
    algo, rows = trained(), {"age": [30, None, 40], "ward": ["north", None, "south"]}
    with pytest.warns(UserWarning, match="'age' has empty cells.* in row 1"):
        found = algo.predict_table(rows)
    assert found[::2].tolist() == algo.predict_table({k: v[::2] for k, v in rows.items()}).tolist()


def test_a_model_reads_its_own_codes_however_they_were_saved():
    table = logs().assign(ward=lambda t: (t.ward == "north") + 1.0)
    algo = trained(table=table, categorical="ward")
    table.to_csv("again.csv")
    np.testing.assert_array_equal(algo.predict_table("again.csv"), algo.predict_table(table))


def test_each_encoding_has_its_own_cache_and_every_command_reads_the_config():
    logs().to_csv("logs.csv", index=False)
    for order in (["ice", "=rest", "aspirin"], ["aspirin", "ice", "=rest"]):
        trained(action_labels=order).save("m.d3")
        Path("c.json").write_text(json.dumps({"dataset": NAMES | {"like": "m.d3"}}))
        cached = ["--read=mmap=true", "--read=cache_dir=cache", "--config=c.json", "--force"]
        run("convert", "logs.csv", "a.h5", "--format=d3rlpy", *cached)
        found = d3rl.datasets.load("a.h5").dataset_info.metadata["table"]["labels"]
        assert found == [[label] for label in order]
    assert json.loads(run("inspect", "logs.csv", "--config=c.json", "--json"))["episodes"] == 100
    with pytest.raises(ValueError, match="would destroy the source"):
        run("convert", "a.h5", "a.h5", "--format=d3rlpy", "--force")
