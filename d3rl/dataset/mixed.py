"""Replay buffers that sample from two sources in a fixed proportion."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from d3rl.core.rules import FRACTION, check
from d3rl.dataset.action_parts import ActionParts, check_same_parts
from d3rl.dataset.batches import (
    TrajectoryMiniBatch,
    TransitionMiniBatch,
    join_trajectories,
    join_transitions,
)
from d3rl.dataset.buffers import BufferProtocol, capacity
from d3rl.dataset.components import (
    DatasetInfo,
    EpisodeBase,
    PartialTrajectory,
    Transition,
    shape_of,
)
from d3rl.dataset.pickers import TransitionPickerProtocol
from d3rl.dataset.replay_buffer import ReplayBuffer, columns_behind
from d3rl.dataset.replay_buffer_base import ReplayBufferBase, end_episode
from d3rl.dataset.slicers import TrajectorySlicerProtocol
from d3rl.dataset.table_schema import check_same, schema_of
from d3rl.types import Observation

Batch = TypeVar("Batch")


class MixedReplayBuffer(ReplayBufferBase):
    """Samples each batch partly from a primary and partly from a secondary replay buffer.

    The fraction ``secondary_mix_ratio`` of a batch, rounded up, comes from the secondary buffer.
    While one buffer is empty, the whole batch comes from the other. New steps go to the primary
    buffer.
    """

    def __init__(
        self,
        primary_replay_buffer: ReplayBufferBase,
        secondary_replay_buffer: ReplayBufferBase,
        secondary_mix_ratio: float,
    ) -> None:
        check(FRACTION, secondary_mix_ratio=secondary_mix_ratio)
        self._primary, self._secondary = primary_replay_buffer, secondary_replay_buffer
        self._ratio = secondary_mix_ratio
        infos = (self._primary.dataset_info, self._secondary.dataset_info)
        first, second = ((i.action_space.name, shape_of(i.action_signature)) for i in infos)
        if first != second:
            raise ValueError(f"Cannot mix buffers whose actions differ: {first} and {second}.")
        check_same(schema_of(infos[0].metadata), schema_of(infos[1].metadata), "The primary buffer")
        parts = [ActionParts.stored_in(info.metadata) for info in infos]
        check_same_parts(primary=parts[0], secondary=parts[1])

    def append(self, observation: Observation, action: Any, reward: Any, **kwargs: Any) -> None:
        self._primary.append(observation, action, reward, **kwargs)

    def append_episode(self, episode: EpisodeBase) -> None:
        self._primary.append_episode(episode)

    def clip_episode(self, terminated: bool, final_observation: Observation | None = None) -> None:
        end_episode(self._primary, terminated, final_observation)

    def sample_transition(self) -> Transition:
        return self._either().sample_transition()

    def sample_trajectory(self, length: int) -> PartialTrajectory:
        return self._either().sample_trajectory(length)

    def sample_transition_batch(self, batch_size: int) -> TransitionMiniBatch:
        return self._mix(batch_size, lambda b, n: b.sample_transition_batch(n), join_transitions)

    def sample_trajectory_batch(self, batch_size: int, length: int) -> TrajectoryMiniBatch:
        return self._mix(
            batch_size, lambda b, n: b.sample_trajectory_batch(n, length), join_trajectories
        )

    @property
    def primary_replay_buffer(self) -> ReplayBufferBase:
        """The buffer that receives new steps."""
        return self._primary

    @property
    def secondary_replay_buffer(self) -> ReplayBufferBase:
        """The buffer that supplies the fraction ``secondary_mix_ratio`` of each batch."""
        return self._secondary

    @property
    def episodes(self) -> Sequence[EpisodeBase]:
        return [*self._primary.episodes, *self._secondary.episodes]

    @property
    def buffer(self) -> BufferProtocol:
        return self._primary.buffer

    @property
    def transition_count(self) -> int:
        return self._primary.transition_count + self._secondary.transition_count

    @property
    def transition_picker(self) -> TransitionPickerProtocol:
        return self._primary.transition_picker

    @property
    def trajectory_slicer(self) -> TrajectorySlicerProtocol:
        return self._primary.trajectory_slicer

    @property
    def dataset_info(self) -> DatasetInfo:
        infos = (self._primary.dataset_info, self._secondary.dataset_info)
        return replace(
            infos[0],
            action_size=max(info.action_size for info in infos),
            has_rewards=all(info.has_rewards for info in infos),
            metadata={**infos[1].metadata, **infos[0].metadata},
        )

    def _secondary_share(self) -> float:
        if self._primary.transition_count == 0:
            return 1.0
        return self._ratio if self._secondary.transition_count else 0.0

    def _either(self) -> ReplayBufferBase:
        return self._secondary if np.random.random() < self._secondary_share() else self._primary

    def _mix(
        self,
        size: int,
        sample: Callable[[ReplayBufferBase, int], Batch],
        join: Callable[[Batch, Batch], Batch],
    ) -> Batch:
        """Return a batch of ``size`` rows: ``sample`` each buffer's share, and ``join`` the two."""
        secondary = math.ceil(round(self._secondary_share() * size, 6))
        if secondary in (0, size):
            return sample(self._secondary if secondary else self._primary, size)
        return join(sample(self._primary, size - secondary), sample(self._secondary, secondary))


class OldAndNew(MixedReplayBuffer):
    """Samples the logged transitions of ``whole`` and the newly collected ones in a fixed ratio.

    New steps are also added to ``whole``, so the user's buffer stays complete.

    Args:
        old_share: The fraction of each batch that comes from the logged transitions.
        n_old: How many transitions at the start of ``whole`` are logged ones. By default, all of
            them are. A resumed run passes it if ``whole`` already holds that run's steps.
    """

    def __init__(self, whole: ReplayBufferBase, old_share: float, n_old: int | None = None) -> None:
        if not (isinstance(whole, ReplayBuffer) and columns_behind(whole, "sample_transition")):
            raise ValueError(
                "This buffer has custom sampling, so its logs cannot be sampled separately from "
                "the new steps. Pass MixedReplayBuffer(a buffer for new steps, the logs, 0.5)."
            )
        whole.clip_episode(False)
        limit, positions = capacity(whole.buffer), np.arange(whole.size())
        is_old = positions >= 0
        if n_old is not None:
            ends = np.cumsum([episode.transition_count for episode in whole.episodes])
            if n_old not in ends or whole.transition_count == limit:
                raise ValueError(
                    "The logs cannot be told from the run's own steps in this buffer any more. "
                    "Pass a buffer with only the logs. The run will add its steps again."
                )
            is_old = ends <= n_old
        new, old = whole._part(positions[~is_old], limit), whole._part(positions[is_old])
        super().__init__(new, old, old_share)
        self._whole = whole

    def append(self, observation: Observation, action: Any, reward: Any, **kwargs: Any) -> None:
        self._whole.append(observation, action, reward, **kwargs)
        super().append(observation, action, reward, **kwargs)

    def append_episode(self, episode: EpisodeBase) -> None:
        self._whole.append_episode(episode)
        super().append_episode(episode)

    def clip_episode(self, terminated: bool, final_observation: Observation | None = None) -> None:
        end_episode(self._whole, terminated, final_observation)
        super().clip_episode(terminated, final_observation)
