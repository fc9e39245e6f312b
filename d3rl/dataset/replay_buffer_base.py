"""The interface of every dataset that an algorithm can be fitted on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, TypeVar

from d3rl.dataset import dump_file
from d3rl.dataset.batches import TrajectoryMiniBatch, TransitionMiniBatch
from d3rl.dataset.buffers import BufferProtocol
from d3rl.dataset.components import DatasetInfo, Episode, EpisodeBase, PartialTrajectory, Transition
from d3rl.dataset.masks import takes
from d3rl.dataset.pickers import TransitionPickerProtocol
from d3rl.dataset.slicers import TrajectorySlicerProtocol
from d3rl.dataset.table_schema import TableSchema
from d3rl.dataset.writers import WriterPreprocessProtocol
from d3rl.types import Observation, PathLike

B = TypeVar("B", bound="ReplayBufferBase")


class ReplayBufferBase(ABC):
    """A dataset of episodes that can be extended and sampled. Sampling uses ``np.random``."""

    @abstractmethod
    def append(self, observation: Observation, action: Any, reward: Any) -> None:
        """Record one step of the running episode."""

    @abstractmethod
    def append_episode(self, episode: EpisodeBase) -> None:
        """Add a whole episode."""

    @abstractmethod
    def clip_episode(self, terminated: bool) -> None:
        """End the running episode, as terminated or else as truncated."""

    @abstractmethod
    def sample_transition(self) -> Transition:
        """Return one random transition. In a ``ReplayBuffer``, all are equally likely."""

    @abstractmethod
    def sample_trajectory(self, length: int) -> PartialTrajectory:
        """Return the window of ``length`` steps that ends at a random transition."""

    def sample_transition_batch(self, batch_size: int) -> TransitionMiniBatch:
        """Return a batch of ``batch_size`` transitions, drawn with replacement."""
        transitions = [self.sample_transition() for _ in range(batch_size)]
        return TransitionMiniBatch.from_transitions(transitions)

    def sample_trajectory_batch(self, batch_size: int, length: int) -> TrajectoryMiniBatch:
        """Return a batch of ``batch_size`` windows of ``length`` steps, drawn with replacement."""
        windows = [self.sample_trajectory(length) for _ in range(batch_size)]
        return TrajectoryMiniBatch.from_partial_trajectories(windows)

    def dump(self, f: BinaryIO | PathLike, *, format: str = "d3rlpy") -> None:
        """Write the complete episodes to an HDF5 file that d3rlpy can read too.

        With ``format="d3rl"``, only d3rl can read the file, but many short episodes take much less
        time and space.
        """
        dump_file.write(self.stored_episodes(), f, self.dataset_info, format)

    @classmethod
    def from_episode_generator(
        cls: type[B],
        episode_generator: Callable[[], Sequence[EpisodeBase]],
        buffer: BufferProtocol,
        transition_picker: TransitionPickerProtocol | None = None,
        trajectory_slicer: TrajectorySlicerProtocol | None = None,
        writer_preprocessor: WriterPreprocessProtocol | None = None,
    ) -> B:
        """Return a dataset that keeps the episodes of ``episode_generator()`` in ``buffer``."""
        make, readers = cls._constructor(), (transition_picker, trajectory_slicer)
        return make(buffer, *readers, writer_preprocessor, episodes=episode_generator())

    @classmethod
    def load(
        cls: type[B],
        f: BinaryIO | PathLike,
        buffer: BufferProtocol,
        episode_cls: type[EpisodeBase] = Episode,
        transition_picker: TransitionPickerProtocol | None = None,
        trajectory_slicer: TrajectorySlicerProtocol | None = None,
        writer_preprocessor: WriterPreprocessProtocol | None = None,
    ) -> B:
        """Return a dataset with the episodes of a file that ``dump`` wrote, kept in ``buffer``."""
        make, readers = cls._constructor(), (transition_picker, trajectory_slicer)
        with dump_file.open_hdf5(f) as file:
            reader = dump_file.reader_for(file)
            episodes, description = reader.episodes(episode_cls), reader.description()
        return make(buffer, *readers, writer_preprocessor, episodes=episodes, **description)

    @classmethod
    def _constructor(cls: type[B]) -> Callable[..., B]:
        """Return the function that makes an instance from the arguments of ``ReplayBuffer``."""
        raise NotImplementedError(f"{cls.__name__} cannot be made this way; ReplayBuffer can.")

    def encoded_by(self, schema: TableSchema | None) -> "ReplayBufferBase":
        """Return the same steps in a model's encoding, if they come from a table's cells."""
        return self

    def size(self) -> int:
        """Return the number of episodes."""
        return len(self.stored_episodes())

    def stored_episodes(self) -> Sequence[EpisodeBase]:
        """Return ``episodes``, if possible as a sequence that makes each object only on demand."""
        return self.episodes

    @property
    @abstractmethod
    def episodes(self) -> Sequence[EpisodeBase]:
        """The episodes in the dataset."""

    @property
    @abstractmethod
    def buffer(self) -> BufferProtocol:
        """The buffer that decides which transitions can be sampled."""

    @property
    @abstractmethod
    def transition_count(self) -> int:
        """The number of transitions that can be sampled."""

    @property
    @abstractmethod
    def transition_picker(self) -> TransitionPickerProtocol:
        """The picker that builds a transition from a step."""

    @property
    @abstractmethod
    def trajectory_slicer(self) -> TrajectorySlicerProtocol:
        """The slicer that builds a window from a step."""

    @property
    @abstractmethod
    def dataset_info(self) -> DatasetInfo:
        """The description of the dataset's arrays and action space."""


def end_episode(buffer: ReplayBufferBase, terminated: bool, final: Observation | None) -> None:
    """End the running episode. ``final`` is passed on if ``buffer.clip_episode`` accepts it."""
    clip: Callable[..., None] = buffer.clip_episode
    if takes(clip, "final_observation"):
        clip(terminated, final_observation=final)
    else:
        clip(terminated)
