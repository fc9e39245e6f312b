"""Scores a policy by running it in an environment."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from d3rl.core.rules import COUNT, FINITE, FRACTION, INDEX, check, optional
from d3rl.dataset import ReplayBufferBase
from d3rl.envs import goals, stateful
from d3rl.envs.adapter import EnvAdapter
from d3rl.envs.video import Camera
from d3rl.metrics.evaluation import Evaluation
from d3rl.types import GymEnv, NDArray, PathLike


@dataclass
class _Trial:
    """The record of one episode so far."""

    rewards: list[float] = field(default_factory=list)
    success: bool = False


class EndlessEpisodeError(ValueError):
    """Raised when an episode lasts longer than the evaluator's ``max_steps``."""


class EnvironmentEvaluator:
    """Scores a model by its mean return over greedy episodes in an environment.

    If the env gives ``info["action_mask"]``, all actions obey it. If it gives
    ``info["is_success"]`` or ``info["success"]``, a run that has this evaluator under the key NAME
    also logs ``NAME_success_rate``.

    A goal-conditioned model gets the env's goal. If the env has fixed tasks, as OGBench's do, they
    share the episodes evenly, and a run also logs ``NAME_task_1_success_rate`` and so on.

    Args:
        env: A single env or a vector env.
        n_trials: The number of episodes.
        epsilon: The probability of a random action at each step.
        seed: If given, the episodes start from ``reset(seed=seed)``, ``seed + 1`` and so on. Every
            evaluation then has the same starts, also in a vector env of any size.
        target_return: The return that a transformer aims at. Only transformers take one.
        action_sampler: Turns a transformer's output into an action, as in ``as_stateful_wrapper``.
        video: The path of an MP4 file for the first episode of each evaluation.
    """

    max_steps: float = math.inf

    def __init__(
        self,
        env: GymEnv,
        n_trials: int = 10,
        epsilon: float = 0.0,
        seed: int | None = None,
        *,
        target_return: float | None = None,
        action_sampler: Callable[[Any], Any] | None = None,
        video: PathLike | None = None,
    ) -> None:
        check(COUNT, n_trials=n_trials)
        check(FRACTION, epsilon=epsilon)
        check(optional(INDEX), seed=seed)
        check(optional(FINITE), target_return=(target_return := np.asarray(target_return).item()))
        if epsilon and target_return is not None:
            raise ValueError("A transformer explores through its action_sampler. Leave epsilon 0.")
        self.env, self._adapter = env, EnvAdapter(env)
        self._n_trials, self._epsilon = n_trials, epsilon
        self._seed = None if seed is None else int(seed)  # gymnasium refuses NumPy's integers
        self._target_return, self._action_sampler = target_return, action_sampler
        self._camera = None if video is None else Camera(env, video)
        self._tells_success = False
        self.side_scores: dict[str, float | None] = {"success_rate": None}  # a run logs these too

    def __call__(self, algo: Any, dataset: ReplayBufferBase | None = None) -> float:
        return self.run(algo).mean_return

    def run(self, algo: Any) -> Evaluation:
        """Play the episodes, and return each one's rewards, return, length and success.

        ``algo`` may also be the result of ``as_stateful_wrapper``, to evaluate with the wrapper's
        settings.
        """
        self._check_model(algo)
        if hasattr(algo, "as_stateful_wrapper"):
            aim = () if self._target_return is None else (self._target_return, self._action_sampler)
            return self._play(stateful.by_copy(algo.as_stateful_wrapper(*aim), self._adapter))
        if _is_wrapped(algo):
            return self._play(stateful.by_copy(algo, self._adapter))
        if goals.takes_goals(algo):
            return self._reach_goals(algo)
        return self._play(lambda copies: self._adapter.ask(algo.predict, [*copies]))

    def check_algo(self, algo: Any) -> None:
        """Raise an error if ``algo`` cannot be evaluated, or if the video cannot be rendered.

        A run calls this before training, so that it does not fail after the first epoch.
        """
        self._check_model(algo)
        if self._camera is not None:
            self._adapter.reset(self._seed)
            self._camera.picture()
        if goals.takes_goals(algo):
            with goals.seeded(self._adapter, self._seed or 0):
                self._adapter.reset(self._seed)
            goals.towards_goals(algo, self._adapter)({0: None})

    def _check_model(self, algo: Any) -> None:
        if stateful.needs_target_return(algo) != (self._target_return is not None):
            raise ValueError("A transformer needs a target_return, and no other model takes one.")
        if self._epsilon and (hasattr(algo, "as_stateful_wrapper") or _is_wrapped(algo)):
            raise ValueError(f"{type(algo).__name__} must choose every action. Leave epsilon 0.")
        self._adapter.check_policy(algo.algo if _is_wrapped(algo) else algo)

    def _reach_goals(self, algo: Any) -> Evaluation:
        act, ids = goals.towards_goals(algo, self._adapter), goals.task_ids(self.env)
        # With too few episodes for all tasks, the env draws them.
        tasks = np.sort(np.resize(ids, self._n_trials)) if 0 < len(ids) <= self._n_trials else None
        with goals.seeded(self._adapter, self._seed):
            return self._play(act, tasks)

    def _play(self, act: stateful.Act, tasks: NDArray | None = None) -> Evaluation:
        """Play all trials, in rounds of one episode of the same task for each copy of the env.

        Taking the first ``n_trials`` episodes that end would favour short episodes.
        """
        if self._seed is not None and self._epsilon:
            self._adapter.seed_random_actions(self._seed)
        trials = [_Trial() for _ in range(self._n_trials)]
        first = 0
        while first < len(trials):
            stop, options = first + self._adapter.n_copies, None
            if tasks is not None:
                stop = min(stop, int(tasks.searchsorted(tasks[first], side="right")))
                options = {"task_id": int(tasks[first])}
            self._adapter.reset(None if self._seed is None else self._seed + first, options)
            with self._camera.filming() if self._camera and not first else nullcontext() as shoot:
                self._play_round(act, dict(enumerate(trials[first:stop])), shoot)
            first = stop
        successes = np.array([trial.success for trial in trials]) if self._tells_success else None
        evaluation = Evaluation([np.array(trial.rewards) for trial in trials], successes, tasks)
        by_task = {f"task_{k}_success_rate": v for k, v in evaluation.success_by_task.items()}
        self.side_scores = {"success_rate": evaluation.success_rate, **by_task}
        return evaluation

    def _play_round(
        self, act: stateful.Act, running: dict[int, _Trial], shoot: Callable[[], None] | None
    ) -> None:
        """Step the env until all ``running`` trials have ended. ``shoot`` records a video frame."""
        env, step = self._adapter, 0
        latest: dict[int, float | None] = {}  # the latest reward of each copy
        if shoot:
            shoot()
        while running:
            env.restart()  # a vector env steps all copies, also those whose trial has ended
            explorers = [copy for copy in running if np.random.random() < self._epsilon]
            actions = act({copy: latest.get(copy) for copy in running if copy not in explorers})
            outcomes = env.step(actions | {copy: env.random_action(copy) for copy in explorers})
            # A copy that reset itself in this step already shows the next episode: skip that frame.
            if shoot and 0 in outcomes and not (outcomes[0].over and 0 in env.sights):
                shoot()
            if (step := step + 1) > self.max_steps:
                raise EndlessEpisodeError(f"An episode has not ended after {self.max_steps} steps.")
            for copy, outcome in outcomes.items():
                latest[copy] = outcome.reward
                running[copy].rewards.append(outcome.reward)
                running[copy].success |= bool(outcome.success)
                self._tells_success |= outcome.success is not None
                if outcome.over:
                    del running[copy]


def _is_wrapped(algo: Any) -> bool:
    """Return whether ``algo`` is a stateful wrapper around a model.

    A user's own policy may have a ``reset`` method too, but it has no attribute ``algo``.
    """
    return stateful.is_wrapper(algo) and hasattr(algo, "algo")


def evaluate_qlearning_with_environment(
    algo: Any, env: GymEnv, n_trials: int = 10, epsilon: float = 0.0, seed: int | None = None
) -> float:
    """Return the mean return of ``algo`` in ``env``; see ``EnvironmentEvaluator``."""
    return EnvironmentEvaluator(env, n_trials, epsilon, seed)(algo)


def evaluate_transformer_with_environment(
    algo: Any, env: GymEnv, n_trials: int = 10, seed: int | None = None
) -> float:
    """Return the mean return in ``env`` of a transformer's ``as_stateful_wrapper(...)``."""
    if hasattr(algo, "as_stateful_wrapper"):
        raise ValueError("Pass algo.as_stateful_wrapper(...), not the model itself.")
    evaluator = EnvironmentEvaluator(env, n_trials, seed=seed)
    evaluator._adapter.check_policy(getattr(algo, "algo", None))
    return evaluator._play(stateful.by_copy(algo, evaluator._adapter)).mean_return
