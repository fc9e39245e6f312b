"""Reading vectors that Python, NumPy or PyTorch printed into the cells of a text column."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# A tuple needs a comma and a space, because an accountant's (1,234) is a negative number.
_VECTOR = r"(?s)^((array|tensor)\(.*\)|\[.*\]|\(.*,(\s.*)?\))$"
_AROUND_THE_NUMBERS = r"(array|tensor|np\.\w+)\(|(dtype|device)=[^,)]+|[\[\](),]"
_WORDS = {"True": "1", "False": "0", "None": "nan"}
_FIRST_ROWS = 64


def vectors(cells: Any, name: str) -> Any:
    """Return text cells as lists of float64, or ``None`` if any is not a printed vector."""
    first = next(filter(None, (cell.as_py() for cell in cells[:_FIRST_ROWS])), "[")
    if "[" not in first and "(" not in first:  # this settles it for numbers and most labels
        return None
    cells = _trimmed(cells)
    if not pc.all(pc.match_substring_regex(cells, _VECTOR)).as_py():
        return None
    if pc.any(pc.match_substring_regex(cells, r"[\s,]\.\.\.[\s,]")).as_py():
        raise ValueError(
            f"column {name!r} has long vectors that were printed with '...' in place of most of "
            "their numbers. Save the table again as Parquet."
        )
    cells = pc.replace_substring_regex(cells, _AROUND_THE_NUMBERS, " ")
    for word, number in _WORDS.items():
        cells = pc.replace_substring(cells, word, number)
    with suppress(pa.ArrowInvalid):
        return pc.ascii_split_whitespace(_trimmed(cells)).cast(pa.large_list(pa.float64()))
    return None


def _trimmed(cells: Any) -> Any:
    cells = pc.ascii_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)
