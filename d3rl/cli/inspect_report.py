"""What ``d3rl inspect`` says of a whole dataset, as JSON values and as text."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from d3rl.agent.action_spaces import fitting_algorithms
from d3rl.constants import ActionSpace
from d3rl.datasets.summary import Column, Summary, action_labels
from d3rl.datasets.summary_findings import findings
from d3rl.types import NDArray

_WIDTH = 100
_MOST_LABELS = 20


def facts(summary: Summary, questions: Sequence[str]) -> dict[str, Any]:
    """Return the description as JSON values. ``questions`` are what the reader had to guess."""
    actions, steps = summary.actions, int(summary.lengths.sum())
    spaces = [actions.space, *([ActionSpace.CONTINUOUS] if actions.ambiguous else [])]
    return {
        "episodes": len(summary.lengths),
        "terminated": int(summary.terminated.sum()),
        "truncated": int((~summary.terminated).sum()),
        "steps": steps,
        "transitions": steps - int((~summary.terminated & ~summary.has_final).sum()),
        "lengths": _spread(summary.lengths),
        "has_rewards": summary.has_rewards,
        "returns": _spread(summary.returns) if summary.has_rewards else None,
        "action_space": actions.space.name.lower(),
        "action_size": actions.size,
        "action_labels": list(action_labels(summary.metadata).values()) or None,
        "columns": {
            name: _column(column)
            for name, column in summary.columns.items()
            if name != "rewards" or summary.has_rewards
        },
        "findings": findings(summary, questions),
        "algorithms": [a for s in spaces for a in fitting_algorithms(s, summary.has_rewards)],
    }


def as_text(facts: dict[str, Any]) -> str:
    """Return the result of ``facts``, with its ``dataset`` and ``format``, as text."""
    unit = "choices" if facts["action_space"] == "discrete" else "dimensions"
    labels = facts["action_labels"] or []
    named = f": {', '.join(map(str, labels))}" if 0 < len(labels) <= _MOST_LABELS else ""
    no_returns = "none is finite" if facts["has_rewards"] else "none: there are no rewards"
    overview = [
        ("Dataset", facts["dataset"]),
        ("Format", facts["format"]),
        (
            "Episodes",
            f"{facts['episodes']:,} ({facts['terminated']:,} terminated, "
            f"{facts['truncated']:,} truncated)",
        ),
        ("Steps", f"{facts['steps']:,} ({facts['transitions']:,} transitions)"),
        ("Lengths", _numbers(facts["lengths"])),
        ("Returns", _numbers(facts["returns"]) if facts["returns"] else no_returns),
        ("Actions", f"{facts['action_space']}, {facts['action_size']:,} {unit}{named}"),
    ]
    columns = [
        (name, c["dtype"], str(tuple(c["shape"])), _numbers({k: c[k] for k in ("min", "max")}))
        for name, c in facts["columns"].items()
    ]
    messages = [f"- {finding['message']}" for finding in facts["findings"]] or ["Nothing unusual."]
    # The placeholder for spaces keeps a class and its command name on one line.
    algorithms = ", ".join(name.replace(" ", "\0") for name in facts["algorithms"])
    sections = [
        "\n".join(aligned(overview)),
        section("Columns", aligned(columns)),
        section("State of the data", messages),
        section("Algorithms that fit", textwrap.wrap(algorithms, _WIDTH - 2)).replace("\0", " "),
    ]
    return "\n\n".join(sections)


def section(title: str, lines: Sequence[str]) -> str:
    return "\n  ".join([title, *lines])


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return each row as a line, with the cells padded so that the columns line up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def finite(values: NDArray) -> NDArray:
    """Return the values that are finite in float32."""
    return np.asarray(values[np.abs(values) <= np.finfo(np.float32).max])


def _spread(values: NDArray) -> dict[str, float] | None:
    """Return statistics of the finite values, or ``None`` if there are none."""
    if not (values := finite(values)).size:
        return None
    of: dict[str, Any] = {"mean": np.mean, "std": np.std, "min": np.min, "median": np.median}
    return {name: function(values).item() for name, function in (of | {"max": np.max}).items()}


def _column(column: Column) -> dict[str, Any]:
    extremes = {"min": column.low.min(initial=np.inf), "max": column.high.max(initial=-np.inf)}
    return {
        "dtype": column.dtype.name,
        "shape": list(column.shape),
        **{name: float(value) if np.isfinite(value) else None for name, value in extremes.items()},
    }


def _numbers(values: dict[str, float | None]) -> str:
    return ", ".join(f"{name} {x:.6g}" for name, x in values.items() if x is not None)
