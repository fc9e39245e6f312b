"""The record of how a table's columns were encoded as arrays, which datasets and models keep."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from d3rl.types import NDArray

Label = str | int | float | bool


@dataclass(frozen=True)
class Feature:
    """One column of a table: a number, a vector of ``width`` numbers, or one of ``categories``.

    A category is one-hot encoded.
    """

    name: str
    width: int | None = None
    categories: list[str] | None = None

    @property
    def parts(self) -> list[str]:
        """The name of each number that encodes the column, such as ``x[0]`` or ``colour=red``."""
        if self.categories is not None:
            return [f"{self.name}={category}" for category in self.categories]
        return [f"{self.name}[{i}]" for i in range(self.width)] if self.width else [self.name]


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
    """

    features: list[Feature]
    actions: list[Feature]
    labels: list[list[Label]] | None
    masks: list[Feature] = field(default_factory=list)

    @classmethod
    def from_json(cls, content: Mapping[str, Any] | None) -> "TableSchema | None":
        """Return the schema that ``to_json`` described, or ``None`` if ``content`` is ``None``."""
        if content is None:
            return None
        features, actions, masks = (
            [Feature(**f) for f in listed]
            for listed in (content["features"], content["actions"], content.get("masks", ()))
        )
        return cls(features, actions, content["labels"], masks)

    def to_json(self) -> dict[str, Any]:
        """Return the schema as plain JSON values."""
        return asdict(self)

    def names(self) -> dict[str, list[Any]]:
        """Return the names of a policy's inputs and outputs, and the labels of discrete actions."""
        names: dict[str, list[Any]] = {
            "feature_names": [part for feature in self.features for part in feature.parts],
            "action_names": [part for action in self.actions for part in action.parts],
        }
        if self.labels is not None:
            names["action_labels"] = [row[0] if len(row) == 1 else row for row in self.labels]
        return names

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
    a, b = ours.names(), theirs.names()
    for key in ("feature_names", "action_labels", "action_names"):
        if _comparable(key, a.get(key, [])) != _comparable(key, b.get(key, [])):
            raise ValueError(
                f"{owner} has the {key.replace('_', ' ')} {a.get(key)!r:.300}, but the table has "
                f"{b.get(key)!r:.300}. Encode them alike, with from_table(..., like=the_first)."
            )


def plain(name: str) -> str:
    """Return a column name in a normal form that ignores case, spaces and underscores."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def _comparable(key: str, values: Sequence[Any]) -> Sequence[Any]:
    return values if key == "action_labels" else [plain(value) for value in values]
