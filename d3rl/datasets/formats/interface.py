"""What a format's module offers, and what it is asked.

- ``recognises(path) -> bool`` looks at little, and raises nothing.
- ``read(path, request, *, OPTIONS) -> Log``. Its keyword-only arguments are options of ``load``.
- ``locate(name, request, *, OPTIONS) -> Path | None``, if datasets have names. ``None`` means that
  the name is not of its form, and ``FileNotFoundError`` that no such dataset can be had.
- ``folder_of_files(path) -> Path``, if reading a file also reads others beside it.
- ``write(dataset, path, target, *, OPTIONS)``, if it can be written. It makes the file or folder
  ``path``, which is then renamed to ``target``, and warns of all that the format cannot hold. Its
  keyword-only arguments are options of ``save``.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from d3rl.constants import ActionSpace
from d3rl.core.rules import INDEX
from d3rl.dataset import EpisodeBase

# Spreadsheets are included, so that the table reader can tell the user to convert them.
TABLE_SUFFIXES = ".csv .tsv .tab .txt .jsonl .ndjson .parquet .pq .xlsx .xls".split()  # noqa: SIM905


@dataclass(frozen=True)
class Request:
    """How to read a dataset.

    Args:
        episodes: The numbers of the wanted episodes, in the wanted order; by default all.
        stream: Whether a block must stay small, an episode or some megabytes.
        check: Whether values that are not finite may be refused. If not, they are passed on.
        questions: If this is a list, ``ask`` adds to it in place of raising an error.
    """

    episodes: Sequence[int] | None = None
    stream: bool = False
    check: bool = True
    questions: list[str] | None = None

    def __post_init__(self) -> None:
        if self.episodes is None:
            return
        numbers = list(self.episodes) if isinstance(self.episodes, Iterable) else []
        if not numbers or not all(map(INDEX.holds, numbers)) or len(set(numbers)) < len(numbers):
            raise ValueError(
                f"episodes must be a list of different numbers from 0, not {self.episodes!r:.60}."
            )
        object.__setattr__(self, "episodes", tuple(map(int, numbers)))

    def ask(self, question: str, error: type[ValueError] = ValueError) -> None:
        """Raise a ``ValueError`` about an ambiguity that only the user can settle.

        ``question`` names the cause and the option that settles it. For ``d3rl inspect`` the call
        returns, and the reader goes on with its best guess.
        """
        if self.questions is None:
            raise error(question)
        self.questions.append(question)

    def chosen(self, count: int) -> Sequence[int]:
        """The wanted ones of ``count`` episodes."""
        if self.episodes is not None and max(self.episodes) >= count:
            raise ValueError(f"There is no episode {max(self.episodes)}, only 0 to {count - 1}.")
        return range(count) if self.episodes is None else self.episodes


@dataclass(frozen=True)
class Log:
    """A dataset as a reader gives it.

    Args:
        blocks: The episodes, in groups, usually from a generator. A group is a list, which the
            caller checks, or a ``ColumnStore``. Images are (T, C, H, W), rewards (T, 1), and
            discrete actions (T, 1) indices from 0.
        has_rewards: If not, the rewards are zeros.
        metadata: Plain JSON values under the format's name. They travel with the dataset.
    """

    blocks: Iterable[Sequence[EpisodeBase]]
    action_space: ActionSpace | None = None
    action_size: int | None = None
    has_rewards: bool = True
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def description(self) -> dict[str, Any]:
        """All but the episodes, named like the arguments of ``ReplayBuffer``."""
        return {name: value for name, value in vars(self).items() if name != "blocks"}
