"""The parts of an online run that an offline one lacks: its journal, and its evaluation."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

from d3rl.core.notices import warn
from d3rl.dataset import ReplayBufferBase
from d3rl.engine import BaseLearner, journal
from d3rl.engine.actor import Actor
from d3rl.engine.run import Run
from d3rl.engine.steps import Steps, Updates
from d3rl.metrics.environment import EndlessEpisodeError, EnvironmentEvaluator
from d3rl.types import GymEnv

_LONGEST_EPISODE = 10_000


def check_buffer(run: Run, buffer: ReplayBufferBase) -> None:
    """Note what ``buffer`` holds when a run starts, or check that a resumed run finds the same."""
    progress = run.progress
    if progress.step == 0:
        progress.transition_count = buffer.transition_count
        progress.last_transition = journal.checksum_of_newest(buffer.buffer.episodes)
    elif not journal.is_holder(buffer, run.resumed):
        journal.check_unchanged(buffer, progress.transition_count, progress.last_transition)


def keep_journal(run: Run, actor: Actor, given: ReplayBufferBase, buffer: ReplayBufferBase) -> None:
    """Write the steps to the run's folder. The user's buffer ``given`` gets the earlier ones."""
    if (folder := run.recorder.folder) is not None:
        step = run.progress.step
        run.recorder.journal = journal.Journal(folder, buffer, step)
        lacks_steps = step > 0 and not journal.is_holder(given, folder)
        actor.keep_journal(run.recorder.journal, step, lacks_steps)
        journal.note_holder(given, folder)


def with_shortcuts(updates: Callable[..., Steps], learner: object, run: Run) -> Updates:
    """Have ``updates`` check the model's settings only after a logger or a callback has run."""
    if not isinstance(learner, BaseLearner) or run.options.callback:
        return updates
    valid_until = lru_cache(maxsize=1)(lambda _: learner.shortcuts())
    return lambda count: updates(count, valid_until(run.options.next_log_point(run.progress.step)))


class OnlineEvaluator(EnvironmentEvaluator):
    """The evaluator of ``fit_online``, whose env may be the one that it trains in."""

    def attach(self, run: Run, actor: Actor, env: GymEnv) -> None:
        """Join ``run``, in which ``actor`` plays the training episodes in ``env``."""
        self._run = run
        is_shared = getattr(env, "unwrapped", env) is getattr(self.env, "unwrapped", self.env)
        self._borrowing = actor.lending_env if is_shared else nullcontext

    def __call__(self, algo: Any, dataset: ReplayBufferBase | None = None) -> float:
        # d3rlpy skips a last, shorter epoch, so its programs may pass an env that never ends.
        is_short = self._run.progress.step % self._run.options.n_steps_per_epoch > 0
        has_limit = getattr(getattr(self.env, "spec", None), "max_episode_steps", None)
        self.max_steps = _LONGEST_EPISODE if is_short and not has_limit else math.inf
        with self._borrowing():
            try:
                return super().__call__(algo)
            except EndlessEpisodeError as error:
                warn(f"The last epoch is not evaluated. {error} Give eval_env a time limit.")
                return math.nan
