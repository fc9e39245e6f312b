"""Tables with one row for each step: data frames, CSV, TSV, JSON Lines and Parquet."""

from pathlib import Path
from typing import Any

from d3rl.dataset.schema import model_schema
from d3rl.dataset.table_schema import TableSchema, schema_of
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.interface import TABLE_SUFFIXES, Log, Request
from d3rl.datasets.formats.table.reader import read_table
from d3rl.datasets.formats.table.roles import ROLES
from d3rl.datasets.formats.table.sources import PARQUET

_SCHEMA_OPTIONS = ("categorical", "action_space", "action_labels", "like")
OPTIONS = (*ROLES, "ending", "gaps", "dates", "unusual", *_SCHEMA_OPTIONS, "decimal", "encoding")


def recognises(path: Path) -> bool:
    """Return whether ``path`` is a Parquet file, or a file with the suffix of a table."""
    named = any(suffix.lower() in TABLE_SUFFIXES for suffix in path.suffixes[-2:])
    return guards.first_bytes(path, 4) == PARQUET or (
        named and path.is_file() and not guards.is_hdf5(path)
    )


def read(source: Any, request: Request, **given: Any) -> Log:
    """Read a table from a file or a data frame. ``datasets.from_table`` describes the options."""
    options = dict.fromkeys(OPTIONS) | given
    if options["like"] is not None:
        options["like"] = schema_like(options["like"])
    return read_table(source, request, options)


def schema_like(like: Any) -> TableSchema:
    """Return the schema behind the option ``like``: a dataset, a model, or a schema itself."""
    info = getattr(like, "dataset_info", None)
    schema = schema_of(info.metadata) if info else model_schema(like).table or like
    if not isinstance(schema, TableSchema):
        raise ValueError("like takes a dataset that came from a table, or a model trained on one.")
    return schema
