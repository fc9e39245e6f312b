"""What ``d3rl evaluate`` and ``d3rl report`` share: estimating returns from a dataset."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from d3rl import datasets, ope
from d3rl.base import load_learnable
from d3rl.cli.dataset_options import config_option, dataset_options
from d3rl.cli.options import SEED, Command, decorated
from d3rl.dataset import ReplayBuffer
from d3rl.datasets import files
from d3rl.datasets.formats.interface import Request
from d3rl.ope.intervals import METHODS
from d3rl.ope.report import Ranking, Report
from d3rl.ope.results import ESTIMATORS

_FRACTION = click.FloatRange(0, 1)
_LEVEL = click.FloatRange(0, 1, min_open=True, max_open=True)
_METHOD = click.Choice(METHODS)
_OF_OPE: dict[str, dict[str, Any]] = {
    "outcome": {"default": "reward", "help": "What to add up: reward, cost or another outcome."},
    "lower_is_better": {
        "is_flag": True,
        "default": None,
        "help": "Less of the outcome is better. That is the default for the cost.",
    },
    "per": {"help": "For a task without end: the period of its long-run value, such as 1D or 96."},
    "gamma": {"type": _FRACTION, "default": 1.0, "help": "The discount of the returns."},
    "soften": {"type": _FRACTION, "default": 0.0, "help": "Mix this much noise into the policy."},
    "sample": {"is_flag": True, "help": "Evaluate the policy's samples, not its best actions."},
    "target_return": {"type": float, "help": "The return that a transformer aims at."},
    "bandwidth": {
        "type": click.FloatRange(0, min_open=True),
        "help": "How near a logged continuous action must be to count as the policy's.",
    },
    "interval": {"type": _METHOD, "default": "bootstrap", "help": "The method for intervals."},
    "confidence": {"type": _LEVEL, "default": 0.95, "help": "The level of the intervals."},
    "seed": {"type": SEED, "default": 0, "help": "The random seed."},
    "device": {"default": "cpu", "help": "A torch device."},
}


@dataclass(frozen=True)
class Estimation:
    """What the user asked to estimate. ``options`` go to ``ope.evaluate`` or ``ope.rank``."""

    dataset: str | None
    read_options: dict[str, Any]
    estimators: tuple[str, ...]
    options: dict[str, Any]

    def report(self, model: Path) -> Report:
        """Return the estimates for the model in one file."""
        estimators = list(self.estimators) or None
        return ope.evaluate(model, self._load(model), estimators=estimators, **self.options)

    def ranking(self, policies: Path | dict[str, Path], like: Path) -> Ranking:
        """Rank a run's checkpoints, or models by name. ``like`` is the file of any one of them."""
        if len(self.estimators) > 1:
            raise click.UsageError("Several policies are ranked by one --estimator. Choose one.")
        estimator = self.estimators[0] if self.estimators else None
        return ope.rank(policies, self._load(like), estimator=estimator, **self.options)

    def _load(self, model: Path) -> ReplayBuffer:
        """Load the dataset. A table is encoded in the same way as the model's training table."""
        source, options, algo = str(self.dataset), self.read_options, load_learnable(model)
        request = Request(options.get("episodes"), skip_flawed=options.get("skip_flawed"))
        if (
            algo.data_schema.table
            and files.find(source, options.get("format"), request, options)[1] == "table"
        ):
            options = {"like": algo} | options
        return datasets.load(source, **options)


def estimation_options(command: Command) -> Command:
    """Add the options for estimating, and pass them to ``command`` as one ``estimation``."""

    @functools.wraps(command)
    def gathered(
        dataset: str | None, read_options: dict[str, Any], estimators: tuple[str, ...], **rest: Any
    ) -> Any:
        options = {name: rest.pop(name) for name in _OF_OPE}
        estimators = tuple(dict.fromkeys(estimators))
        return command(estimation=Estimation(dataset, read_options, estimators, options), **rest)

    return decorated(
        gathered,
        click.option("--dataset", help="Logs to estimate from. Training episodes are left out."),
        click.option(
            "--estimator",
            "estimators",
            type=click.Choice(list(ESTIMATORS)),
            multiple=True,
            help="Repeat it for several; by default all. A ranking takes only one.",
        ),
        *(
            click.option(f"--{name.replace('_', '-')}", **settings)
            for name, settings in _OF_OPE.items()
        ),
        config_option,
        dataset_options,
    )
