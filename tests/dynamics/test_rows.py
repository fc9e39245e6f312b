"""Which rows a dynamics model learns from, under each kind of picker."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from d3rl.dataset import (
    BasicTransitionPicker,
    Episode,
    FrameStackTransitionPicker,
    MixedReplayBuffer,
    MultiStepTransitionPicker,
    create_infinite_replay_buffer,
)
from d3rl.dynamics.rows import rows_of
from tests.helpers import episode


def doubling(episode, index):
    step = BasicTransitionPicker()(episode, index)
    doubled = ("observation", "next_observation", "reward")
    return replace(step, **{name: 2 * getattr(step, name) for name in doubled})


# The picker, its frames, its factor, and whether it knows of final observations.
PICKERS = [
    (BasicTransitionPicker(), 1, 1, True),
    (FrameStackTransitionPicker(3), 3, 1, True),
    (MultiStepTransitionPicker(3, 0.5), 1, 1, True),
    (doubling, 1, 2, False),
]
ENDS = st.tuples(st.integers(1, 5), st.booleans(), st.booleans())


def rows_under(picker, episodes):
    rows, shape = rows_of(create_infinite_replay_buffer(episodes, picker), "cpu")
    return [column.numpy() for column in rows], shape


@given(st.sampled_from(PICKERS), st.lists(ENDS, max_size=4))
def test_each_step_is_one_row(case, ends):
    picker, n_frames, factor, sees_final = case
    rng, episodes, expected = np.random.default_rng(0), [], []
    for size, terminated, has_final in [*ends, (2, False, False)]:
        x, actions, rewards = (rng.normal(size=(size + 1, width)) for width in (2, 1, 1))
        final = x[-1] if has_final else None
        episodes.append(
            Episode(x[:-1], actions[:-1], rewards[:-1], terminated, final_observation=final)
        )
        frames = factor * np.concatenate([np.zeros((n_frames - 1, 2)), x])
        for t in range(size):
            now, then = frames[t : t + n_frames].ravel(), frames[t + 1 : t + 1 + n_frames].ravel()
            is_last = t == size - 1
            known = not is_last or (has_final and sees_final)
            expected.append(
                (
                    [*now, *actions[t]],
                    [*(known * (then - now)), factor * rewards[t, 0]],
                    [known] * len(now) + [1],
                    [is_last and terminated],
                )
            )

    columns, shape = rows_under(picker, episodes)
    assert shape == (2 * n_frames,)
    for found, wanted in zip(columns, zip(*expected, strict=True), strict=True):
        np.testing.assert_allclose(found, np.array(wanted, float), atol=1e-5)


def test_a_step_terminates_where_the_users_picker_says_so():
    """The logged rows of MOPO's batches have the picker's flags, and imagined ones must agree."""

    def loses_a_life(episode, index):
        step = BasicTransitionPicker()(episode, index)
        return replace(step, terminal=1.0) if index == 1 else step

    episodes = [episode([1, 2, 3, 4]), episode([1, 2, 3], terminated=False)]
    (*_, terminals), _ = rows_under(loses_a_life, episodes)
    assert terminals.ravel().tolist() == [0, 1, 0, 1, 0, 1, 0]


def test_a_users_picker_must_give_single_steps():
    two_steps = MultiStepTransitionPicker(2, 0.9)
    with pytest.raises(ValueError, match="interval=1"):
        rows_under(lambda *step: two_steps(*step), [episode([1, 2, 3])])


def test_a_mixed_buffer_gives_the_steps_of_both_parts():
    parts = (create_infinite_replay_buffer([episode(rewards)]) for rewards in ([1, 2], [3, 4, 5]))
    rows, _ = rows_of(MixedReplayBuffer(*parts, 0.5), "cpu")
    assert rows.targets.tolist() == [[1, 1], [0, 2], [1, 3], [1, 4], [0, 5]]
