"""The one training loop. What a step does is up to the caller."""

import math
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from tqdm import tqdm

from d3rl.constants import LoggingStrategy
from d3rl.core import devices
from d3rl.core.notices import warn
from d3rl.engine.block import Block
from d3rl.engine.control import (
    Goal,
    Interrupts,
    NonFiniteLossError,
    StopTraining,
    Terminated,
)
from d3rl.engine.learner import is_compiled
from d3rl.engine.options import Callback, RunOptions
from d3rl.engine.readings import Metrics, Unread, read_all
from d3rl.engine.recorder import Averages, Recorder
from d3rl.engine.state import Trainee
from d3rl.engine.steps import Steps
from d3rl.logging import LOG

Epoch = tuple[int, Metrics]
Events = Generator[Epoch | Block | None, None, None]

_STEPS_BETWEEN_BAR_LABELS = 100
_UPDATES_TO_SEE_EVERY_METRIC = 32
_FOR_NON_FINITE = "Scale the observations and rewards, or lower the learning rate."
_FOR_RUNAWAY_VALUES = (
    "The values have diverged. On logs, use a method that keeps closer to the logged actions, "
    "such as CQL or IQL. Or lower the learning rate, or sync the target network less often."
)


@dataclass
class Loop:
    """Takes one item of ``steps`` for each step. After each epoch it evaluates, logs and saves.

    Attributes:
        steps: Yields the metrics of a step that it has made, or a block of steps that is to be run.
        evaluators: Each is called with the trainee and ``dataset``.
        rare_metrics: The names of the metrics that ``steps`` reports only now and then.
        find_runaway: Returns what is wrong with the critics' values, or ``None``.
        should_stop: The rule for stopping, which is asked once after each epoch.
        is_quiet: Whether to leave out the line that each epoch prints.
        interrupts: The loops of a population share theirs.
    """

    trainee: Trainee
    options: RunOptions
    recorder: Recorder
    steps: Steps
    evaluators: Mapping[str, Callable[[Any, Any], float]] = field(default_factory=dict)
    dataset: Any = None
    rare_metrics: Collection[str] = ()
    find_runaway: Callable[[], str | None] = lambda: None
    should_stop: Callable[[], bool] = lambda: False
    is_quiet: bool = False
    interrupts: Interrupts = field(default_factory=Interrupts)

    def __post_init__(self) -> None:
        state = self.trainee.engine_state
        self.progress, self._streams, self._ranks = state.progress, state.streams, state.ranks
        self._in_epoch, self._unlogged = (
            Averages(self.progress.in_epoch),
            Averages(self.progress.unlogged),
        )
        self._foreseen = [*self.evaluators, *self._side_scores(), *self.rare_metrics]
        self._unscored_goals = {goal.name for goal in self.options.goals()}
        self._unseen_goals = self._unscored_goals - {*self._foreseen}
        self._updates_left_to_see_them = _UPDATES_TO_SEE_EVERY_METRIC
        self._stopped = False
        self._unread: list[Unread] = []

    def epochs(self) -> Iterator[Epoch]:
        """Train, and yield each epoch's number and metrics."""
        return alone(self.events())

    def events(self) -> Events:
        """Like ``epochs``, but also yield each block, which has to be run before this goes on.

        It yields ``None`` before and after an epoch's steps, where a population's members meet.
        """
        self._agree_on_stopping()
        while self.progress.closed_step < self.options.n_steps and not self._stopped:
            epoch = self.progress.closed_step // self.options.n_steps_per_epoch + 1
            # The signal handlers are removed before the yield, where the caller's code runs.
            with self.interrupts.installed():
                try:
                    yield from self._pause()
                    yield from self._train(epoch)
                    yield from self._pause()
                    metrics = self._close(epoch)
                except (KeyboardInterrupt, Terminated):
                    self._save_interrupted()
                    raise
            yield epoch, metrics

    def _pause(self) -> Iterator[None]:
        yield None
        self.interrupts.end_step()

    def _train(self, epoch: int) -> Iterator[Block]:
        options, progress = self.options, self.progress
        last = min(epoch * options.n_steps_per_epoch, options.n_steps)
        title = f"Epoch {epoch}/{math.ceil(options.n_steps / options.n_steps_per_epoch)}"
        stepwise = options.logging_strategy == LoggingStrategy.STEPS
        first, next_label = progress.step, 0
        with tqdm(desc=title, total=last - first, disable=not options.show_progress) as bar:
            while progress.step < last:
                metrics = yield from self._advance()
                if metrics and progress.step >= next_label:
                    next_label = progress.step + _STEPS_BETWEEN_BAR_LABELS
                    bar.set_postfix(_losses(metrics), refresh=False)
                bar.update(progress.step - first - bar.n)
                if options.callback is not None:
                    self._call(options.callback, epoch)
                    self._agree_on_stopping()
                if self._stopped:
                    return
                if stepwise and progress.step % options.logging_steps == 0 and progress.step < last:
                    self.recorder.write(epoch, progress.step, self._unlogged.pop())

    def _advance(self) -> Generator[Block, None, Metrics]:
        """Take a step or a block. Return the last metrics, unless they are still on the device."""
        self.interrupts.in_step, started = True, time.perf_counter()
        if isinstance(made := next(self.steps), Block):
            yield made
        steps: Sequence[Metrics | Unread] = made.finish() if isinstance(made, Block) else [made]
        seconds = (time.perf_counter() - started) / len(steps)
        learner, metrics = self.trainee.built_learner, {}
        for step, each in enumerate(steps, self.progress.step + 1):
            (each.known if isinstance(each, Unread) else each)["time_step"] = seconds
            if isinstance(each, Unread) and devices.runs_ahead(learner.device):
                self._unread.append(each)
            else:
                self._note(metrics := each.read() if isinstance(each, Unread) else each, step)
        if self._unread and step == self.options.next_log_point(step - 1):
            metrics = self._read(step)
        self.progress.step, self.progress.compiled = step, is_compiled(learner)
        self.interrupts.end_step()
        return metrics

    def _read(self, last_step: int) -> Metrics:
        started, unread, self._unread = time.perf_counter(), self._unread, []
        steps = read_all(unread)
        steps[-1]["time_step"] += time.perf_counter() - started  # the device has now caught up
        for step, metrics in enumerate(steps, last_step + 1 - len(steps)):
            self._note(metrics, step)
        return steps[-1]

    def _note(self, metrics: Metrics, step: int) -> None:
        losses = _losses(metrics)
        for name, value in losses.items():
            if not math.isfinite(value):
                raise self._diverged(f"{name} is {value} at step {step}")
        if losses and self._unseen_goals:
            self._check_goals(metrics)
        self._in_epoch.add(metrics)
        self._unlogged.add(metrics)

    def _close(self, epoch: int) -> Metrics:
        step = self.progress.step
        self._check_weights()
        self._check_values(next(filter(None, self._ranks.gather(self.find_runaway())), None))
        self._ranks.keep_in_step(self.trainee.built_learner.modules.get_torch_modules())
        self._call(self.options.epoch_callback, epoch)
        scores = self._evaluate()

        self.interrupts.in_step = True  # the logs, the progress and the files change together
        metrics = self._in_epoch.pop() | scores
        self.recorder.write(epoch, step, self._unlogged.pop() | scores)
        if self._ranks.leads and not self.is_quiet:
            LOG.info(f"{self.recorder.name}: epoch={epoch} step={step}", metrics=metrics)
        self.progress.closed_step = step
        is_best = self._judge(metrics)
        self._stopped |= self.should_stop()
        self._agree_on_stopping()
        is_last = self._stopped or step == self.options.n_steps
        # A resumed run must know of the best score, or a worse model would replace that one.
        if epoch % self.options.save_interval == 0 or is_last or is_best:
            self.recorder.save(step, self.options.keep_last)
        self.interrupts.end_step()
        return metrics

    def _evaluate(self) -> Metrics:
        scores = {}
        for name, evaluate in self.evaluators.items():
            with self._streams.use(f"evaluator {name}"):
                scores[name] = float(evaluate(self.trainee, self.dataset))
        for name, value in self._side_scores().items():
            if value is not None:
                scores[name] = value
            elif name in self._unscored_goals:
                warn(f"No epoch is judged by {name} yet, as the env's info tells of no success.")
        self._unscored_goals.clear()
        return scores

    def _side_scores(self) -> dict[str, float | None]:
        """Return what the evaluators found beside their scores, such as a success rate."""
        return {
            f"{name}_{what}": value
            for name, evaluate in self.evaluators.items()
            for what, value in getattr(evaluate, "side_scores", {}).items()
            if f"{name}_{what}" not in self.evaluators
        }

    def _judge(self, metrics: Metrics) -> bool:
        """Update early stopping, and return whether this epoch was kept as the best."""
        progress, stopping = self.progress, self.options.early_stopping
        if stopping and (goal := Goal.parse(stopping.metric)).name in metrics:
            gained = goal.beats(progress.stopping_scores, metrics, stopping.min_delta)
            progress.epochs_without_gain = 0 if gained else progress.epochs_without_gain + 1
        best = self.options.keep_best
        if best and Goal.parse(best).beats(progress.kept_scores, metrics):
            self.recorder.save_best()
            return True
        return False

    def _agree_on_stopping(self) -> None:
        stopping = self.options.early_stopping
        out_of_patience = stopping and self.progress.epochs_without_gain >= stopping.patience
        self._stopped = any(self._ranks.gather(self._stopped or bool(out_of_patience)))

    def _call(self, callback: Callback | None, epoch: int) -> None:
        if callback is not None:
            try:
                callback(self.trainee, epoch, self.progress.step)
            except StopTraining:
                self._stopped = True

    def _check_goals(self, metrics: Metrics) -> None:
        """Refuse a goal that names no metric. The losses are known only after a few updates."""
        self._unseen_goals -= metrics.keys()
        self._updates_left_to_see_them -= 1
        if self._unseen_goals and not self._updates_left_to_see_them:
            known = ", ".join([*self._foreseen, *metrics])
            raise ValueError(f"There is no metric {min(self._unseen_goals)!r}. There are: {known}.")

    def _check_weights(self) -> None:
        for name, network in self.trainee.built_learner.modules.get_torch_modules().items():
            if not all(parameter.isfinite().all() for parameter in network.parameters()):
                raise self._diverged(f"{name} has non-finite weights at step {self.progress.step}")

    def _check_values(self, problem: str | None) -> None:
        if problem:
            raise self._diverged(f"at step {self.progress.step} {problem}", _FOR_RUNAWAY_VALUES)

    def _diverged(self, what: str, advice: str = _FOR_NON_FINITE) -> NonFiniteLossError:
        latest = self.recorder.latest()
        kept = f"The last good checkpoint is {latest}." if latest else "There is no checkpoint."
        return NonFiniteLossError(f"Training stopped: {what}. {kept} {advice}")

    def _save_interrupted(self) -> None:
        if self.interrupts.in_step:
            return
        with suppress(NonFiniteLossError):
            if self._unread:
                self._read(self.progress.step)
            self._check_weights()
            self._check_values(self.find_runaway())
            self.recorder.save(self.progress.step, self.options.keep_last)
            LOG.info("Interrupted", checkpoint=str(self.recorder.latest()))


def alone(events: Events) -> Iterator[Epoch]:
    """Run the blocks among ``events``, and yield the epochs."""
    with closing(events):
        for event in events:
            if isinstance(event, Block):
                event.calls.run(torch.get_num_threads())
            elif event:
                yield event


def _losses(metrics: Metrics) -> Metrics:
    return {name: value for name, value in metrics.items() if "loss" in name}
