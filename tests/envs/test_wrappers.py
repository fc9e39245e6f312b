import pickle

import gym
import gymnasium
import numpy as np
import pytest

import d3rl
from d3rl.envs import ChannelFirst, FrameStack, GoalConcatWrapper
from tests.helpers import QUIET, CountingEnv, assert_trees_equal, small


@pytest.fixture(params=[gymnasium, gym], ids=["gymnasium", "gym"])
def library(request):
    return request.param


def showing(library, space, observation):
    class Env(library.Env):
        observation_space, action_space, title = space, library.spaces.Discrete(2), "mine"

        def reset(self, *, seed=None, options=None):
            return observation, {"seed": seed}

        def step(self, action):
            return observation, 1.0, True, False, {}

    return Env()


def shown(env):
    first, second = env.reset()[0], env.step(0)[0]
    assert_trees_equal(first, second)
    assert first in env.observation_space
    return first


def test_channels_come_first(library):
    image = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    colour = showing(library, library.spaces.Box(0, 255, image.shape, np.uint8), image)
    grey = showing(library, library.spaces.Box(0, 255, (2, 3), np.uint8), image[0])
    planes = [[[0, 3], [6, 9]], [[1, 4], [7, 10]], [[2, 5], [8, 11]]]
    assert shown(ChannelFirst(colour)).tolist() == planes
    assert shown(ChannelFirst(grey)).tolist() == [[[0, 1, 2], [3, 4, 5]]]


def test_the_wrapped_env_stays_within_reach(library):
    env = showing(library, library.spaces.Box(0, 1, (2, 2)), np.zeros((2, 2), np.float32))
    wrapped = FrameStack(ChannelFirst(env), 2)
    assert (wrapped.title, wrapped.unwrapped, wrapped.reset(seed=3)[1]) == (
        "mine",
        env,
        {"seed": 3},
    )
    assert not hasattr(wrapped, "subtitle")


def test_a_stack_keeps_frames_that_the_env_overwrites():
    env = pickle.loads(pickle.dumps(FrameStack(CountingEnv(), 3)))
    env.reset()
    stacks = [env.step(0)[0] for _ in range(3)]
    assert [stack[:, 0].tolist() for stack in stacks] == [[0, 0, 1], [0, 1, 2], [1, 2, 3]]
    assert env.observation(None).tolist() == [[1], [2], [3]]
    assert env.reset()[0].tolist() == [[0], [0], [0]]


def test_a_stack_starts_with_zeros_in_each_part_whatever_the_bounds(library):
    box, five = library.spaces.Box(2, 9, (1,)), np.float32([5])
    space = library.spaces.Dict(a=box, b=library.spaces.Tuple([box]))
    env = FrameStack(showing(library, space, {"a": five, "b": (five,)}), 2)
    first = env.reset()[0]
    assert first in env.observation_space
    assert_trees_equal(dict(first), {"a": np.array([[0], [5]]), "b": (np.array([[0], [5]]),)})


def goal_env(library, state_shape=(2,)):
    box, table = library.spaces.Box, library.spaces.Dict
    goal = table([("z", box(-5, 7, (1,))), ("a", box(-3, 3, (2,)))])
    space = table(observation=box(-1, 2, state_shape), desired_goal=goal, other=box(0, 9, (1,)))
    observation = {
        "observation": np.ones(state_shape, np.float32),
        "desired_goal": {"z": np.float32([5]), "a": np.float32([2, 3])},
        "other": np.float32([9]),
    }
    return showing(library, space, observation)


def test_the_goal_follows_the_state_by_sorted_key(library):
    env = GoalConcatWrapper(goal_env(library))
    assert shown(env).tolist() == [1, 1, 2, 3, 5]
    assert env.observation_space.low.tolist() == [-1, -1, -3, -3, -5]
    assert shown(GoalConcatWrapper(goal_env(library), goal_key="other")).tolist() == [1, 1, 9]
    pair = shown(GoalConcatWrapper(goal_env(library, (2, 2)), tuple_observation=True))
    assert_trees_equal(pair, (np.ones((2, 2)), np.array([2, 3, 5])))


def test_a_model_learns_in_a_wrapped_env(library):
    env, model = GoalConcatWrapper(goal_env(library), tuple_observation=True), small("dqn")
    history = model.fit_online(env, n_steps=12, **QUIET)
    assert (model.observation_shape, history[0][1]["rollout_return"]) == (((2,), (3,)), 1)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda: ChannelFirst(CountingEnv()), "needs images"),
        (lambda: ChannelFirst("CartPole-v1"), "Expected an env"),
        (lambda: FrameStack(CountingEnv(), 0), "num_stack"),
        (lambda: FrameStack(gymnasium.make_vec("CartPole-v1"), 2), "Vector envs"),
        (lambda: GoalConcatWrapper(CountingEnv()), "needs a Dict"),
        (lambda: GoalConcatWrapper(goal_env(gymnasium), goal_key="aim"), "'aim'"),
        (lambda: GoalConcatWrapper(goal_env(gymnasium, (2, 2))), "tuple_observation=True"),
        (lambda: d3rl.envs.Atari(CountingEnv()), "not an Atari game"),
    ],
)
def test_an_env_that_does_not_fit_is_refused(wrap, message):
    with pytest.raises(ValueError, match=message):
        wrap()
