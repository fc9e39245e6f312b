"""Parsing and checking the description of a sweep. docs/sweeps.md explains each key."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

from d3rl.core.limits import MAX_TRIALS
from d3rl.core.randomness import check_seed
from d3rl.core.rules import (
    COUNT,
    FINITE,
    FRACTION,
    MULTIPLE,
    Rule,
    check,
    one_of,
    optional,
    whole,
)
from d3rl.ope.results import ESTIMATORS

TEXT = Rule("text", lambda value: isinstance(value, str))
TABLE = Rule("a table", lambda value: isinstance(value, Mapping))
LIST = Rule("a list that is not empty", lambda value: isinstance(value, list) and bool(value))
_SEEDS = Rule(
    f"{LIST.description}, with at most {MAX_TRIALS:,} seeds",
    lambda seeds: LIST.holds(seeds) and len(seeds) <= MAX_TRIALS,
)
_TOP_KEYS = ("algorithms", "datasets", "settings", "grid", "device", "threads")


@dataclass
class Task:
    """A dataset, and how to train and score on it. The file's top level can set each default."""

    source: Annotated[str, TEXT]
    read: Annotated[dict[str, Any], TABLE] = field(default_factory=dict)
    steps: Annotated[int, COUNT] = 100_000
    seeds: Annotated[list[int], _SEEDS] = field(default_factory=lambda: [0, 1, 2])
    env: Annotated[str | None, optional(TEXT)] = None
    episodes: Annotated[int, COUNT] = 10
    target_return: Annotated[float | None, optional(FINITE)] = None
    held_out: Annotated[float, FRACTION] = 0.2
    estimator: Annotated[str | None, optional(one_of(*ESTIMATORS))] = None
    gamma: Annotated[float, FRACTION] = 1.0
    score_range: Annotated[list[float] | None, optional(LIST)] = None

    def __post_init__(self) -> None:
        self.steps, self.episodes = whole(self.steps), whole(self.episodes)
        _check_fields(self)
        if "source" in self.read:
            raise ValueError("Put source beside read, not inside it.")
        self.seeds = list(dict.fromkeys(map(check_seed, self.seeds)))
        if ends := self.score_range:
            for end in ends:
                check(FINITE, score_range=end)
            if len(ends) != 2 or ends[0] >= ends[1]:
                raise ValueError(
                    "score_range must be the two returns that score 0 and 100, in order."
                )


@dataclass
class Entry:
    """One algorithm of the file.

    Attributes:
        type: The algorithm's command name, such as ``iql``.
        settings: Its settings on every dataset.
        on: Further settings, by the name of the dataset that they apply to.
        grid: The values to try for each setting.
        relabel: The name of the entry whose critics relabel the returns for this one.
    """

    type: Annotated[str, TEXT]
    settings: Annotated[dict[str, Any], TABLE]
    on: Annotated[dict[str, dict[str, Any]], TABLE]
    grid: Annotated[dict[str, Any], TABLE]
    relabel: Annotated[str | None, optional(TEXT)]

    def __post_init__(self) -> None:
        _check_fields(self)
        check(TABLE, **{f"on.{name}": table for name, table in self.on.items()})


class SweepFile:
    """A checked sweep. ``tasks`` has its datasets and ``entries`` its algorithms, by name."""

    def __init__(self, content: dict[str, Any]) -> None:
        of_tasks = [entry.name for entry in fields(Task) if entry.name != "source"]
        _check_keys(content, [*_TOP_KEYS, *of_tasks])
        self.settings, self.grid = content.get("settings", {}), content.get("grid", {})
        self.device, self.threads = content.get("device", "cpu"), content.get("threads", 1)
        check(TABLE, settings=self.settings, grid=self.grid)
        check(TEXT, device=self.device)
        check(MULTIPLE, threads=self.threads)

        defaults = {name: content[name] for name in of_tasks if name in content}
        self.tasks: dict[str, Task] = {}
        self.task_settings: dict[str, dict[str, Any]] = {}
        for name, table in _named(content, "datasets", "source").items():
            _check_keys(table, ["source", "settings", *of_tasks], f" in datasets.{name}")
            self.task_settings[name] = table.pop("settings", {})
            check(TABLE, **{f"datasets.{name}.settings": self.task_settings[name]})
            self.tasks[name] = Task(**defaults | table)
            _check_used(table, [self.tasks[name]])
        _check_used(defaults, self.tasks.values())

        self.entries: dict[str, Entry] = {}
        for name, table in _named(content, "algorithms", "type").items():
            kind, relabel = table.pop("type"), table.pop("relabel", None)
            on, grid = table.pop("on", {}), table.pop("grid", {})
            self.entries[name] = Entry(kind, table, on, grid, relabel)
            _check_keys(on, list(self.tasks), f" in algorithms.{name}.on")
        for name, entry in self.entries.items():
            _check_keys(filter(None, [entry.relabel]), list(self.entries), f" as {name}'s relabel")
            if entry.relabel and self.entries[entry.relabel].grid:
                raise ValueError(f"{name} needs one critic, so {entry.relabel} may have no grid.")


def _named(content: dict[str, Any], key: str, main: str) -> dict[str, dict[str, Any]]:
    """Return ``content[key]``, which may be a list of names, as a table for each name.

    Each table has the key ``main``, whose default is the name.
    """
    given = content.get(key)
    if isinstance(given, list) and given and all(isinstance(name, str) for name in given):
        stems = [Path(name).stem if key == "datasets" else name for name in given]
        names = stems if len(set(stems)) == len(set(given)) else given
        return {name: {main: text} for name, text in zip(names, given, strict=True)}
    if not (isinstance(given, Mapping) and given):
        raise ValueError(f'{key} must be a list of names, such as ["a", "b"], or a table for each.')
    tables: dict[str, Any] = {name: {} if table is None else table for name, table in given.items()}
    check(TABLE, **{f"{key}.{name}": table for name, table in tables.items()})
    return {name: {main: name, **table} for name, table in tables.items()}


def _check_fields(table: Task | Entry) -> None:
    """Check each field against the rule in its annotation."""
    for name, annotation in type(table).__annotations__.items():
        annotation.__metadata__[0].check(name, getattr(table, name))


def _check_used(given: dict[str, Any], tasks: Iterable[Task]) -> None:
    """Refuse keys that no task would use. ``gamma`` is easily mistaken for the algorithms' own."""
    unused = given.keys() & {"estimator", "gamma", "held_out"}
    if unused and all(task.env for task in tasks):
        raise ValueError(
            f"{min(unused)} is for scoring from logs, and has no effect with an env. "
            "The algorithms' settings go under settings."
        )


def _check_keys(given: Any, known: list[str], where: str = "") -> None:
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            advice = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known)}."
            raise ValueError(f"Unknown name {key!r}{where}. {advice}")
