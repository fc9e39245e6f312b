"""What one step of a run does: learn from a batch, or act in an env and then perhaps learn."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from d3rl.core import devices
from d3rl.core.overrides import is_built_in
from d3rl.core.randomness import RandomStreams
from d3rl.dataset import MixedReplayBuffer, ReplayBufferBase
from d3rl.engine.actor import Actor
from d3rl.engine.batches import TorchBatch
from d3rl.engine.feed import Feed
from d3rl.engine.loop import Schedule
from d3rl.engine.readings import Metrics, Unread
from d3rl.engine.recorder import Averages
from d3rl.engine.runner import Shortcuts


def learn(algo: Any, dataset: ReplayBufferBase, streams: RandomStreams) -> Metrics:
    """Sample a batch and pass it to ``algo.update``, which programs may have wrapped."""
    started = time.perf_counter()
    with _sampling(dataset, streams):
        batch = algo.sample_batch(dataset)
        sampled = time.perf_counter()
        losses = algo.update(batch)
    updated = time.perf_counter()
    return {
        "time_sample_batch": sampled - started,
        "time_algorithm_update": updated - sampled,
        **losses,
    }


def offline_steps(
    algo: Any, dataset: ReplayBufferBase, streams: RandomStreams, schedule: Schedule, step: int
) -> Iterator[Metrics | Unread]:
    """``learn`` for each step past ``step``.

    If only d3rl's own code runs between two log points, nothing can change the model or the data
    there. Its steps then skip the checks for that, share their sampling, and wait for no GPU.
    """
    feed = Feed(dataset, streams, algo._device, (schedule.n_steps - step) * algo.batch_size)
    while step < schedule.n_steps:
        count = schedule.next_log_point(step) - step
        step += count
        if count == 1 or not algo._is_all_built_in():
            yield from (learn(algo, dataset, streams) for _ in range(count))
        elif algo._samples_transitions and feed.is_usable:
            yield from _unattended(algo, feed.batches(count, algo.batch_size, algo._to_tensors))
        else:
            yield from _unattended(algo, (_one_batch(algo, dataset, streams) for _ in range(count)))


@contextmanager
def _sampling(dataset: ReplayBufferBase, streams: RandomStreams) -> Iterator[None]:
    """Seed what sampling draws from. Only a user's own parts may draw from torch's generator."""
    parts = (dataset, dataset.buffer, dataset.transition_picker, dataset.trajectory_slicer)
    is_stock = all(map(is_built_in, parts)) and not isinstance(dataset, MixedReplayBuffer)
    with streams.numpy("batches"), nullcontext() if is_stock else streams.torch("own sampling"):
        yield


def _one_batch(algo: Any, dataset: ReplayBufferBase, streams: RandomStreams) -> TorchBatch:
    with _sampling(dataset, streams):
        batch = algo.sample_batch(dataset)
        algo._check_batch(batch)
        tensors: TorchBatch = algo._to_tensors(batch)
    return tensors


def _unattended(algo: Any, batches: Iterator[TorchBatch]) -> Iterator[Metrics | Unread]:
    shortcuts: Shortcuts = {}
    algo.impl._set_training(True)
    started = time.perf_counter()
    for batch in batches:
        sampled = time.perf_counter()
        metrics = algo._launch(batch, shortcuts)
        metrics.known["time_sample_batch"] = sampled - started
        metrics.known["time_algorithm_update"] = time.perf_counter() - sampled
        yield metrics if devices.runs_ahead(algo._device) else metrics.read()
        started = time.perf_counter()


@dataclass
class OnlineStep:
    """Act, then make ``n_updates`` updates if they are due and the buffer exceeds a batch."""

    algo: Any
    actor: Actor
    buffer: ReplayBufferBase
    streams: RandomStreams
    update_interval: int
    n_updates: int
    update_start_step: int
    before_first_update: Callable[[], None]
    _has_enough: bool = False

    def __call__(self, step: int) -> Metrics:
        averages = Averages({})
        averages.add(self.actor.record_step())
        due = step > self.update_start_step and step % self.update_interval == 0
        if due and not self._has_enough:
            is_enough = self.buffer.transition_count > self.algo.batch_size
            self._has_enough = all(self.algo._ranks.gather(is_enough))
            if self._has_enough:
                self.before_first_update()
        if due and self._has_enough:
            for _ in range(self.n_updates):
                averages.add(learn(self.algo, self.buffer, self.streams))
        return averages.pop()
