"""The base class of the evaluators that score a model on logged data."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from d3rl.dataset import EpisodeBase, ReplayBufferBase
from d3rl.dataset.schema import model_schema
from d3rl.envs.goals import takes_goals
from d3rl.envs.stateful import needs_target_return
from d3rl.metrics.chunks import Chunk, chunks, copied_groups
from d3rl.types import NDArray


class DatasetEvaluator(ABC):
    """Averages a score over transitions. A subclass defines the score in ``_scores``.

    Args:
        episodes: The episodes to score, such as held-out ones. By default they are those of the
            dataset that the evaluator is called with.
    """

    _starts_only: ClassVar[bool] = False  # whether to score only each episode's first transition

    def __init__(self, episodes: Sequence[EpisodeBase] | None = None) -> None:
        self._episodes = None if episodes is None else self._checked(episodes)

    def __call__(self, algo: Any, dataset: ReplayBufferBase) -> float:
        self.check_algo(algo)
        total, count = 0.0, 0
        for chunk in self._chunks(algo, dataset):
            scores = self._scores(algo, chunk)
            total, count = total + scores.sum(dtype=np.float64), count + len(scores)
        if count == 0:
            raise ValueError(f"{self._name} found no transition whose next action mask is known.")
        return float(total / count)

    @abstractmethod
    def _scores(self, algo: Any, chunk: Chunk) -> NDArray:
        """Return a score for each transition of ``chunk``, leaving out any that has none."""

    def check_algo(self, algo: Any) -> None:
        """Raise ``ValueError`` if this evaluator cannot score ``algo``."""
        if needs_target_return(algo):
            raise ValueError(
                f"{self._name} scores single steps, but a transformer acts on whole histories. "
                "Use EnvironmentEvaluator(env, target_return=...)."
            )
        if takes_goals(algo):
            raise ValueError(
                f"{self._name} scores logged steps, which have no goals for {type(algo).__name__}. "
                "Use EnvironmentEvaluator(env)."
            )
        if (size := getattr(getattr(algo, "config", None), "history_size", 1)) > 1:
            raise ValueError(
                f"{self._name} scores single steps, but {type(algo).__name__} acts on the last "
                f"{size} observations. Use EnvironmentEvaluator(env), or history_size=1."
            )

    @property
    def has_own_episodes(self) -> bool:
        """Whether it scores the episodes that it was given, and not the dataset of each call."""
        return self._episodes is not None

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _chunks(self, algo: Any, dataset: ReplayBufferBase) -> Iterator[Chunk]:
        if not hasattr(dataset, "transition_picker"):
            raise ValueError(
                f"{self._name} needs a dataset to pick transitions, not a {type(dataset).__name__}."
                f" Give a list of episodes as {self._name}(episodes=...)."
            )
        if self._episodes is None and isinstance(dataset, ReplayBufferBase):
            dataset = dataset.encoded_by(model_schema(algo).table)
        model_schema(algo).check_table(dataset.dataset_info)
        model_schema(algo).check_parts(dataset.dataset_info)
        chunk = None
        for chunk in chunks(dataset, self._episodes, self._starts_only):
            yield chunk
        if chunk is None:
            raise self._nothing_to_score()

    def _checked(self, episodes: Any) -> list[EpisodeBase]:
        listed: list[Any] = list(episodes) if isinstance(episodes, Iterable) else [None]
        if not all(hasattr(episode, "compute_return") for episode in listed):
            raise ValueError(f"{self._name} takes a list of episodes, such as dataset.episodes.")
        if not listed:
            raise ValueError(f"{self._name} got no episodes. To score the dataset, pass None.")
        # Counting also validates the arrays, so bad ones fail now and not after the first epoch.
        if not sum(store.transition_counts(True).sum() for _, store in copied_groups(listed)):
            raise self._nothing_to_score()
        return listed

    def _nothing_to_score(self) -> ValueError:
        return ValueError(
            f"{self._name} has no transitions to score. A transition needs two consecutive steps, "
            "or a step that terminates its episode."
        )


def action_kind(algo: Any) -> Any:
    """Return the model's ``ActionSpace``, or ``None`` if it has no ``get_action_type``."""
    return algo.get_action_type() if hasattr(algo, "get_action_type") else None
