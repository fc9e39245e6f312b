import json
from pathlib import Path

import av
import numpy as np
import pytest

from d3rl.dataset import MDPDataset
from d3rl.datasets import LeRobotDataset, load, save
from d3rl.datasets.formats.lerobot import recorder, writer
from tests.datasets.formats.lerobot_files import STARTS, TASKS, assert_episodes, make
from tests.helpers import assert_trees_equal, random_dataset

TOP, SIDE = "observation.images.top", "observation.images.side"


def filmed(**more):
    """Episodes of 1, 6, 2, 12 and 3 steps. Each picture has its own colour, and a bright corner."""
    rows = np.arange(24)
    colours = np.stack([10 * rows, 240 - 10 * rows, rows % 2 * 100], 1).astype(np.uint8)
    top = np.tile(colours[:, :, None, None], (1, 1, 21, 33))
    top[:, :, :8, :16] = 255
    seen = {TOP: top, SIDE: top[::-1, :, 4:20, :16], "observation.state": rows[:, None] / 2} | more
    ends = np.isin(rows, [0, 8, 23]), np.isin(rows, [6, 20])
    extras = {"next.success": ends[0], "coverage": rows / 24}
    return MDPDataset(seen, rows[:, None] / 3, rows / 4, *ends, extras=extras)


def assert_same_but_for_compression(found, expected):
    for a, b in zip(found.episodes, expected.episodes, strict=True):
        for name, seen in b.observations.items():
            read = a.observations[name]
            assert (read.dtype, read.shape) == (seen.dtype, seen.shape)
            errors = np.abs(read.astype(float) - seen).reshape(len(seen), -1)
            assert errors.mean(1).max() <= 4 * (name in (TOP, SIDE))
        kept = {name: a.extras[name] for name in b.extras}
        assert_trees_equal(
            (a.actions, a.rewards, a.terminated, kept),
            (b.actions, b.rewards, b.terminated, b.extras),
        )


@pytest.mark.parametrize("fps", [1, 10, 29.97, 30000 / 1001, np.int64(50)])
def test_each_frame_comes_back_on_its_row(fps):
    save(filmed(), "d", "lerobot", video=True, fps=fps, task="Push the T.")
    assert_same_but_for_compression(again := load("d"), filmed())
    facts = again.dataset_info.metadata["lerobot"]
    assert (facts["fps"], facts["tasks"]) == (fps, ["Push the T."])
    with av.open(f"d/videos/{TOP}/chunk-000/file-000.mp4") as file:
        times, is_key = np.transpose([(f.time, f.key_frame) for f in file.decode(video=0)])
    np.testing.assert_allclose(times, np.arange(24) / fps, atol=1e-7)
    assert np.diff(np.flatnonzero(is_key)).max() <= 2


def test_an_episode_that_would_end_too_late_starts_a_new_file(monkeypatch):
    monkeypatch.setattr(recorder, "_FILE_SECONDS", 4)
    monkeypatch.setattr(writer, "_FILES_PER_CHUNK", 3)
    save(filmed(), "d", "lerobot", video=True, fps=2)
    counts = {}
    for path in Path("d/videos", SIDE).rglob("*.mp4"):
        with av.open(path) as file:
            counts[path.parent.name[-1], path.stem[-1]] = file.streams.video[0].frames
    assert counts == {("0", "0"): 7, ("0", "1"): 2, ("0", "2"): 12, ("1", "0"): 3}
    assert_same_but_for_compression(load("d"), filmed())
    colour = LeRobotDataset(root="d").frame(4, 1)[TOP][:, -1, -1]
    np.testing.assert_allclose(255 * colour, [220, 20, 0], atol=4)


def test_a_full_file_is_followed_by_another(monkeypatch):
    monkeypatch.setattr(recorder, "FILE_BYTES", 0)
    save(filmed(), "d", "lerobot", video=True)
    assert len(list(Path("d/videos", TOP).rglob("*.mp4"))) == 5
    assert_same_but_for_compression(load("d"), filmed())


def test_a_grey_camera_stays_exact():
    grey = np.random.default_rng(0).integers(256, size=(24, 1, 5, 5), dtype=np.uint8)
    dataset = filmed(**{"observation.grey": grey})
    with pytest.warns(UserWarning, match="observation.grey stays PNG"):
        save(dataset, "d", "lerobot", video=True)
    assert_same_but_for_compression(load("d"), dataset)
    stats = json.loads(Path("d/meta/stats.json").read_text())
    red = (115 * (21 * 33 - 128) + 255 * 128) / (21 * 33 * 255)
    assert stats[TOP]["mean"][0] == [[pytest.approx(red)]]


def test_a_lerobot_dataset_keeps_its_rate_and_tasks_unless_others_are_given():
    source = load(make("source"))
    save(source, "same", "lerobot", video=True)
    assert load("same").dataset_info.metadata == source.dataset_info.metadata
    assert_episodes(load("same", observations=["observation.images.top", "observation.state"]))
    assert LeRobotDataset(root="same").frame(1, 0)["task"] == TASKS[1]

    with pytest.warns(UserWarning, match="becomes extra.task_index.*becomes extra.timestamp"):
        save(source, "other", "lerobot", fps=4, task="wave")
    item = LeRobotDataset(root="other").frame(1, 2)
    assert (item["task"], item["timestamp"], item["extra.task_index"]) == ("wave", 0.5, 1)


def test_timestamps_that_would_miss_their_frames_are_set_aside():
    late = np.concatenate([np.arange(n) for n in np.diff(STARTS)]) / 10 + (np.arange(16) >= 12) / 10
    source = load(make("source", more={"timestamp": late}))
    with pytest.warns(UserWarning, match="becomes extra.timestamp"):
        save(source, "d", "lerobot", video=True)
    extras = load("d").episodes[2].extras
    np.testing.assert_allclose(extras["timestamp"], [0, 0.1, 0.2, 0.3])
    np.testing.assert_allclose(extras["extra.timestamp"], [0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("d3rlpy", {"video": True}, "d3rlpy has no option 'video'. It has none"),
        ("minari", {"fps": 10}, "minari has no option 'fps'"),
        ("lerobot", {"crf": 1}, "It has: video, fps, task"),
        ("lerobot", {"video": "no"}, "video must be True or False"),
        ("lerobot", {"fps": 0}, "fps must be a number above 0"),
        ("lerobot", {"task": ["a"]}, "task must be a text"),
        ("lerobot", {"video": True}, r"needs an observation of uint8 images .*\(3, H, W\)"),
    ],
)
def test_wrong_options_are_refused(format, options, message):
    with pytest.raises(ValueError, match=message):
        save(random_dataset(), "d", format, **options)
    assert not list(Path().iterdir())
