"""What a sweep's file may say. docs/sweeps.md explains each key."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from d3rl.core.randomness import check_seed
from d3rl.core.rules import COUNT, FINITE, FRACTION, Rule, check, one_of, optional, whole
from d3rl.ope.results import ESTIMATORS

TEXT = Rule("text", lambda value: isinstance(value, str))
TABLE = Rule("a table", lambda value: isinstance(value, Mapping))
LIST = Rule("a list that is not empty", lambda value: isinstance(value, list) and bool(value))


@dataclass
class Task:
    """A dataset, and how to train and score on it. The file's top level has the defaults."""

    source: str
    read: dict[str, Any] = field(default_factory=dict)
    steps: int = 100_000
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2])
    env: str | None = None
    episodes: int = 10
    target_return: float | None = None
    held_out: float = 0.2
    estimator: str = "fqe"
    gamma: float = 1.0
    score_range: list[float] | None = None

    def __post_init__(self) -> None:
        self.steps, self.episodes = whole(self.steps), whole(self.episodes)
        check(TEXT, source=self.source)
        check(optional(TEXT), env=self.env)
        check(TABLE, read=self.read)
        if "source" in self.read:
            raise ValueError("source goes beside read, not into it.")
        check(COUNT, steps=self.steps, episodes=self.episodes)
        check(LIST, seeds=self.seeds)
        check(optional(FINITE), target_return=self.target_return)
        check(FRACTION, held_out=self.held_out, gamma=self.gamma)
        check(one_of(*ESTIMATORS), estimator=self.estimator)
        check(optional(LIST), score_range=self.score_range)
        self.seeds = list(dict.fromkeys(map(check_seed, self.seeds)))
        if ends := self.score_range:
            for end in ends:
                check(FINITE, score_range=end)
            if len(ends) != 2 or ends[0] >= ends[1]:
                raise ValueError("score_range is the returns that count as 0 and as 100, in order.")


@dataclass
class Entry:
    """An algorithm with its settings: for all datasets, ``on`` some, and in a ``grid``."""

    type: str
    settings: dict[str, Any]
    on: dict[str, dict[str, Any]]
    grid: dict[str, Any]
    relabel: str | None

    def __post_init__(self) -> None:
        check(TEXT, type=self.type)
        check(TABLE, on=self.on, grid=self.grid)
        check(TABLE, **{f"on.{name}": table for name, table in self.on.items()})
        check(optional(TEXT), relabel=self.relabel)


class SweepFile:
    """``content`` is the file's top table."""

    def __init__(self, content: dict[str, Any]) -> None:
        of_tasks = [entry.name for entry in fields(Task) if entry.name != "source"]
        _check_keys(content, ["algorithms", "datasets", "settings", "grid", *_RESOURCES, *of_tasks])
        self.settings, self.grid = content.get("settings", {}), content.get("grid", {})
        self.device, self.threads = (content.get(*pair) for pair in _RESOURCES.items())
        check(TABLE, settings=self.settings, grid=self.grid)
        check(TEXT, device=self.device)
        check(COUNT, threads=self.threads)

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


_RESOURCES: dict[str, Any] = {"device": "cpu", "threads": 1}


def _named(content: dict[str, Any], key: str, main: str) -> dict[str, dict[str, Any]]:
    """A list of names, or tables by name. ``main`` is by default the name."""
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


def _check_used(given: dict[str, Any], tasks: Iterable[Task]) -> None:
    """Above all ``gamma``, which looks like the algorithms' own."""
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
