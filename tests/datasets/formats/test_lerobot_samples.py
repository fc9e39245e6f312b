"""Files of lerobot and of other writers, against what their makers read from them."""

import json

import numpy as np
import pytest

from d3rl.datasets import load
from d3rl.datasets.lerobot_dataset import LeRobotDataset

GR00T = "real_v20_gr00t_picknplace"
KINDS = ["pusht_video", "pusht_image", "arm_gripper"]
NAMES = [f"{version}_{kind}" for version in ("v21", "v30") for kind in KINDS]
NAMES += ["v30_pusht_multifile", "real_v30_pusht_3ep"]

pytestmark = pytest.mark.filterwarnings("ignore:.*(without any video files|leaves out action_gr)")


def sample(samples, name):
    root = samples / "lerobot" / name
    return root, json.loads((root / "expected.json").read_text())


@pytest.mark.parametrize("name", [*NAMES, GR00T])
def test_load(samples, name):
    root, expected = sample(samples, name)
    options = {"observations": "observation.state"} if name == GR00T else {}
    dataset = load(root, **options, action="action" if "arm" in name else None)
    episodes = dataset.episodes
    assert [episode.size() for episode in episodes] == expected["lengths"]
    assert dataset.dataset_info.has_rewards == ("reward_sums" in expected)
    returns = expected.get("reward_sums", [0] * len(episodes))
    assert [episode.compute_return() for episode in episodes] == pytest.approx(returns)
    parts = [
        {"action": e.actions, "next.reward": e.rewards, **e.observations, **e.extras}
        for e in episodes
    ]
    columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    assert not columns.keys() & {*expected["video_features_without_files"]}
    for key, facts in expected["columns"].items():
        if key not in ("index", "episode_index", "frame_index", "next.done") and "sum" in facts:
            assert columns[key].sum(dtype=np.float64) == pytest.approx(facts["sum"])
            assert columns[key][-1].ravel()[: len(facts["last"])].tolist() == facts["last"]
    for row, item in expected.get("items", {}).items():
        for key, facts in item.items():
            if key != "task" and "channel_means" in facts:
                means = columns[key][int(row)].mean((1, 2)) / 255
                np.testing.assert_allclose(means, facts["channel_means"], atol=0.005)
    if "arm" in name:
        wrist = columns["observation.images.wrist"].mean((1, 2, 3))
        np.testing.assert_allclose(wrist, 235 - 3 * np.arange(63), atol=1.01)


@pytest.mark.parametrize("name", NAMES)
def test_frames_are_those_of_lerobot(samples, name):
    root, expected = sample(samples, name)
    for items, deltas in (("items", None), ("items_with_delta", expected["delta_timestamps"])):
        frames = LeRobotDataset(root=root, delta_timestamps=deltas)
        assert (frames.num_episodes, len(frames)) == (
            len(expected["lengths"]),
            expected["num_frames"],
        )
        for row, item in expected[items].items():
            found = frames[int(row)]
            assert found.keys() >= item.keys() if deltas else found.keys() == item.keys()
            for key, facts in item.items():
                if key == "task":
                    assert found[key] == facts
                    continue
                value = (found[key].float() if key == "time" else found[key]).numpy()
                assert (list(value.shape), value.dtype) == (facts["shape"], facts["dtype"])
                if "values" in facts:
                    assert value.tolist() == facts["values"]
                else:
                    means = value.mean((-2, -1))
                    np.testing.assert_allclose(means, facts["channel_means"], atol=0.005)


def test_gr00t_videos_start_at_the_first_row_and_reach_the_last(samples):
    root, expected = sample(samples, GR00T)
    frames, camera = LeRobotDataset(root=root), "observation.images.ego_view"
    for number, facts in enumerate(expected["video_files"].values()):
        means = frames.frame(number, 0)[camera].mean((1, 2))
        np.testing.assert_allclose(means, facts["first_frame_channel_means"], atol=0.005)
    whole = load(root, episodes=[4]).episodes[0].observations[camera]
    np.testing.assert_array_equal((frames[-1][camera] * 255).round(), whole[-1])
