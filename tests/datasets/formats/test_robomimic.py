import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from d3rl import ActionSpace
from d3rl.datasets import load
from tests.helpers import assert_trees_equal


def write(changes=None, count=3):
    """Demo n has n + 2 steps, and shows 100 n + t. ``None`` removes an array."""
    arrays = {"mask/valid": [b"demo_2", b"demo_0"]}
    for n in range(count):
        state = 100.0 * n + np.arange(n + 3)[:, None]
        image = (state[..., None, None] + np.zeros((4, 5, 3)) + [0, 1, 2]).astype(int).astype("u1")
        demo = {"actions": np.full((n + 2, 2), 0.5), "rewards": np.ones(n + 2)}
        demo |= {"dones": np.r_[1, [0] * n, n % 2], "states": np.zeros(0)}
        for group, rows in (("obs", slice(-1)), ("next_obs", slice(1, None))):
            demo |= {f"{group}/state": state[rows], f"{group}/wrist/image": image[rows]}
        arrays |= {f"data/demo_{n}/{name}": value for name, value in demo.items()}
    with h5py.File("demos.hdf5", "w") as file:
        for name, value in (arrays | (changes or {})).items():
            if value is not None:
                file[name] = value
    return Path("demos.hdf5")


def without(*names):
    return {f"data/demo_{n}/{name}": None for n in range(3) for name in names}


def test_the_sample_has_the_values_that_robomimic_reads(samples):
    folder = samples / "robomimic/pusht_layout"
    expected = json.loads((folder / "expected.json").read_text())
    dataset = load(folder / "dataset.hdf5")
    assert [len(episode) for episode in dataset.episodes] == expected["lengths"]
    assert sum(episode.compute_return() for episode in dataset.episodes) == expected["reward_sum"]
    assert dataset.dataset_info.metadata["robomimic"]["env_args"]["env_type"] == 2
    for index, item in expected["items"].items():
        episode, t = dataset.buffer[int(index)]
        now = {key: rows[t] for key, rows in episode.observations.items()}
        later = episode.final_observation
        if t + 1 < len(episode):
            later = {key: rows[t + 1] for key, rows in episode.observations.items()}
        pairs = [(episode.actions[t], item["actions"]), (episode.rewards[t], item["rewards"])]
        pairs += [(episode.extras["dones"][t], item["dones"])]
        for ours, theirs in ((now, item["obs"]), (later, item["next_obs"])):
            pairs += [(ours["agent_pos"], theirs["agent_pos"])]
            pairs += [(ours["agentview_image"].transpose(1, 2, 0), theirs["agentview_image"])]
        for values, facts in pairs:
            assert values.sum(dtype=float) == pytest.approx(facts["sum"])
            assert values.ravel()[:6].tolist() == facts["first_values"]
    for mask, demos in expected["masks"].items():
        lengths = [expected["lengths"][expected["demos"].index(demo)] for demo in demos]
        assert list(map(len, load(folder / "dataset.hdf5", mask=mask).episodes)) == lengths


@pytest.mark.parametrize("mmap", [False, True])
def test_a_demo_is_one_episode_and_only_its_last_done_counts(mmap):
    dataset = load(write(count=12), mmap=mmap, cache_dir="cache")
    assert dataset.dataset_info.action_space == ActionSpace.CONTINUOUS
    assert [(len(e), e.terminated) for e in dataset.episodes] == [(n + 2, n % 2) for n in range(12)]
    episode = dataset.episodes[1]
    assert episode.observations["wrist/image"].shape == (3, 3, 4, 5)
    assert episode.final_observation["wrist/image"][:, 0, 0].tolist() == [103, 104, 105]
    assert_trees_equal(episode.extras, {"dones": np.array([1, 0, 1])})


def test_a_mask_keys_and_episodes_choose_what_is_read():
    path = write({"data/demo_0/actions": None})
    (episode,) = load(path, mask="valid", episodes=[1], observations="state").episodes
    assert_trees_equal(episode.observations, {"state": 200.0 + np.arange(4)[:, None]})


def test_rewards_dones_and_next_observations_are_optional():
    dataset = load(write(without("rewards", "dones", "next_obs/state", "next_obs/wrist/image")))
    assert not dataset.dataset_info.has_rewards
    assert {(e.terminated, e.final_observation) for e in dataset.episodes} == {(True, None)}


def ends(dones, rewards=None):
    """Changes for ``write``: for each demo, the dones and the rewards of its last two steps."""
    pairs = {"dones": dones} | ({"rewards": rewards} if rewards else {})
    return {
        f"data/demo_{n}/{name}": np.r_[np.zeros(n), values[n]]
        for name, values in pairs.items()
        for n in range(3)
    }


@pytest.mark.parametrize(
    ("changes", "options", "terminated"),
    [
        (ends([[0, 1]] * 3, [[0, 1], [0, 0], [1, 1]]), {}, [True, False, True]),
        (ends([[1, 1]] * 3, [[0.5, 0.7]] * 3), {}, [True] * 3),
        (ends([[0, 1]] * 3, [[0.5, 0.7]] * 3), {"ending": "timeout"}, [False] * 3),
        (without("dones"), {"ending": "terminal"}, [True] * 3),
        (
            ends([[0, 1]] * 3) | {f"data/demo_{n}/truncated": [n == 1] * (n + 2) for n in range(3)},
            {},
            [True, False, True],
        ),
    ],
)
def test_a_done_on_the_last_step_of_every_demo_need_not_be_a_terminal(changes, options, terminated):
    path = write(changes)
    assert [e.terminated for e in load(path, **options).episodes] == terminated
    if options:
        with pytest.raises(ValueError, match="ending='terminal'.*ending='timeout'"):
            load(path)


def test_isaac_labs_bookkeeping_is_not_observed_and_its_successes_are_kept():
    target = {f"data/demo_{n}/obs/datagen_info/target": np.ones((n + 2, 2)) for n in range(3)}
    path = write(target | without("dones", "next_obs/state", "next_obs/wrist/image"))
    with h5py.File(path, "r+") as file:
        for n in range(3):
            file[f"data/demo_{n}"].attrs["success"] = n != 1
    episodes = load(path).episodes
    assert list(episodes[0].observations) == ["state", "wrist/image"]
    assert [e.extras["success"].tolist() for e in episodes] == [[1] * 2, [0] * 3, [1] * 4]
    assert [e.terminated for e in episodes] == [True, False, True]
    chosen = load(path, only_successful=True, observations="datagen_info/target").episodes
    assert [e.id for e in chosen] == ["demo_0", "demo_2"]
    assert list(chosen[0].observations) == ["datagen_info/target"]


def test_what_cannot_be_kept_gets_one_notice():
    changes = {f"data/demo_{n}/states": np.zeros((n + 2, n + 1)) for n in range(3)}
    changes |= {f"data/demo_{n}/obs/words": [b"lift"] * (n + 2) for n in range(3)}
    with pytest.warns(UserWarning, match="Left out.*: obs/words, states") as notices:
        load(write(changes))
    assert len(notices) == 1


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"only_successful": True}, "no demo has the attribute success"),
        ({}, {"mask": "test"}, "no mask 'test'. Its masks are: valid"),
        ({"mask/valid": [b"demo_7"]}, {"mask": "valid"}, "names demo_7"),
        ({}, {"observations": ["depth"]}, r"some of \['state', 'wrist/image'\]"),
        (without("obs/state", "obs/wrist/image"), {}, "only simulator states"),
        ({"data/demo_1/rewards": np.ones(2)}, {}, "demo_1/rewards is missing, or not"),
        ({"data/demo_1/obs/state": np.ones((3, 2))}, {}, r"demo_1/obs/state has .*\(2,\)"),
        ({"data/demo_1/next_obs/state": None}, {}, "demo_1/next_obs/state is missing"),
        ({"data/demo_1/rewards": h5py.ExternalLink("other.h5", "x")}, {}, "another file"),
        ({"data/demo_1/loop": h5py.SoftLink("/data/demo_1")}, {}, "nested more than"),
    ],
)
def test_errors_name_the_file_and_the_cause(changes, options, message):
    with pytest.raises(ValueError, match=f"demos.hdf5: .*{message}"):
        load(write(changes), skip_flawed=False, **options)


@given(
    st.sampled_from(["actions", "rewards", "dones", "obs/state", "next_obs/state"]),
    st.sampled_from([None, b"text", 3, np.zeros(0), np.ones(7), np.ones((3, 2, 2)), [b"a"] * 3]),
)
def test_any_broken_array_costs_only_its_demo(name, value):
    with pytest.warns(UserWarning, match=r"demos.hdf5: .*Episode 1: .*demo_1"):
        dataset = load(write({f"data/demo_1/{name}": value}), ending="timeout")
    assert [episode.id for episode in dataset.episodes] == ["demo_0", "demo_2"]
