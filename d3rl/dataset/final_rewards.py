"""Detects rewards that would never be sampled because they are on an episode's last row.

The last row of a truncated episode starts no transition, unless the final observation is known.
With dense rewards, losing that row costs little. But if it holds the episode's only reward, there
is nothing left to learn from.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from d3rl.dataset.components import final_observation_of
from d3rl.dataset.pickers import gathers_batches
from d3rl.dataset.replay_buffer_base import ReplayBufferBase
from d3rl.dataset.spelling import option
from d3rl.types import NDArray


class Rewards(NamedTuple):
    """A summary of the rewards of E episodes.

    Attributes:
        last: (E,), the reward of each episode's last row.
        earlier: The least and the greatest reward of all other rows. Empty if there are none.
    """

    last: NDArray
    earlier: NDArray

    @classmethod
    def of_rows(cls, rewards: NDArray, is_last: NDArray) -> "Rewards":
        """Summarise (N,) rewards, given (N,) booleans that mark the last rows."""
        return cls(rewards[is_last], _extremes(rewards[~is_last]))

    @classmethod
    def of_episodes(cls, episodes: Iterable[NDArray]) -> "Rewards":
        """Summarise one array of rewards, (T,) or (T, 1), for each episode."""
        parts = [np.ravel(rewards) for rewards in episodes]
        earlier = np.concatenate([part[:-1] for part in parts])
        return cls(np.array([part[-1] for part in parts]), _extremes(earlier))

    @classmethod
    def joined(cls, parts: Iterable["Rewards"]) -> "Rewards":
        """Summarise several groups of episodes as one."""
        last, earlier = map(np.concatenate, zip(*parts, strict=True))
        return cls(last, _extremes(earlier))

    def come_only_at_the_end(self) -> bool:
        """Return whether the earlier rows share one reward, such as 0, and some last row differs.

        It is also true if there are no earlier rows.
        """
        if not self.earlier.size:
            return True
        low, high = self.earlier
        return bool(low == high and (self.last != low).any())

    def count_unsampled(self, dropped: NDArray) -> int:
        """Return how many episodes lose their only reward.

        A lost reward counts only if it lies outside the range of the rewards that are sampled.

        Args:
            dropped: (E,) booleans, true where an episode's last row starts no transition.
        """
        sampled = np.concatenate([self.earlier, self.last[~dropped]])
        if not sampled.size or not self.come_only_at_the_end():
            return 0
        lost = self.last[dropped]
        return int(np.count_nonzero((lost < sampled.min()) | (lost > sampled.max())))


def check_rewards_are_sampled(dataset: ReplayBufferBase) -> None:
    """Raise a ``ValueError`` if the rewards that tell episodes apart are in no transition.

    Call it before learning values from transitions. Imitation learning does not need the check, nor
    does a method that sums the rewards of whole episodes.
    """
    episodes = dataset.episodes
    terminated = np.array([e.terminated for e in episodes], bool)
    has_final = np.array([final_observation_of(e) is not None for e in episodes], bool)
    dropped = ~(terminated | (has_final & gathers_batches(dataset.transition_picker)))
    if dropped.any():
        rewards = Rewards.of_episodes(episode.rewards for episode in episodes)
        if count := rewards.count_unsampled(dropped):
            raise ValueError(explain_unsampled(count))


def explain_unsampled(count: int) -> str:
    """Return the message that explains why ``count`` episodes lose their reward, and the fixes."""
    return (
        f"{count:,} episodes are cut off and have their only reward on their last row. That row "
        "starts no transition, so the reward cannot be learned. If the episodes ended there, mark "
        f"those rows as terminals and not as timeouts, or load with {option('ending', 'terminal')} "
        "if the data has no flags. If they went on, add the observation after the last action."
    )


def _extremes(values: NDArray) -> NDArray:
    return np.array([values.min(), values.max()]) if values.size else values
