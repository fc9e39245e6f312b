"""Writes results as one HTML page that needs no script, no network and no other file."""

from collections.abc import Mapping

import jinja2
import numpy as np

from d3rl.core.files import write_bytes
from d3rl.ope.report import digits, verdict
from d3rl.ope.report.page.bars import BarChart, PlainBarChart
from d3rl.ope.report.page.lines import LineChart, Series
from d3rl.ope.results import NAMES, ReportData, Result
from d3rl.types import PathLike

__all__: list[str] = []

Runs = Mapping[str, Mapping[str, Series]]


def write(
    path: PathLike, result: Result | None = None, runs: Runs | None = None, sweep: object = None
) -> None:
    """Write a page to ``path``, with a result or a sweep, and with any learning curves.

    Args:
        path: The HTML file to write.
        result: The report on one policy, or a ranking of several.
        runs: Learning curves, where ``runs[name][metric]`` is a pair of steps and values.
        sweep: A sweep's summary, which has ``tables``, ``unfinished`` trials and ``warnings``.
    """
    curves = _curves(runs or {})
    render(
        path,
        "page.html",
        __name__,
        result=result,
        sweep=sweep,
        runs=list(runs or {}),
        curves=curves,
    )


def render(path: PathLike, template: str, package: str, **values: object) -> None:
    """Write the ``template`` of ``package`` to ``path``. It may use this package's templates."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, __name__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": digits.percent, "episodes": digits.count}
    templates.globals |= {
        "NAMES": NAMES,
        "verdict": verdict,
        "BarChart": BarChart,
        "PlainBarChart": PlainBarChart,
        "sample_size_chart": _sample_size_chart,
    }
    page = templates.get_template(template).render(values)
    write_bytes(path, page.encode(errors="replace"))  # a policy's file name may be invalid UTF-8


def _curves(runs: Runs) -> dict[str, LineChart]:
    """Return one chart for each metric, with the timings last."""
    metrics = {metric for curves in runs.values() for metric in curves}
    return {
        metric: LineChart({run: of[metric] for run, of in runs.items() if metric in of}, list(runs))
        for metric in sorted(metrics, key=lambda name: (name.startswith("time_"), name))
    }


def _sample_size_chart(report: ReportData) -> LineChart:
    sizes = np.array(report.effective_sample_sizes)
    series = {report.policy: (np.arange(1, len(sizes) + 1), sizes)}
    return LineChart(series, [report.policy], floor=0.0)
