"""Turning the bytes of a text file into UTF-8."""

import codecs
import re
from collections import Counter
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
_SAMPLE_BYTES, _SHARE_OF_COMMON_WORDS = 1 << 20, 0.9
# Digits and the lone signs of units, as in °C, µg and m², say nothing about the language.
_BETWEEN_WORDS = rb'[\t\r\n,;"\d]+|(?<![\x80-\xff])[\xb0\xb2\xb5](?![\x80-\xff])'


def as_utf8(content: Any, encoding: str | None) -> Any:
    """Return the text in ``content``, which is bytes or a memory map, as UTF-8 bytes."""
    if encoding is None and _is_plain_utf8(content):
        return content[3:] if content[:3] == codecs.BOM_UTF8 else content
    name = encoding or _detect(content)
    try:
        text = str(content, name, "replace")
    except LookupError as error:
        raise ValueError(f"{error}. Correct {option('encoding')}.") from error
    if (place := text.find("\ufffd")) >= 0:
        line = text.count("\n", 0, place) + 1
        warn(f"Line {line} has a byte that is not {name}. Such bytes are read as U+FFFD.")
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


def _detect(content: Any) -> str:
    import chardet

    sample = (
        content[:_SAMPLE_BYTES] if 0 in content[:4] else _common_words(content)
    )  # UTF-16 has 0s
    found = chardet.detect(sample, include_encodings=_CANDIDATES, empty_input_encoding="cp1252")
    return str(found["encoding"])


def _common_words(content: Any) -> bytes:
    """Return the usual words that are not ASCII, each once.

    A table is mostly digits and repeats, which would drown the few cells that show its language.
    """
    foreign = re.search(rb"[\x80-\xff]", content)
    start = max(0, foreign.start() - 64) if foreign else 0
    words = re.split(_BETWEEN_WORDS, content[start : start + _SAMPLE_BYTES])
    ranked = Counter(word for word in words if not word.isascii()).most_common()
    covered = np.cumsum([count for _, count in ranked])
    count = 1 + np.count_nonzero(covered < _SHARE_OF_COMMON_WORDS * covered[-1:])
    return b" ".join(word for word, _ in ranked[:count])
