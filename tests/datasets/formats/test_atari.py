import gzip
import tracemalloc

import numpy as np
import pytest

import d3rl
from d3rl.datasets import load
from d3rl.datasets.atari import get_atari, get_atari_transitions


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("D4RL_DATASET_DIR", str(tmp_path))

    def write(name="Pong/1/1", n=25, **changes):
        """Frame t is all t + 1, with the epoch in its corner. Episodes have 10 steps."""
        (folder := tmp_path / name).mkdir(parents=True, exist_ok=True)
        t = np.arange(n, dtype=np.int32)
        frames = np.tile((t + 1).astype(np.uint8)[:, None, None], (1, 84, 84))
        frames[:, -1, -1] = int(folder.name)
        arrays = {"observation": frames, "action": t % 6, "reward": np.float32(t % 2)}
        for key, array in (arrays | {"terminal": np.uint8(t % 10 == 9)} | changes).items():
            with gzip.open(folder / f"{key}.gz", "wb", compresslevel=1) as file:
                np.save(file, array)
        return folder

    return write


@pytest.mark.parametrize("mmap", [False, True])
def test_a_name_or_a_folder_loads(write, mmap):
    folder = write("SpaceInvaders/3/10")
    for source in (folder, "space-invaders-medium-v2", "spaceinvaders-epoch-10-v2"):
        dataset = load(source, mmap=mmap, cache_dir="cache")
        assert [(len(e), e.terminated) for e in dataset.episodes] == [(10, 1), (10, 1), (5, 0)]
        assert dataset.episodes[2].observations[:, 0, 0, 0].tolist() == [21, 22, 23, 24, 25]
        assert dataset.episodes[2].observations.shape == (5, 1, 84, 84)
        assert dataset.episodes[1].actions[:3].tolist() == [[4], [5], [0]]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ("0001230004500067", ["123", "45", "67"]),
        ("2300045000", ["23", "45"]),  # begins within a game, and ends within the padding
        ("012300045", ["123", "45"]),
        ("1234567", ["123", "45", "67"]),
        ("000123000045", ["123", "045"]),  # a game may begin with a black frame
    ],
)
def test_dopamines_padding_is_no_step(write, frames, expected):
    shades = np.array(list(frames), np.uint8)
    images, nothing = np.tile(shades[:, None, None], (1, 84, 84)), np.zeros(len(shades))
    folder = write(
        observation=images,
        action=np.int32(nothing),
        reward=nothing,
        terminal=np.isin(shades, [3, 5]),
    )
    shown = ["".join(map(str, e.observations[:, 0, 0, 0])) for e in load(folder).episodes]
    assert shown == expected


def test_only_the_chosen_episodes_are_held(write):
    folder = write(n=3000)
    load(folder, episodes=[0])  # for the imports
    tracemalloc.start()
    dataset = load(folder, episodes=[299, 1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [e.observations[0, 0, 0, 0] for e in dataset.episodes] == [2991 % 256, 11]
    assert peak < 3000 * 84 * 84 / 10


def test_stacks_are_the_same_from_the_picker_or_from_memory(write):
    pytest.importorskip("cv2")
    write()
    batches = []
    for pre_stack in (False, True):
        dataset, env = get_atari("pong-mixed-v0", 4, pre_stack, pre_stack)
        assert env.reset(seed=0)[0].shape == (4, 84, 84)
        assert env.unwrapped.ale.getFloat("repeat_action_probability") == 0.25 * pre_stack
        assert dataset.episodes[0].observations.shape[1] == (4 if pre_stack else 1)
        d3rl.seed(0)
        batch, windows = dataset.sample_transition_batch(32), dataset.sample_trajectory_batch(2, 3)
        batches.append((batch.observations, batch.next_observations, windows.observations))
    for a, b in zip(*batches, strict=True):
        assert a.shape[-3:] == (4, 84, 84)
        np.testing.assert_array_equal(a, b)


def test_a_fraction_of_every_epoch_is_kept(write):
    pytest.importorskip("cv2")
    for epoch in range(1, 51):
        write(f"Pong/2/{epoch}", n=30)
    dataset, env = get_atari_transitions("pong", fraction=0.4, index=1)
    assert (dataset.transition_count, dataset.dataset_info.action_size) == (50 * 12, 6)
    assert env.observation_space.shape == (1, 84, 84)
    found = sorted((e.observations[0, 0, -1, -1], len(e), e.terminated) for e in dataset.episodes)
    assert found == [(epoch, *rest) for epoch in range(1, 51) for rest in ((2, 0), (10, 1))]
    cut = [episode for episode in dataset.episodes if not episode.terminated]
    assert {e.final_observation[0, 0, 0] for e in cut} == {3, 13, 23}
    for episode in dataset.episodes:
        steps = episode.observations[:, 0, 0, 0] - 1
        assert episode.actions[:, 0].tolist() == (steps % 6).tolist()


def test_wrong_names_are_explained(write):
    write("Chess/1/1")
    with pytest.raises(ValueError, match="like breakout-epoch-7-v0"):
        get_atari("pong-epoch-51-v0")
    with pytest.raises(ValueError, match="no game 'chess'"):
        get_atari("chess-mixed-v0")
    with pytest.raises(FileNotFoundError, match="not in .*MsPacman/1/7"):
        load("ms-pacman-epoch-7-v0", format="atari")
    with pytest.raises(ValueError, match="fraction must be"):
        get_atari_transitions("pong", fraction=0)


def test_bad_files_are_named(write):
    with pytest.raises(ValueError, match="reward.gz has 24"):
        load(write(reward=np.zeros(24)))
    with pytest.raises(ValueError, match=r"shape \(N, 84, 84\)"):
        load(write(observation=np.zeros((25, 3))))
    frames = write() / "observation.gz"
    whole = frames.read_bytes()
    for content, message in (
        (whole[:-200], "is damaged or cut short"),
        (whole[:-8] + bytes(8), "is damaged or cut short: CRC"),
        (b"version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
    ):
        frames.write_bytes(content)
        with pytest.raises(ValueError, match=f"observation.gz {message}"):
            load(frames.parent)
    frames.unlink()
    with pytest.raises(FileNotFoundError, match="observation.gz is missing"):
        load(frames.parent)
