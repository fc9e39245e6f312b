"""A table from any source, whose columns are found by name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from d3rl.dataset.table_schema import plain
from d3rl.datasets.formats.table import printed
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.decimals import Decimals
from d3rl.datasets.formats.table.words import is_text
from d3rl.types import NDArray


@dataclass(frozen=True)
class Frame:
    """A table of N rows. Names match regardless of letter case and spacing.

    Attributes:
        rows: (N,), the row number that an error message gives for each row.
        decimals: How the table writes its numbers.
        is_delimited: Whether the table came from CSV, a similar text file or a spreadsheet.
    """

    table: pa.Table
    rows: NDArray
    decimals: Decimals
    is_delimited: bool = False

    @staticmethod
    def of(table: pa.Table) -> "Frame":
        """Return a frame of typed cells, whose rows count from 0."""
        return Frame(table, np.arange(len(table)), Decimals())

    @staticmethod
    def joined(parts: Mapping[str, "Frame"]) -> "Frame":
        """Return the rows of the named parts, which must have the same columns, as one frame."""
        filled = [(name, part) for name, part in parts.items() if len(part)]
        (name, first), *others = filled or parts.items()
        for other, part in others:
            if odd := {*first.names} ^ {*part.names}:
                raise ValueError(
                    f"{name} and {other} are not parts of one table, since only one of them has "
                    f"the column {min(odd)!r}. Load the file that you need by itself."
                )
        if not others:
            return first
        frames = [first, *(part for _, part in others)]
        try:
            table = pa.concat_tables([f.table for f in frames], promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(f"its parts do not fit together: {error}") from error
        decimals = replace(first.decimals, has_commas=any(f.decimals.has_commas for f in frames))
        return replace(first, table=table, rows=np.arange(len(table)), decimals=decimals)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> list[str]:
        return [name.strip() for name in self.table.column_names]

    def position(self, name: str) -> int:
        """Return the index of the column ``name``, which must exist and be unambiguous."""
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

    def has(self, names: Iterable[str]) -> bool:
        """Return whether the table has a column for each of the names."""
        return all(plain(name) in self._positions for name in names)

    def matches(self, names: Iterable[str]) -> list[int]:
        """Return the indices of all columns that match any of the names."""
        return sorted({i for name in names for i in self._positions.get(plain(name), ())})

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            positions.setdefault(plain(name), []).append(i)
        return positions

    def expanded(self, name: str) -> list[str]:
        """Return ``[name]``, or the names of all its fields if it names a nested record."""
        if self.matches([name]):
            return [name]
        return [n for n in self.names if plain(n).startswith(f"{plain(name)}.")] or [name]

    def column(self, name: str) -> Column:
        """Return the column ``name``, which must exist and be unambiguous."""
        return self._at(self.position(name), name)

    def all_named(self, names: Iterable[str]) -> list[Column]:
        """Return every column that has one of the names, even if two have the same."""
        return [self._at(position, self.names[position]) for position in self.matches(names)]

    def _at(self, position: int, name: str) -> Column:
        """Return the column at ``position``. Lists that all have one element are unwrapped."""
        if (position, name) not in self._columns:  # a column keeps what it has parsed
            values = self.table.column(position)
            column = Column(name, values, self.rows, self.decimals)
            is_list = column.is_vector and not values.null_count
            if is_list and pc.all(pc.equal(pc.list_value_length(values), 1)).as_py():
                column = replace(column, values=pc.list_flatten(values))
            self._columns[position, name] = column
        return self._columns[position, name]

    @cached_property
    def _columns(self) -> dict[tuple[int, str], Column]:
        return {}

    def with_cells(self, cells: Mapping[str, str | None]) -> "Frame":
        """Return the frame with a column of one repeated cell for each name that it lacks."""
        table = self.table
        for name in (name for name in cells if name not in self.names):
            table = table.append_column(
                name, pa.repeat(pa.scalar(cells[name], "string"), len(self))
            )
        return replace(self, table=table)

    def with_decimals_of(self, names: Sequence[str]) -> "Frame":
        """Return the frame with the decimal mark that the columns ``names`` show.

        Those that hold printed vectors, such as ``[0.5 1.5]``, become columns of lists. Pass only
        columns that are read as numbers, since a label such as ``3,7`` would mislead.
        """
        columns, texts = self.table.columns, []
        for position in dict.fromkeys(map(self.position, names)):
            if not is_text(columns[position].type):
                continue
            if (lists := printed.vectors(columns[position], self.names[position])) is None:
                texts.append(columns[position])
            else:
                columns[position] = lists
        table = pa.table(columns, self.table.column_names)
        return replace(self, table=table, decimals=self.decimals.learn(texts))

    def columns(self, names: Sequence[str]) -> list[Column]:
        return [self.column(name) for name in names]

    def only(self, chosen: NDArray) -> "Frame":
        """Return a frame of the rows where ``chosen`` (N,) is true."""
        return replace(self, table=self.table.filter(chosen), rows=self.rows[chosen])

    def without_empty_rows(self) -> "Frame":
        """Return the frame without the rows in which every cell is empty."""
        empty = np.arange(len(self))
        for values in self.table.columns:
            if len(empty) < len(self):
                values = values.take(empty)
            if not len(empty := empty[Column("", values, empty, self.decimals).empty]):
                return self
        return self.only(~np.isin(np.arange(len(self)), empty))
