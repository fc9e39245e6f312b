"""The observed cells of a table, before they are encoded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from d3rl.dataset.tabular.features import Feature
from d3rl.types import NDArray


@dataclass(frozen=True)
class Cells:
    """N rows of the observed columns.

    Attributes:
        columns: The cells of each feature, in the form that its class describes.
        rows: (N,), the number by which the user knows each row.
    """

    columns: Sequence[Any]
    rows: NDArray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> "Cells":
        return Cells([column[index] for column in self.columns], self.rows[index])

    def of(self, features: Sequence[Feature]) -> Iterator[tuple[Any, Any]]:
        """Return each feature with its cells."""
        return zip(features, self.columns, strict=True)

    def refit(self, features: Sequence[Feature], starts: NDArray) -> list[Feature]:
        """Return the features with the same layout, but learned from these rows."""
        return [feature.refit(cells, starts) for feature, cells in self.of(features)]
