"""Tests of the transition pickers and trajectory slicers."""

from dataclasses import fields

import numpy as np
import optree
import pytest
from hypothesis import given
from hypothesis import strategies as st

from d3rl.dataset import (
    BasicTrajectorySlicer,
    BasicTransitionPicker,
    Episode,
    FrameStackTrajectorySlicer,
    FrameStackTransitionPicker,
    MultiStepTransitionPicker,
    SparseRewardTransitionPicker,
    TrajectoryMiniBatch,
    TransitionMiniBatch,
    batch_pad_array,
    batch_pad_observations,
    create_infinite_replay_buffer,
)
from tests.helpers import KINDS, all_transitions, assert_close, episode, observations


def column(transitions, name):
    return [np.ravel(getattr(t, name)).item() for t in transitions]


@pytest.mark.parametrize(
    ("ending", "rewards", "intervals", "following", "terminals"),
    [
        ({"terminated": True}, [3, 6, 8, 8], [3, 3, 2, 1], [4, 0, 0, 0], [0, 1, 1, 1]),
        ({"terminated": False}, [3, 4, 4], [3, 2, 1], [4, 4, 4], [0, 0, 0]),
        (
            {"terminated": False, "final_observation": [9.0]},
            [3, 6, 8, 8],
            [3, 3, 2, 1],
            [4, 9, 9, 9],
            [0] * 4,
        ),
    ],
)
def test_multi_step_sums(ending, rewards, intervals, following, terminals):
    picker = MultiStepTransitionPicker(3, 0.5)
    found = all_transitions(
        create_infinite_replay_buffer([episode([1, 2, 4, 8], **ending)], picker)
    )
    assert column(found, "reward") == rewards
    assert column(found, "interval") == intervals
    assert column(found, "next_observation") == following
    assert column(found, "terminal") == terminals


def test_the_basic_picker():
    middle, last = (BasicTransitionPicker()(episode([1, 2, 4]), i) for i in (1, 2))
    assert middle.rewards_to_go.ravel().tolist() == [2, 4]
    assert column([middle, last], "next_observation") == [3, 0]
    assert column([middle, last], "next_action") == [0.03, 0]
    with pytest.raises(IndexError, match="2 transitions"):
        BasicTransitionPicker()(episode([1, 2, 4], False), 2)


def test_frames_before_the_start_are_zeros():
    stacks = [FrameStackTransitionPicker(3)(episode([0] * 4), i) for i in range(4)]
    assert [t.observation.tolist() for t in stacks] == [[0, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4]]
    assert stacks[0].next_observation.tolist() == [0, 1, 2]
    assert stacks[3].next_observation.tolist() == [0, 0, 0]
    window = FrameStackTrajectorySlicer(2)(episode([0] * 4), 1, 3)
    assert window.observations.tolist() == [[0, 0], [0, 1], [1, 2]]


def test_a_sparse_failure_gets_its_return():
    found = [SparseRewardTransitionPicker(-7)(episode([0, 1, 0, 0]), i) for i in (1, 2)]
    assert [t.rewards_to_go.ravel().tolist() for t in found] == [[1, 0, 0], [-7]]


def test_windows_are_padded_on_the_left_and_return_to_the_episodes_end():
    padded = BasicTrajectorySlicer()(episode([1, 2, 4]), 1, 3)
    assert padded.returns_to_go.ravel().tolist() == [0, 7, 6]
    assert (padded.timesteps.tolist(), padded.masks.tolist()) == ([0, 1, 2], [0, 1, 1])
    whole = BasicTrajectorySlicer()(episode([1, 2, 4]), 2, 3)
    assert whole.returns_to_go.ravel().tolist() == [7, 6, 4]
    assert whole.terminals.ravel().tolist() == [0, 0, 1]
    assert (padded.get_transition_count(), whole.get_transition_count()) == (2, 3)


def test_padding():
    assert batch_pad_array(np.ones((1, 2)), 1).tolist() == [[0, 0], [1, 1]]
    assert batch_pad_observations({"a": np.ones(1)}, 2)["a"].tolist() == [0, 0, 1]


@st.composite
def episode_lists(draw):
    kind, rng = draw(st.sampled_from(KINDS)), np.random.default_rng(0)
    episodes = []
    for n in [2, *draw(st.lists(st.integers(1, 6), max_size=4))]:
        final = optree.tree_map(lambda x: x[0], observations(kind, 1, rng))
        steps = (observations(kind, n, rng), rng.normal(size=(n, 2)), rng.normal(size=(n, 1)))
        ending = {
            "terminated": draw(st.booleans()),
            "final_observation": draw(st.sampled_from([None, final])),
        }
        episodes.append(Episode(*steps, **ending, extras={"p": rng.random(n)}))
    return episodes


def assert_same_batch(a, b):
    for name in {field.name for field in fields(a)} - {"transitions", "reward_terms"}:
        optree.tree_map(
            lambda x, y: assert_close(x, y, atol=1e-6),
            getattr(a, name),
            getattr(b, name),
        )


pickers = st.sampled_from(
    [
        BasicTransitionPicker(),
        SparseRewardTransitionPicker(-1),
        FrameStackTransitionPicker(3),
        MultiStepTransitionPicker(1, 0.9),
        MultiStepTransitionPicker(4, 0.5),
    ]
)


@given(episode_lists(), pickers)
def test_a_gathered_batch_equals_its_transitions_picked_one_by_one(episodes, picker):
    batch = create_infinite_replay_buffer(episodes, picker).sample_transition_batch(24)
    assert_same_batch(batch, TransitionMiniBatch.from_transitions(batch.transitions))


@given(
    episode_lists(),
    st.sampled_from([BasicTrajectorySlicer(), FrameStackTrajectorySlicer(2)]),
    st.integers(1, 8),
)
def test_gathered_windows_equal_windows_cut_one_by_one(episodes, slicer, length):
    dataset = create_infinite_replay_buffer(episodes, trajectory_slicer=slicer)
    np.random.seed(0)
    batch = dataset.sample_trajectory_batch(12, length)
    np.random.seed(0)
    rows = np.random.randint(dataset.transition_count, size=12)
    windows = [slicer(*dataset.buffer[int(row)], length) for row in rows]
    assert_same_batch(batch, TrajectoryMiniBatch.from_partial_trajectories(windows))
