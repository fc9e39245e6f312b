"""``d3rl predict``."""

import csv
import io
from pathlib import Path
from typing import Any

import click

from d3rl.base import load_learnable
from d3rl.cli.options import FILE, Output, prints_output


@click.command()
@click.argument("model", type=FILE)
@click.argument("table", type=FILE)
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if it is unclear."
)
@click.option("--encoding", help="The encoding of TABLE, if it is neither Unicode nor cp1252.")
@prints_output
def predict(model: Path, table: Path, decimal: str | None, encoding: str | None) -> Output:
    """Print, as CSV, the action for each row of TABLE. MODEL must be trained on a table."""
    algo = load_learnable(model)
    if not hasattr(algo, "predict_table"):
        raise ValueError(f"A {type(algo).__name__} acts on whole histories, not on single rows.")
    actions = algo.predict_table(table, decimal=decimal, encoding=encoding)
    names = algo.data_schema.table.names()["action_names"]
    rows, text = actions.reshape(len(actions), -1).tolist(), io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_no_formula, r) for r in (names, *rows))
    records = [dict(zip(names, row, strict=True)) for row in rows]
    return Output(records, text.getvalue().removesuffix("\n"))


def _no_formula(cell: Any) -> Any:
    """Put a quote before text that starts like a formula, which a spreadsheet would run."""
    risky = isinstance(cell, str) and len(cell) > 1 and cell.startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
