import io
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import d3rl
from d3rl import ActionSpace
from d3rl.dataset import (
    Episode,
    FIFOBuffer,
    InfiniteBuffer,
    MDPDataset,
    ReplayBuffer,
    create_fifo_replay_buffer,
    create_infinite_replay_buffer,
    dump,
    load,
)
from tests.dataset.test_pickers import episode_lists
from tests.helpers import all_transitions, assert_trees_equal, episode, random_dataset


@given(episode_lists(), st.sampled_from(["d3rlpy", "d3rl"]))
def test_episodes_come_back_whole(episodes, format):
    file = io.BytesIO()
    create_infinite_replay_buffer(episodes).dump(file, format=format)
    loaded = ReplayBuffer.load(file, InfiniteBuffer()).episodes
    assert_trees_equal([e.serialize() for e in loaded], [e.serialize() for e in episodes])


def test_the_layout_is_d3rlpys():
    dataset = random_dataset(kind="tuple")
    with Path("a.h5").open("wb") as write_only:
        dataset.dump(write_only)
    with h5py.File("a.h5") as file:
        assert (file["version"][()], file["num_episodes"][()]) == (b"2.1", 6)
        assert list(file["columns"]) == [b"observations", b"actions", b"rewards", b"terminated"]
        assert (file["observations_1_1"].shape, file["rewards_1"].shape) == ((10, 2), (10, 1))
        assert (file["terminated_0"][()], file["terminated_1"][()]) == (True, False)


@pytest.mark.filterwarnings("ignore:.*have no data")
@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"action_size": 5}, (ActionSpace.DISCRETE, 5)),
        ({"action_space": ActionSpace.CONTINUOUS}, (ActionSpace.CONTINUOUS, 1)),
    ],
)
def test_the_stated_action_space_survives(stated, expected):
    MDPDataset([0, 1], [0.0, 1.0], [0, 0], [0, 1], **stated).dump("a.h5")
    for loaded in (d3rl.datasets.load("a.h5"), ReplayBuffer.load(Path("a.h5"), InfiniteBuffer())):
        assert (loaded.dataset_info.action_space, loaded.dataset_info.action_size) == expected


def test_a_fifo_dumps_whole_episodes_and_the_same_limit_gives_the_same_transitions():
    create_fifo_replay_buffer(4, [episode(range(10))]).dump("a.h5")
    loaded = ReplayBuffer.load("a.h5", FIFOBuffer(4))
    assert [t.reward.item() for t in all_transitions(loaded)] == [6, 7, 8, 9]
    assert d3rl.datasets.load("a.h5").transition_count == 10


def test_a_users_episode_class_keeps_its_fields():
    @dataclass(frozen=True)
    class Weighted(Episode):
        weights: np.ndarray
        id: int = field(default=7, kw_only=True)

    dump(
        [Weighted(np.ones((2, 1)), np.ones((2, 1)) / 2, np.ones((2, 1)), True, np.array([3, 4]))],
        "a.h5",
    )
    assert load(Weighted, "a.h5")[0].weights.tolist() == [3, 4]
    assert create_infinite_replay_buffer(load(Weighted, "a.h5")).episodes[0].id == 7


def test_a_failed_dump_leaves_the_old_file():
    dump([episode([1])], "a.h5")
    with pytest.raises(AttributeError):
        dump([episode([2]), None], "a.h5")
    assert load(Episode, "a.h5")[0].compute_return() == 1
    assert [path.name for path in Path().iterdir()] == ["a.h5"]


def test_a_newer_format_is_refused():
    dump([episode([1])], "a.h5")
    with h5py.File("a.h5", "r+") as file:
        file["d3rl/header"][()] = '{"version": 99}'
    with pytest.raises(ValueError, match="a.h5: a newer d3rl"):
        load(Episode, "a.h5")


def test_flat_columns_take_the_space_of_the_part_that_is_saved():
    x = np.arange(30_000 * 8, dtype=np.float32).reshape(-1, 8)
    whole = MDPDataset(x, np.arange(30_000) % 2, x[:, 0], np.ones(30_000))
    part = whole.split(0.1)[1]
    d3rl.datasets.save(part, "a.h5", "d3rl")
    assert Path("a.h5").stat().st_size < 1.5 * 3000 * (32 + 8 + 4)
    rewards = [e.compute_return() for e in part.episodes]
    assert [e.observations[0, 0] for e in load(Episode, "a.h5")] == rewards
    assert whole.size() == 30_000


@pytest.mark.parametrize("mmap", [False, True])
def test_any_episodes_of_flat_columns_in_small_blocks(mmap, monkeypatch):
    monkeypatch.setattr(d3rl.dataset.dump_file, "_BLOCK_BYTES", 2000)
    dataset = random_dataset(kind="dict")
    dataset.dump("a.h5", format="d3rl")
    chosen = [5, 0, 1, 2, 3]
    loaded = d3rl.datasets.load("a.h5", episodes=chosen, mmap=mmap, cache_dir="cache").episodes
    expected = [dataset.episodes[i].serialize() for i in chosen]
    assert_trees_equal([e.serialize() for e in loaded], expected)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("episodes/length", [2, 2], "does not fit its rows"),
        ("episodes/length", [4, -1], "does not fit its rows"),
        ("rows/2", np.nan, "rewards has nan"),
    ],
)
def test_damaged_flat_columns_are_refused(name, values, message):
    create_infinite_replay_buffer([episode([1.0]), episode([2.0, 3])]).dump("a.h5", format="d3rl")
    with h5py.File("a.h5", "r+") as file:
        file["d3rl"][name][()] = values
    with pytest.raises(ValueError, match=f"a.h5: .*{message}"):
        d3rl.datasets.load("a.h5")


def test_each_format_says_when_the_other_is_needed(monkeypatch):
    @dataclass(frozen=True)
    class Tagged(Episode):
        tag: str

    dataset = create_infinite_replay_buffer([Tagged([0.5], [0.5], [1.0], True, "mine")])
    with pytest.raises(ValueError, match="field 'tag'"):
        dataset.dump("a.h5", format="d3rl")
    monkeypatch.setattr(d3rl.dataset.dump_file, "_MANY_EPISODES", 0)
    with pytest.warns(UserWarning, match="format 'd3rl'"):
        dataset.dump("a.h5")
