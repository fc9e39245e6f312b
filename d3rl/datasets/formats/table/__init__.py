"""Tables with one row for each step: data frames, CSV, TSV, JSON Lines and Parquet."""

from pathlib import Path
from typing import Any

from d3rl.dataset.schema import model_schema
from d3rl.dataset.table_schema import TableSchema, schema_of
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.interface import TABLE_SUFFIXES, Log, Request
from d3rl.datasets.formats.table.reader import read_table
from d3rl.datasets.formats.table.sources import PARQUET


def recognises(path: Path) -> bool:
    """Return whether ``path`` is a Parquet file, or a file with the suffix of a table."""
    named = any(suffix.lower() in TABLE_SUFFIXES for suffix in path.suffixes[-2:])
    return guards.first_bytes(path, 4) == PARQUET or (
        named and path.is_file() and not guards.is_hdf5(path)
    )


def read(
    source: Any,
    request: Request,
    *,
    episode: Any = None,
    step: Any = None,
    observations: Any = None,
    action: Any = None,
    reward: Any = None,
    terminal: Any = None,
    timeout: Any = None,
    next_observations: Any = None,
    propensity: Any = None,
    action_mask: Any = None,
    ending: str | None = None,
    gaps: str | None = None,
    categorical: Any = None,
    action_space: Any = None,
    action_labels: Any = None,
    like: Any = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Log:
    """Read a table from a file or a data frame. ``datasets.from_table`` describes the options."""
    return read_table(
        source, request, locals() | {"like": None if like is None else schema_like(like)}
    )


def schema_like(like: Any) -> TableSchema:
    """Return the schema behind the option ``like``: a dataset, a model, or a schema itself."""
    info = getattr(like, "dataset_info", None)
    schema = schema_of(info.metadata) if info else model_schema(like).table or like
    if not isinstance(schema, TableSchema):
        raise ValueError("like takes a dataset that came from a table, or a model trained on one.")
    return schema
