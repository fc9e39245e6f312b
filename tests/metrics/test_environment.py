from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from d3rl.metrics import EnvironmentEvaluator, evaluate_qlearning_with_environment
from tests.helpers import CountingEnv, small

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
