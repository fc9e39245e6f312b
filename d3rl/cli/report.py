"""``d3rl report``."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import click

from d3rl.cli.estimation import Estimation, estimation_options
from d3rl.cli.metric_file import NO_METRICS, Curve, curves_in
from d3rl.cli.options import FOLDER, NEW_FILE, Output, check_page, prints_output, refuse_options
from d3rl.cli.run_folder import chosen_model
from d3rl.cli.stats import summary
from d3rl.logging.run_folder import SWEEP_FILE
from d3rl.ope.report import Ranking, Report, page, text
from d3rl.ope.results import as_json
from d3rl.tune import Summary

_ALWAYS = {"runs", "out", "as_json"}
_COLUMNS = {"last_value": "Last", "min_value": "Lowest", "max_value": "Highest"}


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=FOLDER)
@click.option("--out", type=NEW_FILE, default="report.html", callback=check_page, help="The page.")
@prints_output
@estimation_options
def report(runs: tuple[Path, ...], out: Path, estimation: Estimation) -> Output:
    """Compare runs, in a table and on one HTML page that needs no other file.

    With --dataset, it also estimates the return of each run's best.d3, or else of its latest
    checkpoint. The episodes should be ones that the policies were not trained on.

    For the folder of a sweep, it gives the interquartile means of the trials' scores.
    """
    if any((run / SWEEP_FILE).exists() for run in runs):
        return _report_sweep(runs, out)
    curves = {str(run): {unquote(c.path.stem): c for c in curves_in(run)} for run in runs}
    evaluation: Report | Ranking | None = None
    if estimation.dataset is None:
        refuse_options(lambda name: name not in _ALWAYS, "goes with --dataset")
        if empty := next((run for run, metrics in curves.items() if not metrics), None):
            raise ValueError(NO_METRICS.format(empty))
    else:
        first, *others = models = list(dict.fromkeys(map(chosen_model, runs)))
        named = {str(model): model for model in models}
        evaluation = estimation.ranking(named, first) if others else estimation.report(first)

    series = {run: {m: (c.steps, c.values) for m, c in of.items()} for run, of in curves.items()}
    page.write(out, evaluation, series)
    facts = {run: {m: _facts(c) for m, c in of.items()} for run, of in curves.items()}
    result = {"page": str(out), "runs": facts, "evaluation": evaluation and evaluation.to_dict()}
    sections = [_table(facts), evaluation, f"The page is {out}"]
    return Output(result, "\n\n".join(str(section) for section in sections if section))


def _report_sweep(folders: tuple[Path, ...], out: Path) -> Output:
    if len(folders) > 1:
        raise ValueError("A sweep is reported by itself. Pass its folder alone.")
    refuse_options(lambda name: name not in _ALWAYS, "is for runs: a sweep has its scores already")
    sweep = Summary.of(folders[0])
    page.write(out, sweep=sweep)
    result = {"page": str(out), "sweep": sweep.to_dict()}
    return Output(result, f"{sweep.markdown()}\nThe page is {out}")


def _facts(curve: Curve) -> dict[str, Any]:
    return dict(as_json(summary(curve) | {"last_value": float(curve.values[-1])}))


def _table(runs: dict[str, dict[str, dict[str, Any]]]) -> str:
    """Return a table with a row for each metric of each run, grouped by metric."""
    rows = [
        (
            metric if len(runs) == 1 else f"{metric} ({run})",
            f"{metrics[metric]['total_steps']:,}",
            *(_number(metrics[metric][key]) for key in _COLUMNS),
            "",
        )
        for metric in sorted({metric for metrics in runs.values() for metric in metrics})
        for run, metrics in runs.items()
        if metric in metrics
    ]
    return text.table([("Metric", "Steps", *_COLUMNS.values(), ""), *rows]) if rows else ""


def _number(x: float | None) -> str:
    return "not finite" if x is None else f"{x:.5g}"
