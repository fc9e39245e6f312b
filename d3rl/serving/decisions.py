"""Decides raw rows with a model, and appends each decision to a table in JSON Lines."""

import json
import os
import threading
import uuid
from pathlib import Path
from typing import Any

from d3rl.algos import TransformerAlgoBase
from d3rl.core.rules import FRACTION, check
from d3rl.dataset.table_schema import plain
from d3rl.dataset.tabular.features import Number
from d3rl.serving.exploration import Exploration

Row = dict[str, Any]

ID, PROPENSITY = "decision_id", "propensity"


class Decider:
    """Acts for one request at a time.

    Args:
        log: The file to which the decisions are appended, if any.
        explore: The ``rate`` of ``Exploration``.
        unusual: As in ``predict_table``.
    """

    def __init__(
        self, model: Any, log: Path | None, explore: float, unusual: str, seed: int | None = None
    ) -> None:
        check(FRACTION, explore=explore)
        if isinstance(model, TransformerAlgoBase):
            raise ValueError("A transformer needs each step's reward. Use its actor() in Python.")
        if (table := model.data_schema.table) is None:
            raise ValueError("Only a model that was trained on a table is served. Export this one.")
        if "episode" not in table.options and model.wrapper_for_rows(is_live=True):
            raise ValueError(
                "This policy remembers each episode. Train it on a table with the episodes' ids."
            )
        if log and log.suffix != ".jsonl":
            raise ValueError(f"The log is in JSON Lines, so {log} must end in .jsonl.")
        self._act, self._exploration = (
            model.actor(unusual=unusual),
            Exploration(model, explore, seed),
        )
        self._model, self._unusual, self._log, self._lock = model, unusual, log, threading.Lock()
        self.columns = [part.name for part in (*table.features, *table.masks)]
        self.action_names = table.names()["action_names"]
        if taken := [n for n in (*self.columns, *self.action_names) if n in (ID, PROPENSITY)]:
            raise ValueError(f"The server adds a column {taken[0]}. Rename yours, and train again.")
        self._numbers = {f.name for f in table.features if isinstance(f, Number) and not f.is_flag}
        keys = [*(table.options.get("episode") or ()), *(table.options.get("step") or ())]
        self._kept = {plain(name): name for name in (*keys, *self.columns)}
        self._append([])  # a log that cannot be written is found now

    def decide(self, rows: list[Row]) -> list[Row]:
        """Return each row's id, action and propensity. A bad row fails them all."""
        rows = [self._known(row, number) for number, row in enumerate(rows, 1)]
        with self._lock:
            (propensities := self._exploration.propensities).clear()
            actions = self._act(rows, vary=self._exploration).reshape(len(rows), -1).tolist()
            decisions = [
                {ID: rows[i][ID], **dict(zip(self.action_names, action, strict=True))}
                | ({PROPENSITY: propensities[i]} if propensities else {})
                for i, action in enumerate(actions)
            ]
            unusual = self._model.unusual_rows(rows) if self._unusual == "empty" else {}
            records = [row | decision for row, decision in zip(rows, decisions, strict=True)]
            for column, i in ((name, i) for name, some in unusual.items() for i in some):
                decisions[i].setdefault("unusual", []).append(column)
                records[i][column] = None  # as the policy saw it
            self._append(records)
        return decisions

    def end(self, ids: list[Any]) -> None:
        """Forget the episodes with these ids. An id of several columns is a list."""
        with self._lock:
            self._act.end(*(tuple(id) if isinstance(id, list) else id for id in ids))

    def _known(self, row: Row, number: int) -> Row:
        """Return the cells that the model reads, under its own names. No other reaches the log."""
        known = {
            self._kept[plain(name)]: cell for name, cell in row.items() if plain(name) in self._kept
        }
        if missing := [name for name in self.columns if name not in known]:
            raise ValueError(
                f"Row {number} lacks {', '.join(map(repr, missing))}. For an empty cell, send null."
            )
        if flags := [name for name in self._numbers if isinstance(known[name], bool)]:
            raise ValueError(f"In row {number}, {min(flags)!r} must be a number.")
        return {ID: uuid.uuid4().hex} | known

    def _append(self, records: list[Row]) -> None:
        if self._log is None:
            return
        lines = "".join(json.dumps(record, allow_nan=False) + "\n" for record in records)
        with open(self._log, "a", encoding="utf-8", opener=_for_its_owner) as file:
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())


def _for_its_owner(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
