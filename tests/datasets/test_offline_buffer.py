"""A dataset, its env and a model mean the same keys, shapes and ranges."""

import gymnasium
import numpy as np
import pytest
import torch

import d3rl
from d3rl.dataset import MDPDataset
from d3rl.datasets import make_offline_buffer
from d3rl.envs import make_env, rollout
from d3rl.preprocessing import MinMaxActionScaler, PixelObservationScaler
from tests.envs.simulators import needs
from tests.helpers import QUIET, assert_trees_equal, random_dataset, small

IMAGE, STATE, SCENE = "observation.image", "observation.state", "observation.environment_state"
RNG = np.random.default_rng(0)
FEATURES = {
    IMAGE: RNG.integers(256, size=(12, 3, 16, 16), dtype=np.uint8),
    STATE: RNG.uniform(0, 512, (12, 2)).astype(np.float32),
    SCENE: RNG.uniform(0, 512, (12, 16)).astype(np.float32),
}


def logs(observations=FEATURES, action_size=2):
    actions = np.linspace(10, 500, 12 * action_size).reshape(12, -1)
    return MDPDataset(observations, actions, np.zeros(12), np.arange(12) % 6 == 5)


def config(format="lerobot", dataset=None, **options):
    d3rl.datasets.save(dataset or logs(), "logs", format, force=True)
    return {"name": "pusht", "dataset": "logs", "image_size": 8, "seed": 0} | options


def trained(dataset, name="bc", **settings):
    algo = small(name, action_scaler=MinMaxActionScaler(), **settings)
    algo.fit(dataset, 1, **QUIET)
    return algo


@pytest.mark.parametrize("format", ["lerobot", "d3rlpy"])
@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({}, [IMAGE, STATE]),
        ({"pixels_only": True}, [IMAGE]),
        ({"from_pixels": False}, [SCENE, STATE]),
    ],
)
def test_the_buffer_has_the_envs_features_at_its_size(format, options, keys):
    buffer = make_offline_buffer(config(format, **options))
    held = buffer.episodes[1].observations
    assert list(held) == keys and buffer.transition_count == 12
    assert buffer.image_keys == buffer.split(0.5)[0].image_keys == [k for k in keys if k == IMAGE]
    halved = FEATURES | {IMAGE: FEATURES[IMAGE].reshape(12, 3, 8, 2, 8, 2).mean((3, 5))}
    for key in keys:
        assert held[key].dtype == FEATURES[key].dtype
        np.testing.assert_allclose(held[key], halved[key][6:], atol=1 if key == IMAGE else 0)


def test_the_options_of_load_pass_through_and_formats_resize_alike():
    mapped = make_offline_buffer(config(image_size=5), episodes=[1], mmap=True, cache_dir="cache")
    assert len(mapped.episodes) == 1
    assert isinstance(mapped.episodes[0].observations[IMAGE], np.memmap)
    other = make_offline_buffer(config("d3rlpy", image_size=5))
    assert_trees_equal(mapped.episodes[0].observations, other.episodes[1].observations)


def test_real_pusht_files_fit_the_default_config(samples):
    path = samples / "lerobot" / "v30_pusht_video"
    buffer = make_offline_buffer({"name": "pusht", "dataset": path})
    assert buffer.dataset_info.observation_signature.shape == [(3, 96, 96), (2,)]


@pytest.mark.parametrize(
    ("cfg", "expected"),
    [
        ("pusht", "lerobot/pusht"),
        ({"name": "pusht", "from_pixels": False}, "lerobot/pusht_keypoints"),
        ("aloha", "lerobot/aloha_sim_insertion_human"),
        ({"name": "aloha", "task": "transfer_cube"}, "lerobot/aloha_sim_transfer_cube_human"),
        ("simxarm", "lerobot/xarm_lift_medium"),
    ],
)
def test_each_robot_has_a_default_dataset(cfg, expected):
    assert d3rl.envs.config.resolve(cfg).dataset == expected


def test_an_id_is_found_in_lerobots_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    (tmp_path / "lerobot").mkdir()
    d3rl.datasets.save(logs(), "lerobot/pusht", "lerobot")
    monkeypatch.chdir("lerobot")
    assert make_offline_buffer("pusht").episodes[0].observations[IMAGE].shape == (6, 3, 96, 96)


@pytest.mark.parametrize("format", ["lerobot", "d3rlpy"])
def test_a_dataset_of_another_env_is_reported_key_by_key(format):
    report = (
        r"\['observation.image'\] is missing in the dataset but \(3, 8, 8\) in the env; "
        r".*\['observation.state'\] is \(16,\) in the dataset but \(2,\) in the env"
    )
    with pytest.raises(ValueError, match=report):
        make_offline_buffer(config(format, logs({STATE: FEATURES[SCENE]})))
    with pytest.raises(ValueError, match="size 3 in the dataset but continuous of size 2"):
        make_offline_buffer(config(format, logs(action_size=3)))


@pytest.mark.parametrize("format", ["lerobot", "d3rlpy", "minari"])
@pytest.mark.filterwarnings("ignore:.*LeRobot's format", "ignore:Minari needs")
def test_a_gymnasium_id_takes_a_dataset_in_any_format(format):
    dataset = logs(FEATURES[SCENE][:, :3], action_size=1)
    buffer = make_offline_buffer(config(format, dataset, name="Pendulum-v1"))
    np.testing.assert_array_equal(buffer.episodes[0].observations, FEATURES[SCENE][:6, :3])
    assert buffer.image_keys == []
    assert make_env("Pendulum-v1", buffer.transform).observation_space.shape == (3,)
    with pytest.raises(ValueError, match=r"is \(3,\) in the dataset but \(4,\) in the env"):
        make_offline_buffer({"name": "CartPole-v1", "dataset": "logs"})
    with pytest.raises(ValueError, match="Give the config of 'Pendulum-v1' a dataset"):
        make_offline_buffer("Pendulum-v1")


def test_the_transform_scales_arrays_tensors_and_batches_once():
    transform = make_offline_buffer(config()).transform
    levels = np.uint8([[[0, 51, 255]]])
    for image in (levels, levels.astype(np.float32), torch.from_numpy(levels)):
        once = transform({IMAGE: image, STATE: 7})
        for result in (once, transform(once)):
            assert np.asarray(result[IMAGE]).dtype == np.float32 and result[STATE] == 7
            np.testing.assert_allclose(result[IMAGE], [[[0, 0.2, 1]]], rtol=1e-6)


@needs("pusht")
@pytest.mark.parametrize("name", ["bc", "flow_bc"])
@pytest.mark.parametrize("scaler", [None, PixelObservationScaler()], ids=["raw", "scaled"])
def test_a_saved_policy_acts_the_same_through_either_env(name, scaler):
    buffer = make_offline_buffer(cfg := config(pixels_only=True))
    trained(buffer, name, observation_scaler=scaler).save("model.d3")
    actions = []
    for transform in (None, buffer.transform):
        algo = d3rl.load_learnable("model.d3")
        d3rl.seed(0)
        actions.append(rollout(make_env(cfg, transform), algo, 3).actions)
    np.testing.assert_array_equal(*actions)


def test_every_level_is_restored_exactly_and_only_for_remembered_cameras():
    every = (np.arange(768) % 256).astype(np.uint8).reshape(1, 3, 16, 16)
    algo = trained(logs({IMAGE: FEATURES[IMAGE], "map": FEATURES[IMAGE]}))
    for dtype in (np.float16, np.float32, np.float64):
        shares = (every / 255).astype(dtype)
        checked = algo.data_interface.checked(
            {IMAGE: shares[None], "map": shares[None]}, leading_axes=2
        )
        assert_trees_equal(checked, {IMAGE: every[None], "map": shares[None]})
    for untouched in (every // 255, every.astype(np.float32)):
        x = {IMAGE: untouched, "map": untouched}
        assert_trees_equal(algo.data_interface.checked(x), x)
    grey = np.full((1, 1, 8, 8), 0.5)
    np.testing.assert_array_equal(
        trained(random_dataset(kind="image")).data_interface.checked(grey), grey
    )


def test_a_lerobot_item_gives_the_action_of_its_levels_whatever_the_cameras_name():
    config(dataset=logs({"observation.wrist": FEATURES[IMAGE]}))
    algo = trained(d3rl.datasets.load("logs"), observation_scaler=PixelObservationScaler())
    item = d3rl.datasets.LeRobotDataset(root="logs")[0]
    np.testing.assert_array_equal(
        algo.predict({"observation.wrist": item["observation.wrist"][None]}),
        algo.predict({"observation.wrist": FEATURES[IMAGE][:1]}),
    )


@needs("pusht")
def test_training_on_transformed_images_is_refused():
    buffer = make_offline_buffer(cfg := config())
    algo, env = trained(buffer, "td3"), make_env(cfg, buffer.transform)
    shares = logs(buffer.transform({IMAGE: FEATURES[IMAGE][..., :8, :8], STATE: FEATURES[STATE]}))
    fresh = small("td3", action_scaler=MinMaxActionScaler())
    for attempt in (
        lambda: algo.fit_online(env, buffer, n_steps=2, **QUIET),
        lambda: algo.fit_online(make_env(cfg, lambda x: buffer.transform(x)), n_steps=2, **QUIET),
        lambda: fresh.fit_online(env, n_steps=2, **QUIET),
        lambda: fresh.fit_online(make_env(cfg), shares, n_steps=2, **QUIET),
        lambda: algo.collect(env, n_steps=2),
        lambda: algo.fit(shares, 1, **QUIET),
        lambda: algo.update(shares.sample_transition_batch(8)),
    ):
        with pytest.raises(ValueError, match="leave out the transform"):
            attempt()
    algo.fit_online(make_env(cfg), buffer, n_steps=2, **QUIET)
    assert (algo.grad_step, buffer.transition_count) == (3, 14)


def test_training_reports_a_model_a_dataset_and_an_env_that_disagree():
    algo = trained(logs({STATE: FEATURES[STATE]}, action_size=1), "td3")
    report = (
        r"is missing in the model but \(16,\) in the dataset; .*\(2,\) in the model but missing"
    )
    with pytest.raises(ValueError, match=report):
        algo.fit(logs({SCENE: FEATURES[SCENE]}, action_size=1), 1, **QUIET)
    env = gymnasium.make("Pendulum-v1")
    with pytest.raises(ValueError, match=r"observation is missing in the model but \(3,\) in the"):
        algo.fit_online(env, n_steps=1, **QUIET)
    evaluators = {"env": d3rl.metrics.EnvironmentEvaluator(env)}
    with pytest.raises(ValueError, match=r"is \(2,\) in the model but \(3,\) in the env"):
        trained_on = logs(FEATURES[STATE], action_size=1)
        small("bc", action_scaler=MinMaxActionScaler()).fit(trained_on, 1, evaluators=evaluators)
    with pytest.raises(ValueError, match=r"is \(2,\) in the buffer but \(3,\) in the env"):
        small("td3").fit_online(env, logs(FEATURES[STATE], action_size=1), n_steps=1, **QUIET)
