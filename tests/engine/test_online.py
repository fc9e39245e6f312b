import gym
import gymnasium
import numpy as np
import pytest
import torch

import d3rl
from d3rl.algos import ConstantEpsilonGreedy, Explorer, LinearDecayEpsilonGreedy, NormalNoise
from d3rl.dataset import MixedReplayBuffer, create_fifo_replay_buffer
from d3rl.preprocessing import MinMaxActionScaler, StandardObservationScaler, StandardRewardScaler
from tests.helpers import QUIET, CountingEnv, all_transitions, assert_same_state, small, state_of


def act(way, env, n_steps, algo=None, **options):
    algo, buffer = algo or small("dqn"), create_fifo_replay_buffer(100, env=env)
    quiet = QUIET if way == "fit_online" else {"show_progress": False}
    getattr(algo, way)(env, buffer, n_steps=n_steps, **quiet, **options)
    return buffer


both_loops = pytest.mark.parametrize("way", ["collect", "fit_online"])


@both_loops
def test_every_step_becomes_a_transition(way):
    found = all_transitions(act(way, CountingEnv(3), 7))
    assert [t.reward.item() for t in found] == [1, 2, 3, 1, 2, 3, 1]
    assert [t.observation.item() for t in found] == [0, 1, 2, 0, 1, 2, 0]
    assert [t.next_observation.item() for t in found] == [1, 2, 3, 1, 2, 3, 1]
    assert not any(t.terminal for t in found)


@both_loops
def test_one_step_episodes_all_terminate(way):
    assert [t.terminal for t in all_transitions(act(way, CountingEnv(1, True), 6))] == [1] * 6


@both_loops
def test_discrete_actions_may_start_anywhere(way):
    env = CountingEnv(action_space=gymnasium.spaces.Discrete(3, start=5))
    stored = all_transitions(act(way, env, 30, explorer=ConstantEpsilonGreedy(1.0)))
    assert set(env.actions) == {5, 6, 7}
    assert [t.action.item() + 5 for t in stored] == env.actions


@both_loops
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("library", [gym, gymnasium])
def test_a_seed_decides_the_env_too(way, library):
    def run(seed):
        algo = small("sac", action_scaler=MinMaxActionScaler())
        options = {"random_steps": 4} if way == "fit_online" else {}
        env = library.make("Pendulum-v1", disable_env_checker=True)
        return algo, act(way, env, 15, algo, seed=seed, **options).episodes[0].observations.tolist()

    (a, first), (b, again), (_, other) = run(0), run(0), run(1)
    assert first == again and first[0] != other[0]
    assert_same_state(a, b)


def test_the_schedule_of_actions_updates_and_callbacks():
    asked, calls = [], []

    class Recording(Explorer):
        def sample(self, algo, x, step):
            asked.append(step)
            return np.zeros(1, int)

    algo = small("dqn", batch_size=2)
    history = algo.fit_online(
        CountingEnv(),
        explorer=Recording(),
        n_steps=10,
        n_steps_per_epoch=4,
        random_steps=5,
        update_start_step=4,
        update_interval=2,
        n_updates=3,
        eval_env=CountingEnv(2),
        callback=lambda algo, epoch, step: calls.append((epoch, algo.grad_step)),
        show_progress=False,
    )
    assert asked == [6, 7, 8, 9, 10]
    assert calls == list(
        zip([0, 0, 0, 1, 1, 1, 1, 2, 2, 2], [0, 0, 0, 0, 0, 3, 3, 6, 6, 9], strict=True)
    )
    assert [(m["rollout_return"], m["evaluation"]) for _, m in history] == [(6, 3)] * 3
    assert (algo.log_dir / "model_10.d3").exists()


def test_evaluating_in_the_training_env_leaves_its_episodes_whole():
    env = CountingEnv(3)
    buffer, same_env = create_fifo_replay_buffer(100, env=env), gymnasium.wrappers.TimeLimit(env, 5)
    history = small("dqn").fit_online(
        env, buffer, n_steps=8, n_steps_per_epoch=4, eval_env=same_env, eval_n_trials=1, **QUIET
    )
    assert [metrics["evaluation"] for _, metrics in history] == [6, 6]
    found = all_transitions(buffer)
    assert [t.observation.item() for t in found] == [0, 1, 2, 0, 1, 2, 0, 1]
    assert [t.next_observation.item() for t in found] == [1, 2, 3, 1, 2, 3, 1, 2]


@pytest.mark.parametrize(
    "scaler",
    [
        {"reward_scaler": StandardRewardScaler()},
        {"observation_scaler": StandardObservationScaler()},
    ],
)
def test_scalers_that_need_data_come_from_the_buffer_or_are_refused_at_once(scaler):
    env, algo = CountingEnv(), small("dqn", **scaler)
    with pytest.raises(ValueError, match="buffer is empty"):
        algo.fit_online(env)
    assert env.actions == []
    mixed = MixedReplayBuffer(create_fifo_replay_buffer(9, env=env), act("collect", env, 9), 0.5)
    algo.fit_online(env, mixed, n_steps=3, **QUIET)
    (name,) = scaler
    assert getattr(algo, name).mean == {"reward_scaler": 2, "observation_scaler": 1}[name]
    assert (algo.grad_step, mixed.transition_count) == (3, 12)


def test_epsilon_greedy():
    algo, x = small("dqn"), np.zeros((4000, 1))
    algo.create_impl((1,), 4)
    decay = LinearDecayEpsilonGreedy(1.0, 0.2, 100)
    assert [decay.compute_epsilon(step) for step in (0, 50, 100, 999)] == pytest.approx(
        [1, 0.6, 0.2, 0.2]
    )
    for explorer in (decay, ConstantEpsilonGreedy(0.6)):
        assert np.mean(explorer.sample(algo, x, 50) != algo.predict(x)) == pytest.approx(
            0.45, abs=0.03
        )
    with pytest.raises(ValueError, match="ConstantEpsilonGreedy"):
        NormalNoise().sample(algo, x, 0)


def test_normal_noise_is_in_the_envs_units_and_stays_in_range():
    algo, x = small("td3", action_scaler=MinMaxActionScaler([0], [20])), np.zeros((4000, 1))
    algo.create_impl((1,), 1)
    noise = NormalNoise(0.5, 0.1).sample(algo, x, 0) - algo.predict(x)
    assert (noise.mean(), noise.std()) == pytest.approx((0.5, 0.1), abs=0.01)
    wild = NormalNoise(std=100).sample(algo, x, 0)
    assert (wild.min(), wild.max()) == (0, 20)


def test_the_best_rollout_can_be_kept():
    """Each episode lasts two epochs, so half of the epochs have no return to be judged by."""
    pay, states = iter([1.0] * 50 + [3.0] * 50 + [2.0] * 50), {}
    env = gymnasium.wrappers.TransformReward(CountingEnv(50), lambda _: next(pay))
    algo = small("dqn", batch_size=1)
    history = algo.fit_online(
        env,
        n_steps=150,
        n_steps_per_epoch=25,
        callback=lambda algo, epoch, step: states.update({step: state_of(algo)}),
        keep_best="rollout_return",
        show_progress=False,
    )
    assert [m.get("rollout_return") for _, m in history] == [None, 50, None, 150, None, 100]
    best = d3rl.load_learnable(algo.log_dir / "best.d3")
    torch.testing.assert_close(state_of(best), states[100], rtol=0, atol=0)


def test_evaluating_in_the_training_env_does_not_repeat_its_random_actions():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    buffer = d3rl.dataset.create_fifo_replay_buffer(100, env=env)
    options = {"random_steps": 30, "update_start_step": 30, "eval_n_trials": 1, "seed": 0}
    small("sac").fit_online(
        env, buffer, None, 30, 10, eval_env=env, eval_epsilon=0.5, **options, **QUIET
    )
    assert len({a for episode in buffer.episodes for a in episode.actions.ravel()}) == 30
