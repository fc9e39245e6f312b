"""``d3rl sweep``."""

from pathlib import Path

import click

from d3rl import tune
from d3rl.cli.options import FILE, NEW_FILE, NEW_FOLDER, Output, prints_output
from d3rl.core.extras import require


def _check_plot(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Refuse a file that could not be written, before the sweep spends any time."""
    if path:
        known = require("matplotlib.figure", "plot").Figure().canvas.get_supported_filetypes()
        if path.suffix[1:].lower() not in known or not path.parent.is_dir():
            raise click.BadParameter("name an image, such as scores.png, in a folder that exists.")
    return path


@click.command()
@click.argument("file", type=FILE)
@click.option("--out", type=NEW_FOLDER, help="The sweep's folder. By default, FILE's stem.")
@click.option("--jobs", type=click.IntRange(1), help="Trials at once. By default, one per core.")
@click.option("--ray", metavar="ADDRESS", help="Run the trials on this Ray cluster.")
@click.option("--plot", type=NEW_FILE, callback=_check_plot, help="Draw the summary to this file.")
@click.option("--dry-run", is_flag=True, help="Only check FILE, and list the trials left to run.")
@prints_output
def sweep(
    file: Path,
    out: Path | None,
    jobs: int | None,
    ray: str | None,
    plot: Path | None,
    dry_run: bool,
) -> Output:
    """Train and score each combination of the algorithms, settings, datasets and seeds in FILE.

    FILE is TOML, YAML or JSON. When you run the command again, it runs only the unfinished trials.
    If a trial fails, the others go on, and the exit status is 1. On a GPU, the trials run one at a
    time unless you give --jobs.
    """
    out, imports = out or Path(file.stem), click.get_current_context().obj
    if dry_run:
        trials = tune.dry_run(file, out, ray=ray, imports=imports)
        names = [name for name, is_pending in trials.items() if is_pending]
        count = f"{len(names)} of {len(trials)} trials are to be done."
        return Output({"trials": names}, "\n".join([*names, count]))
    summary = tune.sweep(file, out, jobs=jobs, ray=ray, imports=imports)
    if plot:
        summary.plot(plot)
    return Output(summary.to_dict(), summary.markdown(), 1 if summary.unfinished else 0)
