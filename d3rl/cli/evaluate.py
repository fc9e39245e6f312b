"""``d3rl evaluate``."""

from pathlib import Path
from typing import Any

import click

from d3rl.cli import evaluate_env
from d3rl.cli.estimation import Estimation, estimation_options
from d3rl.cli.options import ENV_NAMES, NEW_FILE, Output, check_page, prints_output, refuse_options
from d3rl.cli.run_folder import chosen_model
from d3rl.ope.options import Options
from d3rl.ope.ranking import checkpoints_of

_OF_BOTH = {"path", "target_return", "confidence", "seed", "device", "as_json"}


@click.command()
@click.argument("path", metavar="MODEL_OR_RUN", type=click.Path(exists=True, path_type=Path))
@click.option("--env", help=f"{ENV_NAMES} The policy is run there.")
@click.option("--episodes", type=click.IntRange(2), default=20, help="Episodes to run in --env.")
@click.option("--html", type=NEW_FILE, callback=check_page, help="Also write the result as a page.")
@prints_output
@estimation_options
def evaluate(path: Path, html: Path | None, estimation: Estimation, **of_env: Any) -> Output:
    """Measure or estimate a model's return, or rank the checkpoints of a run.

    With --dataset, the return is estimated from logs. The episodes that the policy was trained on
    are left out, so hold some out with d3rl train --held-out. A table is encoded in the same way
    as the model's training table. With --env, the policy is run in that env.
    """
    if (of_env["env"] is None) == (estimation.dataset is None):
        raise click.UsageError("Give either --env or --dataset.")
    if estimation.dataset is None:
        refuse_options(lambda name: name not in of_env.keys() | _OF_BOTH, "goes with --dataset")
        models = checkpoints_of(path) if path.is_dir() else [path]
        return evaluate_env.run(models, Options(**estimation.options), **of_env)
    refuse_options(lambda name: name in of_env, "goes with --env")
    is_run = path.is_dir()
    result = estimation.ranking(path, chosen_model(path)) if is_run else estimation.report(path)
    if html:
        result.to_html(html)
    return Output(result.to_dict(), str(result))
