"""Finding the cells that are unlike anything in the logs on which an encoding was fitted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from d3rl.core.notices import warn
from d3rl.dataset.spelling import option
from d3rl.dataset.tabular.cells import Cells
from d3rl.dataset.tabular.features import Feature, Number, Text
from d3rl.types import NDArray

MISSING_CODES = (-999, -9999, -99999)
_MOST_COLUMNS, _MOST_ROWS = 8, 8  # in a message
_SHARE_OF_A_NEW_UNIT = 0.9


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
        if isinstance(feature, Number) and (far := feature.is_far(values)).any():
            problem = f"values far outside the logs, such as {values[far][0]:g}"
            found.append(Finding(feature.name, np.flatnonzero(far.any(axis=1)), problem))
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
    if choice == "keep" or not (findings := find(features, cells)):
        return cells
    if choice == "refuse":
        raise ValueError(_listed(findings, cells.rows))
    outcome = (
        "The policy acts as if these values were unknown. Check the units. To act on far numbers, "
        f"pass {option('unusual', 'keep')}."
    )
    warn(UnusualValuesWarning(f"{_listed(findings, cells.rows)} {outcome}", by_column(findings)))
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
                raise ValueError(
                    f"nearly all of the column {feature.name!r} is far outside the earlier logs, "
                    f"from row {cells.rows[far].min()} on. If its unit has changed, convert it. "
                    f"If not, load the table with {option('like')} and {option('unusual', 'keep')}."
                )
    outcome = "Far numbers are kept, but for codes such as -999. Check the units."
    rows = {name: np.unique(cells.rows[found]) for name, found in by_column(findings).items()}
    warn(UnusualValuesWarning(f"{_listed(findings, cells.rows)} {outcome}", rows))
    return kept


def without_missing_codes(name: str, values: NDArray) -> NDArray:
    """Return ``values`` with NaN for a code such as -999, if no other value is negative."""
    if np.fmin.reduce(values, None) not in MISSING_CODES:
        return values
    if not np.isin(negative := values[values < 0], MISSING_CODES).all():
        return values
    warn(
        f"In the column {name!r}, {negative[0]:g} is taken for an empty cell. If it is a real "
        f"value, pass {option('unusual', 'keep')}."
    )
    return np.where(values < 0, np.nan, values)


def _emptied(feature: Feature, cells: Any, only_codes: bool) -> Any:
    if not isinstance(feature, Number) or not (far := feature.is_far(cells)).any():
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
