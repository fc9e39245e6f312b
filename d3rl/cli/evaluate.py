"""``d3rl evaluate``."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from d3rl.cli import evaluate_env
from d3rl.cli.estimation import Estimation, estimation_options
from d3rl.cli.options import NEW_FILE, check_page, json_option, refuse_options
from d3rl.cli.run_folder import chosen_model
from d3rl.ope.ranking import checkpoints_of
from d3rl.ope.report import Ranking, Report
from d3rl.tune.environment import ENV_NAMES

_OF_ENV = {"env", "episodes", "target_return"}
_OF_BOTH = {"path", "confidence", "seed", "device", "as_json"}


@click.command(context_settings={"show_default": True})
@click.argument("path", metavar="MODEL_OR_RUN", type=click.Path(exists=True, path_type=Path))
@click.option("--env", help=f"{ENV_NAMES} The policy is run there.")
@click.option("--episodes", type=click.IntRange(2), default=20, help="Episodes to run in --env.")
@click.option("--target-return", type=float, help="What a transformer aims at in --env.")
@click.option("--html", type=NEW_FILE, callback=check_page, help="Also write the result as a page.")
@json_option
@estimation_options
def evaluate(
    path: Path,
    env: str | None,
    episodes: int,
    target_return: float | None,
    html: Path | None,
    as_json: bool,
    estimation: Estimation,
) -> None:
    """Tell how good a model is, or rank the checkpoints of a run.

    With --dataset, the return is estimated from logs. The episodes that the policy was trained on
    are left out, so hold some out with d3rl train --held-out. A table is encoded as the model's
    own was. With --env, the policy is run.
    """
    if (env is None) == (estimation.dataset is None):
        raise click.UsageError("Give either --env or --dataset.")
    result: Report | Ranking | evaluate_env.Trials
    if env is not None:
        refuse_options(lambda name: name not in _OF_ENV | _OF_BOTH, "goes with --dataset")
        models = checkpoints_of(path) if path.is_dir() else [path]
        shared = {name: value for name, value in estimation.options.items() if name in _OF_BOTH}
        with redirect_stdout(sys.stderr):  # what a simulator prints is no result
            result = evaluate_env.run(models, env, episodes, target_return, **shared)
    else:
        refuse_options(lambda name: name in _OF_ENV, "goes with --env")
        is_run = path.is_dir()
        result = estimation.ranking(path, chosen_model(path)) if is_run else estimation.report(path)
        if html:
            result.to_html(html)
    click.echo(json.dumps(result.to_dict(), allow_nan=False) if as_json else str(result))
