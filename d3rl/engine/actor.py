"""Acting in an env, and recording the steps."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.core.randomness import RandomStreams
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.mask_checks import check_recordable
from d3rl.dataset.masks import ACTION_MASK, NEXT_ACTION_MASK, with_mask
from d3rl.dataset.replay_buffer_base import end_episode
from d3rl.engine.journal import Journal, Step
from d3rl.engine.readings import Metrics
from d3rl.envs.adapter import EnvAdapter, Outcome, Sight
from d3rl.types import GymEnv, NDArray

Policy = Callable[[Any, int], NDArray]

_SUSPECTS_TO_WARN = 3  # in a row; one may be chance


@dataclass
class _Episode:
    """An episode's unrecorded ``steps``, and the observation that the first of them starts in."""

    sight: Sight
    steps: deque[tuple[Any, Outcome]] = field(default_factory=deque)
    total_reward: float = 0.0
    is_new: bool = True
    is_cut_off: bool = False


class Actor:
    """Takes ``n_steps`` in an env by ``policy(observations, step)``, and records them one by one.

    A buffer has one running episode, so episodes go into it in the order in which they began, and
    the env is stepped when the oldest has no step left to give. The buffer thus grows in the same
    way for any number of copies. If the env gives masks, the policy gets them as ``action_mask=``,
    and they are recorded too.
    """

    def __init__(
        self,
        env: GymEnv,
        buffer: ReplayBufferBase,
        policy: Policy,
        streams: RandomStreams,
        n_steps: int,
        seed_env: bool,
        random_steps: int = 0,
    ) -> None:
        self._env, self._buffer, self._policy = EnvAdapter(env), buffer, policy
        self._streams, self._n_steps, self._random_steps = streams, n_steps, random_steps
        self._seed_env, self._n_taken, self._n_suspect_finals = seed_env, 0, 0
        self._journal: Journal | None = None
        self._queue: deque[_Episode] = deque()
        self._running: dict[int, _Episode] = {}  # by copy
        buffer.clip_episode(False)  # steps that the caller left open belong to another episode
        self._reset()
        mask = self._env.sights[0].action_mask
        self.has_masks = mask is not None
        check_recordable(buffer, self.has_masks)
        with_mask(policy, mask)  # a policy without masks fails before the random steps

    def keep_journal(self, journal: Journal, n_taken: int, refill: bool) -> None:
        """Also write steps to ``journal``. With ``refill``, the buffer first gets its old ones."""
        self._journal, self._n_taken = journal, n_taken
        if refill:
            journal.refill(trees.structure(self._env.sights[0].observation))

    def record_step(self) -> Metrics:
        """Give the buffer exactly one more step."""
        metrics: Metrics = {}
        while not (self._queue and self._queue[0].steps):
            if self._n_taken < self._n_steps and not (self._queue and self._queue[0].is_cut_off):
                metrics = self._act()
            else:
                self._end_oldest(terminated=False)
        return metrics | self._record()

    @contextmanager
    def lending_env(self) -> Iterator[None]:
        """Let other code use the env for a while, without spoiling a training episode.

        The running episodes are played to their ends first, and their steps wait in the queue.
        Those that a vector env begins meanwhile are cut off.
        """
        running = {*map(id, self._running.values())}
        while running & {*map(id, self._running.values())} and self._n_taken < self._n_steps:
            self._act()
        while self._running:
            self._running.popitem()[1].is_cut_off = True
        yield
        self._reset()

    def __enter__(self) -> "Actor":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Cut off the running episodes, with the steps that a run which stopped early has left."""
        while self._queue and error is None:
            if self._queue[0].steps:
                self._record()
            else:
                self._end_oldest(terminated=False)
        if self._queue:
            self._end_oldest(terminated=False)

    def _reset(self) -> None:
        if self._seed_env:
            self._env.seed_random_actions(self._streams.next_seed("env"))
        self._env.reset(self._streams.next_seed("env") if self._seed_env else None)

    def _act(self) -> Metrics:
        env, started = self._env, time.perf_counter()
        before = dict(env.sights)
        copies = sorted(before)[: self._n_steps - self._n_taken]
        n_random = max(self._random_steps - self._n_taken, 0)
        actions = {copy: env.random_action(copy) for copy in copies[:n_random]}
        if asking := copies[n_random:]:
            with self._streams.use("exploration"):
                actions |= env.ask(self._policy, asking, self._n_taken + n_random + 1)
        decided = time.perf_counter()
        outcomes = env.step(actions)
        stepped = time.perf_counter()

        self._n_taken += len(outcomes)
        for copy, outcome in outcomes.items():
            if copy not in self._running:
                self._running[copy] = _Episode(before[copy])
                self._queue.append(self._running[copy])
            # The policy may reuse its array while this step waits.
            self._running[copy].steps.append((np.array(actions[copy]), outcome))
            if outcome.over:
                del self._running[copy]
            if outcome.truncated and copy in env.sights:  # it was reset within the step
                self._check_final(before[copy], outcome.sight, env.sights[copy])
        env.restart()
        return {"time_inference": decided - started, "time_environment_step": stepped - decided}

    def _check_final(self, previous: Sight, final: Sight, start: Sight) -> None:
        """Warn if resets seem to overwrite final observations, which gymnasium does not copy."""
        suspect = _alike(final, start) and not _alike(final, previous)
        self._n_suspect_finals = self._n_suspect_finals + 1 if suspect else 0
        if self._n_suspect_finals == _SUSPECTS_TO_WARN:
            warn(
                "Episodes keep ending in the first observation of the next. If the env reuses its "
                "arrays, the autoreset mode SAME_STEP loses the final ones: use NEXT_STEP."
            )

    def _record(self) -> Metrics:
        episode = self._queue[0]
        (observation, mask), (action, outcome) = episode.sight, episode.steps.popleft()
        masks = {ACTION_MASK: mask, NEXT_ACTION_MASK: outcome.sight.action_mask}
        step = Step(
            observation,
            action,
            outcome.reward,
            extras={} if mask is None else masks,
            following=outcome.sight.observation,
            starts=episode.is_new,
            terminated=outcome.terminated,
        )
        step.append_to(self._buffer)
        if self._journal:
            self._journal.add(step)
        episode.sight, episode.is_new = outcome.sight, False
        episode.total_reward += outcome.reward
        if not outcome.over:
            return {}
        self._end_oldest(outcome.terminated)
        return {"rollout_return": episode.total_reward}

    def _end_oldest(self, terminated: bool) -> None:
        end_episode(self._buffer, terminated, self._queue.popleft().sight.observation)


def _alike(a: Sight, b: Sight) -> bool:
    return all(trees.leaves(trees.apply(np.array_equal, a.observation, b.observation)))
