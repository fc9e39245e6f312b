"""How a table's columns became arrays. Datasets and models keep it, as JSON."""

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
    """A number, a vector of ``width`` numbers, or one of ``categories``, which is one-hot."""

    name: str
    width: int | None = None
    categories: list[str] | None = None

    @property
    def parts(self) -> list[str]:
        if self.categories is not None:
            return [f"{self.name}={category}" for category in self.categories]
        return [f"{self.name}[{i}]" for i in range(self.width)] if self.width else [self.name]


@dataclass(frozen=True)
class TableSchema:
    """Discrete action i stands for ``labels[i]``, which has a value for each action column.

    ``masks`` are a column of flags for each action, or one column: a vector of such flags, or
    lists of the allowed ones among its ``categories``.
    """

    features: list[Feature]
    actions: list[Feature]
    labels: list[list[Label]] | None
    masks: list[Feature] = field(default_factory=list)

    @classmethod
    def from_json(cls, content: Mapping[str, Any] | None) -> "TableSchema | None":
        if content is None:
            return None
        features, actions, masks = (
            [Feature(**f) for f in listed]
            for listed in (content["features"], content["actions"], content.get("masks", ()))
        )
        return cls(features, actions, content["labels"], masks)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def names(self) -> dict[str, list[Any]]:
        """What each input and output of a policy means."""
        names: dict[str, list[Any]] = {
            "feature_names": [part for feature in self.features for part in feature.parts],
            "action_names": [part for action in self.actions for part in action.parts],
        }
        if self.labels is not None:
            names["action_labels"] = [row[0] if len(row) == 1 else row for row in self.labels]
        return names

    def decode(self, actions: NDArray) -> NDArray:
        """Predictions as the table has them: (N,) for one action column, else (N, columns)."""
        if self.labels is not None:
            mixed = len({type(value) for row in self.labels for value in row}) > 1
            actions = np.array(self.labels, dtype=object if mixed else None)[actions]
        return actions[:, 0] if actions.shape[1] == 1 else actions


def schema_of(metadata: Mapping[str, Any]) -> TableSchema | None:
    return TableSchema.from_json(metadata.get("table"))


def check_same(ours: TableSchema | None, theirs: TableSchema | None, owner: str) -> None:
    """Two tables can give arrays of one shape that mean different things."""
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
    """A column's name without what people write in different ways."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def _comparable(key: str, values: Sequence[Any]) -> Sequence[Any]:
    return values if key == "action_labels" else [plain(value) for value in values]
