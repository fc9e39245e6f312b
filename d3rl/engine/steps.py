"""What one step of a run does: learn from a batch, or act in an env and then perhaps learn."""

import time
from dataclasses import dataclass
from typing import Any

from d3rl._random import RandomStreams
from d3rl.dataset import ReplayBufferBase
from d3rl.engine.actor import Actor
from d3rl.engine.loop import Metrics
from d3rl.engine.recorder import Averages


def learn(algo: Any, dataset: ReplayBufferBase, streams: RandomStreams) -> Metrics:
    """Sample a batch and pass it to ``algo.update``, which programs may have wrapped."""
    started = time.perf_counter()
    with streams.numpy("batches"):
        batch = algo._sample_batch(dataset)
        sampled = time.perf_counter()
        losses = algo.update(batch)
    updated = time.perf_counter()
    return {
        "time_sample_batch": sampled - started,
        "time_algorithm_update": updated - sampled,
        **losses,
    }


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

    def __call__(self, step: int) -> Metrics:
        averages = Averages({})
        averages.add(self.actor.record_step())
        due = step > self.update_start_step and step % self.update_interval == 0
        if due and self.buffer.transition_count > self.algo.batch_size:
            for _ in range(self.n_updates):
                averages.add(learn(self.algo, self.buffer, self.streams))
        return averages.pop()
