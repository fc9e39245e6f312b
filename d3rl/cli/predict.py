"""``d3rl predict``."""

import csv
import json
import sys
from pathlib import Path
from typing import Any

import click

from d3rl.base import load_learnable
from d3rl.cli.options import FILE, json_option


@click.command()
@click.argument("model", type=FILE)
@click.argument("table", type=FILE)
@click.option("--decimal", type=click.Choice([".", ","]), help="If the numbers do not show it.")
@click.option("--encoding", help="That of a file that is neither Unicode nor cp1252.")
@json_option
def predict(
    model: Path, table: Path, decimal: str | None, encoding: str | None, as_json: bool
) -> None:
    """Print, as CSV, the action for each row of TABLE. MODEL must be trained on a table."""
    algo = load_learnable(model)
    if not hasattr(algo, "predict_table"):
        raise ValueError(f"A {type(algo).__name__} acts on whole histories, not on single rows.")
    actions = algo.predict_table(table, decimal=decimal, encoding=encoding)
    names, rows = (
        algo.data_schema.table.names()["action_names"],
        actions.reshape(len(actions), -1).tolist(),
    )
    if as_json:
        click.echo(json.dumps([dict(zip(names, row, strict=True)) for row in rows]))
    else:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows(map(_no_formula, row) for row in (names, *rows))


def _no_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(cell, str) and len(cell) > 1 and cell.startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
