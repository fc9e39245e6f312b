"""The standard spelling of a cell's text, and the words for flags and for missing values."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_TRUE, _FALSE = ("true", "yes", "t", "y"), ("false", "no", "f", "n")
PLAIN_FLAGS = frozenset({"true", "yes", "false", "no", "0", "1"})  # a letter may be a label
# What R, SAS, databases and spreadsheets write for a missing value. "None" is not included, because
# it is a common label.
MISSING = frozenset(
    {"na", "n/a", "<na>", "nan", "-nan", "nat", "null", r"\n", ".", "?"}
    | {"#n/a", "#na", "#null!", "#value!", "#ref!", "#div/0!", "#name?", "#num!"}
)
NO_NUMBER = MISSING | {"", "none", "-", "--", "\u2013", "\u2014"}
_QUOTED = (r'^\s+"(.*)"\s*$', r"\1")  # after a space, a CSV parser keeps the quotes
# Programs spell the same value differently. Each pattern is replaced by one standard spelling.
_SPELLINGS = {
    r"\x00+$": "",
    r"^(-?\d+)(\.0+|,0)$": r"\1",
    "^(?i:true)$": "true",
    "^(?i:false)$": "false",
}
_UNTIDY = r"^[\s\pZ]|[\s\pZ\x00]$|(\.0+|,0)$|^(?i:true|false)$"  # only these cells can need tidying


def is_text(kind: pa.DataType) -> bool:
    """Return whether an Arrow type is one of text."""
    return str(kind) in ("string", "large_string")


def standard(cells: pa.Array) -> pa.Array:
    """Return ``as_text`` of each cell, and do so quickly for text and whole numbers."""
    if not (is_text(cells.type) or pa.types.is_integer(cells.type)):
        return pa.array(map(as_text, cells.to_pylist()), pa.string())
    texts = cells.cast(pa.string()).fill_null("")
    if not pc.all(pc.string_is_ascii(texts)).as_py():  # older pyarrow cannot normalise to NFC
        texts = pa.array([unicodedata.normalize("NFC", t) for t in texts.to_pylist()], "string")
    if pc.any(pc.match_substring_regex(texts, _UNTIDY)).as_py():
        texts = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, *_QUOTED))
        for pattern, canonical in _SPELLINGS.items():
            texts = pc.replace_substring_regex(texts, pattern, canonical)
    return texts


def as_text(value: Any) -> str:
    """Return a cell's standard spelling, which is the same for a typed table and a text file."""
    if value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT")):
        return ""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    text = unicodedata.normalize("NFC", text.strip())
    for pattern, canonical in _SPELLINGS.items():
        text = re.sub(pattern, canonical, text)
    return text


def as_flag(word: str) -> int:
    """Return 1 if the word means true, 0 if it means false, and otherwise -1."""
    with suppress(ValueError):
        return {1.0: 1, 0.0: 0}.get(float(word.replace(",", ".")), -1)
    return 1 if word.lower() in _TRUE else 0 if word.lower() in _FALSE else -1
