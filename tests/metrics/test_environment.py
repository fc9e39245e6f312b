import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import av
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import d3rl
from d3rl.metrics import (
    EnvironmentEvaluator,
    evaluate_qlearning_with_environment,
    evaluate_transformer_with_environment,
)
from tests.envs.named import KIND_NAMES, KINDS, Named, Seeded
from tests.helpers import QUIET, CountingEnv, small

ALWAYS_ONE = SimpleNamespace(predict=lambda x: np.ones(len(x), int))


@pytest.mark.parametrize(("epsilon", "share"), [(0, 1), (0.5, 0.75)])
def test_the_mean_return_of_greedy_and_random_actions(epsilon, share):
    env = CountingEnv(4)
    env.action_space.seed(0)
    assert evaluate_qlearning_with_environment(ALWAYS_ONE, env, 300, epsilon) == 1 + 2 + 3 + 4
    assert np.mean(env.actions) == pytest.approx(share, abs=0.04)


def test_a_seed_fixes_the_starts():
    env, lengths = gymnasium.make("CartPole-v1"), []
    for seed in (7, 8, 9):
        env.reset(seed=seed)
        lengths.append(next(t for t in range(1, 99) if env.step(1)[2]))
    evaluator = EnvironmentEvaluator(env, 3, seed=7)
    assert evaluator(ALWAYS_ONE, None) == evaluator(ALWAYS_ONE, None) == np.mean(lengths)


def test_a_simulator_needs_only_reset_and_step():
    simulator = SimpleNamespace(
        reset=lambda: (3, {}), step=lambda action: (3, 2 * action.item(), True, False, {})
    )
    assert evaluate_qlearning_with_environment(ALWAYS_ONE, simulator) == 2


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (gymnasium.spaces.Discrete(3, start=1), "from 0"),
        (gymnasium.spaces.Box(0, 1, (4,)), "env has Box"),
    ],
)
def test_a_model_with_other_actions_is_refused(space, message):
    algo = small("dqn")
    algo.create_impl((1,), 4)
    with pytest.raises(ValueError, match=message):
        evaluate_qlearning_with_environment(algo, CountingEnv(action_space=space))


class Counter:
    """A stateful wrapper, whose action is the number of the step."""

    def reset(self):
        self.t, self.paid = 0, 0.0

    def predict(self, x, reward=0.0):
        assert (x[1], reward) == (self.t, self.paid)
        self.t += 1
        self.paid = x[0] * self.t
        return [self.t]


STEP_NUMBER = SimpleNamespace(predict=lambda x: x[:, 1:] + 1)
STATEFUL = SimpleNamespace(as_stateful_wrapper=Counter)
TRANSFORMER = SimpleNamespace(as_stateful_wrapper=lambda target_return, sampler: Counter())


@pytest.mark.parametrize("kind", [lambda envs: envs[0](), *KINDS], ids=["single", *KIND_NAMES])
def test_any_number_of_copies_plays_the_same_episodes(kind):
    with closing(kind([Seeded] * 3)) as env:
        evaluator = partial(EnvironmentEvaluator, env, 7, seed=3)
        for algo, aim in [(STEP_NUMBER, None), (STATEFUL, None), (TRANSFORMER, 1.0)]:
            result = evaluator(target_return=aim).run(algo)
            assert result.lengths.tolist() == [4, 5, 1, 2, 3, 4, 5]
            assert result.returns.tolist() == [30, 60, 5, 18, 42, 80, 135]
            assert result.rewards[3].tolist() == [6, 12]
            assert result.successes.tolist() == [1, 1, 0, 1, 0, 1, 1]
            assert (result.mean_return, result.success_rate) == (370 / 7, 5 / 7)
        assert evaluate_transformer_with_environment(Counter(), env, 7, seed=3) == 370 / 7


def test_the_copies_share_one_call_of_the_policy():
    rows = []
    algo = SimpleNamespace(predict=lambda x: rows.append(len(x)) or x[:, :1] * 0)
    EnvironmentEvaluator(SyncVectorEnv([Seeded] * 3), 3, seed=1)(algo)
    assert rows == [3, 3, 2, 1]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_random_actions_and_idle_copies_obey_their_masks(mode):
    env = SyncVectorEnv([partial(Named, copy) for copy in range(3)], autoreset_mode=mode)
    algo = small("dqn")
    algo.build_with_env(env)
    result = EnvironmentEvaluator(env, 5, epsilon=0.5, seed=0).run(algo)
    assert (result.lengths.tolist(), result.successes) == ([7, 1, 4, 7, 1], None)


def test_a_stateful_policy_takes_no_target_and_no_epsilon():
    for options in ({"target_return": 1}, {"epsilon": 0.1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            EnvironmentEvaluator(Seeded(), **options)(STATEFUL)


def test_observations_are_compared_by_key_and_by_what_the_env_really_shows():
    algo = small("dqn")
    algo.create_impl({"where": (3,), "goal": (1,), "step": (1,)}, 3)
    with pytest.raises(ValueError, match=r"'goal'.*missing in the env.*'where'.*\(2,\) in the env"):
        EnvironmentEvaluator(Named(0))(algo)
    algo, careless = small("dqn"), CountingEnv()
    algo.build_with_env(careless)
    careless.observation_space = gymnasium.spaces.Box(0, 1, (5,))
    assert EnvironmentEvaluator(careless)(algo) == 6


def fit(evaluator, **options):
    algo = small("bc")
    data = d3rl.dataset.MDPDataset(np.eye(2), [[0.1], [0.2]], [0, 1], [0, 1])
    quiet = {"show_progress": False, "evaluators": {"env": evaluator}}
    return algo, algo.fit(data, 2, 1, **quiet, **options)


@pytest.mark.parametrize("key", ["is_success", "success"])
def test_a_run_logs_the_success_rate_and_can_keep_the_best(key):
    evaluator = EnvironmentEvaluator(Seeded(key), 4, seed=3)
    algo, history = fit(evaluator, keep_best="env_success_rate")
    assert [metrics["env_success_rate"] for _, metrics in history] == [0.75, 0.75]
    assert (algo.log_dir / "env_success_rate.csv").read_text().split() == ["1,1,0.75", "2,2,0.75"]
    assert d3rl.load_learnable(algo.log_dir / "best.d3").grad_step == 1
    assert type(evaluator(algo)) is float


def test_online_training_logs_the_success_rate():
    algo = small("td3", action_scaler=d3rl.preprocessing.MinMaxActionScaler())
    history = algo.fit_online(Seeded(), n_steps=1, eval_env=Seeded(), **QUIET)
    assert history[0][1]["evaluation_success_rate"] == 1  # every unseeded episode succeeds


def test_no_rate_is_made_up():
    with pytest.warns(UserWarning, match="tells of no success") as notices:
        _, history = fit(EnvironmentEvaluator(Seeded("other"), 1), keep_best="env_success_rate")
    assert len(notices) == 1 and "env_success_rate" not in history[0][1]


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_the_video_shows_the_first_episode_and_nothing_of_the_next(mode):
    env = Seeded() if mode is None else SyncVectorEnv([Seeded] * 2, autoreset_mode=mode)
    EnvironmentEvaluator(env, 3, seed=2, video="new/a.mp4")(STEP_NUMBER)
    with av.open("new/a.mp4") as file:
        greys = [frame.to_ndarray(format="rgb24").mean() for frame in file.decode()]
    expected = [20, 60, 100] if mode == AutoresetMode.SAME_STEP else [20, 60, 100, 140]
    assert greys == pytest.approx(expected, abs=4)


def test_a_video_that_cannot_be_made_is_refused_before_any_work(monkeypatch):
    with pytest.raises(ValueError, match="rgb_array"):
        EnvironmentEvaluator(Seeded(render_mode=None), video="a.mp4")
    with pytest.raises(ValueError, match=r"ends in \.mp4"):
        EnvironmentEvaluator(Seeded(), video="model.d3")
    blind = Seeded()
    blind.render = lambda: 1 / 0
    with pytest.raises(ValueError, match="cannot draw itself"):
        fit(EnvironmentEvaluator(blind, video="a.mp4"))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match=r"\[video\]"):
        EnvironmentEvaluator(Seeded(), video="a.mp4")
    assert not list(Path().iterdir())


def test_a_seed_may_be_a_numpy_integer_and_is_checked_at_once():
    env = gymnasium.make("CartPole-v1")
    scores = [EnvironmentEvaluator(env, 2, seed=seed)(ALWAYS_ONE) for seed in (7, np.int64(7))]
    assert scores[0] == scores[1]
    with pytest.raises(ValueError, match="seed must be a whole number from 0"):
        EnvironmentEvaluator(env, seed=-1)
