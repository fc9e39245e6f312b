"""Running a sweep: plan its trials, launch the unfinished ones, and summarise the results."""

import re
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from d3rl.core.devices import check_available, device_name
from d3rl.core.extras import require
from d3rl.core.files import write_bytes
from d3rl.core.rules import COUNT, check, optional
from d3rl.logging.run_folder import held
from d3rl.tune import launch, plan
from d3rl.tune.seeds import populations
from d3rl.tune.summary import Summary, write_index
from d3rl.tune.trial import Trial
from d3rl.types import PathLike


def sweep(
    source: plan.Source,
    out: PathLike,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    imports: Sequence[str] = (),
    show_progress: bool = True,
) -> Summary:
    """Run the unfinished trials of a sweep, and return the summary of all its trials.

    A trial trains one algorithm with one seed on one dataset, and scores it. Every dataset, env
    and config is checked first, and a mistake raises a ``ValueError``. Each trial then runs in its
    own process. A trial that fails raises nothing here: it is listed in ``Summary.unfinished``.

    Args:
        source: A TOML, YAML or JSON file that describes the sweep, or a dict with the same keys.
        out: The folder for the results. Pass the same folder again to continue the sweep.
        jobs: How many trials run at once on this machine. By default the trials fill all cores,
            or take turns on a GPU.
        ray: The address of a Ray cluster on which to run the trials instead.
        imports: Modules or ``.py`` files for every trial to import, such as one that registers an
            env. The modules of your own algorithms, encoders and scalers are found without this.
        show_progress: Whether to print a line to standard error when a trial ends.
    """
    check(optional(COUNT), jobs=jobs)
    if ray and jobs:
        raise ValueError("jobs limits local processes, and Ray has its own limits. Leave jobs out.")
    if ray:
        require("ray", "ray")
    planned, out = plan.read(source, imports), Path(out).resolve()
    pending = _pending(planned.trials, out, ray)
    out.mkdir(parents=True, exist_ok=True)
    with held(out):
        write_index(out, planned)
        for trial in pending:
            trial.clear_stale_folder(out)
        if together := populations(pending):
            with closing(_launch(together, out, jobs, ray)) as trained:
                list(trained)
        with closing(_launch(pending, out, jobs, ray)) as outcomes:
            for number, (trial, outcome) in enumerate(outcomes if pending else (), 1):
                trial.keep(out, outcome)
                if show_progress:
                    error = outcome.get("error")
                    said = f"{outcome['return']:g}" if error is None else f"failed: {error}"
                    print(f"{number}/{len(pending)} {trial.name}: {said}", file=sys.stderr)
        summary = Summary.of(out)
        write_bytes(out / "summary.md", summary.markdown().encode())
    return summary


def dry_run(
    source: plan.Source, out: PathLike, *, ray: str | None = None, imports: Sequence[str] = ()
) -> dict[str, bool]:
    """Return, by the name of each trial, whether ``sweep`` would run it with these arguments.

    This checks the datasets, envs and configs as ``sweep`` does, but trains and writes nothing.
    """
    trials = plan.read(source, imports).trials
    pending = {trial.name for trial in _pending(trials, Path(out), ray)}
    return {trial.name: trial.name in pending for trial in trials}


def _launch(
    work: list[launch.Trial], out: Path, jobs: int | None, ray: str | None
) -> launch.Outcomes[launch.Trial]:
    return launch.on_ray(work, out, ray) if ray else launch.locally(work, out, jobs)


def _pending(trials: list[Trial], out: Path, ray: str | None) -> list[Trial]:
    """Return the trials to run. Unless they go to Ray, check that this machine has their device.

    The first release had other defaults, so its results must not be averaged with new ones. A
    trial that it finished therefore runs again if another seed of the same row is unfinished.
    """
    unfinished = {trial.path for trial in trials if trial.result(out) is None}
    if unfinished and not ray:
        check_available(device_name(trials[0].device))
    if unfinished and ray and re.fullmatch(r"cuda:[1-9]\d*", trials[0].device):
        raise ValueError('Ray gives each trial a GPU of its own choice. Write device = "cuda".')
    rows = {path.parent for path in unfinished}
    return [
        trial
        for trial in trials
        if trial.path in unfinished or (trial.path.parent in rows and trial.predates_defaults(out))
    ]
