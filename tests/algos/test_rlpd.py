"""RLPD's schedule of updates, and where its batches come from."""

from collections import Counter

import numpy as np
import pytest
from gymnasium.spaces import Box

from d3rl.dataset import (
    InfiniteBuffer,
    MixedReplayBuffer,
    ReplayBuffer,
    create_fifo_replay_buffer,
    create_infinite_replay_buffer,
)
from tests.helpers import QUIET, CountingEnv, episode, small


def env():
    """Its rewards are positive, and the logged ones negative."""
    return CountingEnv(4, terminates=True, action_space=Box(-1, 1, (1,)))


def logged():
    return [episode(-np.arange(1.0, 11)), episode(-np.arange(11.0, 21))]


def updates_of(buffer, n_steps, options=None, **settings):
    """The rewards of each batch, and the metrics of each update."""
    algo, seen = small("rlpd", **{"utd_ratio": 1} | settings), []
    update = algo.update

    def recorded(batch):
        seen.append((batch.rewards.ravel(), update(batch)))
        return seen[-1][1]

    algo.update = recorded
    algo.fit_online(env(), buffer, n_steps=n_steps, seed=0, **QUIET, **options or {})
    return [rewards for rewards, _ in seen], [metrics for _, metrics in seen]


def logged_counts(batches):
    return [int((rewards < 0).sum()) for rewards in batches]


def test_the_critics_take_many_new_batches_and_the_actor_the_last_of_each_env_step():
    batches, metrics = updates_of(create_infinite_replay_buffer(logged()), 3, utd_ratio=4)
    assert len({tuple(rewards) for rewards in batches}) == 12
    assert all("critic_loss" in update for update in metrics)
    for loss in ("actor_loss", "temp_loss"):
        assert [i for i, update in enumerate(metrics) if loss in update] == [3, 7, 11]


def test_the_options_of_fit_online_count_rounds_of_updates():
    options = {"n_updates": 2, "update_interval": 3, "update_start_step": 3}
    _, metrics = updates_of(create_infinite_replay_buffer(logged()), 9, options, utd_ratio=5)
    counts = Counter(name for update in metrics for name in update)
    assert (counts["critic_loss"], counts["actor_loss"]) == (20, 4)


@pytest.mark.parametrize(("ratio", "count"), [(0.5, 4), (0.25, 2), (0, 0), (1, 8)])
def test_each_batch_has_its_share_of_the_logs(ratio, count):
    batches, _ = updates_of(create_infinite_replay_buffer(logged()), 12, offline_ratio=ratio)
    # The first new step has no next observation yet.
    assert logged_counts(batches) == [8] + [count] * 11


def test_the_users_buffer_gets_the_new_steps():
    buffer = create_infinite_replay_buffer(logged())
    updates_of(buffer, 10)
    new = [(one.rewards.ravel().tolist(), one.terminated) for one in buffer.episodes[2:]]
    assert new == [([1, 2, 3, 4], True), ([1, 2, 3, 4], True), ([1, 2], False)]
    assert buffer.episodes[-1].final_observation.tolist() == [2]
    assert buffer.transition_count == 30


def test_the_logs_outlast_a_buffer_that_forgets_them():
    buffer = create_fifo_replay_buffer(20, logged())
    batches, _ = updates_of(buffer, 100, {"update_start_step": 70})
    assert logged_counts(batches) == [4] * 30
    assert set(np.concatenate(batches)) == {*range(-20, 0), 1, 2, 3, 4}
    assert buffer.transition_count == 20


def test_a_mixed_buffer_is_sampled_by_its_own_ratio():
    new, logs = create_fifo_replay_buffer(100, env=env()), create_infinite_replay_buffer(logged())
    batches, _ = updates_of(MixedReplayBuffer(new, logs, 0.75), 8)
    assert logged_counts(batches[1:]) == [6] * 7
    assert (new.transition_count, logs.transition_count) == (8, 20)


def test_without_logs_it_learns_from_the_env_alone():
    batches, _ = updates_of(None, 12, utd_ratio=2)
    assert logged_counts(batches) == [0] * 6


def test_the_target_cannot_take_more_critics_than_there_are():
    with pytest.raises(ValueError, match="at most n_critics, 3"):
        small("rlpd", n_critics=3, n_target_critics=4)


def test_a_buffer_with_its_own_sampling_is_not_silently_replaced():
    class Newest(ReplayBuffer):
        def sample_transition(self):
            return self.transition_picker(*self.buffer[-1])

    with pytest.raises(ValueError, match="Pass MixedReplayBuffer"):
        updates_of(Newest(InfiniteBuffer(), episodes=logged()), 3)
