"""``d3rl learn``."""

from pathlib import Path
from typing import Any

import click

from d3rl import learning
from d3rl.cli.dataset_options import config_option, dataset_options
from d3rl.cli.options import NEW_FOLDER, SEED, Output, prints_output
from d3rl.learning.problem import EFFORTS

POLICY_FILE, PAGE_FILE = "policy.d3", "report.html"


@click.command()
@click.argument("dataset")
@click.option("--out", type=NEW_FOLDER, default="learned", help="The folder for the results.")
@click.option("--budget", type=float, help="The most that the mean cost may be.")
@click.option("--per", help="For a task without end, a period such as 1D, or a number of steps.")
@click.option("--effort", type=click.Choice(EFFORTS), default="normal", help="How much to try.")
@click.option("--seed", type=SEED, default=0, help="The random seed.")
@click.option("--jobs", type=click.IntRange(1), help="Processes at once. By default, one per core.")
@click.option("--ray", metavar="ADDRESS", help="Train the candidates on this Ray cluster.")
@config_option
@dataset_options
@prints_output
def learn(dataset: str, out: Path, read_options: dict[str, Any], **options: Any) -> Output:
    """Learn a policy from DATASET, and say whether it beats the logged behaviour.

    The folder --out gets the model policy.d3 and the page report.html. If the command is
    interrupted, run it again to continue.
    """
    policy, page = out / POLICY_FILE, out / PAGE_FILE
    if taken := [path for path in (policy, page) if path.exists()]:
        raise ValueError(f"{taken[0]} exists already. Name another --out, or remove it.")
    result = learning.learn(dataset, work_dir=out, **options, **read_options)
    result.policy.save(policy)
    result.to_html(page)
    files = {"policy": str(policy), "page": str(page)}
    return Output(
        result.to_dict() | files, f"{result}\n\nThe policy is {policy}, and {page} explains it."
    )
