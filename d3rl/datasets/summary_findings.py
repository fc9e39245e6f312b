"""The problems in a dataset's statistics that its owner should know about before training."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.dataset.final_rewards import explain_unsampled
from d3rl.datasets.formats.flaws import way_out
from d3rl.datasets.summary import Summary, action_labels

# A finding has a ``kind``, a ``message``, and a key for each fact in the message.
Finding = dict[str, Any]

_SUSPICIOUS_SHARE = 0.1
_MOST_LISTED = 10
_ROUNDING = 1e-5


def findings(summary: Summary, questions: Sequence[str] = ()) -> list[Finding]:
    """Return all findings. ``questions`` are the ambiguities at which ``load`` would stop."""
    discrete = summary.actions.space == ActionSpace.DISCRETE
    of_actions = _indices if discrete else _bounds
    checks = (_flawed, _non_finite, _unsampled_rewards, of_actions, _constant, _one_step_episodes)
    lead = "This report guesses, but loading stops: "
    asked = [_finding("open_question", lead + question) for question in questions]
    return asked + [finding for check in checks for finding in check(summary)]


def _flawed(summary: Summary) -> Iterator[Finding]:
    if (flaws := summary.flaws).causes:
        stop = "" if flaws.are_few else f" With so many, loading stops. {way_out()}"
        yield _finding("flawed_episodes", flaws.describe() + stop, episodes=flaws.listed())


def _unsampled_rewards(summary: Summary) -> Iterator[Finding]:
    if count := summary.rewards.count_unsampled(~summary.terminated & ~summary.has_final):
        yield _finding("unsampled_rewards", explain_unsampled(count), count=count)


def _non_finite(summary: Summary) -> Iterator[Finding]:
    for name, column in summary.columns.items():
        if (first := column.first_non_finite) is not None:
            yield _finding(
                "non_finite",
                f"{name} has non-finite values: {column.non_finite:,}, the first in episode "
                f"{first.episode} at step {first.step}."
                + ("" if name.startswith("extras") else " Loading does not keep them."),
                column=name,
                count=column.non_finite,
                **first._asdict(),
            )


def _indices(summary: Summary) -> Iterator[Finding]:
    """Report discrete actions that are invalid, never taken, or possibly continuous."""
    size, counts = summary.actions.size, summary.action_counts
    wrong = sorted(value for value in counts if value % 1 or not 0 <= value < size)
    if wrong:
        steps = sum(counts[value] for value in wrong)
        yield _finding(
            "actions_out_of_range",
            f"Actions are out of range, which is 0 to {size - 1}, in {steps:,} steps: "
            f"{_listed(wrong)}. Loading refuses them.",
            actions=wrong[:_MOST_LISTED],
            count=steps,
        )
    if absent := size - (len(counts) - len(wrong)):
        some = list(islice((n for n in range(size) if n not in counts), _MOST_LISTED))
        labels = action_labels(summary.metadata)
        yield _finding(
            "actions_without_data",
            f"There is no data for {absent:,} of the {size:,} actions: "
            f"{_listed([labels.get(n, n) for n in some], absent)}.",
            actions=some,
            count=absent,
        )
    if summary.actions.ambiguous:
        yield _finding(
            "ambiguous_actions",
            "The actions are whole numbers stored as floats, so they may be continuous too.",
        )


def _bounds(summary: Summary) -> Iterator[Finding]:
    """Report continuous actions that lie outside the bounds that the dataset declares."""
    space = summary.metadata.get("minari", {}).get("action_space")
    if not isinstance(space, dict) or space.get("type") != "Box":
        return
    low, high = (np.ravel(np.array(space.get(side), float)) for side in ("low", "high"))
    if not {low.size, high.size} <= {1, summary.actions.size}:
        return
    column, names = summary.columns["actions"], summary.names("actions")
    outside = (column.low < low - _ROUNDING) | (column.high > high + _ROUNDING)
    if outside.any():
        elements = [names[i] for i in np.flatnonzero(outside)]
        least, most = column.low[outside].min(), column.high[outside].max()
        yield _finding(
            "actions_out_of_range",
            f"Actions are out of range: they leave their declared space in the dimensions "
            f"{_listed(elements)}, and reach from {least:.6g} to {most:.6g}.",
            range="their declared space",
            elements=elements,
            min=float(least),
            max=float(most),
        )


def _constant(summary: Summary) -> Iterator[Finding]:
    """Report the elements of each column that never change."""
    for name, column in summary.columns.items():
        if name.startswith("extras") or (name == "rewards" and not summary.has_rewards):
            continue
        constant = column.low == column.high
        # A few constant pixels are normal, so an image is reported only if all of it is constant.
        if not constant.any() or (constant.ndim > 2 and not constant.all()):
            continue
        names = summary.names(name) if constant.ndim <= 2 else []
        elements = [names[i] for i in np.flatnonzero(constant)] if names else []
        where = "" if constant.all() else f" at {len(elements)} of its {constant.size} elements"
        yield _finding(
            "constant",
            f"{name} is constant{where}{f': {_listed(elements)}' if where else ''}.",
            column=name,
            elements=elements,
        )


def _one_step_episodes(summary: Summary) -> Iterator[Finding]:
    count, total = int((summary.lengths == 1).sum()), len(summary.lengths)
    if count > max(1, _SUSPICIOUS_SHARE * total):
        yield _finding(
            "one_step_episodes",
            f"{count:,} of the {total:,} episodes ({count / total:.0%}) are one-step episodes. "
            "If that is not intended, check the episode ids, and look for repeated end flags.",
            count=count,
            share=count / total,
        )


def _finding(kind: str, message: str, **facts: Any) -> Finding:
    return {"kind": kind, "message": message, **facts}


def _listed(values: Sequence[Any], total: int = 0) -> str:
    """Return the first few values as text, and how many of ``total`` were left out."""
    more = (total or len(values)) - _MOST_LISTED
    return ", ".join(map(str, values[:_MOST_LISTED])) + (f" and {more:,} more" if more > 0 else "")
