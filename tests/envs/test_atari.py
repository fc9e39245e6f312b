import cv2
import gym
import gymnasium
import numpy as np
import pytest

from d3rl.envs import Atari, AtariPreprocessing

FIRE = 1


def game(name="Breakout", **options):
    options = {"frameskip": 1, "repeat_action_probability": 0, **options}
    return gymnasium.make(f"ale_py:ALE/{name}-v5", **options)


def play_out(env):
    while True:
        *_, terminated, truncated, info = env.step(FIRE)
        if terminated or truncated:
            return info


def test_an_observation_is_the_shrunk_maximum_of_two_frames():
    bare, env = game(obs_type="grayscale"), AtariPreprocessing(game(), noop_max=0, screen_size=42)
    bare.reset(seed=0), env.reset(seed=0)
    for _ in range(5):
        frames = [bare.step(FIRE)[0] for _ in range(4)]
        expected = cv2.resize(np.maximum(*frames[2:]), (42, 42), interpolation=cv2.INTER_AREA)
        np.testing.assert_array_equal(env.step(FIRE)[0], expected)


def test_in_training_each_life_is_an_episode_of_the_same_game():
    env = Atari(game(), num_stack=4)
    first, _ = env.reset(seed=0)
    assert (first.shape, first.dtype) == ((4, 84, 84), np.uint8)
    assert first.any(axis=(1, 2)).tolist() == [False, False, False, True]
    lives = [(play_out(env)["lives"], env.reset()[1]["lives"]) for _ in range(6)]
    assert lives == [(4, 4), (3, 3), (2, 2), (1, 1), (0, 5), (4, 4)]
    np.testing.assert_array_equal(env.reset(seed=0)[0], first)


def test_a_time_limit_ends_the_game_too():
    env = Atari(game(max_episode_steps=200))
    env.reset(seed=0)
    lives = [(play_out(env)["lives"], env.reset()[1]["lives"]) for _ in range(2)]
    assert lives == [(4, 4), (4, 5)]


def test_in_evaluation_an_episode_is_a_whole_game_also_through_gym():
    env = Atari(gym.Wrapper(game()), is_eval=True)
    assert env.reset(seed=0)[0].shape == (1, 84, 84)
    assert play_out(env)["lives"] == 0


def test_rewards_are_clipped_only_in_training():
    def rewards(is_eval):
        env = Atari(game("SpaceInvaders"), is_eval=is_eval)
        env.reset(seed=0)
        return {env.step(FIRE)[1] for _ in range(150)}

    assert rewards(is_eval=False) == {0, 1}
    assert rewards(is_eval=True) >= {0, 5}


def test_frames_are_not_skipped_twice():
    with pytest.raises(ValueError, match="frameskip=1"):
        Atari(game(frameskip=4))
