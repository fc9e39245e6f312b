"""Each observation here is (episode, step), so a batch tells which rows it was made of."""

import numpy as np
import pytest

from d3rl.dataset import (
    BasicTransitionPicker,
    Episode,
    FrameStackTransitionPicker,
    MixedReplayBuffer,
    create_fifo_replay_buffer,
    create_infinite_replay_buffer,
)
from d3rl.dataset.samplers.goals import Hindsight, goals
from tests.helpers import assert_trees_equal

N = 60_000


def episode(number, length, terminated=False, has_final=False):
    seen = np.stack([np.full(length + 1, number), np.arange(length + 1)], 1).astype(float)
    final = seen[-1] if has_final else None
    return Episode(
        seen[:-1], seen[:-1, 1:] / 100, np.zeros((length, 1)), terminated, final_observation=final
    )


def sample(
    episodes, size=N, gamma=0.5, actor=(0, 1, 0), value=(0.2, 0.5, 0.3), ahead=None, **options
):
    dataset = create_infinite_replay_buffer(episodes, **options)
    return goals(dataset, Hindsight(gamma, actor, value, ahead)).sample(size)


def shares(steps, count):
    return np.bincount(steps.astype(int), minlength=count) / len(steps)


def test_only_rows_with_a_successor_are_drawn_or_become_goals():
    b = sample([episode(0, 3), episode(1, 1), episode(2, 3, True), episode(3, 2, has_final=True)])
    for drawn in (b.observations, b.value_goals, b.actor_goals):
        assert {*map(tuple, drawn)} <= {(e, t) for e in (0, 2, 3) for t in (0, 1)}
    assert np.unique(b.observations, axis=0, return_counts=True)[1] / N == pytest.approx(
        [1 / 6] * 6, abs=0.01
    )
    np.testing.assert_array_equal(b.next_observations, np.add(b.observations, [0, 1]))
    np.testing.assert_allclose(b.actions, b.observations[:, 1:] / 100)


def test_value_goals_mix_the_row_itself_a_geometric_future_and_any_row():
    b = sample([episode(0, 6), episode(1, 6)], size=4 * N)
    is_chosen = (b.observations == [0, 1]).all(1)
    own, other = (
        np.bincount(b.value_goals[is_chosen & (b.value_goals[:, 0] == e), 1].astype(int))
        for e in (0, 1)
    )
    # From step 1 the future is 2, 3 and 4 with 1/2, 1/4 and the rest. Any row has 0.3 / 10.
    assert own / is_chosen.sum() == pytest.approx([0.03, 0.23, 0.28, 0.155, 0.155], abs=0.01)
    assert other / is_chosen.sum() == pytest.approx([0.03] * 5, abs=0.005)


def test_success_goes_by_the_row_and_not_by_the_observation():
    b = sample([episode(0, 6), episode(1, 6)])
    np.testing.assert_array_equal(b.reached[:, 0], (b.value_goals == b.observations).all(1))
    twins = sample([episode(0, 3), episode(0, 3)], value=(0, 0, 1))
    assert twins.reached.mean() == pytest.approx(1 / 4, abs=0.01)


def test_actor_goals_are_a_rounded_uniform_number_and_independent_of_value_goals():
    b = sample([episode(0, 6)], value=(0, 0, 1))
    first = b.observations[:, 1] == 0
    assert shares(b.actor_goals[first, 1], 5) == pytest.approx(
        [0, 1 / 6, 1 / 3, 1 / 3, 1 / 6], abs=0.015
    )
    assert abs(np.corrcoef(b.actor_goals[first, 1], b.value_goals[first, 1])[0, 1]) < 0.03
    assert (b.actor_goals[b.observations[:, 1] == 4, 1] == 4).all()


@pytest.mark.parametrize(("gamma", "step"), [(0, 1), (1, 8)])
def test_the_ends_of_gamma_give_the_next_row_and_the_last(gamma, step):
    b = sample([episode(0, 10)], 500, gamma, value=(0, 1, 0))
    assert {*b.value_goals[b.observations[:, 1] == 0, 1]} == {step}


def test_a_waypoint_stops_at_a_future_goal_but_not_at_a_random_one():
    for actor, stops in (((0, 1, 0), True), ((0, 0, 1), False)):
        b = sample([episode(0, 12)], 500, actor=actor, ahead=3)
        ahead = np.minimum(b.observations[:, 1] + 3, 10)
        np.testing.assert_array_equal(b.subgoals[:, 1], ahead)
        expected = np.minimum(ahead, b.actor_goals[:, 1]) if stops else ahead
        np.testing.assert_array_equal(b.waypoints[:, 1], expected)


@pytest.mark.parametrize("picker", [BasicTransitionPicker(), FrameStackTransitionPicker(2)])
def test_a_users_picker_gives_the_same_batch(picker):
    batches = []
    for chosen in (picker, lambda e, t: picker(e, t)):
        np.random.seed(0)
        episodes = [episode(0, 5), episode(1, 7, True)]
        batches.append(vars(sample(episodes, 50, ahead=2, transition_picker=chosen)))
    assert_trees_equal(*batches)


def test_evicted_episodes_are_gone_and_mixed_buffers_keep_their_shares():
    recent = create_fifo_replay_buffer(8, [episode(n, 5) for n in range(3)])
    recent.append_episode(episode(3, 5))
    both = MixedReplayBuffer(recent, create_infinite_replay_buffer([episode(9, 5)]), 0.25)
    b = goals(both, Hindsight(0.9, (0, 0.5, 0.5))).sample(400)
    assert {*b.actor_goals[:, 0]} == {2, 3, 9}
    assert (b.observations[:, 0] == 9).sum() == 100
