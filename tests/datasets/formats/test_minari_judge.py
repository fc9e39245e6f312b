"""Minari itself reads what d3rl wrote, and writes what d3rl reads."""

import gymnasium
import numpy as np
import optree
import pytest
from gymnasium import spaces

from d3rl.datasets import load, save
from d3rl.datasets.suites import get_minari
from tests.datasets.formats.minari_files import STORAGES
from tests.datasets.formats.test_minari import all_observations
from tests.helpers import KINDS, SamplingEnv, assert_trees_equal, random_dataset

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def _root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def channel_first(tree):
    def leaf(array):
        array = np.asarray(array)
        return np.moveaxis(array, 3, 1) if array.ndim == 4 else array.reshape(len(array), -1)

    return optree.tree_map(leaf, tree)


def record(env, name, storage):
    rng = np.random.default_rng(0)
    episodes = []
    for seed in range(3):
        env.action_space.seed(seed)
        env.observation_space.seed(seed)
        seen, steps, over = [env.reset(seed=seed)[0]], [], False
        while not over:
            action = env.action_space.sample()
            observation, reward, *ends, _ = env.step(action)
            seen.append(observation)
            steps.append((action, reward, *ends))
            over = any(ends)
        columns = map(np.array, zip(*steps, strict=True))
        names = ("actions", "rewards", "terminations", "truncations")
        buffer = minari.data_collector.EpisodeBuffer(
            observations=optree.tree_map(lambda *rows: np.array(rows), *seen),
            infos={"xy": rng.normal(size=(len(seen), 2, 2))},
            **dict(zip(names, columns, strict=True)),
        )
        episodes.append(buffer)
    declared = {"observation_space": env.observation_space, "action_space": env.action_space}
    about = {"env": env} if env.spec else {}
    return minari.create_dataset_from_buffers(
        name, episodes, data_format=storage, **declared, **about
    )


@pytest.mark.filterwarnings("ignore:Minari needs an observation")
@pytest.mark.parametrize("kind", KINDS)
def test_minari_reads_what_d3rl_wrote(kind):
    dataset = random_dataset(kind == "tuple", kind, extras={"p": np.arange(60.0)})
    save(dataset, "mine/set-v0", "minari")
    theirs = minari.load_dataset("mine/set-v0")
    assert (theirs.spec.dataset_id, theirs.total_steps) == ("mine/set-v0", 60)
    for found, episode in zip(theirs, dataset.episodes, strict=True):
        first = optree.tree_map(lambda rows: rows[:10], channel_first(found.observations))
        assert_trees_equal(first, episode.observations)
        assert_trees_equal(channel_first(found.actions), episode.actions)
        assert_trees_equal(found.rewards, episode.rewards[:, 0])
        assert_trees_equal(found.infos["p"][:10], episode.extras["p"])
        assert found.terminations[-1] == episode.terminated != found.truncations[-1]
        assert optree.tree_map(lambda x: x[0], found.observations) in theirs.observation_space
        assert found.actions[0] in theirs.action_space


@pytest.mark.parametrize("storage", STORAGES)
def test_d3rl_reads_what_minari_wrote_and_writes_it_back(storage):
    parts = spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 3])])
    eye, free = spaces.Box(0, 255, (32, 40, 3), np.uint8), spaces.Box(-np.inf, np.inf, (2,))
    env = SamplingEnv(spaces.Dict(eye=eye, parts=parts, free=free), spaces.Discrete(2, start=-1))
    theirs = record(env, "theirs-v0", storage)
    dataset = load("theirs-v0")
    save(dataset, "copy-v0", "minari")
    copy = minari.load_dataset("copy-v0")
    assert (copy.observation_space, copy.action_space) == (env.observation_space, env.action_space)
    for episode, original, copied in zip(dataset.episodes, theirs, copy, strict=True):
        assert_trees_equal(all_observations(episode), channel_first(original.observations))
        assert_trees_equal(episode.actions[:, 0] - 1, original.actions)
        assert_trees_equal(vars(copied), vars(original))


def test_both_recover_the_env():
    record(gymnasium.make("Pendulum-v1", g=5.0, max_episode_steps=4), "theirs-v0", "hdf5")
    dataset, env = get_minari("theirs-v0")
    save(dataset, "copy-v0", "minari")
    for recovered in (env, minari.load_dataset("copy-v0").recover_environment()):
        assert (recovered.unwrapped.g, recovered.spec.max_episode_steps) == (5.0, 4)
