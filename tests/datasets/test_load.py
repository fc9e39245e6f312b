import json
from pathlib import Path

import h5py
import numpy as np
import optree
import pytest

import d3rl
from d3rl import ActionSpace
from d3rl.datasets import get_cartpole, get_dataset, get_pendulum, load
from tests.helpers import all_transitions, assert_trees_equal

ROWS = {
    "observations": np.arange(6.0)[:, None],
    "actions": np.linspace(-0.9, 0.9, 6)[:, None],
    "rewards": np.arange(6.0),
}


def write(**arrays):
    with h5py.File("data.h5", "w") as file:
        file.update(ROWS | arrays)
    return "data.h5"


def shape(episodes):
    return [(e.size(), e.terminated) for e in episodes]


def test_v1_is_cut_at_episode_terminals_alone():
    flags = {"terminals": [0, 1, 1, 0, 0, 0], "episode_terminals": [0, 0, 1, 0, 0, 1]}
    path = write(**flags, actions=[0.0, 1.0] * 3, discrete_action=False)
    assert (
        shape(load(path).episodes) == shape(d3rl.dataset.load_v1(path)) == [(3, True), (3, False)]
    )
    assert load(path).dataset_info.action_space == ActionSpace.CONTINUOUS


def test_v1_uses_or_asks_about_other_flags():
    flags = {"terminals": [0, 0, 0, 0, 0, 1], "discrete_action": False}
    path = write(**flags, truncations=[0, 1, 0, 0, 0, 0])
    assert shape(load(path).episodes) == [(2, False), (4, True)]
    with pytest.raises(ValueError, match="'game_over' looks like a flag.*format='d4rl'"):
        load(write(**flags, game_over=[0, 1, 0, 0, 0, 0]))


def test_d4rl_keeps_final_observations():
    following = np.array([[1], [2], [30], [4], [5], [60.0]])
    flags = {"terminals": [0, 0, 0, 0, 0, 1], "timeouts": [0, 0, 1, 0, 0, 0]}
    found = all_transitions(load(write(**flags, next_observations=following)))
    assert [t.next_observation.item() for t in found] == [1, 2, 30, 4, 5, 0]
    assert [t.reward.item() for t in found] == [0, 1, 2, 3, 4, 5]
    assert load(write(**flags)).transition_count == 5


def test_d4rl_without_timeouts_is_cut_where_it_jumps_or_at_the_limit_that_is_asked_for():
    terminals, following = [0, 0, 0, 0, 0, 1], np.array([[1], [20], [3], [4], [5], [6.0]])
    assert shape(load(write(terminals=terminals, next_observations=following)).episodes) == [
        (2, False),
        (4, True),
    ]
    path = write(terminals=[1, 0, 0, 0, 0, 1])
    with pytest.raises(ValueError, match="no timeouts.*time_limit=.*timeout=False"):
        load(path)
    assert shape(load(path, timeout=False).episodes) == [(1, True), (5, True)]
    assert shape(load(path, time_limit=3).episodes) == [(1, True), (3, False), (2, True)]


def test_bad_files_are_refused_by_name():
    with pytest.raises(ValueError, match="data.h5: nothing says where episodes end"):
        load(write())
    with pytest.raises(ValueError, match="data.h5: episode 2: .*row 2, rewards has nan"):
        load(write(rewards=[0, 0, *[np.nan] * 4], terminals=np.ones(6), timeouts=np.zeros(6)))
    Path("cut.h5").write_bytes(Path("data.h5").read_bytes()[:900])
    with pytest.raises(ValueError, match="cut.h5 is damaged"):
        load("cut.h5")
    with pytest.raises(FileNotFoundError, match="cartpole"):
        load("missing.h5")
    with pytest.raises(ValueError, match="Unknown format"):
        load("data.h5", format="csv")


@pytest.mark.parametrize(
    "name",
    [
        "dump_vector",
        "dump_vector_discrete",
        "dump_image",
        "dump_tuple",
        "real_v1_cartpole",
        "real_v1_pendulum",
    ],
)
def test_files_that_d3rlpy_wrote(samples, name):
    folder = samples / "d3rlpy" / name
    expected = json.loads((folder / "expected.json").read_text())
    dataset = load(folder / expected["file"])
    episodes = dataset.episodes
    assert len(episodes) == expected["num_episodes"]
    assert dataset.transition_count == expected["transition_count"]
    assert sum(e.terminated for e in episodes) == expected["num_terminated"]
    assert [e.size() for e in episodes[:20]] == expected["lengths_first_20"]
    assert sum(e.compute_return() for e in episodes) == pytest.approx(expected["reward_sum"])
    for number, values in expected.get("episodes", {}).items():
        parts = values["observations"]
        sums = [part["sum"] for part in (parts if isinstance(parts, list) else [parts])]
        found = optree.tree_leaves(episodes[int(number)].observations)
        assert [x.sum(dtype=np.float64) for x in found] == pytest.approx(sums)


@pytest.mark.parametrize("name", ["hopper_v2_layout", "antmaze_layout"])
def test_files_in_d4rls_layout(samples, name):
    folder = samples / "d4rl" / name
    expected = json.loads((folder / "expected.json").read_text())["sequence_dataset"]
    with pytest.warns(UserWarning, match=f"last {expected['unfinished_rows_dropped']} rows"):
        *finished, _ = load(folder / "dataset.hdf5").episodes
    assert [e.size() for e in finished] == expected["lengths"]
    assert [e.compute_return() for e in finished] == pytest.approx(expected["reward_sums"])


def mean_return(dataset):
    return np.mean([e.compute_return() for e in dataset.episodes])


def test_cartpole_is_always_the_same_and_true_to_its_env():
    dataset, env = get_cartpole()
    np.random.seed(1)
    assert_trees_equal(
        dataset.episodes[-1].serialize(), get_dataset("cartpole-replay")[0].episodes[-1].serialize()
    )
    first = dataset.episodes[0]
    seen = [env.reset(seed=0)[0], *(env.step(action.item())[0] for action in first.actions)]
    np.testing.assert_array_equal(seen, [*first.observations, first.final_observation])
    assert mean_return(dataset) > 1.5 * mean_return(get_cartpole("random")[0])


def test_pendulum_has_good_and_bad_episodes():
    dataset, env = get_pendulum()
    assert env.spec.id == "Pendulum-v1"
    assert dataset.transition_count == 50_000
    low, high = np.percentile([e.compute_return() for e in dataset.episodes], [10, 70])
    assert low < -800 < -300 < high
    with pytest.raises(ValueError, match="replay, random"):
        get_pendulum("expert")
