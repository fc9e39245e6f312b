"""``d3rl sweep``."""

import json
import os
from contextlib import closing
from pathlib import Path

import click

from d3rl.cli.options import FILE, NEW_FILE, json_option, refuse_options
from d3rl.core.devices import check_available, device_name
from d3rl.core.extras import require
from d3rl.core.files import write_bytes
from d3rl.logging.run_folder import held
from d3rl.tune import launch, plan, summary
from d3rl.tune.trial import Trial

__all__: list[str] = []


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The sweep's folder. By default it is named after FILE, in the working directory.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1),
    help="Trials at once. By default one for each core; on a GPU, one.",
)
@click.option("--ray", "address", metavar="ADDRESS", help="Run the trials on this Ray cluster.")
@click.option("--plot", type=NEW_FILE, help="Also draw the summary, in the format of this suffix.")
@click.option("--dry-run", is_flag=True, help="Check the file, and list the trials.")
@json_option
def sweep(
    file: Path,
    out: Path | None,
    jobs: int | None,
    address: str | None,
    plot: Path | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Train and score algorithms by settings by datasets by seeds, from a TOML or YAML FILE.

    Started again, it does only what is unfinished. A trial that fails stops no other, and makes
    the exit status 1.
    """
    if address:
        require("ray", "ray")
        refuse_options(
            lambda name: name == "jobs", "is for local processes. Ray has its own limits"
        )
    if plot:
        summary.check_plot(plot)
    planned, out = plan.read(file), (out or Path(file.stem)).resolve()
    waiting = _to_do(planned.trials, out)
    if waiting and not address:
        check_available(device_name(waiting[0].device))
    if dry_run:
        names = [trial.name for trial in waiting]
        count = f"{len(waiting)} of {len(planned.trials)} trials are to be done."
        click.echo(json.dumps({"trials": names}) if as_json else "\n".join([*names, count]))
        return

    out.mkdir(parents=True, exist_ok=True)
    with held(out):
        summary.write_index(out, planned)
        for trial in waiting:
            trial.clear_stale_folder(out)
        outcomes = (
            launch.on_ray(waiting, out, address)
            if address and waiting
            else launch.locally(waiting, out, jobs or _default_jobs(planned.trials[0]))
        )
        with closing(outcomes):
            for number, (trial, outcome) in enumerate(outcomes, 1):
                trial.keep(out, outcome)
                said = (
                    f"failed: {outcome['error']}"
                    if "error" in outcome
                    else f"{outcome['return']:g}"
                )
                click.echo(f"{number}/{len(waiting)} {trial.name}: {said}", err=True)
        result = summary.Summary.of(out)
        write_bytes(out / "summary.md", result.markdown().encode())
    if plot:
        result.plot(plot)
    click.echo(json.dumps(result.to_dict(), allow_nan=False) if as_json else result.markdown())
    if result.unfinished:
        raise SystemExit(1)


def _to_do(trials: list[Trial], out: Path) -> list[Trial]:
    """Return the unfinished trials, and those that could not share a row of the table with them."""
    unfinished = {trial.path for trial in trials if trial.result(out) is None}
    rows = {path.parent for path in unfinished}
    return [
        trial
        for trial in trials
        if trial.path in unfinished or (trial.path.parent in rows and trial.predates_defaults(out))
    ]


def _default_jobs(trial: Trial) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((cores or 1) // trial.threads, 1) if trial.device == "cpu" else 1
