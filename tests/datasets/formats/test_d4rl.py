from pathlib import Path

import h5py
import numpy as np
import pytest

from d3rl.dataset import load_v1
from d3rl.datasets import formats, load
from d3rl.datasets.formats import flat, flat_ends
from d3rl.datasets.formats.interface import Request
from tests.helpers import all_transitions, assert_trees_equal


def write(terminals, timeouts=None, path="data.hdf5", width=1, **arrays):
    """Flags are text such as "0010". The observation of row i is i, and the reward its terminal."""
    flags = {"terminals": terminals} | ({"timeouts": timeouts} if timeouts else {})
    flags = {name: np.array(list(text), float) for name, text in flags.items()}
    rows = np.arange(len(terminals), dtype=float)[:, None]
    columns = {"observations": rows.repeat(width, 1), "actions": rows + 0.5}
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(columns | {"rewards": flags["terminals"]} | flags | arrays)
    return path


def rows_of(dataset):
    return [(e.observations[:, 0].tolist(), e.terminated) for e in dataset.episodes]


ANTMAZE = ("001110011111011100", "000000001001000011")


def test_every_row_at_antmazes_goal_is_a_rewarded_terminal():
    steps = all_transitions(load(write(*ANTMAZE)))
    paid = [int(step.observation.item()) for step in steps if step.reward]
    assert paid == [2, 3, 4, 7, 8, 9, 10, 11, 13, 14, 15]
    for step in steps:
        assert step.terminal == step.reward.item()
        assert step.terminal or step.next_observation == step.observation + 1


def test_an_antmaze_episode_may_end_at_the_first_terminal_of_a_run():
    path = write(*ANTMAZE)
    assert rows_of(load(path, terminal_runs="first")) == [
        ([0, 1, 2], True),
        ([5, 6, 7], True),  # the ant has left the goal, and comes back
        ([9], True),  # after a reset, so it is no part of the run before
        ([12, 13], True),
        ([17], False),
    ]
    some = load(path, terminal_runs="first", episodes=[3, 0])
    assert rows_of(some) == [([12, 13], True), ([0, 1, 2], True)]
    with pytest.raises(ValueError, match="cut, first"):
        load(path, terminal_runs="merge")


def test_the_antmaze_sample_keeps_every_rewarded_row(samples):
    with pytest.warns(UserWarning, match="no end flag"):
        dataset = load(samples / "d4rl/antmaze_layout/dataset.hdf5")
    assert sum(step.reward.item() for step in all_transitions(dataset)) == 32
    assert sorted(dataset.episodes[0].extras) == ["goal", "qpos", "qvel"]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ({"terminals": "0101", "timeouts": "0001"}, {}),
        ({"terminals": "0101", "infos/TimeLimit.truncated": "0001"}, {}),
        ({"terminals": "0100", "dones": "0101"}, {}),
        ({"terminations": "0100", "truncations": "0001"}, {}),
        ({"terminals": "0100", "hit_time_limit": "0001"}, {"timeout": "hit_time_limit"}),
    ],
)
def test_all_the_flags_of_a_file_are_used(flags, options):
    path = write("0000")
    with h5py.File(path, "r+") as file:
        del file["terminals"]
        file.update({name: np.array(list(text), int) for name, text in flags.items()})
    assert rows_of(load(path, **options)) == [([0, 1], True), ([2, 3], False)]
    if options:
        with pytest.raises(ValueError, match="looks like a flag.*timeout='hit_time_limit'"):
            load(path)


def test_a_reset_that_only_the_next_observations_show_cuts_an_episode_off():
    path = write("0001", "0000", next_observations=np.array([[1.0], [9], [3], [4]]))
    with pytest.warns(UserWarning, match="first in row 1"):
        dataset = load(path)
    assert rows_of(dataset) == [([0, 1], False), ([2, 3], True)]
    assert dataset.episodes[0].final_observation == 9


def test_infos_become_extras_and_single_values_metadata():
    more = {"infos/qpos": np.eye(3), "costs": np.arange(3), "infos/short": np.ones(2)}
    facts = {"metadata/algorithm": "SAC", "metadata/iteration": 5, "metadata/policy/w": np.eye(3)}
    with pytest.warns(UserWarning, match=r"\['infos/short'\] are left out"):
        dataset = load(write("001", "000", **more, **facts))
    assert_trees_equal(dataset.episodes[0].extras, {"qpos": np.eye(3), "costs": np.arange(3)})
    assert dataset.dataset_info.metadata == {"d4rl": {"algorithm": "SAC", "iteration": 5}}


def test_a_file_without_timeouts_is_streamed(monkeypatch):
    monkeypatch.setattr(flat_ends, "_VALUES_AT_ONCE", 3)
    monkeypatch.setattr(flat, "_BLOCK_BYTES", 1)
    following = np.arange(1.0, 9)[:, None]
    following[[2, 3]] = -1
    path = Path(write("00000000", next_observations=following))
    blocks = formats.read(path, "d4rl", Request(stream=True), {}).blocks
    assert [[e.size() for e in block] for block in blocks] == [[3], [1], [4]]


def test_lengths_that_disagree():
    with pytest.raises(ValueError, match="data.hdf5.*terminals has 3, timeouts has 2"):
        load(write("011", "00"))


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("hopper-medium-expert-v2", "hopper_medium_expert-v2"),
        ("pen-human-v1", "pen-human-v1"),
        ("hopper-medium-v0", "hopper_medium"),
        ("ant-medium-replay-v0", "ant_mixed"),
        ("walker2d-medium-replay-v0", "walker_mixed"),
        ("pen-human-v0", "pen-v0_demos_clipped"),
        ("door-expert-v0", "door-v0_expert_clipped"),
        ("hammer-cloned-v0", "hammer-demos-v0-bc-combined"),
        ("maze2d-umaze-v1", "maze2d-umaze-sparse-v1"),
        ("maze2d-open-v0", "maze2d-open-sparse"),
        ("maze2d-open-dense-v0", "maze2d-open-dense"),
        ("maze2d-eval-large-v1", "maze2d-eval-large-sparse-v1"),
        ("maze2d-eval-large-dense-v1", "maze2d-eval-large-dense-v1"),
        (
            "antmaze-large-play-v2",
            "Ant_maze_hardest-maze_noisy_multistart_True_multigoal_False_sparse_fixed",
        ),
    ],
)
def test_names_are_found_in_d4rls_folder(name, stem, monkeypatch):
    monkeypatch.setenv("D4RL_DATASET_DIR", "home")
    with pytest.raises(FileNotFoundError, match=f"D4RL's folder home has no {stem}.hdf5"):
        load(name)
    write("01", "00", f"home/{stem}.hdf5")
    assert load(name).transition_count == 2


@pytest.mark.parametrize(
    ("format", "name"),
    [("d4rl", "terminals"), ("d4rl", "timeouts"), ("d3rlpy_v1", "terminals"), (None, "rewards")],
)
def test_no_array_is_taken_from_another_file(format, name):
    other, path = write("0010", "0001", "other.hdf5"), write("0010", "0001")
    with h5py.File(path, "r+") as file:
        del file[name]
        file[name] = h5py.ExternalLink(other, name)
    with pytest.raises(ValueError, match=f"{name} refers to another file"):
        load(path, format=format) if format else load_v1(path)
