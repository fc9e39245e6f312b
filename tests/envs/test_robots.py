"""Tests of the robots, which run the real simulators for a few steps each."""

import importlib.util
import os
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest

from d3rl.dataset.cameras import ImageTransform
from d3rl.envs import (
    AlohaEnv,
    EnvConfig,
    PushtEnv,
    SimxarmEnv,
    check_env_specs,
    make_env,
    rollout,
    simulators,
)
from tests.envs.simulators import needs
from tests.helpers import assert_trees_equal

IMAGE, TOP = "observation.image", "observation.images.top"
STATE, SCENE = "observation.state", "observation.environment_state"


def case(name, shapes, **options):
    marks = needs(name.removeprefix("sim"))
    return pytest.param({"name": name, **options}, shapes, marks=marks, id=f"{name}{options}")


@pytest.mark.parametrize(
    ("cfg", "shapes"),
    [
        case("pusht", {IMAGE: (3, 96, 96), STATE: (2,)}),
        case("pusht", {IMAGE: (3, 24, 32)}, pixels_only=True, image_size=[24, 32]),
        case("pusht", {SCENE: (16,), STATE: (2,)}, from_pixels=False),
        case("xarm", {IMAGE: (3, 84, 84), STATE: (4,)}, task="lift"),
        case("simxarm", {IMAGE: (3, 84, 84)}, pixels_only=True),
        case("xarm", {SCENE: (24,), STATE: (4,)}, from_pixels=False),
        case("aloha", {TOP: (3, 480, 640), STATE: (14,)}),
        case("aloha", {TOP: (3, 48, 48)}, task="transfer_cube", pixels_only=True, image_size=48),
    ],
)
def test_a_robot_keeps_to_its_specs_with_and_without_the_transform(cfg, shapes):
    cameras = tuple(key for key in shapes if "image" in key)
    with closing(make_env(cfg, ImageTransform(cameras))) as transformed:
        n_steps = 1 if cfg["name"] == "aloha" else 2
        check_env_specs(plain := transformed.unwrapped, n_steps, seed=0)
        if len(shapes) == 2:
            check_env_specs(transformed, n_steps, seed=0)
        raw, scaled = plain.reset(seed=1)[0], transformed.reset(seed=1)[0]
    assert {key: value.shape for key, value in raw.items()} == shapes
    for key in shapes:
        assert raw[key].dtype == (np.uint8 if key in cameras else np.float32)
        assert scaled[key].dtype == np.float32 and raw[key].std() > 0
        np.testing.assert_allclose(scaled[key], raw[key] / (255 if key in cameras else 1), 1e-6)


@needs("pusht")
def test_pusht_is_gym_pusht_under_the_datasets_names():
    theirs = gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels_agent_pos")
    ours, half = PushtEnv(seed=3), PushtEnv(image_size=48, seed=3)
    theirs.reset(seed=3), ours.reset(), half.reset()
    action = np.float32([300, 200])
    (expected, reward, *_, told), (seen, *outcome, info) = theirs.step(action), ours.step(action)
    np.testing.assert_array_equal(seen[IMAGE], expected["pixels"].transpose(2, 0, 1))
    np.testing.assert_allclose(seen[STATE], expected["agent_pos"], rtol=1e-6)
    assert outcome == [reward, False, False]
    assert (info["coverage"], info["is_success"]) == (told["coverage"], False)
    means = seen[IMAGE].reshape(3, 48, 2, 48, 2).mean((2, 4))
    np.testing.assert_allclose(half.step(action)[0][IMAGE], means, atol=1)
    assert (ours.render().shape, ours.render().dtype) == ((680, 680, 3), np.uint8)


@needs("pusht")
def test_the_t_stays_within_its_bounds_when_it_is_pushed_through_a_wall():
    env = PushtEnv(from_pixels=False)

    def shove(x):
        return x[STATE] + 5 * (x[SCENE].reshape(8, 2).mean(0) - x[STATE])

    steps = rollout(env, shove, 301, seed=0)
    corners, space = steps.observations[SCENE], env.observation_space
    assert corners.min() < 0 or corners.max() > 512
    assert all(row in space[key] for key, rows in steps.observations.items() for row in rows)
    assert np.flatnonzero(steps.timeouts).tolist() == [299]


@needs("pusht")
def test_a_robot_refuses_bad_actions_and_a_step_before_reset():
    env = PushtEnv(from_pixels=False)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([1, 1])
    env.reset()
    for action in ([1, 2, 3], [np.nan, 0]):
        with pytest.raises(ValueError, match=r"\(2,\) finite numbers"):
            env.step(action)


@pytest.mark.parametrize("name", [pytest.param("pusht", marks=needs("pusht")), "Pendulum-v1"])
def test_the_seed_decides_the_first_reset_and_the_actions_and_copies_count_up(name):
    def make(**options):
        return make_env(EnvConfig(name, from_pixels=False, **options))

    assert_trees_equal(*(rollout(make(seed=4), n_steps=2) for _ in range(2)))
    env, copies = make(seed=5), make(seed=4, num_envs=2)
    first, second = (gymnasium.spaces.flatten(env.observation_space, env.reset()[0]) for _ in "12")
    assert (first != second).any()
    check_env_specs(make(num_envs=2), 2)
    _, other = gymnasium.vector.utils.iterate(copies.observation_space, copies.reset()[0])
    np.testing.assert_array_equal(gymnasium.spaces.flatten(env.observation_space, other), first)


@needs("xarm")
def test_xarm_succeeds_at_a_rise_of_15_cm_and_then_repeats_its_start():
    env = SimxarmEnv(from_pixels=False)
    x = start = env.reset(seed=0)[0]
    np.testing.assert_allclose(x[STATE][:3], [-0.37, -0.02, -0.04], atol=0.01)
    np.testing.assert_allclose(x[SCENE][16:19], x[STATE][:3] - x[SCENE][3:6], atol=1e-6)
    resting = 0.3425 + 0.2 + 0.035 - 0.63625  # the table's top and half the cube, in lift.xml
    rises, rewards, done = [], [], False
    while not done:
        t, way = len(rises), x[SCENE][3:6] - x[STATE][:3]
        reach = [*20 * (way + np.array([0, 0, 0.06 * (t < 15)])), -1]
        x, reward, done, late, info = env.step(reach if t < 30 else [0, 0, 0.5 * (t >= 45), 1])
        assert not late
        rises.append(x[SCENE][5] - resting), rewards.append(reward)
    assert info["is_success"] and rises[-2] < 0.15 <= rises[-1]
    assert max(rewards[:30]) < 0.01 < 0.5 < min(rewards[-20:])
    assert_trees_equal(env.reset(seed=0)[0], start)


@needs("aloha")
@needs("xarm")
def test_aloha_can_hold_its_pose_and_survives_random_actions_beside_another_simulator():
    with closing(AlohaEnv(seed=0)) as env:
        start, _ = env.reset()
        assert start[STATE] in env.action_space and start[STATE].max() > 1
        with closing(SimxarmEnv()) as other:
            other.reset()
        np.testing.assert_array_equal(env.render(), start[TOP].transpose(1, 2, 0))
        env._picture = lambda: np.zeros((480, 640, 3), np.uint8)  # drawing takes most of the time
        assert not rollout(env, n_steps=100).timeouts.any()

        env._physics.data.qvel[0] = 1e30
        joints = env._states()[STATE]
        with pytest.warns(UserWarning, match="diverged"):
            last, *outcome, _ = env.step(joints)
        assert outcome == [0, False, True]
        np.testing.assert_allclose(last[STATE], joints, atol=1e-6)
        assert not rollout(env, n_steps=2).timeouts.any()


def test_a_gymnasium_id_is_left_as_it_is_unless_pixels_are_asked_for():
    assert make_env("CartPole-v1").observation_space.shape == (4,)
    env = make_env({"name": "CartPole-v1", "from_pixels": True, "image_size": 16, "seed": 0})
    x, _ = env.reset()
    np.testing.assert_array_equal(x[STATE], gymnasium.make("CartPole-v1").reset(seed=0)[0])
    assert x[IMAGE].shape == (3, 16, 16) and env.render().shape == (400, 600, 3)
    check_env_specs(env, 2)


def test_any_function_can_be_the_transform():
    env = make_env(EnvConfig("Pendulum-v1", seed=0), lambda x: {"speed": 100 * x[2:]})
    expected = 100 * gymnasium.make("Pendulum-v1").reset(seed=0)[0][2:]
    assert_trees_equal(env.reset()[0], {"speed": expected})
    check_env_specs(env, 2)


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        ("pushtt", r"neither a robot \(pusht, aloha, xarm\)"),
        ({"name": "aloha", "from_pixels": False}, "Set from_pixels=True"),
        ({"name": "aloha", "task": "lift"}, "one of insertion, transfer_cube"),
        ({"name": "CartPole-v1", "task": "lift"}, "Only the robots"),
        ({"name": "pusht", "from_pixels": False, "pixels_only": True}, "unless from_pixels"),
        ({"name": "pusht", "from_pixels": "no"}, "True or False"),
        ({"name": "pusht", "image_size": 0}, "image_size must be"),
        ({"name": "pusht", "num_envs": 0}, "num_envs must be"),
        ({"name": "pusht", "size": 3}, "no setting 'size'"),
        ({"task": "lift"}, "name must be"),
    ],
)
def test_a_bad_config_names_the_way_out(cfg, message):
    with pytest.raises(ValueError, match=message):
        make_env(cfg)


def test_a_transform_for_other_cameras_is_refused():
    with pytest.raises(ValueError, match=f"is for {IMAGE}, but the env shows Box"):
        make_env("CartPole-v1", ImageTransform((IMAGE,)))


def test_an_absent_simulator_names_its_install_command(monkeypatch):
    from d3rl.envs import xarm

    monkeypatch.setitem(sys.modules, "gym_pusht.envs", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[robots\]"'):
        make_env("pusht")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match="pip install --no-deps gym-xarm"):
        xarm._import_tasks()


@pytest.mark.parametrize(
    ("given", "libraries", "chosen"),
    [
        ({}, ["EGL", "OSMesa"], "egl"),
        ({}, ["OSMesa"], "osmesa"),
        ({}, [], None),
        ({"MUJOCO_GL": "glfw"}, ["EGL"], "glfw"),
        ({"DISPLAY": ":0"}, ["EGL"], None),
        ({"PYOPENGL_PLATFORM": "osmesa"}, ["EGL", "OSMesa"], "osmesa"),
    ],
)
def test_headless_drawing_is_chosen_only_where_nothing_else_is(
    monkeypatch, given, libraries, chosen
):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(simulators, "find_library", libraries.__contains__)
    simulators.choose_opengl()
    assert os.environ.get("MUJOCO_GL") == chosen


@needs("xarm")
def test_without_opengl_states_work_and_pictures_name_the_libraries(monkeypatch):
    SimxarmEnv(from_pixels=False)  # MuJoCo is first imported with the true setting
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.setitem(sys.modules, "mujoco.osmesa", None)
    check_env_specs(SimxarmEnv(from_pixels=False), 1)
    with pytest.raises(RuntimeError, match="MUJOCO_GL osmesa .*apt-get install libosmesa6"):
        SimxarmEnv()
