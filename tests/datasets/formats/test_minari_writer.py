import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from d3rl import ActionSpace
from d3rl.core import trees
from d3rl.dataset import Episode, InfiniteBuffer, ReplayBuffer
from d3rl.datasets import load, save
from tests.datasets.formats import minari_files as files
from tests.datasets.formats.minari_files import box, dict_of, discrete, picture, tuple_of
from tests.datasets.formats.test_minari import assert_same_episodes
from tests.helpers import KINDS, all_transitions, episode, observations


def dataset_of(episodes, **options):
    return ReplayBuffer(InfiniteBuffer(), episodes=episodes, **options)


def metadata_of(path):
    return json.loads(Path(path, "data/metadata.json").read_text())


@pytest.mark.filterwarnings("ignore:.*actions have no data")
@settings(max_examples=25)
@given(
    st.sampled_from(KINDS),
    st.booleans(),
    st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=3),
    st.sampled_from([(), ("p",), ("a/b", "next.p"), ("p", "next.p")]),
)
def test_random_datasets_come_back_the_same(kind, is_discrete, shapes, extras):
    rng, episodes = np.random.default_rng(0), []
    for n, terminated in shapes:
        seen = observations(kind, n + 1, rng)
        steps = (
            rng.integers(3, size=(n, 1)) if is_discrete else rng.normal(size=(n, 2)),
            rng.normal(size=(n, 1)),
        )
        more = {
            "final_observation": trees.take(seen, n),
            "extras": {k: rng.random(n) for k in extras},
        }
        episodes.append(Episode(trees.take(seen, slice(n)), *steps, terminated, **more))
    space = {"action_space": ActionSpace.DISCRETE, "action_size": 4} if is_discrete else {}
    dataset = dataset_of(episodes, metadata={"table": {"labels": ["é"]}}, **space)
    save(dataset, "out", "minari", force=True)
    back = load("out")
    assert_same_episodes(back.episodes, dataset.episodes)
    assert back.dataset_info == dataset.dataset_info
    assert back.dataset_info.metadata["table"] == {"labels": ["é"]}


def test_episodes_without_a_final_observation_come_back_whole():
    dataset = dataset_of([episode([0.0, 0, 1], False), episode([4.0], False), episode([5.0, 6])])
    with pytest.warns(UserWarning, match="3 episodes repeat.*the 2 that are cut off"):
        save(dataset, "out", "minari")
    with h5py.File("out/data/main_data.hdf5") as file:
        assert [file[f"episode_{n}/rewards"][()].sum() for n in range(3)] == [1, 4, 11]
    assert_same_episodes(load("out").episodes, dataset.episodes)


def test_dropping_the_last_step_invents_no_transition():
    dataset = dataset_of([episode([1.0, 2, 3], False), episode([4.0], False), episode([5.0, 6])])
    with pytest.warns(UserWarning, match=r"1 episodes repeat.*reads them\.$"):
        save(dataset, "out", "minari", last_step="drop")
    assert metadata_of("out")["total_steps"] == 4

    def facts(data):
        names = ("observation", "action", "reward", "next_observation", "terminal")
        return [[float(np.sum(getattr(t, name))) for name in names] for t in all_transitions(data)]

    assert facts(load("out")) == facts(dataset)
    with pytest.raises(ValueError, match="no transition"):
        save(dataset_of([episode([4.0], False)]), "none", "minari", last_step="drop")
    assert not Path("none").exists()


def test_no_reward_is_invented():
    dataset = dataset_of([episode([0.0, 0], final_observation=np.ones(1))], has_rewards=False)
    with pytest.warns(UserWarning, match="written as NaN"):
        save(dataset, "out", "minari")
    with h5py.File("out/data/main_data.hdf5") as file:
        assert np.isnan(file["episode_0/rewards"]).all()
    assert not load("out").dataset_info.has_rewards
    assert_same_episodes(load("out").episodes, dataset.episodes)


@pytest.mark.filterwarnings("ignore:An action has", "ignore:The parts of an action")
@pytest.mark.parametrize(
    "actions", [discrete(3, -1), box(2, 2), files.MULTI, dict_of(a=box(2), b=files.BINARY)]
)
def test_minari_to_minari_keeps_spaces_spec_and_arrays(actions):
    wide = box(2) | {"low": [-9.0, -9.5]}
    space = dict_of(eye=picture(32, 33), parts=tuple_of(discrete(3, 1), files.MULTI, wide))
    facts = {"env_spec": '{"id": "Some-v0"}', "ref_min_score": 1.5, "author": ["someone"]}
    files.write("set-v0", "hdf5", space, actions, **facts)
    save(load("set-v0"), "my copy", "minari")
    copy = metadata_of("my copy")
    assert facts.items() <= copy.items() and copy["dataset_id"] == "my_copy-v0"
    assert [json.loads(copy[f"{name}_space"]) for name in ("observation", "action")] == [
        space,
        actions,
    ]

    def compare(name, member):
        if isinstance(member, h5py.Dataset):
            np.testing.assert_array_equal(new[name], member)

    with (
        h5py.File("set-v0/data/main_data.hdf5") as old,
        h5py.File("my copy/data/main_data.hdf5") as new,
    ):
        old.visititems(compare)


def test_a_spec_that_no_longer_fits_and_names_that_hdf5_lacks_are_reported():
    files.write(env_spec='{"id": "Some-v0"}')
    metadata = load("set-v0").dataset_info.metadata
    seen = {"a/b": np.ones((2, 1))}
    extras = dict.fromkeys(["x", "x/y", "/z"], np.ones(2))
    changed = episode([1.0, 2], True, seen, final_observation=trees.take(seen, 0), extras=extras)
    with pytest.warns(UserWarning) as notices:
        save(dataset_of([changed], metadata=metadata), "out", "minari")
    for notice, words in zip(notices, ["its spec", "['a/b']", "['/z', 'x/y']"], strict=True):
        assert words in str(notice.message)
    assert "env_spec" not in metadata_of("out")
    back = load("out").episodes[0]
    assert (list(back.observations), list(back.extras)) == (["a.b"], ["x"])
