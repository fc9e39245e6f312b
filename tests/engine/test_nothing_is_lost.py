"""Kills, full disks, runs that want one folder, and the buffer of a resumed online run."""

import copy
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import d3rl
from d3rl.dataset import (
    LastFrameWriterPreprocess,
    create_fifo_replay_buffer,
    create_infinite_replay_buffer,
)
from d3rl.engine import journal
from tests.conftest import ROOT
from tests.helpers import (
    CountingEnv,
    SamplingEnv,
    assert_same_state,
    assert_trees_equal,
    dataset_for,
    episode,
    small,
)

NAMED = {"experiment_name": "run", "with_timestamp": False, "show_progress": False}
RUN = Path("d3rlpy_logs/run")


def test_kills_and_full_disks(tmp_path):
    command = [sys.executable, "-m", "tests.crashes", tmp_path, "6"]
    seen = json.loads(subprocess.check_output(command, cwd=ROOT, timeout=300))
    assert seen["offline"] == seen["online"] == seen["conversion"] == 6
    assert seen["full disks"] == 8


def test_a_folder_that_is_in_use_is_left_to_its_run():
    first, second, dataset = small("bc"), small("bc"), dataset_for("bc")
    running = first.fitter(dataset, 6, 2, **NAMED)
    next(running)
    with pytest.raises(ValueError, match="Another run is writing"):
        second.fit(dataset, 6, 2, resume=RUN)
    with pytest.warns(UserWarning, match="so this one writes to"):
        second.fit(dataset, 2, 2, **NAMED)
    list(running)
    assert (first.log_dir, second.log_dir) == (RUN, RUN.with_name("run.1"))
    assert [len((a.log_dir / "loss.csv").read_text().split()) for a in (first, second)] == [3, 1]
    second.fit(dataset, 8, 2, resume=RUN)
    assert second.grad_step == 8


def test_a_run_that_fails_frees_its_folder_and_a_refused_one_changes_nothing():
    dataset, algo = dataset_for("bc"), small("bc")
    with pytest.raises(ZeroDivisionError) as kept:  # its frames stay alive, as in a notebook
        algo.fit(dataset, 6, 2, save_interval=2, epoch_callback=lambda *a: 1 / (a[2] - 6), **NAMED)
    (RUN / "model_4.d3").replace(RUN / "model_2.d3")
    before = {path: path.read_bytes() for path in RUN.glob("[!.]*")}
    with pytest.raises(ValueError, match="TDError"):
        algo.fit(dataset, 6, 2, resume=RUN, evaluators={"td": d3rl.metrics.TDErrorEvaluator()})
    assert kept and {path: path.read_bytes() for path in RUN.glob("[!.]*")} == before


def test_a_run_with_no_checkpoint_is_set_aside_and_not_overwritten():
    small("bc").fit(dataset_for("bc"), 4, 2, keep_best="min:loss", **NAMED)
    for path in RUN.glob("model_*"):
        path.unlink()
    before = {path.name: path.read_bytes() for path in RUN.glob("[!.]*")}
    with pytest.warns(UserWarning, match="no checkpoint"):
        small("dqn").fit(dataset_for("dqn"), 2, resume=RUN)
    assert {path.name: path.read_bytes() for path in RUN.parent.glob("run.1/[!.]*")} == before


def test_a_final_model_moves_aside_with_its_run():
    first = small("bc")
    first.fit(dataset_for("bc"), 2, **NAMED)
    first.save(RUN / "model.d3")
    with pytest.warns(UserWarning, match="held an earlier run"):
        small("dqn").fit(dataset_for("dqn"), 2, **NAMED)
    assert list(RUN.parent.glob("*/model.d3")) == [RUN.with_name("run.1") / "model.d3"]


def test_a_run_is_resumed_only_as_the_kind_that_it_is():
    offline, online = small("dqn"), small("dqn")
    buffer = online.collect(CountingEnv(), n_steps=20, show_progress=False)
    offline.fit(buffer, 2, show_progress=False)
    online.fit_online(CountingEnv(), n_steps=4, show_progress=False)
    with pytest.raises(ValueError, match=r"that run is one of fit_online\. .* load_model"):
        small("dqn").fit(buffer, 8, resume=online.log_dir)
    with pytest.raises(ValueError, match=r"that run is one of fit\. .* load_model"):
        small("dqn").fit_online(CountingEnv(), buffer, n_steps=8, resume=offline.log_dir)


def test_other_data_of_the_same_size_gets_a_warning():
    first, second = (create_infinite_replay_buffer([episode([r] * 9)]) for r in (1.0, 2.0))
    small("bc").fit(first, 2, **NAMED)
    with pytest.warns(UserWarning, match="other transitions"):
        small("bc").fit(second, 4, resume=RUN, show_progress=False)


@pytest.mark.filterwarnings("error:This run ends within")
def test_env_steps_are_not_taken_for_updates():
    small("dqn").fit_online(CountingEnv(), n_steps=20, update_start_step=18, **NAMED)
    resumed = small("dqn")
    resumed.fit_online(CountingEnv(), n_steps=24, update_start_step=18, resume=RUN)
    assert resumed.grad_step == 6


@pytest.mark.parametrize("method", ["fit_online", "collect"])
def test_what_is_no_env_or_no_buffer_is_named(method):
    act, dataset = getattr(small("dqn"), method), dataset_for("dqn")
    with pytest.raises(ValueError, match="env must be an env"):
        act(dataset, CountingEnv())
    with pytest.raises(ValueError, match="buffer must be a dataset or a replay buffer, not a str"):
        act(CountingEnv(), "cartpole")


def test_resume_is_no_switch():
    with pytest.raises(ValueError, match="resume takes a run's folder"):
        small("bc").fit(dataset_for("bc"), 2, resume=True)


def test_a_resumed_run_knows_of_a_best_epoch_between_its_saves():
    def run(scores, **options):
        evaluators = {"score": lambda *_: scores.pop(0)}
        best = {"evaluators": evaluators, "keep_best": "score", "save_interval": 2}
        small("bc").fit(dataset_for("bc"), 4, 1, **best, **NAMED, **options)

    with pytest.raises(IndexError):
        run([1, 2, 9])
    run([5, 5], resume=RUN)
    assert d3rl.load_learnable(RUN / "best.d3").grad_step == 3


def test_a_pipe_is_not_replaced_by_a_file():
    os.mkfifo("pipe")
    with pytest.raises(OSError, match="a pipe"):
        dataset_for("bc").dump("pipe")
    assert Path("pipe").is_fifo()


def test_an_episode_that_is_added_within_a_running_one():
    buffer = create_infinite_replay_buffer([episode(np.zeros(2))])
    for step in range(7):
        buffer.append(buffer.episodes[0].observations[0], buffer.episodes[0].actions[0], step)
        if step in (3, 5):
            buffer.append_episode(episode(np.ones(3)))
    buffer.clip_episode(True)
    assert [one.compute_return() for one in buffer.episodes] == [0, 3, 3, 21]
    assert sum(part.transition_count for part in buffer.split(0.5)) == buffer.transition_count


class MaskedEnv(CountingEnv):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.array([1, 0])}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.array([self.state[0] % 2, 1])}


def nested_env():
    image, vector = spaces.Box(0, 255, (2, 4, 4), np.uint8), spaces.Box(-1, 1, (2,))
    return SamplingEnv(spaces.Dict(a=image, b=spaces.Tuple([vector, vector])), vector)


def contents(buffer):
    return [vars(one) for one in buffer.episodes], buffer.transition_count


@pytest.mark.parametrize(
    ("name", "make_env", "limit"),
    [
        ("dqn", lambda: CountingEnv(4), 100),
        ("dqn", lambda: CountingEnv(1, terminates=True), 100),
        ("dqn", lambda: CountingEnv(50), 100),
        ("dqn", lambda: CountingEnv(4, terminates=True), 9),
        ("dqn", lambda: MaskedEnv(4), 100),
        ("dqn", lambda: gymnasium.vector.SyncVectorEnv([CountingEnv] * 2), 100),
        ("sac", nested_env, 100),
    ],
)
def test_an_online_run_resumes_with_the_buffer_that_it_had(name, make_env, limit, monkeypatch):
    def run(n_steps, **options):
        algo, buffer = small(name), create_fifo_replay_buffer(limit, env=make_env())
        history = algo.fit_online(make_env(), buffer, None, n_steps, 10, **NAMED, **options)
        return algo, buffer, [epoch for epoch, _ in history]

    monkeypatch.setattr(journal, "_MOST_WAITING_STEPS", 3)
    _, _, epochs = run(10, seed=0)
    first, buffer, more = run(30, resume=RUN)
    second, restored, none = run(30, resume=RUN)
    assert (epochs, more, none) == ([1], [2, 3], [])
    assert_trees_equal(contents(restored), contents(buffer))
    assert_same_state(first, second)
    assert buffer.transition_count == min(limit, 30)
    assert ((RUN / "steps/3.npz").exists()) == (limit == 100)


def test_steps_go_through_the_preprocessor_once():
    def run(n_steps, **options):
        env = SamplingEnv(spaces.Box(0, 255, (2, 4, 4), np.uint8), spaces.Discrete(2))
        parts = (d3rl.dataset.FrameStackTransitionPicker(2), None, LastFrameWriterPreprocess())
        buffer = create_fifo_replay_buffer(100, None, *parts, env=env)
        small("dqn").fit_online(env, buffer, n_steps=n_steps, **NAMED, **options)
        return contents(buffer)

    assert_trees_equal(run(12), run(12, resume=RUN))


@pytest.mark.parametrize("same_buffer", [False, True])
def test_logs_stay_apart_from_the_steps_that_come_back(same_buffer):
    def run(logs, n_steps, **options):
        algo, seen = small("rlpd", utd_ratio=1), []
        update = algo.update
        algo.update = lambda batch: seen.append(int((batch.rewards < 0).sum())) or update(batch)
        env = CountingEnv(4, action_space=spaces.Box(-1, 1, (1,)))
        algo.fit_online(env, logs, n_steps=n_steps, **NAMED, **options)
        return seen, logs.transition_count

    first, second = (create_infinite_replay_buffer([episode(-np.ones(10))]) for _ in range(2))
    run(first, 10)
    assert run(first if same_buffer else second, 15, resume=RUN) == ([4] * 5, 25)


def test_a_full_buffer_that_has_moved_on_is_refused():
    env, algo = CountingEnv(4), small("dqn")
    buffer = algo.collect(env, create_fifo_replay_buffer(10, env=env), n_steps=12)
    algo.fit_online(env, buffer, n_steps=6, **NAMED)
    with pytest.raises(ValueError, match="this one has others"):
        algo.fit_online(env, copy.deepcopy(buffer), n_steps=20, resume=RUN)


def test_large_steps_do_not_pile_up_in_memory(monkeypatch):
    monkeypatch.setattr(journal, "_MOST_WAITING_BYTES", 16)  # an observation has 4
    small("dqn").fit_online(CountingEnv(), n_steps=9, **NAMED)
    assert sorted(path.stem for path in RUN.glob("steps/*")) == ["4", "8", "9"]


def test_a_buffer_never_gets_a_step_twice():
    env, algo = CountingEnv(4), small("dqn")
    buffer = create_infinite_replay_buffer(env=env)
    algo.fit_online(env, buffer, n_steps=10, **NAMED)
    algo.fit_online(env, buffer, n_steps=15, resume=RUN, **NAMED)
    assert buffer.transition_count == 15
    copy = create_infinite_replay_buffer(env=env)
    for one in buffer.episodes:
        copy.append_episode(one)
    with pytest.raises(ValueError, match="began with 0 transitions"):
        algo.fit_online(env, copy, n_steps=20, resume=RUN)


def test_steps_that_are_missing_or_damaged_are_named():
    def resume():
        small("dqn").fit_online(CountingEnv(), n_steps=30, resume=RUN, **NAMED)

    small("dqn").fit_online(CountingEnv(), None, None, 20, 10, **NAMED)
    (RUN / "steps/10.npz").write_bytes((RUN / "steps/10.npz").read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"10\.npz is damaged"):
        resume()
    (RUN / "steps/10.npz").unlink()
    with pytest.warns(UserWarning, match="Only 10 of the run's 20 steps"):
        resume()
    shutil.rmtree(RUN / "steps")
    with pytest.raises(ValueError, match="does not hold the steps up to 30"):
        resume()


def test_the_stored_run_of_version_1_resumes():
    shutil.copytree(ROOT / "tests/files/v1/online_run", "run")
    buffer = create_infinite_replay_buffer(env=CountingEnv())
    small("dqn").fit_online(CountingEnv(), buffer, n_steps=6, resume="run", show_progress=False)
    assert [one.rewards.ravel().tolist() for one in buffer.episodes] == [[1, 2, 3], [1, 2], [1]]
    assert [one.final_observation.item() for one in buffer.episodes] == [3, 2, 1]
