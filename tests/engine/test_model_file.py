import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import d3rl
from d3rl.engine import model_file
from d3rl.models import VectorEncoderFactory, register_encoder_factory
from d3rl.preprocessing import (
    MinMaxObservationScaler,
    MultiplyRewardScaler,
    StandardObservationScaler,
)
from tests.helpers import QUIET, assert_same_state, random_dataset, small


def trained(**settings):
    algo = small("iql", **settings)
    algo.fit(random_dataset(), 2, **QUIET)
    return algo


keys = st.sampled_from(["a", "a/b", "$tensor", "$dict", "", 0, 7])
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3)
)
trees = st.recursive(
    scalars, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(keys, x), max_leaves=8
)


@given(trees)
def test_any_tree_comes_back(tree):
    model_file.write("m.d3", {"tree": tree, "a": {"b": torch.ones(1)}, "a/b": torch.zeros(1)})
    assert model_file.read("m.d3") == {"tree": tree, "a": {"b": 1}, "a/b": 0}


def test_numpy_numbers_in_a_config_are_saved():
    trained(batch_size=np.int64(8), gamma=np.float32(0.5), hidden=np.array([4])).save(Path("m.d3"))
    assert d3rl.load_learnable("m.d3", "cpu").config.gamma == 0.5


@pytest.mark.parametrize("method", ["save", "save_model"])
def test_a_failed_save_leaves_the_old_file(method, monkeypatch):
    algo = trained()
    getattr(algo, method)("m")
    before = Path("m").read_bytes()

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        getattr(trained(), method)("m")
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_no_code_in_a_file_runs():
    class Payload:
        def __reduce__(self):
            return Path("ran").touch, ()

    Path("pickled.d3").write_bytes(pickle.dumps({"config": Payload()}))
    torch.save({"policy": Payload()}, "pickled.pt")
    for load in (d3rl.load_learnable, trained().load_model):
        for name in ("pickled.d3", "pickled.pt"):
            with pytest.raises(ValueError, match=name):
                load(name)
    assert not Path("ran").exists()


def test_cut_foreign_and_newer_files_are_refused():
    trained().save("m.d3")
    whole = Path("m.d3").read_bytes()
    for size in (0, 5, 100, len(whole) - 1):
        Path("cut.d3").write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut.d3.*damaged"):
            d3rl.load_learnable("cut.d3")
    safetensors.torch.save_file({"x": torch.ones(1)}, "other.d3")
    with pytest.raises(ValueError, match="not a d3rl model"):
        d3rl.load_learnable("other.d3")
    Path("new.d3").write_bytes(whole.replace(b'"format_version":"2"', b'"format_version":"9"'))
    with pytest.raises(ValueError, match="Upgrade"):
        d3rl.load_learnable("new.d3")


def test_an_unregistered_encoder_is_pointed_out_when_saving_and_loading():
    @dataclass
    class Mine(VectorEncoderFactory):
        @staticmethod
        def get_type():
            return "mine"

    algo = trained(encoder=Mine([4]))
    with pytest.warns(UserWarning, match=r"register_encoder_factory\(Mine\)"):
        algo.save("m.d3")
    with pytest.raises(ValueError, match="'mine'.*register_encoder_factory"):
        d3rl.load_learnable("m.d3")
    register_encoder_factory(Mine)
    assert_same_state(d3rl.load_learnable("m.d3"), algo)


def test_the_observation_scaler_travels_with_the_weights():
    source, x = trained(observation_scaler=StandardObservationScaler()), np.ones((1, 3))
    source.save_model("m.pt")
    bare = small("iql", reward_scaler=MultiplyRewardScaler(2))
    bare.load_model("m.pt")
    assert bare.reward_scaler.multiplier == 2
    other = small("iql", observation_scaler=MinMaxObservationScaler())
    with pytest.warns(UserWarning, match="replaced"):
        other.load_model("m.pt")
    assert bare.predict(x).tolist() == other.predict(x).tolist() == source.predict(x).tolist()


def test_weights_that_do_not_fit_change_nothing():
    trained(value_encoder_factory=VectorEncoderFactory([5])).save("m.d3")
    algo = trained()
    algo.save("before.d3")
    with pytest.raises(ValueError, match="value_func._encoder"):
        algo.load_model("m.d3")
    assert_same_state(algo, d3rl.load_learnable("before.d3"))


def test_loosely_typed_fields_of_a_users_factory_come_back():
    @dataclass
    class Loose(VectorEncoderFactory):
        label: str = None
        width: int | list[int] = 3
        other: "Unknown" = 1.5  # noqa: F821

    assert Loose.deserialize(Loose(width=[1, 2]).serialize()) == Loose(width=[1, 2])


def test_a_learning_rate_from_numpy_can_be_loaded():
    source, algo = trained(learning_rate=np.float64(0.01)), small("iql")
    source.save_model("m.pt")
    algo.load_model("m.pt")
    assert_same_state(source, algo)
