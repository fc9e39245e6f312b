import numpy as np
import pytest

from d3rl.dataset import BasicTransitionPicker, create_infinite_replay_buffer
from d3rl.dataset.final_rewards import check_rewards_are_sampled
from tests.helpers import episode

FINAL = {"final_observation": np.ones(1)}


@pytest.mark.parametrize(
    "episodes",
    [
        [episode([0, 0, 1], False), episode([0, 0], False)],
        [episode([-1, -1, 0], False)],
        [episode([0, 1], False), episode([0, -1])],  # failures terminate, successes do not
    ],
)
def test_a_reward_that_no_transition_has_is_refused(episodes):
    with pytest.raises(ValueError, match="^1 episodes are cut off.*ending='terminal'"):
        check_rewards_are_sampled(create_infinite_replay_buffer(episodes))


@pytest.mark.parametrize(
    "episodes",
    [
        [episode([1, 2, 3], False)],
        [episode([1, 1, 1], False)],
        [episode([0, 1], False), episode([0, 1])],
        [episode([0, 1], False, **FINAL)],
    ],
)
def test_dense_rewards_and_rewards_that_some_transition_has_pass(episodes):
    check_rewards_are_sampled(create_infinite_replay_buffer(episodes))


def test_a_users_picker_does_not_see_final_observations():
    dataset = create_infinite_replay_buffer(
        [episode([0, 1], False, **FINAL)], lambda *step: BasicTransitionPicker()(*step)
    )
    with pytest.raises(ValueError, match="cannot be learned"):
        check_rewards_are_sampled(dataset)
