"""A table from any source, whose columns are found by name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from d3rl.dataset.table_schema import plain
from d3rl.formats.table.column import Column, is_text
from d3rl.formats.table.decimals import Decimals
from d3rl.types import NDArray


@dataclass(frozen=True)
class Frame:
    """``rows`` has the number by which the user knows each row."""

    table: pa.Table
    rows: NDArray
    decimals: Decimals

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> list[str]:
        return [name.strip() for name in self.table.column_names]

    def position(self, name: str) -> int:
        found = self.matches([name])
        exact = [i for i in found if self.names[i] == name]
        if len(exact or found) == 1:
            return (exact or found)[0]
        if found:
            twins = " and ".join(f"{self.names[i]!r} (column {i + 1})" for i in found)
            raise ValueError(f"{name!r} could be {twins}. Rename one of them.")
        raise ValueError(
            f"there is no column {name!r}. The table has: {', '.join(self.names):.500}."
        )

    def matches(self, names: Iterable[str]) -> list[int]:
        wanted = set(map(plain, names))
        return [i for i, name in enumerate(self.names) if plain(name) in wanted]

    def column(self, name: str) -> Column:
        values = self.table.column(self.position(name))
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if is_text(values.type) or pa.types.is_null(values.type):
            values = values.cast(pa.large_string() if values.nbytes >> 30 else pa.string())
        return Column(name, values, self.rows, self.decimals)

    def columns(self, names: Sequence[str]) -> list[Column]:
        return [self.column(name) for name in names]

    def only(self, chosen: NDArray) -> "Frame":
        """The rows where ``chosen`` is true."""
        return replace(self, table=self.table.filter(chosen), rows=self.rows[chosen])

    def without_empty_rows(self) -> "Frame":
        empty = np.arange(len(self))
        for values in self.table.columns:
            if len(empty) < len(self):
                values = values.take(empty)
            blank = pc.is_null(values, nan_is_null=True)
            if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
                blank = pc.equal(pc.utf8_trim_whitespace(values), "").fill_null(True)
            if not len(empty := empty[blank.to_numpy()]):
                return self
        return self.only(~np.isin(np.arange(len(self)), empty))
