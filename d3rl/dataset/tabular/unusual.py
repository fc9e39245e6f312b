"""Finding the cells that are unlike anything in the logs on which an encoding was fitted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from d3rl.core.notices import warn
from d3rl.dataset.spelling import option
from d3rl.dataset.tabular.cells import Cells
from d3rl.dataset.tabular.features import Feature, Number, Text
from d3rl.types import NDArray

MISSING_CODES = (-99999, -9999, -999, -99, 999, 9999, 99999)
UNREADABLE = np.inf  # stands for a cell that is neither empty nor of its column's kind
_MOST_COLUMNS, _MOST_ROWS = 8, 8  # in a message
_SHARE_OF_A_NEW_UNIT = 0.9
_FAR = "values far outside the logs"


class UnusualValuesWarning(UserWarning):
    """Some cells are unlike the logs. ``rows`` has their rows (K,), by column."""

    def __init__(self, message: str, rows: dict[str, NDArray] | None = None) -> None:
        super().__init__(message)
        self.rows = rows or {}


class Finding(NamedTuple):
    """The unusual cells of one column: their positions (K,), and what is unusual about them."""

    column: str
    positions: NDArray
    problem: str


def find(features: Sequence[Feature], cells: Cells) -> list[Finding]:
    """Return the numbers far outside the logs, and the labels and empty cells that are new."""
    found = []
    for feature, values in cells.of(features):
        if isinstance(feature, Text):
            if (rows := np.flatnonzero(feature.is_new(values))).size:
                word = values.words[values.indices[rows[0]]]
                found.append(
                    Finding(feature.name, rows, f"values that are new, such as {word!r:.40}")
                )
            continue
        far, unreadable = feature.is_far(values), np.isinf(values)
        if (rows := np.flatnonzero((far := far & ~unreadable).any(axis=1))).size:
            found.append(Finding(feature.name, rows, f"{_FAR}, such as {values[far][0]:g}"))
        if (rows := np.flatnonzero(unreadable.any(axis=1))).size:
            found.append(Finding(feature.name, rows, "cells that cannot be read"))
        empty = np.isnan(values if isinstance(feature, Number) else values[:, :1]).any(axis=1)
        if empty.any() and not feature.marks_empty:
            problem = "empty cells, which the logs never had"
            found.append(Finding(feature.name, np.flatnonzero(empty), problem))
    return found


def by_column(findings: Sequence[Finding]) -> dict[str, NDArray]:
    """Return the sorted positions of the unusual cells of each column that has any."""
    rows: dict[str, NDArray] = {}
    for column, positions, _ in findings:
        rows[column] = np.union1d(rows.get(column, positions), positions)
    return rows


def for_prediction(features: Sequence[Feature], cells: Cells, choice: str) -> Cells:
    """Return the cells on which a policy may act. ``choice`` is ``predict_table``'s ``unusual``."""
    if choice == "keep":
        return cells
    findings, outcome = find(features, cells), "The policy acts as if these cells were unknown."
    if findings and choice == "refuse":
        raise ValueError(_listed(findings, cells.rows))
    if findings:
        advice = f" Check the units. To act on far numbers, pass {option('unusual', 'keep')}."
        message = f"{_listed(findings, cells.rows)} {outcome}{advice * _has_far_ones(findings)}"
        warn(UnusualValuesWarning(message, by_column(findings)))
    return Cells([_emptied(*pair, only_codes=False) for pair in cells.of(features)], cells.rows)


def for_dataset(features: Sequence[Feature], cells: Cells, choice: str | None) -> Cells:
    """Return the cells of new logs. Their far numbers are data too, unless they are missing codes.

    ``choice`` is ``from_table``'s ``unusual``.
    """
    kept = Cells([_emptied(*pair, choice != "empty") for pair in cells.of(features)], cells.rows)
    if choice is not None or not (findings := find(features, cells)):
        return kept
    for feature, values in kept.of(features):
        if isinstance(feature, Number):
            far, filled = feature.is_far(values).any(axis=1), ~np.isnan(values[:, 0])
            if far.sum() > max(_SHARE_OF_A_NEW_UNIT * filled.sum(), _MOST_ROWS):
                raise ValueError(about_a_new_unit(feature.name))
    advice = " Check the units. Far numbers are kept, except that a code such as -999 is empty."
    rows = {name: np.unique(cells.rows[found]) for name, found in by_column(findings).items()}
    warn(
        UnusualValuesWarning(_listed(findings, cells.rows) + advice * _has_far_ones(findings), rows)
    )
    return kept


def about_a_new_unit(name: str) -> str:
    """Return the message about a column that lies mostly outside the earlier logs."""
    return (
        f"most of the column {name!r} is far outside the earlier logs. If its unit has changed, "
        f"convert it. If not, load the table with {option('like')} and {option('unusual', 'keep')}."
    )


def without_missing_codes(name: str, values: NDArray) -> NDArray:
    """Return ``values`` with NaN for each code such as -999 that lies far from all other values."""
    ends = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    if not np.isin(ends, MISSING_CODES).any():
        return values
    is_code = np.isin(values, MISSING_CODES)
    if not (others := values[~is_code & ~np.isnan(values)]).size:
        return values
    least, most = others.min(), others.max()
    is_apart = np.maximum(least - values, values - most) > 2 * (most - least)
    if not (missing := is_code & (is_apart | ((values < 0) & (least >= 0)))).any():
        return values
    warn(
        f"In the column {name!r}, {values[missing][0]:g} is taken for an empty cell. If it is a "
        f"real value, pass {option('unusual', 'keep')}."
    )
    return np.where(missing, np.nan, values)


def _has_far_ones(findings: Sequence[Finding]) -> bool:
    return any(finding.problem.startswith(_FAR) for finding in findings)


def _emptied(feature: Feature, cells: Any, only_codes: bool) -> Any:
    if isinstance(feature, Text) or not (far := feature.is_far(cells)).any():
        return cells
    return np.where(far & np.isin(cells, MISSING_CODES) if only_codes else far, np.nan, cells)


def _listed(findings: Sequence[Finding], rows: NDArray) -> str:
    sentences = []
    for column, positions, problem in findings[:_MOST_COLUMNS]:
        numbers = np.unique(rows[positions])
        where = ", ".join(map(str, numbers[:_MOST_ROWS]))
        more = f" and {len(numbers) - _MOST_ROWS:,} more" * (len(numbers) > _MOST_ROWS)
        plural = "s" * (len(numbers) > 1)
        sentences.append(f"The column {column!r} has {problem}, in row{plural} {where}{more}.")
    if len(findings) > _MOST_COLUMNS:
        sentences.append(f"There are {len(findings) - _MOST_COLUMNS} more such findings.")
    return " ".join(sentences)
