"""The results of a sweep, read from its folder: returns and their interquartile means (IQMs)."""

import json
import math
import re
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.core.extras import require
from d3rl.core.files import atomic_path, write_bytes
from d3rl.logging.run_folder import SWEEP_FILE
from d3rl.ope.aggregate import aggregate
from d3rl.ope.results import Interval, as_json
from d3rl.tune import settings
from d3rl.tune.job import ERROR_FILE, Outcome, result_in
from d3rl.tune.plan import Plan
from d3rl.types import NDArray, PathLike

FORMAT_VERSION = 1
_MOST_LISTED_SEEDS = 5
_UNRELIABLE = "A ? marks an estimate that is not reliable. `d3rl evaluate` on its model says why."


def read_index(folder: Path) -> dict[str, Any]:
    """Return the index of the sweep in ``folder``, which lists its datasets and trials."""
    index = settings.read_file(path := folder / SWEEP_FILE)
    if not {"version", "trials"} <= index.keys():
        raise ValueError(f"{path} is not the index of a sweep. Rename it, or use another folder.")
    if index["version"] > FORMAT_VERSION:
        raise ValueError(f"{folder} was written by a newer d3rl. Upgrade.")
    return index


def write_index(out: Path, plan: Plan) -> None:
    """Write the index of ``plan`` to the folder ``out``."""
    if (out / SWEEP_FILE).exists():
        read_index(out)  # refuses to replace a file of the user's, or a newer release's index
    trials = [
        {"label": t.label, "dataset": t.dataset, "seed": t.seed, "path": t.path.as_posix()}
        for t in plan.trials
    ]
    index = {"version": FORMAT_VERSION, "datasets": plan.datasets, "trials": trials}
    write_bytes(out / SWEEP_FILE, json.dumps(index, indent=1).encode())


@dataclass(frozen=True)
class Table:
    """The results of the algorithms that ran on the same ``datasets``.

    ``outcomes[label][dataset]`` has an outcome for each seed, or ``None`` if it is unfinished.
    """

    datasets: dict[str, dict[str, Any]]
    outcomes: dict[str, dict[str, list[Outcome | None]]]

    @cached_property
    def ranges(self) -> dict[str, list[float]]:
        """The returns that score 0 and 100, by dataset. Empty for one dataset without a range."""
        given = {name: facts["score_range"] for name, facts in self.datasets.items()}
        if list(given.values()) == [None]:
            return {}
        return {name: ends or self.datasets[name]["extremes"] for name, ends in given.items()}

    @cached_property
    def means(self) -> dict[str, Interval]:
        """The IQM of each label whose trials all finished. Survivors alone would look too good."""
        return {label: aggregate(s) for label in self.outcomes if (s := self.scores(label))}

    def scores(self, label: str) -> list[NDArray]:
        """Return the scores (seeds,) on each dataset, or an empty list if any score is missing."""
        cells, scores = self.outcomes[label], []
        for name, cell in cells.items():
            low, high = self.ranges.get(name, (0, 100))
            if None in cell or low == high:
                return []
            scores.append(100 * (np.array([o["return"] for o in cell if o]) - low) / (high - low))
        return scores

    @property
    def legend(self) -> str:
        """The text under the table, which says what its numbers measure."""
        parts = []
        for name, facts in self.datasets.items():
            parts.append(f"{name}: {facts['measure']}.")
            if ends := self.ranges.get(name):
                parts.append(f"A score is 0 at {_number(ends[0])} and 100 at {_number(ends[1])}.")
            if ends and ends[0] == ends[1]:
                parts.append("For an IQM, give this dataset a score_range.")
            if self.ranges and all(len(cells[name]) == 1 for cells in self.outcomes.values()):
                parts.append("It has one seed, so the intervals leave out its spread.")
        outcomes = (o for cells in self.outcomes.values() for c in cells.values() for o in c if o)
        return " ".join(parts + [_UNRELIABLE] * any(not o["reliable"] for o in outcomes))

    @property
    def rows(self) -> list[list[str]]:
        """The cells as text: the headings, the logged returns, and then a row for each label."""
        what = "score" if self.ranges else "return"
        logged = [_number(facts["logged"]) for facts in self.datasets.values()]
        return [
            ["Algorithm", *self.datasets, f"IQM {what} (95% interval)", "CPU minutes, at most"],
            ["the logs", *logged, "", ""],
            *map(self._row, self.outcomes),
        ]

    def draw(self, axes: Any) -> None:
        """Draw each trial's score as a dot, and each IQM with its interval."""
        labels = sorted(self.means, key=lambda label: self.means[label].value)
        for i, name in enumerate(self.datasets):
            runs = [(x, y) for y, label in enumerate(labels) for x in self.scores(label)[i]]
            axes.scatter(*np.reshape(runs, (-1, 2)).T, s=14, label=_as_typed(name))
        for y, mean in enumerate(map(self.means.__getitem__, labels)):
            axes.plot([mean.low, mean.high], [y, y], color="black")
            axes.plot(mean.value, y, "k|", markersize=12)
        axes.set_yticks(range(len(labels)), list(map(_as_typed, labels)))
        axes.set_xlabel(f"{'score' if self.ranges else 'return'} (black: IQM, with its interval)")
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")

    def _row(self, label: str) -> list[str]:
        cells = self.outcomes[label].values()
        minutes = (max((o["minutes"] for o in cell if o), default=0) for cell in cells)
        mean = _interval(self.means[label]) if label in self.means else ""
        return [label, *map(_cell, cells), mean, ", ".join(f"{m:.1f}" for m in minutes)]


@dataclass(frozen=True)
class Summary:
    """The results of a sweep.

    Attributes:
        trials: A dict for each trial, with its ``label``, ``dataset``, ``seed``, and ``path``
            within the sweep's folder. Its ``outcome`` holds the ``return``, or is ``None`` if the
            trial has not finished. Its ``error`` is ``None`` unless the trial failed.
        datasets: By the name of each dataset, how its trials are scored and its logged returns.
    """

    trials: list[dict[str, Any]]
    datasets: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, folder: PathLike) -> "Summary":
        """Read the results in a sweep's folder. The sweep may be unfinished or still running."""
        index = read_index(folder := Path(folder))
        for trial in index["trials"]:
            error = folder / trial["path"] / ERROR_FILE
            trial["outcome"] = result_in(folder / trial["path"])
            trial["error"] = error.read_text(encoding="utf-8") if error.exists() else None
        return cls(index["trials"], index["datasets"])

    @cached_property
    def tables(self) -> list[Table]:
        """One table for each group of algorithms that ran on the same datasets."""
        outcomes: dict[str, dict[str, list[Outcome | None]]] = {}
        for t in self.trials:
            outcomes.setdefault(t["label"], {}).setdefault(t["dataset"], []).append(t["outcome"])
        return [
            Table(
                {name: self.datasets[name] for name in names},
                {label: cells for label, cells in outcomes.items() if tuple(cells) == names},
            )
            for names in dict.fromkeys(map(tuple, outcomes.values()))
        ]

    @property
    def unfinished(self) -> list[str]:
        """A line for each trial that has failed or not finished, with its error."""
        return [
            f"{t['label']} on {t['dataset']}, seed {t['seed']}: {t['error'] or 'not finished'}"
            for t in self.trials
            if t["outcome"] is None
        ]

    @property
    def warnings(self) -> list[str]:
        """A line for each distinct warning, which names the finished trials that gave it."""
        givers: dict[str, dict[str, None]] = {}
        for t in self.trials:
            for warning in (t["outcome"] or {}).get("warnings", ()):
                givers.setdefault(warning, {})[f"{t['label']} on {t['dataset']}"] = None
        return [f"Warning from {', '.join(names)}: {text}" for text, names in givers.items()]

    def markdown(self) -> str:
        """Return the tables, the unfinished trials and the warnings as Markdown."""
        blocks = []
        for table in self.tables:
            heading, *rows = ([_escaped(cell) for cell in row] for row in table.rows)
            lines = (f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))
            blocks += ["\n".join(lines), _escaped(table.legend)]
        if remarks := [*self.unfinished, *self.warnings]:
            blocks.append("\n".join(f"- {_escaped(line)}" for line in remarks))
        return "\n\n".join(blocks) + "\n"

    def to_dict(self) -> dict[str, Any]:
        """Return ``datasets``, ``trials`` and each label's ``iqm`` as JSON values."""
        means = [
            {"label": label, **asdict(mean), "score_ranges": table.ranges}
            for table in self.tables
            for label, mean in table.means.items()
        ]
        return dict(as_json({"datasets": self.datasets, "trials": self.trials, "iqm": means}))

    def plot(self, path: PathLike) -> None:
        """Draw the scores and IQMs to an image file, in the format of its suffix."""
        heights = [len(table.outcomes) + 4 for table in self.tables]
        figure = require("matplotlib.figure", "plot").Figure(
            (8, 0.25 * sum(heights)), layout="constrained"
        )
        grid = figure.subplots(len(heights), height_ratios=heights, squeeze=False)
        for table, axes in zip(self.tables, grid[:, 0], strict=True):
            table.draw(axes)
        with atomic_path(path) as temporary:
            figure.savefig(temporary, dpi=100, format=Path(path).suffix[1:].lower())


def _cell(outcomes: list[Outcome | None]) -> str:
    finished = [o for o in outcomes if o]
    if len(finished) == len(outcomes) > _MOST_LISTED_SEEDS:
        mean = aggregate([np.array([o["return"] for o in finished])])
        return _interval(mean) + "?" * any(not o["reliable"] for o in finished)
    texts = (_number(o["return"]) + "?" * (not o["reliable"]) if o else "none" for o in outcomes)
    return ", ".join(texts)


def _interval(mean: Interval) -> str:
    ends = "one seed" if math.isnan(mean.low) else f"{_number(mean.low)} to {_number(mean.high)}"
    return f"{_number(mean.value)} ({ends})"


def _number(x: float) -> str:
    return f"{x:.0f}" if abs(x) >= 100 else f"{x:.3g}"


def _escaped(text: str) -> str:
    """Return ``text`` on one line, with the characters escaped that Markdown would interpret."""
    return re.sub(r"[|<\\*]|\[(?=.*\]\()", r"\\\g<0>", " ".join(text.splitlines()))


def _as_typed(text: str) -> str:
    """Escape dollar signs, between which matplotlib would read a formula."""
    return text.replace("$", r"\$")
