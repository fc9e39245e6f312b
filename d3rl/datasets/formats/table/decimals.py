"""Parsing numbers in text, where a point or a comma may be a decimal or a thousands separator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_OTHER = {".": ",", ",": "."}
_SPACES = "[ '\u00a0\u202f\u2019]"  # these only ever group thousands


@dataclass(frozen=True)
class Decimals:
    """What is known about how a table writes its numbers.

    Args:
        mark: The decimal mark, if it is known.
        doubt_points: Whether a point could be a thousands separator, as it could in any text file.
        has_commas: False if no cell can contain a comma, which saves searching for commas.
    """

    mark: str | None = None
    doubt_points: bool = False
    has_commas: bool = True

    def learn(self, columns: Sequence[Any]) -> "Decimals":
        """Return a copy with the decimal mark that the unambiguous numbers in ``columns`` show.

        If the columns show both marks or neither, the mark stays unknown.
        """
        if self.mark is not None:
            return self
        commas = self.has_commas and any(_shows(cells, ",") for cells in columns)
        points = any(_shows(cells, ".") for cells in columns)
        if commas != points:
            return replace(self, mark="," if commas else ".")
        return replace(self, doubt_points=self.doubt_points or commas)

    @property
    def reads_points(self) -> bool:
        """Whether a point is certainly the decimal mark, so that 1.234 does not mean 1234."""
        return self.mark == "." or (self.mark is None and not self.doubt_points)

    def ambiguous(self, cells: Any) -> Any:
        """Return Arrow booleans that mark the cells, such as 1,234, that have two readings."""
        marks = "" if self.mark else ".," if self.doubt_points else ","
        pattern = rf"^[+-]?[1-9]\d{{0,2}}[{marks}]\d{{3}}$" if marks else "$."
        return pc.match_substring_regex(cells, pattern)

    def parse(self, cells: Any) -> Any:
        """Return trimmed text cells as Arrow float64, with null where a cell is not a number."""
        mark = self.mark or "."
        group = f"(?:[{_OTHER[mark]}]|{_SPACES})"
        cells = pc.replace_substring(cells, "\u2212", "-")
        grouped = pc.match_substring_regex(cells, rf"^[+-]?{_thousands(group)}([{mark}]\d*)?$")
        if pc.any(grouped).as_py():
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, group, ""), cells)
        number = rf"^[+-]?((\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?|(?i:inf|infinity|nan))$"
        cells = pc.if_else(pc.match_substring_regex(cells, number), cells, None)
        return pc.replace_substring(cells, mark, ".").cast(pa.float64())


def _thousands(group: str) -> str:
    return rf"[1-9]\d{{0,2}}({group}\d{{3}})+"


def _shows(cells: Any, mark: str) -> bool:
    """Return whether any cell is a number in which ``mark`` can only be the decimal mark."""
    whole = rf"(\d*|{_thousands(f'(?:[{_OTHER[mark]}]|{_SPACES})')})"
    for part in (cells[:256], cells[256:]):  # the first few nearly always settle it
        part = pc.utf8_trim_whitespace(part.filter(pc.match_substring(part, mark)))
        fraction = pc.match_substring_regex(part, rf"^[+-]?{whole}[{mark}]\d+([eE][+-]?\d+)?$")
        grouped = pc.match_substring_regex(part, rf"^[+-]?{_thousands(f'[{mark}]')}$")
        if pc.any(pc.and_not(fraction, grouped)).as_py():
            return True
    return False
