"""``d3rl predict``."""

import csv
import io
from pathlib import Path
from typing import Any

import click

from d3rl.base import load_learnable
from d3rl.cli.options import FILE, Output, prints_output
from d3rl.dataset.spelling import spelled_by
from d3rl.dataset.tabular.calendar import ORDERS


@click.command()
@click.argument("model", type=FILE)
@click.argument("table", type=FILE)
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if it is unclear."
)
@click.option("--encoding", help="The encoding of TABLE, if it is not recognised.")
@click.option("--sheet", help="The sheet of a workbook that holds the table.")
@click.option("--dates", type=click.Choice(ORDERS), help="The order of day, month and year.")
@click.option(
    "--unusual",
    type=click.Choice(["empty", "keep", "refuse"]),
    default="empty",
    help="What to do with a number far outside the logs.",
)
@click.option(
    "--target-return", type=float, help="A transformer's aim; by default the best logged."
)
@prints_output
def predict(model: Path, table: Path, **options: Any) -> Output:
    """Print, as CSV, the action for each row of TABLE. MODEL must be trained on a table."""
    algo = load_learnable(model)
    with spelled_by(lambda name, value: f"--{name}" + f" {value}" * (value is not ...)):
        actions = algo.predict_table(table, **options)
    names = algo.data_schema.table.names()["action_names"]
    rows, text = actions.reshape(len(actions), -1).tolist(), io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_no_formula, r) for r in (names, *rows))
    records = [dict(zip(names, row, strict=True)) for row in rows]
    return Output(records, text.getvalue().removesuffix("\n"))


def _no_formula(cell: Any) -> Any:
    """Put a quote before text that starts like a formula, which a spreadsheet would run."""
    risky = isinstance(cell, str) and len(cell) > 1 and cell.startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
