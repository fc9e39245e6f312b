"""The dataset classes, which join a buffer with a picker, a slicer and a writer."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.overrides import is_stock
from d3rl.core.rules import SIZE, check
from d3rl.dataset import recoding, splits, time_split
from d3rl.dataset.action_parts import ActionParts
from d3rl.dataset.batches import TrajectoryMiniBatch, TransitionMiniBatch
from d3rl.dataset.buffers import BufferProtocol, ColumnBuffer, FIFOBuffer, InfiniteBuffer
from d3rl.dataset.components import (
    DatasetInfo,
    EpisodeBase,
    PartialTrajectory,
    Signature,
    Transition,
    extras_of,
    signature_of,
)
from d3rl.dataset.flat_logs import cut_at_flags
from d3rl.dataset.info import check_episodes, declared, describe, indexed
from d3rl.dataset.masks import ACTION_MASK, NEXT_ACTION_MASK
from d3rl.dataset.pickers import (
    BasicTransitionPicker,
    TransitionPickerProtocol,
    gathers_batches,
    pick,
)
from d3rl.dataset.replay_buffer_base import B, ReplayBufferBase
from d3rl.dataset.slicers import BasicTrajectorySlicer, TrajectorySlicerProtocol, WindowSlicer, cut
from d3rl.dataset.store import ColumnStore
from d3rl.dataset.table_schema import TableSchema, schema_of
from d3rl.dataset.validation import as_columns
from d3rl.dataset.writers import BasicWriterPreprocess, EpisodeWriter, WriterPreprocessProtocol
from d3rl.types import GymEnv, NDArray, Observation


class ReplayBuffer(ReplayBufferBase):
    """A dataset that can grow. It needs ``episodes``, an ``env``, or the three signatures.

    Episodes are validated and copied into flat columns. Memory-mapped arrays are not copied.

    Args:
        action_space: An ``ActionSpace``, or a space of gymnasium or gym. By
            default it is the env's, or without an env it is guessed from all the actions.
        cache_size: Has no effect, since episodes may have any length.
        write_at_termination: If set, an episode cannot be sampled before it has ended.
        has_rewards: False if the rewards are placeholder zeros. It is kept in ``dataset_info``.
        metadata: Any facts about the data. They are kept in ``dataset_info``.
    """

    def __init__(
        self,
        buffer: BufferProtocol,
        transition_picker: TransitionPickerProtocol | None = None,
        trajectory_slicer: TrajectorySlicerProtocol | None = None,
        writer_preprocessor: WriterPreprocessProtocol | None = None,
        episodes: Sequence[EpisodeBase] | None = None,
        env: GymEnv | None = None,
        observation_signature: Signature | None = None,
        action_signature: Signature | None = None,
        reward_signature: Signature | None = None,
        action_space: ActionSpace | Any = None,
        action_size: int | None = None,
        cache_size: int = 10000,
        write_at_termination: bool = False,
        *,
        has_rewards: bool = True,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self._picker = transition_picker or BasicTransitionPicker()
        self._slicer = trajectory_slicer or BasicTrajectorySlicer()
        self._preprocess = writer_preprocessor or BasicWriterPreprocess()
        self._write_at_termination = write_at_termination
        store = ColumnStore.of(episodes) if episodes is not None and len(episodes) else None
        signatures = (observation_signature, action_signature, reward_signature)
        metadata = declared(store, env, self._preprocess, action_space, action_size, metadata or {})
        self._parts = ActionParts.stored_in(metadata)
        if self._parts:
            store, action_size = store and indexed(store, self._parts), self._parts.count
        info = describe(store, env, self._preprocess, signatures, action_space, action_size)
        self._info = replace(info, has_rewards=has_rewards, metadata=metadata)
        self._fill(buffer, store)

    @classmethod
    def _constructor(cls: type[B]) -> Callable[..., B]:
        return cls

    def append(
        self,
        observation: Observation,
        action: Any,
        reward: Any,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Record one step. It can be sampled once the next step or the episode's end is known.

        The first step in an empty buffer decides which ``extras`` every step must have.
        """
        writer = self._writer
        if not writer.size and not writer.takes(extras or {}):
            self._make_room_for(extras or {})
            writer = self._writer
        action = self._parts.indices(action) if self._parts else action
        writer.write(observation, action, reward, extras)
        is_followed = getattr(self._buffer, "followed", None) is writer
        if not is_followed and writer.size > 1 and not self._write_at_termination:
            self._record(writer.episode, writer.size - 2, writer.size - 1)
            if is_stock(self._buffer, ColumnBuffer, "append"):
                self._buffer.follow(writer)

    def clip_episode(self, terminated: bool, final_observation: Observation | None = None) -> None:
        """End the running episode.

        If it is not ``terminated``, its last step can be sampled only with ``final_observation``.
        """
        if (size := self._writer.size) == 0:
            return
        episode = self._writer.finish(terminated, final_observation)
        has_last = terminated or (final_observation is not None and gathers_batches(self._picker))
        stop = size if has_last else size - 1
        if isinstance(self._buffer, ColumnBuffer) and self._buffer.followed is self._writer:
            self._buffer.end_followed(episode, stop)
        else:
            self._record(episode, 0 if self._write_at_termination else size - 1, stop)

    def append_episode(self, episode: EpisodeBase) -> None:
        store = ColumnStore.of([episode])
        store = indexed(store, self._parts) if self._parts else store
        check_episodes(store, self._info)
        self._add(store)

    def split(self, fraction: float, seed: int = 0) -> tuple["ReplayBuffer", "ReplayBuffer"]:
        """Divide the episodes at random; the second dataset gets ``fraction`` of them.

        An episode that has an ``id`` keeps its side when others are added or removed, so the
        fraction is then met only roughly. Both datasets get at least one episode. They keep the
        spaces, picker and slicer, and share the columns. A table's encoding keeps its layout, and
        is learned again from the first dataset alone.
        """
        count = len(getattr(self._buffer, "listed", None) or self.episodes)
        if not 0 < fraction < 1 or count < 2:
            raise ValueError(
                f"split needs a fraction between 0 and 1 and at least 2 episodes, "
                f"but got {fraction} and {count}."
            )
        store, metadata = self._store(), self._info.metadata
        ids, depth = store.spans.live("id"), metadata.get(splits.SPLIT_DEPTH, 0)
        held_out = splits.held_out(ids, fraction, seed, depth)
        first, second = (store.subset(np.flatnonzero(side)) for side in (~held_out, held_out))
        return self._halves(first, second, {splits.SPLIT_DEPTH: depth + 1} if any(ids) else {})

    def split_by_time(self, when: float | str | date) -> tuple["ReplayBuffer", "ReplayBuffer"]:
        """Divide the steps at a moment, and return the earlier and the later ones.

        A series is cut there. An episode that terminates stays whole, on the side of its end.

        Args:
            when: The fraction of the steps to hold out, or a date or time such as ``"2024-12-31"``.
                The steps' times are the extra column ``"time"``, which ``from_table`` adds.
        """
        return self._halves(*time_split.at_time(self._store(), when), {})

    def encoded_by(self, schema: TableSchema | None) -> "ReplayBuffer":
        ours = schema_of(self._info.metadata)
        if not (schema and ours and self.transition_count):
            return self
        found = recoding.adapted(ColumnStore.of(self._store()), ours, schema)
        return self._holding(*found, {}) if found else self

    def sample_transition(self) -> Transition:
        return pick(self._picker, *self._buffer[int(self._draw(1)[0])])

    def sample_trajectory(self, length: int) -> PartialTrajectory:
        return cut(self._slicer, *self._buffer[int(self._draw(1)[0])], length)

    def sample_transition_batch(self, batch_size: int) -> TransitionMiniBatch:
        columns = self._columns_for("sample_transition")
        if columns is None or not gathers_batches(self._picker):
            return super().sample_transition_batch(batch_size)
        return self._picker.gather(columns.select(self._draw(batch_size)))

    def sample_trajectory_batch(self, batch_size: int, length: int) -> TrajectoryMiniBatch:
        columns = self._columns_for("sample_trajectory")
        if columns is None or not is_stock(self._slicer, WindowSlicer, "__call__"):
            return super().sample_trajectory_batch(batch_size, length)
        return self._slicer.gather(columns.select(self._draw(batch_size)), length)

    def stored_episodes(self) -> Sequence[EpisodeBase]:
        return getattr(self._buffer, "listed", None) or self.episodes

    @property
    def episodes(self) -> Sequence[EpisodeBase]:
        return self._buffer.episodes

    @property
    def buffer(self) -> BufferProtocol:
        return self._buffer

    @property
    def transition_count(self) -> int:
        return self._buffer.transition_count

    @property
    def transition_picker(self) -> TransitionPickerProtocol:
        return self._picker

    @property
    def trajectory_slicer(self) -> TrajectorySlicerProtocol:
        return self._slicer

    @property
    def dataset_info(self) -> DatasetInfo:
        return self._info

    def _part(self, positions: NDArray, limit: int | None = None) -> "ReplayBuffer":
        """Return a dataset like this one, with only the episodes at ascending ``positions``."""
        part = copy.copy(self)
        buffer = InfiniteBuffer() if limit is None else FIFOBuffer(limit)
        part._fill(buffer, self._store().subset(positions) if len(positions) else None)
        return part

    def _halves(
        self, first: ColumnStore, second: ColumnStore, metadata: dict[str, Any]
    ) -> tuple["ReplayBuffer", "ReplayBuffer"]:
        """Return the two as datasets. A table's encoding is learned again, from ``first`` alone."""
        *stores, schema = recoding.fitted_to_first(first, second, schema_of(self._info.metadata))
        a, b = (self._holding(store, schema, metadata) for store in stores)
        return a, b

    def _holding(
        self, store: ColumnStore, schema: TableSchema | None, metadata: dict[str, Any]
    ) -> "ReplayBuffer":
        """Return a dataset like this one with other episodes, which ``schema`` has encoded."""
        part = copy.copy(self)
        part._info = info = replace(self._info, metadata={**self._info.metadata, **metadata})
        if schema is not None:
            part._info = replace(
                info,
                observation_signature=signature_of(store.rows.columns["observations"], True),
                action_size=len(schema.labels or ()) or info.action_size,
                metadata={**info.metadata, "table": schema.to_json()},
            )
        part._fill(InfiniteBuffer(), store)
        return part

    def _store(self) -> ColumnStore:
        """Return the episodes as a store. The episodes of a user's own buffer are copied."""
        return getattr(self._buffer, "listed", None) or ColumnStore.of(self.episodes)

    def _fill(self, buffer: BufferProtocol, store: ColumnStore | None) -> None:
        self._buffer = buffer
        extras = {} if store is None else trees.take(store.rows.columns["extras"], slice(1))
        self._writer = EpisodeWriter(self._info, self._preprocess, extras)
        if store is not None:
            self._add(store)

    def _make_room_for(self, extras: Mapping[str, Any]) -> None:
        """Set up the writer for steps that have ``extras``.

        Once steps are stored, the only column that can be added is that of the next action masks.
        """
        columns = {name: np.asarray(value)[None] for name, value in extras.items()}
        if episodes := self.stored_episodes():
            held = extras_of(episodes[0])
            if ACTION_MASK not in held or extras.keys() - held.keys() != {NEXT_ACTION_MASK}:
                columns = held
            else:
                columns = held | {NEXT_ACTION_MASK: held[ACTION_MASK]}
                if isinstance(self._buffer, ColumnBuffer):
                    self._buffer.add_column_ahead(NEXT_ACTION_MASK, ACTION_MASK)
        self._writer = EpisodeWriter(self._info, self._preprocess, columns)

    def _record(self, episode: EpisodeBase, first: int, stop: int) -> None:
        """Give the buffer the transitions from ``first`` up to ``stop`` of the writer's episode."""
        if is_stock(self._buffer, ColumnBuffer, "append"):
            self._buffer.record(episode, first, stop)
            return
        for index in range(first, stop):
            self._buffer.append(episode, index)

    def _add(self, store: ColumnStore) -> None:
        counts = store.transition_counts(use_final=gathers_batches(self._picker))
        if is_stock(self._buffer, ColumnBuffer, "append"):
            self._buffer.extend(store, counts)
            return
        for episode, count in zip(store, counts, strict=True):
            for index in range(count):
                self._buffer.append(episode, index)

    def _columns_for(self, sample_one: str) -> ColumnBuffer | None:
        """Return the buffer if gathering a batch from it equals sampling rows one by one."""
        if not is_stock(self, ReplayBuffer, sample_one):
            return None
        return self._buffer if is_stock(self._buffer, ColumnBuffer, "__getitem__") else None

    def _draw(self, batch_size: int) -> NDArray:
        check(SIZE, batch_size=batch_size)
        if self.transition_count == 0:
            raise ValueError(
                "The dataset has no transitions. One takes two steps of an episode, "
                "or a step that terminates it."
            )
        return np.random.randint(self.transition_count, size=batch_size)


class MDPDataset(ReplayBuffer):
    """A dataset of N logged steps, with the episodes end to end.

    Args:
        observations: (N, ...), or a tuple or dict of such arrays. Images are (N, C, H, W).
        actions: (N, A), or (N,) indices.
        rewards: (N,).
        terminals: (N,), 1 where an episode ends by itself.
        timeouts: (N,), 1 where an episode is cut off. A row with both flags is a terminal, unless
            every timeout has both, which is how Stable-Baselines3 stores a time limit.
        action_space: An ``ActionSpace``, or a space of gymnasium or gym. By default it is guessed
            from all the actions. Several discrete columns are stored as one index.
        extras: More columns by name, each (N, ...). Sampled batches have them too.
    """

    def __init__(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        terminals: Any,
        timeouts: Any = None,
        transition_picker: TransitionPickerProtocol | None = None,
        trajectory_slicer: TrajectorySlicerProtocol | None = None,
        action_space: ActionSpace | Any = None,
        action_size: int | None = None,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        columns = as_columns(observations, actions, rewards, extras)
        super().__init__(
            InfiniteBuffer(),
            transition_picker,
            trajectory_slicer,
            episodes=cut_at_flags(columns, terminals, timeouts),
            action_space=action_space,
            action_size=action_size,
        )


def columns_behind(dataset: object, method: str) -> ColumnBuffer | None:
    """Return a dataset's buffer, unless it is empty or a user has changed what ``method`` does."""
    if is_stock(dataset, ReplayBuffer, f"{method}_batch") and dataset.transition_count:
        return dataset._columns_for(method)
    return None


def create_fifo_replay_buffer(
    limit: int,
    episodes: Sequence[EpisodeBase] | None = None,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    writer_preprocessor: WriterPreprocessProtocol | None = None,
    env: GymEnv | None = None,
    write_at_termination: bool = False,
) -> ReplayBuffer:
    """Return a ``ReplayBuffer`` that holds the newest ``limit`` transitions."""
    parts = (transition_picker, trajectory_slicer, writer_preprocessor, episodes, env)
    return ReplayBuffer(FIFOBuffer(limit), *parts, write_at_termination=write_at_termination)


def create_infinite_replay_buffer(
    episodes: Sequence[EpisodeBase] | None = None,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    writer_preprocessor: WriterPreprocessProtocol | None = None,
    env: GymEnv | None = None,
    write_at_termination: bool = False,
) -> ReplayBuffer:
    """Return a ``ReplayBuffer`` that holds every transition."""
    parts = (transition_picker, trajectory_slicer, writer_preprocessor, episodes, env)
    return ReplayBuffer(InfiniteBuffer(), *parts, write_at_termination=write_at_termination)
