import pickle

import numpy as np
import pytest
import torch

from d3rl.datasets.lerobot_dataset import LeRobotDataset
from tests.datasets.formats.lerobot_files import CAMERA, PHOTO, files, grey, make


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return make(tmp_path_factory.mktemp("lerobot"))


def levels(pictures):
    return pictures[..., 0, 0, 0].numpy() * 255


def test_every_frame_in_any_order(root):
    frames = LeRobotDataset(root=root)
    for row in np.random.default_rng(0).permutation(16):
        item = frames[row]
        assert (item["index"], item["task"]) == (row, "drop" if 5 <= row < 12 else "lift")
        assert item["time"].item() == 1.7e9 + row / 1000
        np.testing.assert_allclose([levels(item[CAMERA]), levels(item[PHOTO])], grey(row), atol=3)
    assert (item[CAMERA].shape, item["action"].dtype) == ((3, 16, 32), torch.float32)
    assert (item["next.done"].shape, item["next.done"].dtype) == ((), torch.bool)
    assert "3 episodes, 16 frames, 10 fps" in str(frames) and CAMERA in str(frames)


def test_offsets_stop_at_the_ends_of_the_episode(root):
    deltas = {CAMERA: [0.1, -0.2, 0, 1e9], PHOTO: [0], "task_index": [0, 0.1]}
    item = LeRobotDataset(root=root, delta_timestamps=deltas).frame(1, 1)
    np.testing.assert_allclose(levels(item[CAMERA]), grey([7, 5, 6, 11]), atol=3)
    assert item[f"{CAMERA}_is_pad"].tolist() == [False, True, False, True]
    assert (item[PHOTO].shape, item["task"]) == ((1, 3, 4, 6), "drop")


def test_chosen_episodes_need_only_their_own_files():
    root = make("d", "v2.1")
    files(root, ".mp4")[1].unlink()
    files(root, ".parquet")[1].unlink()
    frames = LeRobotDataset("me/any", root, episodes=[2, 0])
    assert [int(item["index"]) for item in frames] == [0, 1, 2, 3, 4, 12, 13, 14, 15]
    for call, message in [
        (lambda: frames[9], "only 0 to 8"),
        (lambda: frames.frame(2, 4), "Episode 2 has no frame 4, only 0 to 3"),
        (lambda: frames.frame(2, -1), "only 0 to 3"),
        (lambda: frames.frame(1, 0), r"no episode 1, only \[0, 2\]"),
    ]:
        with pytest.raises(IndexError, match=message):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta_timestamps": {"action": [0.15]}}, "0.15, which is not a multiple of 1/10 s"),
        ({"delta_timestamps": {"act": [0]}}, "names 'act'"),
        ({"delta_timestamps": {"action": 0.1}}, "must list seconds"),
        ({"video_backend": "torchcodec"}, "one of pyav"),
        ({"root": None}, "needs a repo_id or a root"),
    ],
)
def test_wrong_arguments(root, options, message):
    with pytest.raises(ValueError, match=message):
        LeRobotDataset(**{"root": root} | options)


@pytest.mark.parametrize(("method", "count"), [("fork", 2), ("spawn", 1)])
def test_workers_of_a_data_loader(root, method, count):
    frames = LeRobotDataset(root=root)
    assert pickle.loads(pickle.dumps(frames))[3]["index"] == frames[3]["index"] == 3
    loader = torch.utils.data.DataLoader(
        frames, 4, num_workers=count, multiprocessing_context=method
    )
    pictures = torch.cat([batch[CAMERA] for batch in loader])
    np.testing.assert_allclose(levels(pictures), grey(range(16)), atol=3)
