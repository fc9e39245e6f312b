"""On a GPU, the seeds of a sweep's row train as one population, before their trials score them.

On a CPU that would gain nothing, since each core has a trial of its own already.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from d3rl.algos import fit_together
from d3rl.core import devices
from d3rl.tune.job import Job, Outcome
from d3rl.tune.trial import Clock, Trial


@dataclass
class Seeds(Job):
    """Trains ``trials``, which differ only in their seeds, and leaves checkpoints in their folders.

    It keeps no outcome. Each trial goes on from its checkpoint, and meets any error again.
    """

    trials: list[Trial]
    device: str
    threads: int

    @property
    def path(self) -> Path:
        return self.trials[0].path

    def prepare(self) -> None:
        self.trials[0].prepare()

    def run(self, out: Path) -> Outcome:
        first, folders = self.trials[0], [out / trial.path for trial in self.trials]
        train, _ = first.data(folders)
        models = [first.recipe.config().create(self.device) for _ in folders]
        clocks = [Clock(folder, share=1 / len(folders)) for folder in folders]
        fit_together(
            models,
            train,
            seeds=[trial.seed for trial in self.trials],
            resume=folders,
            epoch_callback=lambda model, *_: clocks[models.index(model)].note(),
            **first.fit_options,
        )
        return {}

    def keep(self, out: Path, outcome: Outcome) -> None:
        pass


def populations(trials: list[Trial]) -> list[Seeds]:
    """Return the groups of ``trials`` that are faster if they train together."""
    rows = defaultdict(list)
    for trial in trials:
        if devices.runs_ahead(trial.device) and not trial.relabel:
            rows[trial.path.parent].append(trial)
    return [Seeds(row, row[0].device, row[0].threads) for row in rows.values() if len(row) > 1]
