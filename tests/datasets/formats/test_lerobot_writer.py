import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from d3rl import ActionSpace
from d3rl.core import trees
from d3rl.dataset import Episode, InfiniteBuffer, MDPDataset, ReplayBuffer
from d3rl.datasets import load, save
from d3rl.datasets.formats.lerobot import stats, writer
from tests.datasets.formats.lerobot_files import PHOTO, edit_info, make
from tests.helpers import assert_trees_equal, episode, random_dataset

SHAPES = st.sampled_from([(1,), (3,), (1, 1), (2, 3), (1, 4, 5), (3, 5, 4), (4, 2, 2)])
DTYPES = st.sampled_from(["float16", "float32", "float64", ">f4", "uint8", "int16", "bool"])
ARRAYS = st.tuples(SHAPES, DTYPES).map(lambda pair: np.zeros(*pair))
TREES = st.recursive(
    ARRAYS,
    lambda part: st.tuples(part, part) | st.dictionaries(st.sampled_from("abc"), part, min_size=1),
    max_leaves=4,
)


@pytest.mark.filterwarnings("ignore:.*(become a dict|have no data)")
@settings(max_examples=40)
@given(
    TREES,
    st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=4),
    st.booleans(),
    st.booleans(),
)
def test_a_random_dataset_comes_back(tree, ends, discrete, has_rewards):
    rng = np.random.default_rng(0)
    episodes = [
        Episode(
            trees.apply(lambda x, n=n: rng.uniform(0, 255, (n, *x.shape)).astype(x.dtype), tree),
            rng.integers(3, size=(n, 1)).astype(np.float32),
            rng.normal(size=(n, 1)) * has_rewards,
            terminated,
            extras={"weight": rng.normal(size=n), "action_mask": rng.random((n, 5)) < 0.5},
        )
        for n, terminated in ends
    ]
    space, size = (ActionSpace.DISCRETE, 5) if discrete else (ActionSpace.CONTINUOUS, 1)
    stated = {"action_space": space, "action_size": size, "has_rewards": has_rewards}
    folder = tempfile.mkdtemp(dir=".")
    save(ReplayBuffer(InfiniteBuffer(), episodes=episodes, **stated), folder, "lerobot")
    again = load(folder)
    assert {name: getattr(again.dataset_info, name) for name in stated} == stated
    for a, b in zip(episodes, again.episodes, strict=True):
        assert_trees_equal(trees.leaves(a.observations), trees.leaves(b.observations))
        assert_trees_equal(
            (a.actions, a.rewards, a.terminated), (b.actions, b.rewards, b.terminated)
        )
        assert_trees_equal(a.extras, {name: b.extras[name] for name in a.extras})


def test_a_lerobot_dataset_keeps_its_names_tasks_and_pixels(monkeypatch):
    monkeypatch.setattr(writer, "_FILE_BYTES", 8000)
    monkeypatch.setattr(writer, "_GROUP_BYTES", 4000)
    monkeypatch.setattr(writer, "_FILES_PER_CHUNK", 2)
    root = make("source")
    edit_info(root, lambda info: info["features"]["action"].update(names={"motors": ["x", "y"]}))
    save(dataset := load(root), "copy", "lerobot")
    assert Path("copy/data/chunk-001/file-000.parquet").is_file()
    again = load("copy")
    assert again.dataset_info.metadata == dataset.dataset_info.metadata
    assert again.dataset_info.metadata["lerobot"]["action_names"] == ["x", "y"]
    assert_trees_equal(*([e.serialize() for e in d.episodes] for d in (dataset, again)))


def test_the_statistics_of_the_dataset_and_of_each_episode(monkeypatch):
    monkeypatch.setattr(stats, "_BATCH_EPISODES", 2)
    save(load(make("source"), episodes=[1, 0, 2]), "copy", "lerobot")
    whole = json.loads(Path("copy/meta/stats.json").read_text())
    assert whole["action"]["std"] == pytest.approx(np.arange(16).std() * np.array([1, 2]))
    assert whole["action"]["q01"] + whole["action"]["q99"] == pytest.approx(
        [0.15, 0.3, 14.85, 29.7]
    )
    for key in ("mean", "q50"):
        np.testing.assert_allclose(whole[PHOTO][key], [[[110 / 255]], [[0]], [[1]]])
    each = pq.read_table("copy/meta/episodes/chunk-000/file-000.parquet").to_pydict()
    assert {f"stats/{name}/{key}" for name in whole for key in whole[name]} < each.keys()
    assert each["stats/action/mean"] == [[8, 16], [2, 4], [13.5, 27]]
    assert each["stats/action/count"] == [[7], [5], [4]]
    np.testing.assert_allclose(each["stats/next.reward/q90"], [[10.4], [3.6], [14.7]])
    np.testing.assert_allclose(each[f"stats/{PHOTO}/max"][1], [[[68 / 255]], [[0]], [[1]]])


def test_all_that_changes_is_in_one_notice():
    seen = {"a/b": np.ones((2, 1)), "a.b": np.ones((2, 1, 1, 1, 1, 1, 2))}
    extras = {"index": np.array([7, np.inf]), "nothing": np.ones((2, 0))}
    only = episode([1, 2], False, seen, final_observation=trees.take(seen, 0), extras=extras)
    with pytest.warns(UserWarning) as caught:
        save(ReplayBuffer(InfiniteBuffer(), episodes=[only], metadata={"x": 1}), "d", "lerobot")
    (message,) = (str(notice.message) for notice in caught)
    for loss in ("'x'", "'nothing'", "a.b, observation.a.b_", "extra.index", "flat", "final obs"):
        assert loss in message
    assert load("d").episodes[0].extras["extra.index"].tolist() == [7, np.inf]


@pytest.mark.filterwarnings("ignore:.*(become a dict|whole numbers stored as floats)")
def test_actions_that_may_be_either_stay_so():
    save(MDPDataset(np.ones((2, 1)), [0.0, 5.0], [0, 0], [0, 1]), "d", "lerobot")
    assert load("d").dataset_info.ambiguous_actions


def test_a_failed_write_leaves_nothing(monkeypatch):
    monkeypatch.setattr(writer, "_with_stats", None)
    with pytest.raises(TypeError), pytest.warns(UserWarning, match="observation.image"):
        save(random_dataset(kind="image"), "d", "lerobot")
    assert not list(Path().iterdir())
