import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from d3rl import ActionSpace
from d3rl.datasets import formats, load
from d3rl.datasets.formats import npy
from d3rl.datasets.formats.interface import Request

ROWS = np.arange(24, dtype=np.float32).reshape(12, 2)


def write(name="maze.npz", **changes):
    """Trajectories of 3, 4 and 5 rows."""
    arrays = {"observations": ROWS, "actions": ROWS / 32, "qpos": -ROWS}
    np.savez_compressed(name, **arrays | {"terminals": np.isin(range(12), [2, 6, 11])} | changes)
    return Path(name)


def seen(episode):
    return np.vstack([episode.observations, episode.final_observation[None]])


@pytest.mark.parametrize("name", ["toy-navigate-v0.npz", "toy-navigate-v0-val.npz"])
def test_the_samples_have_the_values_that_ogbench_reads(samples, name):
    folder = samples / "ogbench/pointmaze_layout"
    expected = json.loads((folder / "expected.json").read_text())[name]
    episodes = load(folder / name).episodes
    assert len(episodes) == expected["episodes"]
    for key, parts in {
        "observations": [episode.observations for episode in episodes],
        "actions": [episode.actions for episode in episodes],
        "next_observations": [seen(episode)[1:] for episode in episodes],
    }.items():
        rows, facts = np.concatenate(parts), expected["regular"][key]
        assert (list(rows.shape), rows.dtype) == (facts["shape"], facts["dtype"])
        assert rows.sum(dtype=float) == pytest.approx(facts["sum"])
        assert rows[[0, -1]].tolist() == [facts["first_values"], facts["last_values"]]


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("stored", [ROWS, np.asfortranarray(ROWS), ROWS.astype(">f4")])
def test_the_last_row_is_only_a_final_observation(stored, mmap):
    dataset = load(write(observations=stored), episodes=[2, 0], mmap=mmap, cache_dir="cache")
    assert (dataset.transition_count, dataset.dataset_info.has_rewards) == (6, False)
    for episode, rows in zip(dataset.episodes, (ROWS[7:], ROWS[:3]), strict=True):
        assert not episode.terminated
        np.testing.assert_array_equal(seen(episode), rows)
        np.testing.assert_array_equal(episode.extras["qpos"], -rows[:-1])


def test_a_stream_comes_in_small_blocks(monkeypatch):
    monkeypatch.setattr(npy, "_BLOCK_BYTES", 50)
    log = formats.read(write(), "ogbench", Request([1, 0, 2], stream=True), {})
    assert [[seen(e)[0, 0] for e in block] for block in log.blocks] == [[6], [0], [14]]


def test_powderworld_has_images_and_indices():
    images = np.random.randint(256, size=(12, 4, 5, 6), dtype=np.uint8)
    dataset = load(write("powderworld-v0.npz", observations=images, actions=ROWS[:, 0] / 2 % 2))
    assert dataset.dataset_info.action_space == ActionSpace.DISCRETE
    assert dataset.episodes[0].actions.dtype == np.int32
    np.testing.assert_array_equal(seen(dataset.episodes[0]), images[:3].transpose(0, 3, 1, 2))


def test_what_cannot_be_kept_gets_a_notice():
    with pytest.warns(UserWarning, match="Left out.*: notes, seeds"):
        load(write(notes=np.array([{"a": 1}] * 12), seeds=np.arange(3)))
    with pytest.warns(UserWarning, match="1 trajectories of only one row"):
        assert load(write(terminals=np.isin(range(12), [0, 11]))).size() == 1


def test_values_that_are_not_finite_pass_only_unchecked_or_unused():
    assert load(write(actions=np.where(ROWS == 4, np.nan, ROWS))).size() == 3
    path = write(actions=np.where(ROWS == 8, np.nan, ROWS))
    with pytest.raises(ValueError, match="from row 3, actions has nan in row 1"):
        load(path, skip_flawed=False)
    (block,) = formats.read(path, "ogbench", Request(check=False), {}).blocks
    assert np.isnan(block[1].actions[1, 0])


@pytest.mark.parametrize(
    ("changes", "format", "message"),
    [
        ({"valids": ROWS[:, 0]}, None, "has valids, so it is not an OGBench file"),
        ({"rewards": ROWS[:, 0]}, "ogbench", "has rewards, so it is not an OGBench file"),
        ({"dones": ROWS[:, 0]}, "ogbench", "has dones, so it is not an OGBench file"),
        ({"actions": ROWS[1:]}, None, "actions has 11"),
        ({"actions": ROWS.astype(object)}, None, "actions must be rows of numbers"),
        ({"terminals": np.ones(12)}, None, "only one row"),
    ],
)
def test_errors_name_the_file_and_the_cause(changes, format, message):
    with pytest.raises(ValueError, match=f"maze.npz: .*{message}"):
        load(write(**changes), format=format)


@pytest.mark.filterwarnings("ignore:Left out")
@given(st.floats(0, 0.999), st.integers(0, 255) | st.none())
def test_a_damaged_file_gives_the_right_data_or_an_error(where, byte):
    content = (path := write()).read_bytes()
    at = int(where * len(content))
    path.write_bytes(content[:at] + (b"" if byte is None else bytes([byte]) + content[at + 1 :]))
    try:
        episodes = load(path, format="ogbench").episodes
    except ValueError as error:
        assert "maze.npz" in str(error)
    else:
        np.testing.assert_array_equal(np.vstack(list(map(seen, episodes))), ROWS)
