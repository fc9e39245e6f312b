"""The observed columns of logs, under the names and in the units that a user knows."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from d3rl.dataset.table_schema import TableSchema
from d3rl.dataset.tabular.calendar import WEEKDAYS
from d3rl.dataset.tabular.features import Feature, Number, Text, Time
from d3rl.types import NDArray

_MOST_LABELS, _HOURS_IN_A_GROUP = 6, 6

Groups = dict[str, NDArray]  # by name, flags (N,) of the rows that belong to each


@dataclass(frozen=True)
class Column:
    """One column, in N rows.

    Attributes:
        places: Where its numbers are in a flat observation.
        groups: Subgroups of the rows, for a table.
        questions: Pairs of opposite statements, such as "age < 40" and "age ≥ 40", each with the
            flags (N,) of the rows in which the first is true.
    """

    name: str
    places: slice
    groups: Groups
    questions: dict[tuple[str, str], NDArray]


def columns_of(x: NDArray, table: TableSchema | None) -> list[Column]:
    """Return the columns of the flat observations ``x`` (N, F)."""
    features: list[Feature] = table.features if table else []
    if sum(len(feature.parts) for feature in features) != x.shape[1]:  # no table, or its frames
        features = [Number(f"observation[{i}]") for i in range(x.shape[1])]
    edges = pairwise(np.cumsum([0, *(len(feature.parts) for feature in features)]).tolist())
    columns = []
    for feature, places in zip(features, (slice(*pair) for pair in edges), strict=True):
        if isinstance(feature, Number):
            described = _of_number(feature, x[:, places])
        elif isinstance(feature, Text):
            described = _of_text(feature, x[:, places] > 0)
        else:
            described = _of_time(feature, x[:, places])
        columns.append(Column(feature.name, places, *described))
    return columns


def _of_number(feature: Number, x: NDArray) -> tuple[Groups, dict[tuple[str, str], NDArray]]:
    known = x[:, -1] == 0 if feature.marks_empty else np.ones(len(x), bool)
    numbers = dict(zip(feature.parts[: feature.width or 1], x.T, strict=False))
    questions = {
        (f"{name} < {cut:g}", f"{name} ≥ {cut:g}"): values < cut
        for name, values in numbers.items()
        for cut in _cuts(values, 20)
    }
    name, values = next(iter(numbers.items()))
    groups = {}
    for low, high in pairwise([-np.inf, *_cuts(values[known], 4), np.inf]):
        label = f"{low:g} ≤ " * (low > -np.inf) + name + f" < {high:g}" * (high < np.inf)
        groups[label] = known & (low <= values) & (values < high)
    return groups | {f"{feature.name} is empty": ~known}, questions


def _of_text(feature: Text, flags: NDArray) -> tuple[Groups, dict[tuple[str, str], NDArray]]:
    name = feature.name
    wordings = [
        (f"is {word or 'empty'}", f"is not {word or 'empty'}") for word in feature.categories
    ]
    wordings += [(f"starts with {p}", f"does not start with {p}") for p in feature.prefixes or ()]
    questions = {
        (f"{name} {yes}", f"{name} {no}"): rows
        for (yes, no), rows in zip(wordings, flags.T, strict=True)
        if rows.any()
    }
    groups: Groups = {}
    rest = np.ones(len(flags), bool)
    for (statement, _), rows in sorted(questions.items(), key=lambda item: -item[1].sum()):
        if len(groups) < _MOST_LABELS and rest[rows].all():  # a prefix overlaps its codes
            groups[statement], rest = rows, rest & ~rows
    return groups | {f"any other {feature.name}": rest}, questions


def _of_time(feature: Time, x: NDArray) -> tuple[Groups, dict[tuple[str, str], NDArray]]:
    name, hours = feature.name, (np.arctan2(x[:, 0], x[:, 1]) * 12 / np.pi + 1e-3) % 24
    questions = {(f"{name} before {h}:00", f"{name} from {h}:00"): hours < h for h in range(1, 24)}
    for day, flags in zip(WEEKDAYS, x[:, 2:].T, strict=False):
        questions[f"{name} on a {day}", f"{name} not on a {day}"] = flags > 0
    groups = {
        f"{name} from {h}:00 to {h + _HOURS_IN_A_GROUP}:00": (h <= hours)
        & (hours < h + _HOURS_IN_A_GROUP)
        for h in range(0, 24, _HOURS_IN_A_GROUP)
    }
    return groups, questions


def _cuts(values: NDArray, n_parts: int) -> list[float]:
    """Return round numbers that divide ``values`` into at most ``n_parts`` similar parts."""
    if not len(values) or not (spread := values.std()):
        return []
    cuts = np.quantile(values, np.arange(1, n_parts) / n_parts, method="higher")
    if (cuts == values.min()).all():  # as in a flag that is seldom set
        cuts = values[values > values.min()].min(keepdims=True)
    cuts = cuts.round(1 - int(np.floor(np.log10(spread))))
    return [cut for cut in np.unique(cuts).tolist() if cut > values.min()]
