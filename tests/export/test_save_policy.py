"""Exported files give what predict gives, on raw input, at any batch size."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import optree
import pytest
import torch

import d3rl
from d3rl.algos import TransformerInput
from d3rl.models import DefaultEncoderFactory, IQNQFunctionFactory, VectorEncoderFactory
from d3rl.preprocessing import MinMaxActionScaler, MultiplyRewardScaler, StandardObservationScaler
from tests.helpers import (
    MODELS,
    QUIET,
    TRANSFORMERS,
    assert_same_state,
    dataset_for,
    greedy_actions,
    is_discrete,
    small,
)

SUFFIXES = [".pt", ".pt2", ".onnx"]
RANDOM = ["flow_bc", "bcq", "bear", "crr", "random_policy", "discrete_random_policy"]
RANDOM += ["fql", "chunked_fql"]
# torch.export takes a second or two. The rest act as one of these does.
DISTINCT = {
    *(name for name in RANDOM if name != "fql"),
    *("iql", "td3", "dqn", "discrete_bcq", "discrete_sac", "plas_with_perturbation", "fqe"),
    *("decision_transformer", "discrete_decision_transformer"),
}
CASES = [
    pytest.param(
        name, suffix, marks=[] if suffix == ".pt" or name in DISTINCT else [pytest.mark.exhaustive]
    )
    for name in MODELS
    for suffix in SUFFIXES
]

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def trained(name, kind="vector", **settings):
    dataset = dataset_for(name, kind=kind)
    algo = small(
        name,
        kind=kind,
        learning_rate=0.05,
        observation_scaler=StandardObservationScaler(),
        action_scaler=None if is_discrete(name) else MinMaxActionScaler([-3, -1], [1, 5]),
        reward_scaler=MultiplyRewardScaler(0.1),
        **settings,
    )
    algo.fit(dataset, 4, **QUIET)
    return algo, dataset.episodes[0]


def opened(path):
    """A function of NumPy arrays."""
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        names = [entry.name for entry in session.get_inputs()]
        return lambda *arrays: session.run(["output_0"], dict(zip(names, arrays, strict=True)))[0]
    module = torch.jit.load(path) if path.suffix == ".pt" else torch.export.load(path).module()
    return lambda *arrays: module(*map(torch.tensor, arrays)).numpy()


def exported_call(algo):
    return getattr(algo, "predict_chunk", algo.predict)


def check(algo, episode, path):
    algo.save_policy(path)
    policy = opened(path)
    for count in (1, 2, 7):
        x = optree.tree_map(lambda part: part[:count].astype(np.float32), episode.observations)  # noqa: B023
        arrays = optree.tree_leaves(x)
        torch.manual_seed(count)
        if isinstance(algo, d3rl.algos.TransformerAlgoBase):
            actions = episode.actions[:count].astype(np.float32)
            returns, times = np.full((count, 1), 20, np.float32), np.arange(1, count + 1)
            arrays += [actions, returns, times]
            expected = algo.predict(TransformerInput(x, actions, 0 * returns, returns, times))
            expected = expected.argmax() if len(actions[0]) == 1 else expected
        else:
            expected = exported_call(algo)(x)
        torch.manual_seed(count)
        found = policy(*arrays)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("name", "suffix"), CASES)
def test_every_algorithm(name, suffix):
    algo, episode = trained(name)
    path = Path(f"policy{suffix}")
    if name not in RANDOM or suffix != ".onnx":
        return check(algo, episode, path)
    # onnxruntime has a generator of its own, so only the distributions can agree.
    algo.save_policy(path)
    x = episode.observations[:2].repeat(4000, 0)
    levels = np.linspace(0.1, 0.9, 5)
    found, expected = (
        np.quantile(f(x).reshape(2, 4000, -1), levels, axis=1)
        for f in (opened(path), exported_call(algo))
    )
    np.testing.assert_allclose(found, expected, atol=0.2)
    return None


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("td3", "dict", {"encoder": DefaultEncoderFactory(use_batch_norm=True, dropout_rate=0.5)}),
        ("dqn", "image", {"q_func_factory": IQNQFunctionFactory(True, 4, 4, 4), "n_critics": 2}),
        ("tacr", "tuple", {"position_encoding_type": d3rl.PositionEncodingType.GLOBAL}),
    ],
)
def test_nested_observations_images_and_other_layers(name, kind, settings, suffix):
    check(*trained(name, kind, **settings), Path(f"policy{suffix}"))


def test_chunked_fql_exports_whole_chunks():
    algo, episode = trained("chunked_fql")
    algo.save_policy("p.pt")
    torch.manual_seed(0)
    chunks = opened(Path("p.pt"))(episode.observations)
    assert chunks.shape == (10, 3, 2)
    np.testing.assert_allclose(chunks[:, 0], greedy_actions(algo, episode.observations), atol=1e-5)


def test_the_inputs_have_d3rlpys_names():
    for name, names in [
        ("dqn", ["input_0", "input_1"]),
        (TRANSFORMERS[0], ["observation_0", "observation_1", "action", "return_to_go", "timestep"]),
    ]:
        trained(name, "tuple")[0].save_policy("p.onnx")
        assert [x.name for x in onnxruntime.InferenceSession("p.onnx").get_inputs()] == names


def test_a_file_holds_only_the_policy_and_runs_without_d3rl():
    algo, episode = trained("iql")
    algo.save_policy("p.pt")
    algo.save_policy("p.pt2")
    assert {key.split(".")[1] for key in torch.jit.load("p.pt").state_dict()} == {"policy_"}
    code = f"""
import sys, torch
sys.modules["d3rl"] = None
for policy in torch.jit.load("p.pt"), torch.export.load("p.pt2").module():
    print(policy(torch.tensor({episode.observations[:1].tolist()}))[0, 0].item())
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert list(map(float, printed)) == pytest.approx(
        [algo.predict(episode.observations)[0, 0]] * 2
    )


@dataclass
class BranchingFactory(VectorEncoderFactory):
    def create(self, observation_shape):
        class Layer(torch.nn.Linear):
            def forward(self, x):
                return super().forward(x) * (1 if x.sum().item() > 0 and len(x) > 2 else -9)

        return Layer(3, 4)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_what_cannot_be_recorded_is_refused_and_training_goes_on(suffix):
    dataset, path = dataset_for("bc"), Path(f"policy{suffix}")
    algo, untouched = (small("bc", encoder=BranchingFactory()) for _ in range(2))
    for model in (algo, untouched):
        model.fit(dataset, 2, seed=0, **QUIET)
    path.write_bytes(b"earlier")
    generator = torch.get_rng_state()
    with pytest.raises(ValueError, match="must not branch on values"):
        algo.save_policy(path)
    assert (path.read_bytes(), list(Path().iterdir())) == (b"earlier", [path])
    assert torch.get_rng_state().equal(generator)
    for model in (algo, untouched):
        model.fit(dataset, 2, seed=0, **QUIET)
    assert_same_state(algo, untouched)


def test_exporting_leaves_targets_frozen_and_the_rest_trainable():
    algo, _ = trained("td3")
    algo.save_policy("p.pt")
    for name, network in algo.impl.modules.get_torch_modules().items():
        assert {p.requires_grad for p in network.parameters()} == {not name.startswith("targ_")}


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(RuntimeError, match="no networks yet"):
        small("bc").save_policy("p.pt")
    algo, _ = trained("bc")
    with pytest.raises(ValueError, match=r"End the name in \.onnx"):
        algo.save_policy("p.pkl")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[export\]"'):
        algo.save_policy("p.onnx")


def test_a_torch_without_torchscript_names_the_other_formats(monkeypatch):
    monkeypatch.delattr(torch.jit, "trace")
    algo = small("bc")
    algo.create_impl((2,), 1)
    with pytest.raises(ValueError, match=r"no TorchScript.*\.pt2"):
        algo.save_policy("p.pt")
