"""Divides episodes into those before a moment and those after it."""

from datetime import date, datetime, timezone
from numbers import Real

import numpy as np

from d3rl.dataset.store import ColumnStore

TIME = "time"  # the extra column with each step's time, in seconds since 1970


def at_time(store: ColumnStore, when: float | str | date) -> tuple[ColumnStore, ColumnStore]:
    """Return the earlier and the later episodes; see ``ReplayBuffer.split_by_time``."""
    if TIME not in store.rows.columns["extras"]:
        raise ValueError(
            "The dataset has no times. Name a column of dates or times as from_table's step, and "
            "pass dates= if the day and the month could be confused."
        )
    store = ColumnStore.of(store)
    spans = store.spans.columns
    rows, _ = store.step_rows()
    times, length = store.rows.columns["extras"][TIME].reshape(-1), spans["length"]
    # An episode that terminates has one outcome, so all its steps go by the time of its end.
    of_ends = np.repeat(spans["start"] + length - 1, length)
    times = times[np.where(np.repeat(spans["terminated"], length), of_ends, rows)]
    if isinstance(when, Real) and 0 < float(when) < 1:
        moment = np.quantile(times, 1 - float(when), method="higher")
    else:
        moment = _seconds(when)
    before = np.add.reduceat((times < moment).astype(int), np.cumsum(length) - length)
    if not before.any() or (before == length).all():
        start, end = (np.datetime64(int(t), "s") for t in (times.min(), times.max()))
        raise ValueError(
            f"Nothing would be on one side of {when!r}. The steps go from {start} to {end}, where "
            "an episode that terminates counts by its end. A series has ending='timeout'."
        )
    # The first later row is the final observation of an episode that is cut.
    earlier = spans | {"length": before, "has_final": spans["has_final"] | (before < length)}
    later = spans | {"start": spans["start"] + before, "length": length - before}
    first, second = (
        ColumnStore(store.rows.columns, side, cells=store.cells).subset(
            np.flatnonzero(side["length"])
        )
        for side in (earlier, later)
    )
    return first, second


def _seconds(when: object) -> float:
    try:
        moment = datetime.fromisoformat(str(when).replace("Z", "+00:00"))
    except ValueError:
        raise ValueError(
            "split_by_time takes a fraction between 0 and 1, or a time such as '2024-12-31' or "
            f"'2024-12-31 18:00', not {when!r}."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
