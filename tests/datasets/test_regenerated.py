"""Regenerated data against its recipe. The fingerprints at full size are in the manual."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import d3rl
from d3rl.datasets import regenerate

if not os.environ.get("D3RL_REQUIRE_SIMULATORS"):
    pytest.importorskip("mujoco")
    pytest.importorskip("ogbench")

QUIET = {"show_progress": False}


def arrays_of(dataset):
    path = dataset.dataset_info.metadata["regenerated"]["file"]
    with (h5py.File if path.endswith("hdf5") else np.load)(path) as file:
        return {name: file[name][:] for name in file}


def test_the_ball_obeys_newton_and_stops_at_a_wall():
    env = d3rl.envs.Maze2dEnv("umaze")
    check_env(env, skip_render_check=True)
    seed = next(s for s in range(99) if env.reset(seed=s)[0][:2].round().tolist() == [1, 2])
    (before, _), mass = env.reset(seed=seed), 1000 * 4 / 3 * np.pi * 0.1**3
    after, *_ = env.step(np.array([0.5, -7.0]))  # the motors stop at 1
    velocity = (mass * before[2:] + 0.01 * 100 * np.array([0.5, -1])) / (mass + 0.01)
    np.testing.assert_allclose(after, [*(before[:2] + 0.01 * velocity), *velocity], rtol=1e-5)

    steps = [env.step(np.array([0.0, -1.0])) for _ in range(299)]
    # The wall's centre is at -0.2, it reaches 0.5 further, and the ball has the radius 0.1.
    assert steps[-1][0][1] == pytest.approx(0.4, abs=0.01)
    assert [step[3] for step in steps] == [False] * 298 + [True] and not any(s[2] for s in steps)
    assert [s[1] for s in steps] == [np.hypot(*(s[0][:2] - 1)) <= 0.5 for s in steps]
    assert 0 < sum(step[1] for step in steps) < 299


def test_maze2d_is_one_run_between_targets_with_the_published_number_of_ends():
    dataset, env = regenerate("maze2d-umaze-v1", n_rows=40_000, **QUIET)
    facts, arrays = dataset.dataset_info.metadata["regenerated"], arrays_of(dataset)
    x, ends = arrays["observations"], arrays["timeouts"]
    assert facts["fingerprint"] == pytest.approx(facts["original"], rel=0.08)
    assert dataset.transition_count == 40_000 - ends.sum() and not arrays["terminals"].any()
    np.testing.assert_allclose(np.diff(x[:, :2], axis=0), 0.01 * x[1:, 2:], atol=1e-6)
    assert np.hypot(*(x[ends, :2] - x[ends, :2].round()).T)[:-1].max() < 0.1
    assert (arrays["rewards"] == (np.hypot(*(x[:, :2] - 1).T) <= 0.5)).all()
    assert abs(arrays["actions"]).max() == 1
    assert [env.get_normalized_score(value) for value in (23.85, 161.86)] == [0, 1]


@pytest.mark.parametrize(("name", "n_cells"), [("maze2d-medium", 26), ("maze2d-large", 46)])
def test_the_other_mazes_are_explored_without_running_out_of_time(name, n_cells):
    dataset, env = regenerate(name, n_rows=5000, **QUIET)
    maze = env.unwrapped.maze
    assert len(maze.free) == n_cells and dataset.size() > 10
    assert max(episode.size() for episode in dataset.episodes) < maze.time_limit


def test_a_seed_repeats_and_a_second_call_reads_the_cache(tmp_path):
    first, same, other = (
        regenerate("pointmaze-teleport-stitch", seed=seed, n_rows=402, cache_dir=folder, **QUIET)[0]
        for seed, folder in [(1, "a"), (1, "b"), (2, "a")]
    )
    np.testing.assert_equal(arrays_of(first), arrays_of(same))
    assert not np.array_equal(arrays_of(first)["actions"], arrays_of(other)["actions"])
    shutil.copy(*sorted(Path("a/regenerated").iterdir(), reverse=True))
    again, _ = regenerate("pointmaze-teleport-stitch", seed=1, n_rows=402, cache_dir="a", **QUIET)
    np.testing.assert_equal(arrays_of(again), arrays_of(other))


def test_a_stitch_goes_four_cells_and_navigation_goes_on():
    stitches, env = regenerate("pointmaze-medium-stitch-v0", n_rows=2000, **QUIET)
    maze = env.unwrapped
    assert [episode.size() for episode in stitches.episodes] == [200] * 10
    for episode in stitches.episodes:
        _, moves = maze.get_oracle_subgoal(episode.observations[0], episode.observations[-1])
        assert moves[maze.xy_to_ij(episode.observations[0])] == 4
    (episode,) = regenerate("pointmaze-medium-navigate", n_rows=1, **QUIET)[0].episodes
    assert episode.size() == 1000 and len({*map(maze.xy_to_ij, episode.observations[500:])}) > 8
    assert episode.actions.std() == pytest.approx(0.7, abs=0.05)


def test_d4rls_own_file_gets_the_same_env(monkeypatch, tmp_path):
    dataset, _ = regenerate("maze2d-medium-v1", n_rows=5000, **QUIET)
    shutil.copy(
        dataset.dataset_info.metadata["regenerated"]["file"], "maze2d-medium-sparse-v1.hdf5"
    )
    monkeypatch.setenv("D4RL_DATASET_DIR", str(tmp_path))
    with pytest.warns(UserWarning, match="newer simulator"):
        found, env = d3rl.datasets.get_d4rl("maze2d-medium-v1")
    assert found.transition_count == dataset.transition_count
    assert env.get_normalized_score(277.39) == 1 and env.unwrapped.maze.goal == (6, 6)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hopper-medium-v2", {}, "no recipe.*maze2d-umaze-v1"),
        ("maze2d-umaze-v0", {}, "no recipe"),
        ("maze2d-umaze", {"n_rows": 0}, "n_rows"),
        ("maze2d-umaze", {"seed": -1}, "seed"),
    ],
)
def test_mistakes_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        regenerate(name, **options)
