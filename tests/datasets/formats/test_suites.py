import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

import d3rl
from d3rl.core import trees
from d3rl.datasets import get_d4rl, get_dataset, get_minari
from tests.datasets.formats import minari_files as files
from tests.datasets.formats import test_d4rl
from tests.datasets.formats.minari_files import box, dict_of, discrete, picture
from tests.helpers import SamplingEnv, assert_trees_equal, small
from tests.hub_server import hub_server  # noqa: F401


@pytest.fixture(autouse=True)
def _folders(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "minari")
    monkeypatch.setenv("D4RL_DATASET_DIR", "d4rl")


@pytest.fixture
def register(monkeypatch):
    def add(observations, actions=None, env_id="Mine-v0"):
        env = SamplingEnv(observations, actions or vector(2))
        spec = EnvSpec(env_id, lambda: env, max_episode_steps=1000, disable_env_checker=True)
        monkeypatch.setitem(gymnasium.registry, env_id, spec)
        return json.dumps({"id": env_id})

    return add


def vector(size):
    return spaces.Box(-9, 9, (size,))


def test_the_env_and_its_scores():
    spec = {
        "id": "Pendulum-v1",
        "max_episode_steps": 7,
        "kwargs": {"g": 3.0, "render_mode": "human"},
    }
    scores = {"ref_min_score": -10, "ref_max_score": 30}
    files.write(
        "minari/set-v0", env_spec='{"id": "No-v0"}', eval_env_spec=json.dumps(spec), **scores
    )
    picker = d3rl.dataset.MultiStepTransitionPicker(2, 0.9)
    dataset, env = get_dataset("set-v0", picker)
    assert dataset.transition_picker is picker
    assert (env.unwrapped.g, env.spec.max_episode_steps, env.render_mode) == (3.0, 7, None)
    assert env.get_normalized_score(0.0) == 0.25
    assert get_minari("minari/set-v0", render_mode="rgb_array")[1].render_mode == "rgb_array"


def test_the_way_out_of_many_flaws_is_open(register):
    episodes = files.episodes_of(box(3), box(2), [3] * 4)
    for episode in episodes[:2]:
        episode["actions"][0] = np.nan
    files.write("minari/set-v0", episodes=episodes, env_spec=register(vector(3)))
    with pytest.raises(ValueError, match="skip_flawed=True"):
        get_minari("set-v0")
    with pytest.warns(UserWarning, match="2 of the 4"):
        assert get_minari("set-v0", skip_flawed=True)[0].size() == 2


@pytest.mark.parametrize("env_id", ["Unknown-v0", "planted:Unknown-v0"])
def test_nothing_that_a_file_names_is_imported(env_id, monkeypatch):
    Path("planted.py").write_text("")
    monkeypatch.syspath_prepend(".")
    spec = {"id": env_id, "entry_point": "planted:Env"}
    files.write("minari/set-v0", env_spec=json.dumps(spec), requirements=["plants>=2"])
    with pytest.raises(ValueError, match="not registered.*plants>=2.*import.*'planted'"):
        get_minari("set-v0")

    wrappers = [{"name": "Odd", "entry_point": "planted:Odd", "kwargs": {}}]
    spec |= {"id": "CartPole-v1", "additional_wrappers": wrappers}
    files.write("minari/set-v0", env_spec=json.dumps(spec))
    with pytest.raises(ValueError, match=r"wrapper 'Odd'.*wrap=.*\['Odd'\]"):
        get_minari("set-v0")
    with pytest.warns(UserWarning, match=r"are \(3,\)"):
        _, env = get_minari("set-v0", wrap=gymnasium.wrappers.RecordEpisodeStatistics)
    assert env.has_wrapper_attr("return_queue")
    assert "planted" not in sys.modules
    with pytest.raises(ValueError, match="no reference returns"):
        env.get_normalized_score(1.0)
    files.write("minari/set-v0")
    with pytest.raises(ValueError, match="names no env"):
        get_minari("set-v0")


def test_gymnasiums_own_wrappers_are_put_around_the_env_again():
    recorded = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1.0, 1.0)
    recorded = gymnasium.wrappers.RecordEpisodeStatistics(recorded)
    files.write("minari/set-v0", env_spec=recorded.spec.to_json())
    _, env = get_minari("set-v0")
    env.reset(seed=0)
    env.step(np.float32([0.5]))
    assert env.unwrapped.last_u == 1  # the torque goes up to 2


@pytest.mark.parametrize("achieved", [None, True])
@pytest.mark.parametrize("as_tuple", [False, True])
def test_goals_are_shown_alike_by_the_data_and_the_env(register, as_tuple, achieved):
    goal = spaces.Dict(b=vector(1), a=vector(2))
    spec = register(spaces.Dict(observation=vector(3), desired_goal=goal, achieved_goal=vector(1)))
    space = dict_of(
        observation=box(3), desired_goal=dict_of(b=box(1), a=box(2)), achieved_goal=box(1)
    )
    stored = files.write("minari/set-v0", "hdf5", space, env_spec=spec)[0]["observations"]
    dataset, env = get_minari("set-v0", tuple_observation=as_tuple, with_achieved_goal=achieved)
    episode = dataset.episodes[0]
    assert sum(part.size for part in trees.leaves(episode.final_observation)) == 6 + bool(achieved)
    assert_trees_equal(
        trees.take(episode.observations, 0), env.env.observation(trees.take(stored, 0))
    )
    assert_trees_equal(episode.final_observation, env.env.observation(trees.take(stored, -1)))


@pytest.mark.filterwarnings("ignore:.*out of date", "ignore:.*served by Minari")
def test_the_ant_knows_where_it_is():
    pytest.importorskip("gymnasium_robotics")
    space = dict_of(observation=box(27), desired_goal=box(2), achieved_goal=box(2))
    folder, spec = "minari/D4RL/antmaze/umaze-v1", '{"id": "AntMaze_UMaze-v4"}'
    stored = files.write(folder, "hdf5", space, box(8), env_spec=spec)[0]["observations"]
    rows = np.hstack([stored["achieved_goal"], stored["observation"], stored["desired_goal"]])
    dataset, env = get_d4rl("antmaze-umaze-v2")
    np.testing.assert_array_equal(dataset.episodes[0].observations, rows[:-1])
    shown, maze = env.reset(seed=0)[0], env.unwrapped
    np.testing.assert_array_equal(shown, [*maze.data.qpos, *maze.data.qvel, *maze.goal])
    np.testing.assert_array_equal(d3rl.envs.GoalConcatWrapper(maze).reset(seed=0)[0], shown)

    blind, blind_env = get_minari(folder, with_achieved_goal=False)
    np.testing.assert_array_equal(blind.episodes[0].observations, rows[:-1, 2:])
    np.testing.assert_array_equal(blind_env.reset(seed=0)[0], shown[2:])
    algo = small("bc")
    algo.build_with_dataset(blind)
    with pytest.raises(ValueError, match=r"(?s)\(29,\).*\(31,\)"):
        d3rl.metrics.evaluate_qlearning_with_environment(algo, env, 1)


@pytest.mark.filterwarnings("ignore:Text cannot", "ignore:An action has")
def test_a_policy_of_the_data_can_act_in_the_env(register):
    eye = spaces.Box(0, 255, (8, 6, 3), np.uint8)
    shown = spaces.Dict(eye=eye, mode=spaces.Discrete(3, start=1), said=spaces.Text(3))
    spec = register(shown, spaces.MultiDiscrete([2, 3], start=[1, 0]))
    space = dict_of(eye=picture(8, 6, 3), mode=discrete(3, 1), said=files.TEXT)
    files.write("minari/set-v0", "hdf5", space, files.MULTI, env_spec=spec)
    dataset, env = get_minari("set-v0")
    assert env.reset()[0] in env.observation_space
    algo = small("dqn")
    algo.build_with_dataset(dataset)
    assert d3rl.metrics.evaluate_qlearning_with_environment(algo, env, 1) == 5


def test_d4rls_own_file_comes_first(register):
    register(vector(11), env_id="Hopper-v5")
    test_d4rl.write("001", "000", "d4rl/hopper_medium-v2.hdf5", width=11)
    with pytest.warns(UserWarning, match="Hopper-v5, a newer simulator"):
        dataset, env = get_d4rl("hopper-medium-v2", max_episode_steps=50)
    assert (dataset.transition_count, env.spec.max_episode_steps) == (3, 50)
    assert env.get_normalized_score(3234.3) == 1

    test_d4rl.write("0" * 1001 + "1", None, "d4rl/hopper_expert-v2.hdf5", width=11)
    with pytest.warns(UserWarning, match="a newer simulator"):
        dataset, _ = get_d4rl("hopper-expert-v2")
    assert [(e.size(), e.terminated) for e in dataset.episodes] == [(1000, False), (2, True)]

    test_d4rl.write("001", "000", "d4rl/antmaze-umaze-v2.hdf5")
    with pytest.raises(ValueError, match=r"no env.*load\('antmaze-umaze-v2'\).*antmaze/umaze-v1"):
        get_dataset("antmaze-umaze-v2")


@pytest.mark.filterwarnings("ignore:.*a newer simulator")
def test_the_walker_has_d4rls_feet():
    pytest.importorskip("mujoco")
    test_d4rl.write("001", "000", "d4rl/walker2d_medium-v2.hdf5", width=17)
    model = get_d4rl("walker2d-medium-v2")[1].unwrapped.model
    assert [model.geom(f"{foot}_geom").friction[0] for foot in ("foot", "foot_left")] == [0.9, 1.9]


@pytest.mark.filterwarnings("ignore:.*a newer simulator")
@pytest.mark.parametrize("is_from_minari", [False, True])
def test_a_pen_episode_ends_as_d4rls_does(is_from_minari):
    pytest.importorskip("gymnasium_robotics")
    if is_from_minari:
        spec = '{"id": "AdroitHandPen-v1"}'
        files.write("minari/D4RL/pen/human-v2", "hdf5", box(45), box(24), env_spec=spec)
    else:
        test_d4rl.write("001", "000", "d4rl/pen-human-v1.hdf5", width=45)
    _, env = get_d4rl("pen-human-v1")
    hand, rest = env.unwrapped, np.zeros(24, np.float32)
    assert (env.spec.max_episode_steps, env.get_normalized_score(96.262799)) == (100, 0)
    env.reset(seed=0)
    assert env.step(rest)[2:4] == (False, False)
    hand.data.qpos[-6:-3] += 0.5  # away from the hand, so that the pen falls
    steps = ((env.step(rest)[2], hand.data.body("Object").xpos[2] < 0.075) for _ in range(99))
    assert next(step for step in steps if any(step)) == (True, True)


@pytest.mark.filterwarnings("ignore:.*a newer simulator")
@pytest.mark.parametrize(
    ("task", "expert"), [("door", 2880.57), ("hammer", 12794.13), ("relocate", 4233.88)]
)
def test_the_other_hands_have_d4rls_scores(register, task, expert):
    register(vector(1), env_id=f"AdroitHand{task.title()}-v1")
    test_d4rl.write("001", "000", f"d4rl/{task}-human-v1.hdf5")
    _, env = get_d4rl(f"{task}-human-v1")
    assert env.get_normalized_score(expert) == pytest.approx(1, abs=1e-5)
    assert env.spec.max_episode_steps == 200


def test_minari_stands_in_for_d4rl_and_says_so(register, hub_server):  # noqa: F811
    files.write("repo/hopper/medium-v0", env_spec=register(vector(3)))
    hub_server.publish("farama-minari/mujoco", "repo")
    with pytest.warns(UserWarning, match="served by Minari's mujoco/hopper/medium-v0"):
        dataset, env = get_dataset("hopper-medium-v2")
    assert (dataset.transition_count, env.get_normalized_score(3234.3)) == (11, 1)
    with pytest.raises(FileNotFoundError, match="hopper_medium_replay-v2.hdf5.*no version of it"):
        get_d4rl("hopper-medium-replay-v2")
    with pytest.raises(FileNotFoundError, match="hopper_expert-v2.hdf5.*has no file hopper/expert"):
        get_d4rl("hopper-expert-v2")


def test_minaris_antmaze_is_not_scored_as_d4rls(register):
    files.write("minari/D4RL/antmaze/umaze-v1", env_spec=register(vector(3)))
    with pytest.warns(UserWarning, match="another task"):
        _, env = get_d4rl("antmaze-umaze-v2")
    with pytest.raises(ValueError, match="no reference returns"):
        env.get_normalized_score(300.0)


def test_other_names(monkeypatch):
    data = d3rl.dataset.MDPDataset(np.eye(3), [0, 1, 0], np.ones(3), [0, 0, 1])
    monkeypatch.setattr("d3rl.datasets.atari.get_atari", lambda name, render_mode: (data, name))
    picker = d3rl.dataset.FrameStackTransitionPicker(2)
    dataset, asked = get_dataset("space-invaders-expert-v0", picker)
    assert (asked, dataset.transition_picker, dataset.size()) == (
        "space-invaders-expert-v0",
        picker,
        1,
    )
    with pytest.raises(ValueError, match="cartpole-replay.*hopper-medium-v2.*'hoper'"):
        get_dataset("hoper")
    with pytest.raises(ValueError, match="not a known D4RL name"):
        get_d4rl("hoper-medium-v2")
