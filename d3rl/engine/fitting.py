"""Training a learner that is not a policy, until its own rule says that it is done."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from d3rl.core import configs
from d3rl.dataset.samplers.base import Sampler
from d3rl.engine import model_file
from d3rl.engine.batches import TorchRows
from d3rl.engine.feed import Feed
from d3rl.engine.learner import BaseLearner
from d3rl.engine.loop import Loop
from d3rl.engine.modules import Checkpointer
from d3rl.engine.options import RunOptions
from d3rl.engine.readings import Metrics
from d3rl.engine.run import Run
from d3rl.engine.state import TrainingState
from d3rl.engine.steps import Steps, learn, offline_steps
from d3rl.types import PathLike


@dataclass
class Fitting:
    """The ``Trainee`` around a learner such as a dynamics model, or a critic for an evaluation.

    Attributes:
        sampler: Gives each batch as a tree of tensors, which the losses get as ``columns``.
        settings: JSON values that must be the same for a run to be resumed.
    """

    built_learner: BaseLearner[Any]
    sampler: Sampler[Any]
    batch_size: int
    engine_state: TrainingState
    settings: dict[str, Any] = field(default_factory=dict)

    def epochs(
        self,
        rule: Iterator[object],
        n_steps_per_epoch: int,
        folder: Path | None = None,
        evaluators: Mapping[str, Any] = {},
    ) -> Iterator[Metrics]:
        """Train for one epoch each time that ``rule`` yields, and yield that epoch's metrics.

        With a ``folder``, the run keeps its latest checkpoint there, and goes on from it. The rule
        must then keep its own state in the learner's modules.
        """
        state, learner, endless = self.engine_state, self.built_learner, math.inf
        kept: Any = {"resume": folder, "keep_last": folder and 1, "seed": state.streams.seed}
        options = RunOptions(endless, n_steps_per_epoch, **kept)  # type: ignore[arg-type]
        feed = Feed(state.streams, learner.device)

        def updates(count: int) -> Steps:
            batches = feed.batches(self.sampler, self._as_batch, count, self.batch_size)
            return learn(learner, batches, state, count)

        def is_done() -> bool:
            return next(rule, StopIteration) is StopIteration

        with Run(self, options) as run:
            run.start(lambda: None)
            run.begin()
            steps = offline_steps(updates, options, run.progress.step)
            loop = Loop(self, options, run.recorder, steps, evaluators, should_stop=is_done)
            loop.is_quiet = True
            yield from () if is_done() else (metrics for _, metrics in loop.epochs())

    @property
    def impl(self) -> BaseLearner[Any]:
        """The learner, under the name by which loggers look for its gradients."""
        return self.built_learner

    def describe_params(self) -> dict[str, Any]:
        return self.settings

    def save(self, fname: PathLike) -> None:
        model_file.write(fname, self.checkpoint_state())

    def checkpointer(self) -> Checkpointer:
        return self.built_learner.modules.create_checkpointer(self.built_learner.device)

    def checkpoint_state(self) -> dict[str, Any]:
        modules = self.checkpointer().state_dict()
        return self.settings | self.engine_state.state_dict() | {"modules": modules}

    def load_checkpoint_state(self, saved: dict[str, Any]) -> None:
        self.built_learner.take_state(saved, None)
        self.engine_state.load_state_dict(saved)

    def setting_differences(self, saved: dict[str, Any]) -> list[str]:
        return configs.differences(self.settings, saved, unset_matches=False)

    def other_differences(self, saved: dict[str, Any]) -> list[str]:
        return [] if self.settings.keys() <= saved.keys() else ["it is another kind of model"]

    def _as_batch(self, columns: Any) -> TorchRows:
        return TorchRows(columns, self.built_learner.device)
