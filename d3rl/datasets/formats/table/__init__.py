"""Tables with one row for each step: data frames, and files of text, sheets or flat arrays."""

import re
from pathlib import Path
from typing import Any

from d3rl.dataset.schema import model_schema
from d3rl.dataset.table_schema import TableSchema, schema_of
from d3rl.datasets.formats import array_files, guards
from d3rl.datasets.formats.interface import Log, Request, table_suffix
from d3rl.datasets.formats.table import packed
from d3rl.datasets.formats.table.reader import read_table
from d3rl.datasets.formats.table.roles import ROLES
from d3rl.datasets.formats.table.sources import SIGNATURES
from d3rl.logging.run_folder import is_output

_SCHEMA_OPTIONS = ("categorical", "action_space", "action_labels", "like")
_FILE_OPTIONS = ("dates", "decimal", "encoding", "sheet")
OPTIONS = (*ROLES, "ending", "gaps", *_SCHEMA_OPTIONS, "unusual", *_FILE_OPTIONS)


def recognises(path: Path) -> bool:
    """Return whether ``path`` is a file with a table or arrays, or a folder of like parts."""
    if path.is_dir():
        suffixes = map(table_suffix, packed.files_in(path))
        first = next(suffixes, None)
        is_uniform = first not in (None, ".txt") and all(suffix == first for suffix in suffixes)
        return is_uniform and not is_output(path)
    if re.match(SIGNATURES, guards.first_bytes(path, 32), re.DOTALL) or table_suffix(path):
        return True
    return sum("/" not in name for name in array_files.step_shapes(path)) > 1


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
