"""The record of how a table's columns were encoded as arrays, which datasets and models keep."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from d3rl.dataset.tabular.features import Feature, Number, Text, Time, from_json, to_json
from d3rl.types import NDArray

Label = str | int | float | bool


@dataclass(frozen=True)
class TableSchema:
    """Describes which columns of a table became the observations, actions and action masks.

    Attributes:
        features: The columns of an observation, in order.
        actions: The columns of an action, in order.
        labels: For discrete actions, ``labels[i]`` has the value of each action column for action
            i. It is ``None`` for continuous actions.
        masks: The columns of the action mask. There is either one column of flags for each action,
            or a single column. That column holds a vector of flags, or a list of the allowed
            actions among its ``categories``.
        options: The other options of ``from_table``, as they were given or found. They say where
            a later table has its episode ids, its steps and its rewards.
        is_inherited: Whether the encoding is that of an earlier table, and not fitted to this one.
    """

    features: list[Feature]
    actions: list[Number]
    labels: list[list[Label]] | None
    masks: list[Number | Text] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    is_inherited: bool = False

    @classmethod
    def from_json(cls, content: Mapping[str, Any] | None) -> "TableSchema | None":
        """Return the schema that ``to_json`` described, or ``None`` if ``content`` is ``None``."""
        if content is None:
            return None
        features, actions, masks = (
            list(map(from_json, listed))
            for listed in (content["features"], content["actions"], content.get("masks", ()))
        )
        return cls(**{**content, "features": features, "actions": actions, "masks": masks})

    def to_json(self) -> dict[str, Any]:
        """Return the schema as plain JSON values."""
        columns: dict[str, Any] = {n: getattr(self, n) for n in ("features", "actions", "masks")}
        return vars(self) | {name: list(map(to_json, parts)) for name, parts in columns.items()}

    def names(self) -> dict[str, list[Any]]:
        """Return the names of a policy's inputs and outputs, and the labels of discrete actions."""
        names: dict[str, list[Any]] = {
            "feature_names": [part for feature in self.features for part in feature.parts],
            "action_names": [part for action in self.actions for part in action.parts],
        }
        if self.labels is not None:
            names["action_labels"] = [row[0] if len(row) == 1 else row for row in self.labels]
        return names

    @property
    def has_times(self) -> bool:
        """Whether a feature needs the time of the episode's previous row."""
        return any(isinstance(feature, Time) for feature in self.features)

    def encode_actions(self, values: Any) -> NDArray:
        """Return actions in the table's own values, as ``decode`` gives them, as the model's."""
        if self.labels is None:
            return np.asarray(values, float)
        rows = np.asarray(values, object).reshape(-1, len(self.actions)).tolist()
        number = {tuple(label): i for i, label in enumerate(self.labels)}
        if unknown := [row for row in rows if tuple(row) not in number]:
            known = self.names()["action_labels"]
            raise ValueError(f"{unknown[0]!r} is not an action. The actions are {known!r:.300}.")
        return np.array([number[tuple(row)] for row in rows])

    def decode(self, actions: NDArray) -> NDArray:
        """Return predicted actions as the table's own values.

        The result is (N,) if there is one action column, and otherwise (N, columns).
        """
        if self.labels is not None:
            mixed = len({type(value) for row in self.labels for value in row}) > 1
            actions = np.array(self.labels, dtype=object if mixed else None)[actions]
        return actions[:, 0] if actions.shape[1] == 1 else actions


def schema_of(metadata: Mapping[str, Any]) -> TableSchema | None:
    """Return the schema in a dataset's metadata, or ``None`` if the data was not a table."""
    return TableSchema.from_json(metadata.get("table"))


def check_same(ours: TableSchema | None, theirs: TableSchema | None, owner: str) -> None:
    """Raise a ``ValueError`` if two schemas have different columns or action labels.

    Two tables can give arrays of the same shape that mean different things. ``owner`` names the
    holder of ``ours`` in the message. Nothing is checked if either schema is ``None``.
    """
    if ours is None or theirs is None:
        return
    if difference := first_difference(ours, theirs):
        what, a, b = difference
        raise ValueError(
            f"{owner} has the {what} {a!r:.300}, but the table has {b!r:.300}. "
            "Encode them alike, with from_table(..., like=the_first)."
        )


def first_difference(ours: TableSchema, theirs: TableSchema) -> tuple[str, Any, Any] | None:
    """Return what first shows that two schemas encode a row differently, and its two values."""
    a, b = (schema.names() | {"fill_values": _fills(schema)} for schema in (ours, theirs))
    for key in ("feature_names", "action_labels", "action_names", "fill_values"):
        if _comparable(key, a.get(key, [])) != _comparable(key, b.get(key, [])):
            return key.replace("_", " "), a.get(key), b.get(key)
    return None


def _fills(schema: TableSchema) -> list[Any]:
    """Return the values that have been filled in. A time always lacks its first interval."""
    features = (f for f in schema.features if not isinstance(f, Text))
    return [f.fill for f in features if f.marks_empty or not isinstance(f, Number)]


def plain(name: str) -> str:
    """Return a column name in a normal form that ignores case, spaces and underscores."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def _comparable(key: str, values: Sequence[Any]) -> Sequence[Any]:
    return [plain(value) for value in values] if key.endswith("names") else values
