"""The interface between ``load`` and ``save`` and the module of each format.

A format's module has these functions. ``OPTIONS`` are its keyword-only arguments, which become
options of ``load`` or ``save``. A function may take ``**options`` instead, if its module lists
their names in a constant ``OPTIONS``.

``recognises(path) -> bool``
    Return whether the path is in this format. It must be quick, and must not raise.
``read(path, request, *, OPTIONS) -> Log``
    Return the dataset.
``locate(name, request, *, OPTIONS) -> Path | None``, if the format's datasets have names
    Return the local path of the named dataset. Return ``None`` if the name does not have this
    format's form, and raise ``FileNotFoundError`` if it does but the dataset is unavailable.
``folder_of_files(path) -> Path``, if reading one file also reads others beside it
    Return the folder of all those files, so that the cache notices when any of them changes.
``write(dataset, path, target, *, OPTIONS)``, if the format can be written
    Create the file or folder ``path``, which ``save`` then renames to ``target``. Warn of anything
    that the format cannot hold.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from d3rl.constants import ActionSpace
from d3rl.core import limits
from d3rl.core.rules import INDEX, optional
from d3rl.dataset import EpisodeBase
from d3rl.dataset.validation import FLAG
from d3rl.datasets.formats.flaws import LEFT_OUT, Flaws, warn_of_stale

_TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".zip"),
    *(".parquet", ".pq", ".feather", ".arrow", ".ipc", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    *(".pkl", ".pickle", ".pt", ".pth"),  # so that the table reader says why it refuses them
)


def table_suffix(path: str | PurePath) -> str | None:
    """Return the suffix of a table file in lower case, such as ``.csv`` for ``LOG.CSV.GZ``."""
    name = PurePath(re.sub(r"\.(gz|bz2|xz|zst)$", "", PurePath(path).name.lower()))
    return name.suffix if name.suffix in _TABLE_SUFFIXES else None


@dataclass(frozen=True)
class Request:
    """What the caller asks of a reader, whatever the format.

    Args:
        episodes: The numbers of the episodes to read, in order; by default all.
        stream: Whether each block must stay small: one episode, or some megabytes.
        check: Whether the reader may refuse values that are not finite. If false, it passes them
            on.
        questions: If this is a list, ``ask`` appends to it instead of raising an error.
        skip_flawed: Whether flawed episodes are left out. By default a few are, unless ``episodes``
            names the ones to read.
        flaws: Takes the flawed episodes that the reader finds. ``formats.read`` sets it.
    """

    episodes: Sequence[int] | None = None
    stream: bool = False
    check: bool = True
    questions: list[str] | None = None
    skip_flawed: bool | None = None
    flaws: Flaws = field(default_factory=Flaws)

    def __post_init__(self) -> None:
        optional(FLAG).check("skip_flawed", self.skip_flawed)
        if self.episodes is None:
            return
        numbers = list(self.episodes) if isinstance(self.episodes, Iterable) else []
        if not numbers or not all(map(INDEX.holds, numbers)) or len(set(numbers)) < len(numbers):
            raise ValueError(
                f"episodes must be a list of different numbers from 0, not {self.episodes!r:.60}."
            )
        object.__setattr__(self, "episodes", tuple(map(int, numbers)))
        object.__setattr__(self, "skip_flawed", bool(self.skip_flawed))

    def ask(self, question: str, error: type[ValueError] = ValueError) -> None:
        """Raise a ``ValueError`` about an ambiguity that only the user can settle.

        ``question`` names the cause and the option that settles it. If ``questions`` is a list, as
        in ``d3rl inspect``, the call returns and the reader continues with its best guess.
        """
        if self.questions is None:
            raise error(question)
        self.questions.append(question)

    def chosen(self, count: int) -> Sequence[int]:
        """Return the numbers of the episodes to read from a dataset that has ``count`` episodes."""
        if self.episodes is not None and max(self.episodes) >= count:
            raise ValueError(f"There is no episode {max(self.episodes)}, only 0 to {count - 1}.")
        return range(count) if self.episodes is None else self.episodes

    def among(self, stored: Collection[int], declared: int | None, key: str) -> Sequence[int]:
        """Return the episodes to read from a dataset that numbers them from 0, missing ones too.

        Args:
            stored: The numbers of the episodes that it holds.
            declared: The count that its metadata has under ``key``, which may be out of date.
        """
        if not (count := max(declared or 0, max(stored, default=-1) + 1)):
            raise ValueError("there are no episodes.")
        if self.episodes is None and count - len(stored) > limits.MAX_MISSING_EPISODES:
            raise ValueError(
                f"by {key} and the episodes' numbers, it should hold {count} episodes, "
                f"but it holds {len(stored)}."
            )
        if declared is not None and declared < len(stored):
            warn_of_stale(key, declared, len(stored))
        return self.chosen(count)


@dataclass(frozen=True)
class Log:
    """A dataset as a reader returns it: blocks of episodes, and a description.

    Args:
        blocks: Groups of episodes, usually from a generator that can be consumed only once. A block
            is either a ``ColumnStore`` or a list, which the caller validates. Images are (T, C, H,
            W), rewards are (T, 1), and discrete actions are (T, 1) indices from 0.
        action_space: The kind of actions, or ``None`` to infer it from their values.
        action_size: The number of discrete actions or of dimensions, or ``None`` to infer it.
        has_rewards: Whether the source has rewards. If it has none, the rewards are zeros.
        metadata: JSON values under the format's name, which are kept with the dataset.
        flaws: The episodes that were left out. It is complete once ``blocks`` has been consumed.
    """

    blocks: Iterable[Sequence[EpisodeBase]]
    action_space: ActionSpace | None = None
    action_size: int | None = None
    has_rewards: bool = True
    metadata: Mapping[str, Any] = field(default_factory=dict)
    flaws: Flaws = field(default_factory=Flaws)

    def description(self) -> dict[str, Any]:
        """Return the keyword arguments for ``ReplayBuffer``. Consume ``blocks`` first."""
        stated = {name: getattr(self, name) for name in ("action_space", "action_size")}
        left_out = {LEFT_OUT: self.flaws.listed()} if self.flaws.causes else {}
        return stated | {"has_rewards": self.has_rewards, "metadata": {**self.metadata, **left_out}}
