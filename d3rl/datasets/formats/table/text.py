"""Turning the bytes of a text file into UTF-8."""

import codecs
import math
import re
from typing import Any

import numpy as np
import pyarrow as pa

from d3rl.core.notices import warn
from d3rl.dataset.spelling import option
from d3rl.logging import LOG

# What spreadsheets save in. With rarer candidates, a few short labels are often misread.
_CANDIDATES = (
    *("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *(f"cp{page}" for page in (1250, 1251, 1252, 1253, 1254, 1255, 1256, 1257)),
    *("gb18030", "big5hkscs", "cp932", "cp949"),
)
_SAMPLE_BYTES = 1 << 20
# Digits and the lone signs of units, as in °C, µg and m², say nothing about the language.
_BETWEEN_WORDS = rb'[\t\r\n,;"\d]+|(?<![\x80-\xff])[\xb0\xb2\xb5](?![\x80-\xff])'


def as_utf8(content: Any, encoding: str | None) -> Any:
    """Return the text in ``content``, which is bytes or a memory map, as UTF-8 bytes."""
    if encoding is None and _is_plain_utf8(content):
        return content[3:] if content[:3] == codecs.BOM_UTF8 else content
    name = encoding or _guess(content)
    is_mended = encoding is None and name == "utf-8"
    try:
        text = str(content, name, "replace" if is_mended else "strict")
    except (UnicodeDecodeError, LookupError) as error:
        raise ValueError(
            f"it cannot be read as {name}: {error}. Pass {option('encoding')}."
        ) from error
    if is_mended and (place := text.find("\ufffd")) >= 0:
        line = text.count("\n", 0, place) + 1
        warn(f"Line {line} has a byte that is not UTF-8. Such bytes are read as U+FFFD.")
    elif encoding is None:
        LOG.info(f"The table is read as {name}. If its text looks wrong, pass encoding=.")
    return text.removeprefix("\ufeff").encode()


def _is_plain_utf8(content: Any) -> bool:
    """Return whether the bytes can be used as they are. Arrow checks them without a copy."""
    offsets = pa.py_buffer(np.array([0, len(content)], np.int64))
    whole = pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(content)])
    try:
        whole.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return 0 not in content[:4]


def _guess(content: Any) -> str:
    """Return the encoding of text that is not plain UTF-8."""
    import chardet

    foreign = re.search(rb"[\x00\x80-\xff]", content)
    start = max(0, foreign.start() - 64) if foreign else 0
    sample = content[start : start + _SAMPLE_BYTES]
    if 0 not in content[:4]:  # it is not UTF-16
        # No detector that was tried sees past a stray byte, and all then garble the rest.
        letters = sample.decode(errors="replace")
        stray = letters.count("\ufffd")
        if stray <= math.ceil((len(letters) - len(letters.encode("ascii", "ignore")) - stray) / 10):
            return "utf-8"
        # A table is mostly digits and repeats, which drown the few cells that show the language.
        cells = dict.fromkeys(re.split(_BETWEEN_WORDS, sample))
        sample = b" ".join(cell for cell in cells if not cell.isascii())
    found = chardet.detect(sample, include_encodings=_CANDIDATES, empty_input_encoding="cp1252")
    return found["encoding"] or "cp1252"
