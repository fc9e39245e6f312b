"""What one step of a run does: learn from a batch, or act in an env and then perhaps learn."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from d3rl._random import RandomStreams
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.mask_checks import check_recordable
from d3rl.dataset.masks import ACTION_MASK, NEXT_ACTION_MASK, with_mask
from d3rl.dataset.replay_buffer_base import end_episode
from d3rl.engine.loop import Metrics
from d3rl.engine.recorder import Averages
from d3rl.envs.adapter import EnvAdapter, as_batch
from d3rl.types import GymEnv, NDArray

Policy = Callable[[Any, int], NDArray]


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


class Actor:
    """Steps an env by ``policy(batch of one, step)`` and records every step in ``buffer``.

    If the env gives masks, the policy gets them as ``action_mask=``, and they are recorded too.
    """

    def __init__(
        self,
        env: GymEnv,
        buffer: ReplayBufferBase,
        policy: Policy,
        streams: RandomStreams,
        seed_env: bool,
        random_steps: int = 0,
    ) -> None:
        self._env, self._buffer, self._policy = EnvAdapter(env), buffer, policy
        self._streams, self._random_steps = streams, random_steps
        if seed_env:
            env.action_space.seed(streams.next_seed("env"))
        buffer.clip_episode(False)  # steps that the caller left open belong to another episode
        self._observation = self._env.reset(streams.next_seed("env") if seed_env else None)
        self._return = 0.0
        self.has_masks = self._env.action_mask is not None
        check_recordable(buffer, self.has_masks)
        with_mask(policy, self._env.action_mask)  # refuses now, and not after the random steps

    def act(self, step: int) -> Metrics:
        started, mask = time.perf_counter(), self._env.action_mask
        if step <= self._random_steps:
            action = self._env.random_action()
        else:
            with self._streams.use("exploration"):
                action = with_mask(self._policy, as_batch(mask))(as_batch(self._observation), step)[
                    0
                ]
        decided = time.perf_counter()
        following, reward, terminated, truncated = self._env.step(action)
        metrics = {
            "time_inference": decided - started,
            "time_environment_step": time.perf_counter() - decided,
        }

        masks = {ACTION_MASK: mask, NEXT_ACTION_MASK: self._env.action_mask}
        extras = {} if mask is None else {"extras": masks}
        self._buffer.append(self._observation, action, reward, **extras)
        self._observation = following
        self._return += reward
        if terminated or truncated:
            end_episode(self._buffer, terminated, following)
            metrics["rollout_return"] = self._return
            self._observation, self._return = self._env.reset(), 0.0
        return metrics

    def __enter__(self) -> "Actor":
        return self

    def __exit__(self, *_: object) -> None:
        """Cut off the running episode, keeping its last transition."""
        end_episode(self._buffer, False, self._observation)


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
        averages.add(self.actor.act(step))
        due = step > self.update_start_step and step % self.update_interval == 0
        if due and self.buffer.transition_count > self.algo.batch_size:
            for _ in range(self.n_updates):
                averages.add(learn(self.algo, self.buffer, self.streams))
        return averages.pop()
