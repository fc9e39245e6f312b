"""Reading JSON: a row on each line, one document as pandas writes it, or RLlib's batches."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from d3rl.core import limits
from d3rl.dataset.table_schema import plain
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.table.arrow import as_arrow
from d3rl.datasets.formats.table.decimals import Decimals
from d3rl.datasets.formats.table.frame import Frame

START = rb'\s*(\{\s*["}]|\[\s*[\[\]{])'
_SEVERAL_LINES = rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*[^\s,}]"
# A recurrent policy's memory would pass for an observation, and an info may hold anything.
_NOT_STEPS = re.compile(r"type|infos|seq_lens|state_(in|out).*")
_TIME_LIMIT = "TimeLimit.truncated"


def read(content: bytes, expected: Collection[str]) -> Frame:
    """Return the table in UTF-8 ``content``. ``expected`` holds likely column names.

    Arrow's own reader is not used, because it turns a label such as 2024-01-01 into a time, and has
    no limit on nesting.
    """
    if re.match(_SEVERAL_LINES, content):
        lines = _lines(content)
        if not _is_batch(next(iter(lines.values()))):
            return Frame(as_arrow(list(lines.values())), np.array(list(lines)), Decimals())
        return Frame.of(_batches(list(lines.values())))
    if len(content) > limits.MAX_JSON_BYTES:
        raise ValueError(
            f"it is larger than the limit of {limits.MAX_JSON_BYTES >> 20} MB for one JSON "
            "document. Save it as JSON Lines, with a row on each line."
        )
    try:
        document = guards.parse_json(content)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from error
    return Frame.of(_batches([document]) if _is_batch(document) else _table(document, expected))


def _lines(content: bytes) -> dict[int, dict[str, Any]]:
    """Return the object on each line, by the line's number."""
    records = {}
    for number, line in enumerate(content.splitlines(), 1):
        if not line.strip():
            continue
        is_flat = line.count(b"{") + line.count(b"[") <= limits.MAX_DEPTH
        try:
            records[number] = json.loads(line) if is_flat else guards.parse_json(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"row {number} is not one JSON object: {error}") from error
        if not isinstance(records[number], dict):
            raise ValueError(f"row {number} is not one JSON object.")
    return records


def _table(document: Any, expected: Collection[str]) -> pa.Table:
    """Return the table in a document, which may have any ``orient`` of pandas that keeps names."""
    match document:
        case {"columns": [*names], "data": [[*_], *_] as rows}:
            return as_arrow([dict(zip(names, row, strict=True)) for row in rows])
        case {"data": [{}, *_] as rows}:
            return as_arrow(rows)
        case {**outer} if outer and all(isinstance(inner, dict) for inner in outer.values()):
            return _indexed(document, set(map(plain, expected)))
    return as_arrow(document)


def _indexed(outer: dict[str, dict[str, Any]], wanted: set[str]) -> pa.Table:
    """Return objects in an object. The columns are on the level with more ``wanted`` names."""
    inner = dict.fromkeys(key for cells in outer.values() for key in cells)
    if len(wanted & {*map(plain, inner)}) > len(wanted & {*map(plain, outer)}):
        return as_arrow(list(outer.values()))
    return as_arrow({name: list(map(cells.get, inner)) for name, cells in outer.items()})


def _is_batch(record: Any) -> bool:
    kinds = ("SampleBatch", "MultiAgentBatch")
    return isinstance(record, dict) and record.get("type") in kinds


def _batches(lines: list[dict[str, Any]]) -> pa.Table:
    """Return the steps in RLlib's batches, each of which has a list of values for each column."""
    policies = {name for line in lines for name in line.get("policy_batches", ())}
    if len(policies) > 1:
        raise ValueError(f"it holds the steps of several policies: {', '.join(sorted(policies))}.")
    batches = [b for line in lines for b in line.get("policy_batches", {"": line}).values()]
    steps = [step for batch in batches for step in _steps(batch)]
    if not any(step[_TIME_LIMIT] for step in steps):
        return as_arrow(steps).drop_columns(_TIME_LIMIT)
    return as_arrow(steps)


def _steps(batch: Mapping[str, Any]) -> list[dict[str, Any]]:
    count = len(batch["actions"])
    # A compressed column is one string, which stays in its cells to be refused as a pickle.
    columns = {
        name: [values[:8]] * count if isinstance(values, str) else values
        for name, values in batch.items()
        if isinstance(values, (str, list)) and not _NOT_STEPS.fullmatch(name)
    }
    infos = batch["infos"] if isinstance(batch.get("infos"), list) else [None] * count
    columns[_TIME_LIMIT] = [isinstance(i, dict) and bool(i.get(_TIME_LIMIT)) for i in infos]
    columns = {name: values for name, values in columns.items() if len(values) == count}
    return [dict(zip(columns, step, strict=True)) for step in zip(*columns.values(), strict=True)]
