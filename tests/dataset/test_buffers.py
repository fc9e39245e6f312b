import copy
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from d3rl.dataset import (
    BasicTransitionPicker,
    Episode,
    FIFOBuffer,
    FrameStackTransitionPicker,
    InfiniteBuffer,
    LastFrameWriterPreprocess,
    MixedReplayBuffer,
    MultiStepTransitionPicker,
    ReplayBuffer,
    create_fifo_replay_buffer,
    create_infinite_replay_buffer,
)
from tests.helpers import CountingEnv, SamplingEnv, all_transitions, episode, random_dataset


def record(buffer, rewards, terminated=True, final=None):
    for reward in rewards:
        buffer.append(np.array([reward]), 0, reward)
    buffer.clip_episode(terminated, final)


def rewards_in(buffer):
    return [t.reward.item() for t in all_transitions(buffer)]


class ListBuffer(list):
    """A user's own buffer."""

    def append(self, episode, index):
        super().append((episode, index))

    @property
    def episodes(self):
        return list({id(e): e for e, _ in self}.values())

    @property
    def transition_count(self):
        return len(self)


def test_one_step_episodes_are_not_glued_together():
    buffer = create_infinite_replay_buffer(env=CountingEnv())
    record(buffer, [5])
    record(buffer, [1, 1])
    assert [e.rewards.ravel().tolist() for e in buffer.episodes] == [[5], [1, 1]]


def test_an_episode_may_have_any_length():
    buffer = create_fifo_replay_buffer(100_000, env=CountingEnv())
    record(buffer, range(10_001))
    assert buffer.episodes[0].compute_return() == 10_000 * 10_001 / 2


def test_a_fifo_of_one_holds_the_newest():
    buffer = create_fifo_replay_buffer(1, env=CountingEnv())
    record(buffer, [1, 2])
    record(buffer, [3])
    assert rewards_in(buffer) == [3]


endings = st.sampled_from(["terminal", "timeout", "final"])
plans = st.lists(st.tuples(st.integers(1, 7), endings, st.booleans()), min_size=1, max_size=14)


@given(plans, st.sampled_from([1, 2, 5, 13, None, "own"]), st.booleans())
def test_buffers_hold_what_a_plain_list_would(plan, limit, at_termination):
    kinds = {None: InfiniteBuffer, "own": ListBuffer}
    inner = kinds[limit]() if limit in kinds else FIFOBuffer(limit)
    buffer = ReplayBuffer(inner, env=CountingEnv(), write_at_termination=at_termination)
    expected, held, clock = [], [], 1.0
    for length, ending, whole in plan:
        values = clock + np.arange(length)
        clock += length + 1
        final = np.array([clock - 1]) if ending == "final" else None
        if whole:
            arrays = (values[:, None], np.zeros(length, int), values)
            buffer.append_episode(Episode(*arrays, ending == "terminal", final_observation=final))
        else:
            record(buffer, values, ending == "terminal", final)
        expected += [(v, v + 1, 0) for v in values[:-1]]
        expected += {"terminal": [(values[-1], 0, 1)], "final": [(values[-1], clock - 1, 0)]}.get(
            ending, []
        )
        held += [(e, copy.deepcopy(e)) for e in buffer.episodes]

        live = expected if limit in kinds else expected[-limit:]
        found = [(t.reward, t.next_observation, t.terminal) for t in all_transitions(buffer)]
        assert [tuple(np.hstack(row)) for row in found] == live
        if live:
            batch = buffer.sample_transition_batch(20)
            rows = np.hstack([batch.rewards, batch.next_observations, batch.terminals])
            assert set(map(tuple, rows)) <= set(live)
    for view, snapshot in held:
        np.testing.assert_array_equal(view.observations, snapshot.observations)


@given(st.text("sssssstcfwr", max_size=60), st.sampled_from([1, 3, 10, 1000]))
def test_it_makes_no_difference_when_a_buffer_is_read(script, limit):
    """The letters are a step, three kinds of ending, a whole episode and a reading."""
    found = []
    for inner in (FIFOBuffer(limit), ListBuffer()):
        buffer = ReplayBuffer(inner, env=CountingEnv())
        for i, letter in enumerate(script):
            if letter == "s":
                buffer.append(np.array([i], np.float32), 0, float(i))
            elif letter == "w":
                buffer.append_episode(Episode([i, -i], [0, 1], [i, -i], True))
            elif letter == "r":
                buffer.size()
            else:
                buffer.clip_episode(letter == "t", np.array([i]) if letter == "f" else None)
        count = min(buffer.transition_count, limit)
        rows = [(t.reward, t.next_observation, t.terminal) for t in all_transitions(buffer)]
        found.append((count, [tuple(np.hstack(row)) for row in rows[-limit:]]))
    assert found[0] == found[1]


def test_appended_values_are_copied_and_never_cut_to_fit_a_column():
    first = Episode(np.zeros((1, 2), np.uint8), [0], [0], True, extras={"flag": np.array([True])})
    buffer, x = create_infinite_replay_buffer([first]), np.array([1, 2], np.uint8)
    steps = [(x, 1, True), (x, 0.5, 2), (np.array([300, -1]), 2**24 + 1, 1), (x / 4, True, 0)]
    for observation, reward, flag in steps:
        buffer.append(observation, 0, reward, {"flag": flag})
    x[:] = 9
    buffer = pickle.loads(pickle.dumps(buffer))
    buffer.append(x, np.int8(0), np.float32(3), {"flag": 0.5})
    last = buffer.episodes[1]
    assert last.observations.tolist() == [[1, 2], [1, 2], [300, -1], [0.25, 0.5], [9, 9]]
    assert last.rewards.ravel().tolist() == [1, 0.5, 2**24 + 1, 1, 3]
    assert last.extras["flag"].tolist() == [1, 2, 1, 0, 0.5]


@pytest.mark.parametrize("width", [2, 100])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e39])
def test_a_vector_that_is_not_finite_in_float32_is_refused(width, value):
    buffer = create_infinite_replay_buffer([Episode(np.zeros((1, width)), [0], [0.0], True)])
    buffer.append(np.full(width, 3e38), 0, 0.0)
    with pytest.raises(ValueError, match="step 1 of the episode: observations has"):
        buffer.append(np.r_[np.zeros(width - 1), value], 0, 0.0)


def test_a_fifo_gives_its_memory_back():
    buffer = create_fifo_replay_buffer(20, env=CountingEnv())
    for _ in range(200):
        record(buffer, range(5))
    assert buffer.size() == 4
    assert len(buffer.episodes[0].observations.base) < 100


def test_sampling_is_uniform_over_transitions():
    dataset = create_infinite_replay_buffer([episode([0]), episode([1, 2, 3, 9], False)])
    counts = np.bincount(dataset.sample_transition_batch(8000).rewards.ravel().astype(int))
    np.testing.assert_allclose(counts, [2000] * 4, rtol=0.07)


def test_a_running_episode_can_be_sampled_unless_it_is_held_back():
    for at_termination, count in ((False, 2), (True, 0)):
        buffer = create_infinite_replay_buffer(
            env=CountingEnv(), write_at_termination=at_termination
        )
        for reward in range(3):
            buffer.append(np.zeros(1), 0, reward)
        assert buffer.transition_count == count
    with pytest.raises(ValueError, match="no transitions"):
        buffer.sample_transition_batch(1)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ((np.zeros(2), 0, 0.0), "shapes"),
        ((np.zeros(1), 2, 0.0), "from 0 to 1"),
        ((np.zeros(1), 0.5, 0.0), "from 0 to 1"),
        ((np.zeros(1), 0, 0.0, {"new": 1}), "shapes"),
        ((np.zeros(1), 0, np.nan), "rewards has nan"),
    ],
)
def test_a_bad_step_is_refused_and_changes_nothing(step, message):
    buffer = create_infinite_replay_buffer(env=CountingEnv())
    buffer.append(np.zeros(1), 0, 1.0)
    with pytest.raises(ValueError, match=message):
        buffer.append(*step)
    record(buffer, [2])
    assert rewards_in(buffer) == [1, 2]


def test_a_users_picker_gets_their_episodes_and_not_the_final_transition():
    @dataclass(frozen=True)
    class Tagged(Episode):
        tag: str

    seen = set()

    class Picker(BasicTransitionPicker):
        def __call__(self, episode, index):
            seen.add((episode.tag, index))
            return super().__call__(episode, index)

    steps = np.full((3, 1), 0.5)
    tagged = Tagged(steps, steps, steps, False, "mine", final_observation=np.ones(1))
    assert create_infinite_replay_buffer([tagged]).transition_count == 3
    create_infinite_replay_buffer([tagged], Picker()).sample_transition_batch(40)
    assert seen == {("mine", 0), ("mine", 1)}


def test_overrides_in_subclasses_are_honoured():
    class EvenSteps(InfiniteBuffer):
        def append(self, episode, index):
            if index % 2 == 0:
                super().append(episode, index)

    class FirstOnly(ReplayBuffer):
        def sample_transition(self):
            return self.transition_picker(self.episodes[0], 0)

    episodes = [episode([1, 2, 3]), episode([4, 5])]
    filtered = ReplayBuffer(EvenSteps(), episodes=episodes)
    assert (rewards_in(filtered), filtered.size()) == ([1, 3, 4], 2)
    batch = FirstOnly(InfiniteBuffer(), episodes=episodes).sample_transition_batch(9)
    assert set(batch.rewards.ravel()) == {1}


def test_only_the_last_frame_is_stored_and_the_stack_is_rebuilt():
    import gymnasium

    env = SamplingEnv(
        gymnasium.spaces.Box(0, 255, (2, 1, 1), np.uint8), gymnasium.spaces.Discrete(2)
    )
    buffer = create_infinite_replay_buffer(
        None, FrameStackTransitionPicker(2), None, LastFrameWriterPreprocess(), env
    )
    for stack in ([0, 1], [1, 2]):
        buffer.append(np.array(stack, np.uint8).reshape(2, 1, 1), 0, 0)
    buffer.clip_episode(False, np.array([2, 3], np.uint8).reshape(2, 1, 1))
    assert buffer.episodes[0].observations.shape == (2, 1, 1, 1)
    assert all_transitions(buffer)[1].next_observation.ravel().tolist() == [2, 3]


def test_datasets_and_batches_can_be_pickled():
    dataset = random_dataset(kind="dict")
    assert rewards_in(pickle.loads(pickle.dumps(dataset))) == rewards_in(dataset)
    batch = pickle.loads(pickle.dumps(dataset.sample_transition_batch(3)))
    np.testing.assert_allclose([t.reward for t in batch.transitions], batch.rewards, rtol=1e-6)


@pytest.mark.parametrize(
    ("ratio", "size", "second"), [(0.8, 10, 8), (0.5, 5, 3), (0, 4, 0), (1, 4, 4), (0.3, 10, 3)]
)
def test_a_mixed_batch_has_the_stated_share(ratio, size, second):
    parts = [create_infinite_replay_buffer([episode([r, r])]) for r in (0.0, 1.0)]
    mixed = MixedReplayBuffer(*parts, ratio)
    batch = mixed.sample_transition_batch(size)
    assert batch.rewards.sum() == sum(t.reward.item() for t in batch.transitions) == second
    assert mixed.sample_trajectory_batch(size, 1).rewards.sum() == second


def test_a_mixed_buffer_writes_to_the_primary_and_samples_while_that_is_empty():
    online = create_infinite_replay_buffer(
        env=CountingEnv(), transition_picker=MultiStepTransitionPicker(2, 1)
    )
    offline = create_infinite_replay_buffer(env=CountingEnv())
    record(offline, [7])
    mixed = MixedReplayBuffer(online, offline, 0.5)
    assert set(mixed.sample_transition_batch(4).rewards.ravel()) == {7}
    record(mixed, [1, 2])
    assert (online.size(), mixed.size(), mixed.transition_count) == (1, 2, 3)
    batch = mixed.sample_transition_batch(30)
    each, weights = batch.reward_terms
    np.testing.assert_array_equal((each * weights).sum(1), batch.rewards[:, 0])
    with pytest.raises(ValueError, match="actions differ"):
        MixedReplayBuffer(online, random_dataset(), 0.5)


def test_episodes_keep_their_identity_and_edits_to_them_reach_the_batches():
    class Mine(Episode):
        pass

    dataset = create_infinite_replay_buffer([episode([1.0]), Mine([0.5], [0.5], [2.0], True)])
    assert [id(dataset.buffer[i][0]) for i in range(2)] == [id(e) for e in dataset.episodes]
    for one in dataset.episodes:
        one.rewards[:] = 7
    assert set(dataset.sample_transition_batch(20).rewards.ravel()) == {7}


def test_a_batch_whose_rewards_would_broadcast_is_refused():
    batch = random_dataset().sample_transition_batch(4)
    with pytest.raises(ValueError, match=r"\(B, 1\)"):
        replace(batch, rewards=batch.rewards[:, 0])
