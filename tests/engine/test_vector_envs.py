from contextlib import closing
from functools import partial
from itertools import islice

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from d3rl.algos import Explorer, StopTraining
from d3rl.core import trees
from d3rl.dataset import create_fifo_replay_buffer
from d3rl.metrics import EnvironmentEvaluator
from d3rl.preprocessing import MinMaxActionScaler
from tests.envs.named import KIND_NAMES, KINDS, Named, first_allowed, place, plain_steps
from tests.helpers import QUIET, CountingEnv, all_transitions, assert_same_state, small

COPIES = [partial(Named, copy) for copy in range(3)]


class FirstAllowed(Explorer):
    def __init__(self):
        self.calls = []

    def sample(self, algo, x, step, action_mask=None):
        self.calls.append((step, len(action_mask)))
        return first_allowed(action_mask)


def steps_by_copy(buffer):
    found = {0: [], 1: [], 2: []}
    for episode in buffer.episodes:
        seen = [place(trees.take(episode.observations, t)) for t in range(episode.size())]
        seen.append(place(episode.final_observation))
        masks = [episode.extras[key].tolist() for key in ("action_mask", "next.action_mask")]
        assert seen == [(*seen[0][:2], t) for t in range(len(seen))]
        for t, pair in enumerate(zip(*masks, strict=True)):
            ends = episode.terminated and t == episode.size() - 1
            done = (episode.actions[t, 0], episode.rewards[t, 0])
            found[seen[0][0]].append((seen[t], *done, seen[t + 1], ends, *pair))
    return found


def assert_as_in_plain_loops(buffer):
    found = steps_by_copy(buffer)
    for copy, steps in found.items():
        assert steps == list(islice(plain_steps(copy), len(steps)))
    return [len(steps) for steps in found.values()]


@pytest.mark.parametrize("kind", KINDS, ids=KIND_NAMES)
def test_each_copy_gives_what_a_plain_loop_gives(kind):
    algo = small("discrete_random_policy")
    with closing(kind(COPIES)) as env:
        for n_steps in (3, 41):  # the first run leaves a copy that is about to reset itself
            explorer = FirstAllowed()
            buffer = algo.collect(env, None, explorer, False, n_steps, False, seed=0)
            counts = assert_as_in_plain_loops(buffer)
            assert sum(counts) == buffer.transition_count == n_steps
    steps, rows = np.transpose(explorer.calls)
    assert steps.tolist() == (rows.cumsum() - rows + 1).tolist() and rows.sum() == 41
    assert rows.max() == 3 and min(counts) >= 10


def test_updates_come_as_in_a_single_env():
    def run(env):
        algo, seen, explorer = small("dqn", batch_size=2), [], FirstAllowed()
        buffer = create_fifo_replay_buffer(99, env=env)
        options = {"n_steps": 20, "update_interval": 2, "random_steps": 4, "seed": 0}

        def note(algo, epoch, step):
            seen.append((step, algo.grad_step))

        algo.fit_online(env, buffer, explorer, callback=note, **options, **QUIET)
        assert buffer.transition_count == 20 == 4 + sum(rows for _, rows in explorer.calls)
        assert explorer.calls[0][0] == 5
        return seen

    # Learning starts at step 4, within the first episode, which has 7 steps.
    expected = [(step, max(step // 2 - 1, 0)) for step in range(1, 21)]
    assert run(SyncVectorEnv(COPIES)) == run(Named(0)) == expected


def test_a_run_that_stops_early_loses_no_step():
    def stop(algo, epoch, step):
        if step == 5:
            raise StopTraining

    env = SyncVectorEnv(COPIES)
    buffer = create_fifo_replay_buffer(99, env=env)
    small("dqn").fit_online(env, buffer, FirstAllowed(), 99, callback=stop, **QUIET)
    assert assert_as_in_plain_loops(buffer) == list(env.get_attr("n_steps")) == [5, 3, 4]


def test_one_copy_trains_as_the_single_env_does():
    def run(make):
        algo = small("sac", action_scaler=MinMaxActionScaler())
        env, other = (make("Pendulum-v1", max_episode_steps=5) for _ in range(2))
        options = {"n_steps": 14, "random_steps": 3, "eval_env": other, "eval_n_trials": 2}
        return algo, algo.fit_online(env, seed=0, **options, **QUIET)[0][1]

    (a, first), (b, second) = run(gymnasium.make), run(gymnasium.make_vec)
    assert_same_state(a, b)
    assert all(first[name] == second[name] for name in ("evaluation", "rollout_return"))


def test_a_natively_vectorised_env():
    env = gymnasium.make_vec("CartPole-v1", 4, "vector_entry_point")
    buffer = small("discrete_random_policy").collect(env, n_steps=201, show_progress=False, seed=0)
    assert buffer.transition_count == 201 and sum(e.terminated for e in buffer.episodes) > 3
    for episode in buffer.episodes:
        x = np.vstack([episode.observations, episode.final_observation])
        np.testing.assert_allclose(np.diff(x[:, 0]), 0.02 * x[:-1, 1], atol=1e-6)  # its physics
        assert (episode.rewards == 1).all() and abs(x[0]).max() <= 0.05


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_gyms_vector_envs_reset_in_the_same_step():
    make = partial(gym.make, "Pendulum-v1", max_episode_steps=3, disable_env_checker=True)
    algo = small("random_policy", action_scaler=MinMaxActionScaler())
    env = gym.vector.SyncVectorEnv([make] * 2)
    buffer = algo.collect(env, n_steps=12, show_progress=False, seed=0)
    assert [episode.size() for episode in buffer.episodes] == [3] * 4
    assert all(
        abs(t.next_observation - t.observation)[:2].max() < 0.2 for t in all_transitions(buffer)
    )


def test_a_vector_env_that_breaks_its_mode_is_refused():
    collect = partial(small("discrete_random_policy").collect, n_steps=9, show_progress=False)
    env = SyncVectorEnv(COPIES, autoreset_mode=AutoresetMode.DISABLED)
    env.reset = lambda **_: SyncVectorEnv.reset(env)
    with pytest.raises(ValueError, match="reset_mask"):
        collect(env)
    env = gymnasium.make_vec("CartPole-v1", 2, "vector_entry_point", max_episode_steps=2)
    for mode, words in [(AutoresetMode.SAME_STEP, "final_obs"), ("later", "AutoresetMode")]:
        env.metadata = {"autoreset_mode": mode}
        with pytest.raises(ValueError, match=words):
            small("discrete_random_policy").collect(env, n_steps=9, show_progress=False)


def test_an_env_that_reuses_its_arrays():
    collect = partial(small("discrete_random_policy").collect, n_steps=12, show_progress=False)
    buffer = collect(SyncVectorEnv([CountingEnv] * 2, copy=False, autoreset_mode="Disabled"))
    assert [t.next_observation.item() for t in all_transitions(buffer)] == [1, 2, 3] * 4
    with pytest.warns(UserWarning, match="use NEXT_STEP"):
        collect(SyncVectorEnv([CountingEnv] * 2, autoreset_mode="SameStep"))


def test_an_explorer_must_answer_for_each_copy():
    explorer = FirstAllowed()
    explorer.sample = lambda algo, x, step: np.zeros(1, int)
    with pytest.raises(ValueError, match="1 actions for 2 observations"):
        small("dqn").collect(SyncVectorEnv([CountingEnv] * 2), None, explorer, False, 2, False)


def test_discrete_observations_work_once_flattened():
    algo, make = small("dqn"), partial(gymnasium.make_vec, "FrozenLake-v1", 2)
    flat = partial(make, wrappers=[gymnasium.wrappers.FlattenObservation])
    buffer = create_fifo_replay_buffer(20, env=flat())
    algo.fit_online(flat(), buffer, n_steps=12, eval_env=flat(), eval_n_trials=1, seed=0, **QUIET)
    assert algo.grad_step > 0 and buffer.episodes[0].observations[0].tolist() == [1] + [0] * 15
    with pytest.raises(ValueError, match=r"trained on: \(16,\)"):
        EnvironmentEvaluator(gymnasium.make("FrozenLake-v1"))(algo)
