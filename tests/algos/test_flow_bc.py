"""FlowBC's particulars, its chunks, its wrapper, and the encoder and scaler that it brings."""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import gymnasium
import numpy as np
import pytest
import torch

import d3rl
from d3rl.algos import StatefulChunkWrapper
from d3rl.dataset import BasicTransitionPicker, MDPDataset, MixedReplayBuffer
from d3rl.dataset.samplers.chunks import ChunkMiniBatch, chunks
from d3rl.models import CameraEncoderFactory
from d3rl.models.torch.cameras import InstanceNorm, RandomShift, SpatialSoftmax
from d3rl.models.torch.flows import Components
from d3rl.preprocessing import AutoObservationScaler, MinMaxActionScaler
from tests.export.test_save_policy import opened
from tests.helpers import QUIET, CountingEnv, dataset_for, greedy_actions, random_dataset, small


def test_it_takes_both_modes_where_bc_takes_the_middle():
    """Each episode goes left or right, at 100 or 300, and keeps to its side."""
    rng = np.random.default_rng(0)
    actions = rng.choice([100.0, 300.0], 200).repeat(2) + rng.normal(0, 3, 400)
    dataset = MDPDataset(np.arange(400) % 2, actions, np.zeros(400), np.arange(400) % 2)
    settings = {"batch_size": 128, "learning_rate": 5e-3, "action_scaler": MinMaxActionScaler()}
    flow = small("flow_bc", hidden_units=[48, 48], chunk_size=2, **settings)
    bc = small("bc", **settings)
    flow.fit(dataset, 500, seed=0, **QUIET)
    bc.fit(dataset, 100, seed=0, **QUIET)

    start = np.zeros((1000, 1))
    first, second = flow.predict_chunk(start)[..., 0].T
    assert 0.35 < (first < 200).mean() < 0.65
    assert (abs(first - 200) < 50).mean() < 0.07
    assert ((first < 200) == (second < 200)).mean() > 0.97
    assert (abs(bc.predict(start) - 200) < 25).all()


def test_the_trend_takes_out_what_is_linear_and_stays_with_trained_weights():
    rng = np.random.default_rng(0)
    position, step = rng.uniform(0, 500, (1000, 1)), rng.normal(0, 5, (1000, 1))

    def trained(algo, actions, n_steps):
        algo.fit(MDPDataset(position, actions, 0 * step, np.ones(1000)), n_steps, **QUIET)
        return algo.predict(position)

    # Untrained, the flow leaves its unit noise nearly as it is.
    algo = small("flow_bc", chunk_size=1)
    assert (trained(algo, position + step, 1) - position).std() == pytest.approx(5, rel=0.3)
    assert (trained(algo, 500 - position, 1) - position).std() < 10
    assert (trained(small("flow_bc", detrend=False), position + step, 1) - position).std() > 100


def test_building_finds_the_trend_and_a_huge_state_has_only_a_mean():
    frames = np.random.default_rng(0).normal(size=(10, 30_000)).astype(np.float32)
    algo = small("flow_bc", chunk_size=1, observation_scaler=None, action_scaler=None)
    with mock.patch("d3rl.algos.flow_bc._ROWS_FOR_THE_TREND", 8):
        algo.build_with_dataset(MDPDataset(frames, np.full(10, 0.25), np.zeros(10), np.ones(10)))
    assert algo.predict(frames) == pytest.approx(0.25, abs=0.05)


def test_an_evaluator_takes_a_wrapper_with_its_settings():
    env = CountingEnv(length=4, action_space=gymnasium.spaces.Box(-99, 99, (1,)))
    d3rl.metrics.EnvironmentEvaluator(env, 2)(StatefulChunkWrapper(Planner(), 3, None))
    assert np.ravel(env.actions).tolist() == [0, 1, 2, 30] * 2


def test_cameras_may_be_nested_or_floating_point_but_not_within_0_and_1():
    def trained(seen):
        algo = small("flow_bc")
        algo.fit(MDPDataset(seen, [0.5, 0.25], [0, 0], [0, 1]), 1, **QUIET)
        return algo

    levels = np.arange(24.0).reshape(2, 3, 2, 2)
    assert trained({"observation.images": {"top": np.uint8(levels)}}).grad_step == 1
    algo = trained({"observation.image": levels})
    raw, shares = (greedy_actions(algo, {"observation.image": x}) for x in (levels, levels / 255))
    np.testing.assert_array_equal(raw, shares)
    batch = ChunkMiniBatch(
        {"observation.image": levels[:, None] / 255}, np.zeros((2, 3, 1)), np.ones((2, 3))
    )
    with pytest.raises(ValueError, match="scaled twice"):
        algo.update(batch)


class OwnPicker:
    def __call__(self, episode, index):
        return BasicTransitionPicker()(episode, index)


def counting(first, **options):
    """Episodes of 3 steps, cut off, and of 2, whose observations and actions count up."""
    n = first + np.arange(5.0)
    return MDPDataset({"n": n}, n + 0.5, n, [0, 0, 0, 0, 1], [0, 0, 1, 0, 0], **options)


@pytest.mark.parametrize("picker", [None, OwnPicker()])
def test_chunks_and_histories_stay_within_their_episodes(picker):
    mixed = MixedReplayBuffer(*(counting(n, transition_picker=picker) for n in (0, 10)), 0.5)
    batch = chunks(mixed, history=2, length=3).sample(200)
    rows = np.hstack(
        [batch.observations["n"][..., 0] % 10, batch.actions[..., 0] % 10, batch.masks]
    )
    assert np.unique(rows, axis=0).tolist() == [
        [0, 0, 0.5, 1.5, 2.5, 1, 1, 1],
        [0, 1, 1.5, 2.5, 2.5, 1, 1, 0],
        [3, 3, 3.5, 4.5, 4.5, 1, 1, 0],
        [3, 4, 4.5, 4.5, 4.5, 1, 0, 0],
    ]
    assert (batch.actions[:, 0] > 10).mean() == 0.5


class Planner:
    """Plans 10 x, 10 x + 1 and so on for the latest observation x."""

    def __init__(self, history_size=1):
        self.config = SimpleNamespace(chunk_size=3, history_size=history_size)
        self.data_interface = SimpleNamespace(checked=np.array, observation_shape=(1,))
        self.asked = []

    def predict_chunk(self, x):
        self.asked.append(x.ravel().tolist())
        return (10 * x.ravel()[-1] + np.arange(3))[None, :, None]


def played(wrapper, steps):
    seen = np.zeros(1)  # an env may keep overwriting one array
    return [wrapper.predict(np.copyto(seen, t) or seen).item() for t in steps]


def test_the_wrapper_replans_keeps_a_history_and_resets():
    planner = Planner(history_size=3)
    wrapper = StatefulChunkWrapper(planner, None, None)
    assert played(wrapper, [1, 2, 3, 4, 5]) == [10, 11, 30, 31, 50]
    wrapper.reset()
    assert played(wrapper, [7]) == [70]
    assert planner.asked == [[1, 1, 1], [1, 2, 3], [3, 4, 5], [7, 7, 7]]
    assert played(StatefulChunkWrapper(Planner(), 3, None), [1, 2, 3, 4]) == [10, 11, 12, 40]


def test_smoothing_weighs_the_oldest_chunk_most():
    expected = [
        10,
        (11 + 20 / 2) / 1.5,
        (12 + 21 / 2 + 30 / 4) / 1.75,
        (22 + 31 / 2 + 40 / 4) / 1.75,
    ]
    wrapper = StatefulChunkWrapper(Planner(), None, np.log(2))
    assert played(wrapper, [1, 2, 3, 4]) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_cameras_with_a_history_train_act_and_export(tmp_path):
    dataset = dataset_for("flow_bc", kind="dict")
    algo = small("flow_bc", encoder=CameraEncoderFactory(hidden_units=[8]), history_size=2)
    algo.fit(dataset, 2, **QUIET)
    x = algo.sample_batch(dataset).observations
    algo.save_policy(tmp_path / "flow.pt2")
    exported = opened(tmp_path / "flow.pt2")
    torch.manual_seed(0)
    chunks = algo.predict_chunk(x)
    torch.manual_seed(0)
    np.testing.assert_allclose(exported(*x["eyes"], x["state"]), chunks, atol=1e-5)
    assert chunks.shape == (8, 3, 2)

    steps = dataset.episodes[0].observations
    assert algo.as_stateful_wrapper().predict(d3rl.core.trees.take(steps, 0)).shape == (2,)
    with pytest.raises(ValueError, match="histories"):
        algo.predict(steps)
    with pytest.raises(ValueError, match="history_size is 2, but x has 1"):
        algo.predict(d3rl.core.trees.take(x, np.s_[:, :1]))
    with pytest.raises(ValueError, match="only 3 actions"):
        algo.as_stateful_wrapper(replan_every=4)
    with pytest.raises(ValueError, match="sample_batch"):
        algo.update(dataset.sample_transition_batch(2))


def test_a_random_shift_is_a_crop_of_the_padded_image_and_only_in_training():
    image = torch.arange(2 * 4 * 5.0).view(1, 2, 4, 5)
    padded = np.pad(image[0], [(0, 0), (1, 1), (1, 1)], mode="edge")
    crops = {padded[:, y : y + 4, x : x + 5].tobytes() for y in range(3) for x in range(3)}
    shift = RandomShift(1)
    assert {moved.numpy().tobytes() for moved in shift(image.repeat(200, 1, 1, 1))} == crops
    assert shift.eval()(image) is image


def test_keypoints_are_where_the_maps_peak():
    maps = torch.zeros(1, 2, 3, 5)
    maps[0, 0, 0, 3] = maps[0, 1, 1, 0] = 50
    assert SpatialSoftmax()(maps)[0].tolist() == pytest.approx([0.5, -1, -1, 0], abs=1e-6)


def test_a_small_object_stands_out_alike_on_any_plain_background():
    spot = torch.zeros(1, 1, 5, 5)
    spot[..., 1, 2] = 1
    maps = InstanceNorm(2)(torch.cat([spot + 50, 3 * spot - 7], dim=1)).detach()
    expected = np.where(spot, np.sqrt(24), -1 / np.sqrt(24)).repeat(2, axis=1)
    np.testing.assert_allclose(maps, expected, rtol=1e-3)
    assert InstanceNorm(2)(torch.ones(1, 2, 1, 1)).tolist() == [[[[0]], [[0]]]]


def test_a_run_with_group_norm_resumes_with_it_under_the_default_factory():
    def trained(n_steps, folder, **settings):
        Path(folder).mkdir(exist_ok=True)
        encoder = CameraEncoderFactory([8], hidden_units=[8], **settings)
        algo = small("flow_bc", encoder=encoder, tau=0.5)
        algo.fit(dataset, n_steps, seed=0, resume=folder, show_progress=False)
        assert encoder.norm == settings.get("norm", "instance")
        return algo

    dataset = dataset_for("flow_bc", kind="dict")
    x, whole = dataset.episodes[0].observations, trained(3, "whole", norm="group")
    trained(1, "parts", norm="group")
    trained(2, "parts")
    resumed = trained(3, "parts")
    assert resumed.config.encoder_factory.norm == "group"
    np.testing.assert_array_equal(greedy_actions(resumed, x), greedy_actions(whole, x))


@pytest.mark.parametrize(("batch_size", "draws"), [(4, 8), (64, 4), (100, 3), (256, 1), (999, 1)])
def test_small_batches_get_more_draws_of_noise(batch_size, draws):
    algo = small("flow_bc", batch_size=batch_size)
    algo.fit(random_dataset(), 1, **QUIET)
    assert algo.config.noise_draws == draws


def test_each_camera_and_the_state_reach_the_features():
    shapes = {"top": (3, 32, 48), "wrist": (1, 6, 6), "state": (2,)}
    encoder = CameraEncoderFactory().create(shapes).eval()
    x = {key: torch.rand(1, *shape, requires_grad=True) for key, shape in shapes.items()}
    encoder(x).sum().backward()
    assert all(part.grad.abs().sum() > 0 for part in x.values())
    with pytest.raises(ValueError, match="channel-last"):
        CameraEncoderFactory().create((32, 32, 3))


def test_the_auto_scaler_treats_each_kind_of_part_its_own_way():
    x = {
        "camera": np.uint8([0, 255]).reshape(2, 1, 1, 1),
        "depth": np.float32([[100, 100], [100, 500]]).reshape(2, 1, 1, 2),
        "state": np.float32([[1, 10], [3, 30]]),
    }
    dataset, scaler = MDPDataset(x, [0.5, 0.25], [0, 0], [0, 1]), AutoObservationScaler(eps=0)
    scaler.fit_with_transition_picker(dataset.episodes, dataset.transition_picker)
    loaded = AutoObservationScaler.deserialize_from_dict(scaler.serialize_to_dict())
    scaled = {key: part.ravel().tolist() for key, part in loaded.transform_numpy(x).items()}
    assert scaled["camera"] == [-1, 1] and scaled["state"] == [-1, -1, 1, 1]
    assert scaled["depth"] == pytest.approx(np.array([-1, -1, -1, 3]) / np.sqrt(3))


def test_the_trend_does_not_extrapolate_the_motion():
    rng = np.random.default_rng(0)
    places = np.cumsum(np.repeat(rng.normal(size=(40, 1)), 10, 1), 1) + rng.normal(size=(40, 1))
    seen = {"a": places.reshape(-1, 1), "b": rng.normal(size=(400, 2))}
    dataset = d3rl.dataset.MDPDataset(seen, 2 * seen["a"], np.zeros(400), np.arange(400) % 10 == 9)
    algo = small("flow_bc", history_size=2)
    algo.build_with_dataset(dataset)
    assert algo.impl.trend.weight[:-1].any(1).tolist() == [False, True, False, False, True, True]


def test_it_acts_with_the_averaged_weights_and_the_latest_statistics():
    encoder = d3rl.models.VectorEncoderFactory([8], use_batch_norm=True)
    dataset, algo = random_dataset(), small("flow_bc", encoder=encoder, learning_rate=0.01)
    algo.fit(dataset, 100, **QUIET)
    impl, x = algo.impl, dataset.episodes[0].observations
    assert algo.config.tau == 0.5
    torch.testing.assert_close([*impl.targ_encoder.buffers()], [*impl.encoder.buffers()])
    before = greedy_actions(algo, x)
    for weights in (*impl.flow.parameters(), *impl.encoder.parameters()):
        weights.data += 1
    np.testing.assert_array_equal(greedy_actions(algo, x), before)


def test_a_built_model_takes_the_weights_of_a_plain_mlp_unless_it_was_told_otherwise():
    dataset, (plain, built) = (
        random_dataset(),
        (small("flow_bc", network=n) for n in ("mlp", "auto")),
    )
    plain.fit(dataset, 2, **QUIET)
    plain.save_model("m.pt")
    built.build_with_dataset(dataset)
    assert built.config.network == "film"
    built.load_model("m.pt")
    x = dataset.episodes[0].observations
    np.testing.assert_array_equal(greedy_actions(built, x), greedy_actions(plain, x))
    with pytest.raises(ValueError, match="The file has network=.mlp., but"):
        small("flow_bc", network="film").load_model("m.pt")


def test_components_even_out_the_variances_but_leave_noise_small():
    x = (
        5
        + torch.randn(4000, 3)
        * torch.tensor([3, 0.6, 0.01])
        @ torch.linalg.qr(torch.randn(3, 3))[0]
    )
    components, variances = Components(3), np.array([9, 0.36, 1e-4])
    components.fit(x)
    expected = np.diag(variances / (variances + 0.1 * variances.mean()))
    np.testing.assert_allclose(components(x).T.cov(), expected, atol=0.02)
    assert components(x).mean(0).abs().max() < 1e-3


@pytest.mark.parametrize(
    "other", [("bc", {}), ("flow_bc", {"network": "mlp", "hidden_units": [7]})]
)
def test_a_file_that_does_not_fit_leaves_the_model_as_it_was(other):
    dataset, algo, wrong = random_dataset(), small("flow_bc"), small(other[0], **other[1])
    for each in (algo, wrong):
        each.fit(dataset, 2, **QUIET)
    wrong.save("wrong.d3")
    before = greedy_actions(algo, x := dataset.episodes[0].observations)
    with pytest.raises(ValueError, match="networks differ|another algorithm"):
        algo.load_model("wrong.d3")
    np.testing.assert_array_equal(greedy_actions(algo, x), before)


def test_the_average_forgets_the_first_weights_however_slow_it_is():
    algo = small("flow_bc", tau=1e-6, learning_rate=0)
    algo.build_with_dataset(dataset := random_dataset())
    for weights in algo.impl.targ_flow.parameters():
        weights.data += 100
    algo.fit(dataset, 2, **QUIET)
    torch.testing.assert_close(algo.impl.targ_flow.state_dict(), algo.impl.flow.state_dict())
