"""``d3rl inspect``."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from d3rl.cli import inspect_frame, inspect_report
from d3rl.cli.dataset_options import config_option, dataset_options
from d3rl.cli.inspect_plot import draw
from d3rl.cli.options import NEW_FILE, Output, prints_output
from d3rl.cli.plot import new_figure
from d3rl.core.notices import warn
from d3rl.datasets import files
from d3rl.datasets.formats.guards import blaming
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.summary import Summary


@click.command()
@click.argument("dataset", required=False)
@click.option("--episode-index", type=click.IntRange(0), help="Print a frame of this episode.")
@click.option("--frame-index", type=int, help="Print this frame, counted from 0 in its episode.")
@click.option("--repo-id", help="A LeRobot dataset's owner/name, in place of DATASET.")
@click.option("--revision", help="The branch, tag or commit of a LeRobot dataset.")
@click.option("--root", type=click.Path(file_okay=False), help="A LeRobot dataset's own folder.")
@click.option("--video-backend", type=click.Choice(["pyav"]), expose_value=False, help="No effect.")
@click.option("--plot", type=NEW_FILE, help="Draw returns, lengths, actions and frames to a file.")
@prints_output
@config_option
@dataset_options
def inspect(
    dataset: str | None,
    episode_index: int | None,
    frame_index: int | None,
    repo_id: str | None,
    revision: str | None,
    root: str | None,
    plot: Path | None,
    read_options: dict[str, Any],
) -> Output:
    """Describe a dataset in any format and the state of its data, or print one frame."""
    if dataset and repo_id:
        raise click.UsageError("Give either DATASET or --repo-id, not both.")
    if not (source := dataset or repo_id or (root and Path(root))):  # a Path is never a hub id
        raise click.UsageError("Name the dataset: DATASET, --repo-id or --root.")
    wants_frame = episode_index is not None or frame_index is not None
    if wants_frame and plot:
        raise click.UsageError("--plot draws the whole dataset; leave out the frame's indices.")

    options = dict(read_options)
    format, episodes = options.pop("format", None), options.pop("episodes", None)
    for unneeded in ("mmap", "cache_dir"):  # this command always streams the data
        options.pop(unneeded, None)
    of_lerobot = {"revision": revision, "root": root if dataset or repo_id else None}
    options |= {name: value for name, value in of_lerobot.items() if value is not None}
    questions: list[str] = []
    episodes = [episode_index or 0] if wants_frame else episodes
    skip = options.pop("skip_flawed", episodes is None)  # a report is of use however bad the data
    request = Request(episodes, stream=True, check=False, questions=questions, skip_flawed=skip)
    path, name = files.find(source, "lerobot" if repo_id or root else format, request, options)

    if wants_frame:
        try:
            frame = inspect_frame.facts(path, name, request, options, frame_index or 0)
        except IndexError as error:
            raise click.UsageError(str(error)) from error
        for question in questions:
            warn(f"This frame rests on a guess: {question}")
        return Output(frame, inspect_frame.as_text(frame))

    # The figure comes first, so that a missing matplotlib is reported before a long read.
    with new_figure(plot) if plot else nullcontext() as figure:
        log = files.read(path, name, request, options)
        with blaming(path or name):
            summary = Summary(log, request.episodes)
        if plot:
            draw(figure, summary, str(path or name))
    origin = {"dataset": str(path or name), "format": name if path else "built-in"}
    result = origin | inspect_report.facts(summary, questions)
    return Output(result, inspect_report.as_text(result))
