"""Opening the models that d3rlpy saved. tests/comparison opens one of every algorithm."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import d3rl
from tests.comparison import cases
from tests.conftest import ROOT
from tests.helpers import (
    QUIET,
    assert_same_state,
    dataset_for,
    greedy_actions,
    needs_torchscript,
    small,
)


def kept(name):
    """Write model.d3, and model.pt as d3rlpy's save_model would. Returns the pickled dict."""
    with zipfile.ZipFile(ROOT / "tests/files/d3rlpy-2.8.1" / f"{name}.zip") as archive:
        archive.extractall()
    parts = pickle.loads(Path("model.d3").read_bytes())
    Path("model.pt").write_bytes(parts["torch"])
    return parts


def from_weights(folder):
    params = json.loads((folder / "params.json").read_text())
    kind = type(d3rl.load_learnable(folder / "model.d3").config)
    algo = kind.deserialize_from_dict(params["config"]["params"]).create()
    algo.create_impl(params["observation_shape"], params["action_size"])
    algo.load_model(folder / "model.pt")
    return algo


@pytest.mark.parametrize("load", [lambda f: d3rl.load_learnable(f / "model.d3"), from_weights])
@pytest.mark.parametrize(
    "name", ["iql", "discrete_cql", "discrete_cql_pixel", "decision_transformer"]
)
def test_the_samples_predict_their_recorded_values(name, load, samples):
    folder = samples / "d3rlpy" / f"model_{name}"
    algo, expected = load(folder), json.loads((folder / "expected.json").read_text())
    data = d3rl.datasets.load(samples / "d3rlpy" / expected["trained_on"] / "dataset.h5")
    x, actions = data.episodes[0].observations[:8], data.episodes[0].actions[:8]
    if name == "decision_transformer":
        actor = algo.as_stateful_wrapper(expected["target_return"])
        found = {"stateful_actions": list(map(actor.predict, x, expected["rewards_passed"]))}
    elif name == "iql":
        found = {"predict": algo.predict(x), "predict_value": algo.predict_value(x, actions)}
    else:
        values = [algo.predict_value(x, np.full(8, a)) for a in range(algo.action_size)]
        found = {"predict": algo.predict(x), "predict_value_per_action": np.transpose(values)}
    for key, value in found.items():
        np.testing.assert_allclose(value, expected[key], atol=1e-5, err_msg=key)
    optimizer = getattr(algo.impl.modules, "optim", None) or algo.impl.modules.critic_optim
    assert {state["step"].item() for state in optimizer.optim.state.values()} == {30}
    algo.fit(data, 2, **QUIET)


@pytest.mark.parametrize("name", ["BCQ", "BEAR", "PLAS"])
def test_the_old_decoder_stays_with_the_weights_that_it_was_trained_with(name):
    kept(name)
    case, theirs = cases.MAIN[name], d3rl.load_learnable("model.d3")
    dataset = cases.make_dataset(d3rl, case)
    theirs.save("again.d3")
    theirs.save_model("again.pt")
    with Path("impl.pt").open("wb") as file:
        theirs.impl.save_model(file)
    for path in ("model.pt", "impl.pt"):
        ours = cases.make_config(d3rl, case).create()
        ours.build_with_dataset(dataset)
        with Path(path).open("rb") as file:
            ours.impl.load_model(file)
        assert ours.config.d3rlpy_decoder
    for path in ("model.pt", "model.d3", "again.d3", "again.pt"):
        ours = cases.make_config(d3rl, case).create()
        ours.fit(dataset, 0, **QUIET)
        assert not ours.config.d3rlpy_decoder
        with Path("bare.pt").open("wb") as file:
            ours.impl.save_model(file)
        ours.load_model("bare.pt")
        assert not ours.config.d3rlpy_decoder
        vars(ours.config).update({k: v for k, v in vars(theirs.config).items() if "scaler" in k})
        ours.load_model(path)
        x = dataset.episodes[0].observations
        assert ours.config.d3rlpy_decoder
        np.testing.assert_array_equal(greedy_actions(ours, x), greedy_actions(theirs, x))


def test_an_optimiser_saved_before_d3rlpy_had_schedules_loads():
    parts = kept("DQN")
    modules, content = torch.load("model.pt"), io.BytesIO()
    torch.save(modules | {"optim": modules["optim"]["optim"]}, content)
    Path("old.d3").write_bytes(pickle.dumps(parts | {"torch": content.getvalue()}))
    assert_same_state(d3rl.load_learnable("old.d3"), d3rl.load_learnable("model.d3"))


def test_its_fqe_gives_values_and_says_that_the_policy_is_missing():
    kept("FQE")
    fqe = d3rl.load_learnable("model.d3")
    assert fqe.predict_value(np.ones((2, 3)), np.ones((2, 2))).shape == (2,)
    with pytest.raises(ValueError, match=r"Create FQE\(algo, config\), and call its load_model"):
        fqe.predict(np.ones((2, 3)))


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("place", ["outside", "inside", "weights"])
def test_pickled_code_is_refused_and_does_not_run(place):
    parts, content = kept("DQN"), io.BytesIO()
    torch.save(torch.load("model.pt") | {"extra": {"x": Touch()}}, content)
    files = {
        "outside": pickle.dumps(parts | {"version": Touch()}),
        "inside": pickle.dumps(parts | {"torch": content.getvalue()}),
        "weights": content.getvalue(),
    }
    algo = d3rl.load_learnable("model.d3")
    Path("m").write_bytes(files[place])
    for load in (d3rl.load_learnable, algo.load_model):
        with pytest.raises(ValueError, match="Nothing in it was run|more than weights"):
            load("m")
    assert not Path("ran").exists()


@pytest.mark.parametrize("path", ["model.d3", "model.pt", "ours.d3", "ours.pt"])
def test_a_cut_or_damaged_file_is_refused_or_loads_the_same_weights(path):
    kept("DQN")
    algo, original = (d3rl.load_learnable("model.d3") for _ in range(2))
    algo.save("ours.d3")
    algo.save_model("ours.pt")
    content = Path(path).read_bytes()

    @given(st.integers(0, len(content) - 1))
    def cut(length):
        Path("m").write_bytes(content[:length])
        with pytest.raises(ValueError, match="damaged"):
            algo.load_model("m")

    weight = algo.impl.q_funcs[0]._fc.weight.detach().numpy().tobytes()
    start = content.index(weight)

    @given(st.integers(start, start + len(weight) - 1), st.integers(0, 7))
    def flipped(position, bit):
        damaged = bytearray(content)
        damaged[position] ^= 1 << bit
        Path("m").write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            algo.load_model("m")

    cut()
    flipped()
    assert_same_state(algo, original)


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_foreign_files_are_named():
    parts, algo = kept("DQN"), small("dqn")
    algo.fit(dataset_for("dqn"), 1, **QUIET)
    algo.save_policy("policy.pt")
    torch.save(torch.nn.Linear(1, 1).state_dict(), "layer.pt")
    Path("list.pkl").write_bytes(pickle.dumps([1, 2]))
    Path("config.d3").write_bytes(pickle.dumps(parts | {"config": "{}"}))
    for path, message in {
        "policy.pt": "exported policy",
        "layer.pt": "not a model that save_model wrote",
        "list.pkl": "a pickle, but not a model",
        "config.d3": "config cannot be read",
        "numbers.json": "of another kind",
        "model.pt": "holds only weights",
    }.items():
        with pytest.raises(ValueError, match=message):
            d3rl.load_learnable(path)
    with pytest.raises(ValueError, match="networks differ"):
        algo.load_model("model.pt")
