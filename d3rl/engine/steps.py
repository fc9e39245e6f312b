"""What the steps of a run do: learn from a batch, or act in an env and then learn."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from d3rl.core import devices
from d3rl.engine.actor import Actor
from d3rl.engine.block import Block
from d3rl.engine.feed import Batches
from d3rl.engine.learner import BaseLearner
from d3rl.engine.options import RunOptions
from d3rl.engine.readings import Metrics, Unread
from d3rl.engine.recorder import Averages
from d3rl.engine.runner import Shortcuts
from d3rl.engine.state import TrainingState

Steps = Iterator[Metrics | Unread | Block]
Updates = Callable[[int], Steps]  # makes this many updates, with no other code between them


def learn(
    learner: BaseLearner[Any],
    feed: Iterator[Batches],
    state: TrainingState,
    count: int,
    shortcuts: Shortcuts | None = None,
) -> Steps:
    """Update ``learner`` on the ``count`` batches of ``feed``.

    Yield blocks of updates where that is possible, and else make each update and yield its metrics.
    On a GPU those stay unread. ``shortcuts`` are those of earlier updates, if they still hold.
    """
    learner.set_training(True)
    if shortcuts is None and count > 1:  # one update would not repay the checks
        shortcuts = learner.shortcuts()
    streams, started = state.streams, time.perf_counter()
    may_use_numpy = learner.has_hooks or learner.runner.has_user_code()
    for batches in feed:
        while batches:
            sampled = time.perf_counter()
            if count > 1 and (block := learner.block(batches, state.grad_step, streams, shortcuts)):
                state.grad_step += len(block)
                block.known["time_sample_batch"] = (sampled - started) / len(block)
                yield block
            else:
                numpy_seeded = streams.numpy("own updates") if may_use_numpy else nullcontext()
                with numpy_seeded, streams.torch("updates"):
                    metrics = learner.launch(batches.take(1), state.grad_step, shortcuts)
                state.grad_step += 1
                metrics.known["time_sample_batch"] = sampled - started
                metrics.known["time_algorithm_update"] = time.perf_counter() - sampled
                yield metrics if devices.runs_ahead(learner.device) else metrics.read()
            started = time.perf_counter()


def offline_steps(updates: Updates, options: RunOptions, step: int) -> Steps:
    """Yield one update for each step after ``step``.

    A callback or a logger may change the model or the data. So the updates are requested only up
    to the next point at which one of those runs.
    """
    while step < options.n_steps:
        count = options.next_log_point(step) - step
        step += count
        yield from updates(count)


@dataclass(frozen=True)
class Rhythm:
    """An online run makes ``n_updates`` after each ``interval`` env steps that follow ``start``."""

    interval: int
    n_updates: int
    start: int

    def updates_by(self, step: int) -> int:
        """Return the number of updates that are due in the first ``step`` env steps."""
        return max(step // self.interval - self.start // self.interval, 0) * self.n_updates


def online_steps(
    actor: Actor, updates: Updates, rhythm: Rhythm, is_ready: Callable[[], bool], done: int
) -> Steps:
    """Yield one env step after another, with its updates once ``is_ready`` has returned true."""
    ready = False
    for step in itertools.count(done + 1):
        averages = Averages({})
        averages.add(actor.record_step())
        if step > rhythm.start and step % rhythm.interval == 0 and (ready := ready or is_ready()):
            for made in updates(rhythm.n_updates):
                for metrics in _metrics_of(made):
                    averages.add(metrics)
        yield averages.pop()


def _metrics_of(made: Metrics | Unread | Block) -> list[Metrics]:
    if not isinstance(made, Block):
        return [made.read() if isinstance(made, Unread) else made]
    made.calls.run(torch.get_num_threads())
    return [unread.read() for unread in made.finish()]
