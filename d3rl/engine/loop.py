"""The one training loop. What a step does is up to the caller."""

import math
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from tqdm import tqdm

from d3rl.constants import LoggingStrategy
from d3rl.core.notices import warn
from d3rl.core.randomness import RandomStreams
from d3rl.core.rules import COUNT, INDEX, Rule, check, optional, whole
from d3rl.engine.control import (
    EarlyStopping,
    Goal,
    Interrupts,
    NonFiniteLossError,
    StopTraining,
    Terminated,
)
from d3rl.engine.readings import Metrics, Unread, read_all
from d3rl.engine.recorder import Averages, Recorder, Totals
from d3rl.logging import LOG

Callback = Callable[[Any, int, int], None]

_STEPS_BETWEEN_BAR_LABELS = 100
_UPDATES_TO_SEE_EVERY_METRIC = 32
_FOR_NON_FINITE = "Scale the observations and rewards, or lower the learning rate."
_FOR_RUNAWAY_VALUES = (
    "The values have diverged. On logs, use a method that keeps closer to the logged actions, "
    "such as CQL or IQL. Or lower the learning rate, or sync the target network less often."
)


@dataclass(frozen=True)
class Schedule:
    """When a run logs, saves and stops. The fields are arguments of ``fit``."""

    n_steps: int
    n_steps_per_epoch: int
    logging_steps: int
    logging_strategy: LoggingStrategy
    show_progress: bool
    save_interval: int
    callback: Callback | None
    epoch_callback: Callback | None
    keep_best: str | None
    keep_last: int | None
    early_stopping: EarlyStopping | None

    def __post_init__(self) -> None:
        for name in ("n_steps", "n_steps_per_epoch", "logging_steps", "save_interval"):
            value = getattr(self, name)
            object.__setattr__(self, name, sys.maxsize if value == math.inf else whole(value))
        check(INDEX, n_steps=self.n_steps)
        check(COUNT, n_steps_per_epoch=self.n_steps_per_epoch, logging_steps=self.logging_steps)
        check(COUNT, save_interval=self.save_interval)
        check(optional(COUNT), keep_last=self.keep_last)
        stopper = Rule("an EarlyStopping", lambda value: isinstance(value, EarlyStopping))
        check(optional(stopper), early_stopping=self.early_stopping)
        object.__setattr__(self, "logging_strategy", LoggingStrategy(self.logging_strategy))
        self.goals()

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Schedule":
        """From all the arguments of a ``fit``, by name."""
        return cls(**{entry.name: arguments[entry.name] for entry in fields(cls)})

    def next_log_point(self, step: int) -> int:
        """The first step past ``step`` after which a logger or the user's code may run."""
        periods = (self.logging_steps, self.n_steps_per_epoch) if self.callback is None else (1,)
        return min(self.n_steps, *(step + period - step % period for period in periods))

    def goals(self) -> list[Goal]:
        texts = (self.keep_best, self.early_stopping.metric if self.early_stopping else None)
        return [Goal.parse(text) for text in texts if text is not None]


@dataclass
class Progress:
    """How far a run has come. Every checkpoint holds a copy."""

    step: int = 0
    closed_step: int = 0  # the last step at which an epoch was evaluated and logged
    in_epoch: Totals = field(default_factory=dict)
    unlogged: Totals = field(default_factory=dict)
    kept_scores: dict[str, float] = field(default_factory=dict)  # the best, by goal
    stopping_scores: dict[str, float] = field(default_factory=dict)
    epochs_without_gain: int = 0
    compiled: bool = False
    transition_count: int = 0
    last_transition: int = 0  # the checksum of the newest; online, from when the run began
    is_online: bool | None = None
    data_checksum: str = ""  # of all episodes of an offline run


@dataclass
class Loop:
    """Calls ``step`` with 1, 2, ... and, after each epoch, evaluates, logs and saves."""

    algo: Any
    schedule: Schedule
    recorder: Recorder
    progress: Progress
    streams: RandomStreams
    step: Callable[[int], Metrics | Unread]
    evaluators: Mapping[str, Callable[[], float]]
    rare_metrics: Collection[str] = ()  # those that ``step`` reports only now and then
    find_runaway: Callable[[], str | None] = lambda: None  # says what is wrong with the values

    def __post_init__(self) -> None:
        self._interrupts = Interrupts()
        self._in_epoch, self._unlogged = (
            Averages(self.progress.in_epoch),
            Averages(self.progress.unlogged),
        )
        self._foreseen = [*self.evaluators, *self._side_scores(), *self.rare_metrics]
        self._unscored_goals = {goal.name for goal in self.schedule.goals()}
        self._unseen_goals = self._unscored_goals - {*self._foreseen}
        self._updates_left_to_see_them = _UPDATES_TO_SEE_EVERY_METRIC
        self._stopped = False
        self._unread: list[Unread] = []

    def epochs(self) -> Iterator[tuple[int, Metrics]]:
        self._agree_on_stopping()
        while self.progress.closed_step < self.schedule.n_steps and not self._stopped:
            epoch = self.progress.closed_step // self.schedule.n_steps_per_epoch + 1
            # Not across the yield: there the caller's code runs.
            with self._interrupts.installed():
                try:
                    self._train(epoch)
                    metrics = self._close(epoch)
                except (KeyboardInterrupt, Terminated):
                    self._save_interrupted()
                    raise
            yield epoch, metrics

    def _train(self, epoch: int) -> None:
        schedule, progress = self.schedule, self.progress
        last = min(epoch * schedule.n_steps_per_epoch, schedule.n_steps)
        n_epochs = math.ceil(schedule.n_steps / schedule.n_steps_per_epoch)
        stepwise = schedule.logging_strategy == LoggingStrategy.STEPS
        steps, next_label = range(progress.step + 1, last + 1), 0
        with tqdm(steps, f"Epoch {epoch}/{n_epochs}", disable=not schedule.show_progress) as bar:
            for step in bar:
                metrics = self._take_step(step)
                if metrics and step >= next_label:
                    next_label = step + _STEPS_BETWEEN_BAR_LABELS
                    bar.set_postfix(_losses(metrics), refresh=False)
                if schedule.callback is not None:
                    self._call(schedule.callback, epoch)
                    self._agree_on_stopping()
                if self._stopped:
                    return
                if stepwise and step % schedule.logging_steps == 0 and step < last:
                    self.recorder.write(epoch, step, self._unlogged.pop())

    def _take_step(self, step: int) -> Metrics:
        """Returns its metrics, or none if they wait for the next log point."""
        self._interrupts.in_step = True
        started = time.perf_counter()
        metrics = self.step(step)
        if isinstance(metrics, Unread):
            metrics.known["time_step"] = time.perf_counter() - started
            self._unread.append(metrics)
            metrics = self._read(step) if step == self.schedule.next_log_point(step - 1) else {}
        else:
            metrics["time_step"] = time.perf_counter() - started
            self._note(metrics, step)
        self.progress.step, self.progress.compiled = step, self.algo.compiled
        self._interrupts.end_step()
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
        self._check_values(next(filter(None, self.algo._ranks.gather(self.find_runaway())), None))
        self.algo._ranks.keep_in_step(self.algo.impl.modules.get_torch_modules())
        self._call(self.schedule.epoch_callback, epoch)
        scores = self._evaluate()

        self._interrupts.in_step = True  # the logs, the progress and the files change together
        metrics = self._in_epoch.pop() | scores
        self.recorder.write(epoch, step, self._unlogged.pop() | scores)
        if self.algo._ranks.leads:
            LOG.info(f"{self.recorder.name}: epoch={epoch} step={step}", metrics=metrics)
        self.progress.closed_step = step
        is_best = self._judge(metrics)
        self._agree_on_stopping()
        is_last = self._stopped or step == self.schedule.n_steps
        # A resumed run must know of the best score, or a worse model would replace that one.
        if epoch % self.schedule.save_interval == 0 or is_last or is_best:
            self.recorder.save(step, self.schedule.keep_last)
        self._interrupts.end_step()
        return metrics

    def _evaluate(self) -> Metrics:
        scores = {}
        for name, evaluate in self.evaluators.items():
            with self.streams.use(f"evaluator {name}"):
                scores[name] = float(evaluate())
        for name, value in self._side_scores().items():
            if value is not None:
                scores[name] = value
            elif name in self._unscored_goals:
                warn(f"No epoch is judged by {name} yet, as the env's info tells of no success.")
        self._unscored_goals.clear()
        return scores

    def _side_scores(self) -> dict[str, float | None]:
        """What the evaluators found beside their scores in their latest calls, if they did."""
        return {
            f"{name}_{what}": value
            for name, evaluate in self.evaluators.items()
            for what, value in getattr(getattr(evaluate, "func", None), "_side_scores", {}).items()
            if f"{name}_{what}" not in self.evaluators
        }

    def _judge(self, metrics: Metrics) -> bool:
        """Returns whether this epoch was kept as the best."""
        progress, stopping = self.progress, self.schedule.early_stopping
        if stopping and (goal := Goal.parse(stopping.metric)).name in metrics:
            gained = goal.beats(progress.stopping_scores, metrics, stopping.min_delta)
            progress.epochs_without_gain = 0 if gained else progress.epochs_without_gain + 1
        best = self.schedule.keep_best
        if best and Goal.parse(best).beats(progress.kept_scores, metrics):
            self.recorder.save_best()
            return True
        return False

    def _agree_on_stopping(self) -> None:
        stopping = self.schedule.early_stopping
        out_of_patience = stopping and self.progress.epochs_without_gain >= stopping.patience
        self._stopped = any(self.algo._ranks.gather(self._stopped or bool(out_of_patience)))

    def _call(self, callback: Callback | None, epoch: int) -> None:
        if callback is not None:
            try:
                callback(self.algo, epoch, self.progress.step)
            except StopTraining:
                self._stopped = True

    def _check_goals(self, metrics: Metrics) -> None:
        """Which losses there are shows only in the first few updates."""
        self._unseen_goals -= metrics.keys()
        self._updates_left_to_see_them -= 1
        if self._unseen_goals and not self._updates_left_to_see_them:
            known = ", ".join([*self._foreseen, *metrics])
            raise ValueError(f"There is no metric {min(self._unseen_goals)!r}. There are: {known}.")

    def _check_weights(self) -> None:
        for name, network in self.algo.impl.modules.get_torch_modules().items():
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
        if self._interrupts.in_step:
            return
        with suppress(NonFiniteLossError):
            if self._unread:
                self._read(self.progress.step)
            self._check_weights()
            self._check_values(self.find_runaway())
            self.recorder.save(self.progress.step, self.schedule.keep_last)
            LOG.info("Interrupted", checkpoint=str(self.recorder.latest()))


def _losses(metrics: Metrics) -> Metrics:
    return {name: value for name, value in metrics.items() if "loss" in name}
