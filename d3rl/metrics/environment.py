"""Scoring a policy by running it."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from d3rl.core.rules import COUNT, FINITE, FRACTION, INDEX, check, optional
from d3rl.dataset import ReplayBufferBase
from d3rl.envs import stateful
from d3rl.envs.adapter import EnvAdapter
from d3rl.envs.video import Camera
from d3rl.metrics.evaluation import Evaluation
from d3rl.types import GymEnv, PathLike


@dataclass
class _Trial:
    rewards: list[float] = field(default_factory=list)
    success: bool = False


# The actions for some copies, each given with its episode so far.
_Act = Callable[[dict[int, _Trial]], dict[int, Any]]


class EndlessEpisodeError(ValueError):
    """An episode has gone on beyond the evaluator's ``max_steps``."""


class EnvironmentEvaluator:
    """The mean return of ``n_trials`` greedy episodes, with random actions at rate ``epsilon``.

    With a ``seed``, the episodes start from ``reset(seed=seed)``, ``seed + 1`` and so on, so
    that every evaluation meets the same starts, also in a vector env of any size. A transformer
    needs a ``target_return``, and may have an ``action_sampler``; both are as in its
    ``as_stateful_wrapper``. All actions are among those that the env's ``info["action_mask"]``
    allows, if it has one. ``video`` names an MP4 file for the first episode of each evaluation.

    If the env gives ``info["is_success"]`` or ``info["success"]``, a run that has this evaluator
    as NAME also logs ``NAME_success_rate``.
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
        self.side_scores: dict[str, float | None] = {"success_rate": None}  # for a run's logs

    def __call__(self, algo: Any, dataset: ReplayBufferBase | None = None) -> float:
        return self.run(algo).mean_return

    def run(self, algo: Any) -> Evaluation:
        """Play the episodes, and give each one's rewards, return, length and success.

        ``algo`` may also be what ``as_stateful_wrapper`` returns, to evaluate its settings.
        """
        self._check_model(algo)
        if hasattr(algo, "as_stateful_wrapper"):
            aim = () if self._target_return is None else (self._target_return, self._action_sampler)
            return self._play_with(algo.as_stateful_wrapper(*aim))
        if _is_wrapped(algo):
            return self._play_with(algo)
        return self._play(lambda trials: self._adapter.ask(algo.predict, [*trials]))

    def check_algo(self, algo: Any) -> None:
        """A run calls this first, so as not to fail after an epoch."""
        self._check_model(algo)
        if self._camera is not None:
            self._adapter.reset(self._seed)
            self._camera.picture()

    def _check_model(self, algo: Any) -> None:
        if stateful.needs_target_return(algo) != (self._target_return is not None):
            raise ValueError("Give a target_return for a transformer, and for no other model.")
        if self._epsilon and (hasattr(algo, "as_stateful_wrapper") or _is_wrapped(algo)):
            raise ValueError(f"{type(algo).__name__} must choose every action. Leave epsilon 0.")
        self._adapter.check_policy(algo.algo if _is_wrapped(algo) else algo)

    def _play_with(self, wrapper: Any) -> Evaluation:
        act = stateful.by_copy(wrapper, self._adapter)
        return self._play(
            lambda trials: act({i: t.rewards[-1] if t.rewards else None for i, t in trials.items()})
        )

    def _play(self, act: _Act) -> Evaluation:
        """In rounds of one episode a copy. To take the first that end would favour short ones."""
        if self._seed is not None and self._epsilon:
            self._adapter.seed_random_actions(self._seed)
        trials = [_Trial() for _ in range(self._n_trials)]
        width = min(self._adapter.n_copies, self._n_trials)
        for first in range(0, len(trials), width):
            self._adapter.reset(None if self._seed is None else self._seed + first)
            with self._camera.filming() if self._camera and not first else nullcontext() as shoot:
                self._play_round(act, dict(enumerate(trials[first : first + width])), shoot)
        successes = np.array([trial.success for trial in trials]) if self._tells_success else None
        evaluation = Evaluation([np.array(trial.rewards) for trial in trials], successes)
        self.side_scores = {"success_rate": evaluation.success_rate}
        return evaluation

    def _play_round(
        self, act: _Act, running: dict[int, _Trial], shoot: Callable[[], None] | None
    ) -> None:
        env, step = self._adapter, 0
        if shoot:
            shoot()
        while running:
            env.restart()  # a vector env can step only all of its copies
            explorers = [copy for copy in running if np.random.random() < self._epsilon]
            actions = act({copy: running[copy] for copy in running if copy not in explorers})
            outcomes = env.step(actions | {copy: env.random_action(copy) for copy in explorers})
            # A copy that has reset itself in this step shows another episode.
            if shoot and 0 in outcomes and not (outcomes[0].over and 0 in env.sights):
                shoot()
            if (step := step + 1) > self.max_steps:
                raise EndlessEpisodeError(f"An episode has not ended after {self.max_steps} steps.")
            for copy, outcome in outcomes.items():
                running[copy].rewards.append(outcome.reward)
                running[copy].success |= bool(outcome.success)
                self._tells_success |= outcome.success is not None
                if outcome.over:
                    del running[copy]


def _is_wrapped(algo: Any) -> bool:
    """A user's own batch policy may have a ``reset`` too, but it wraps no ``algo``."""
    return stateful.is_wrapper(algo) and hasattr(algo, "algo")


def evaluate_qlearning_with_environment(
    algo: Any, env: GymEnv, n_trials: int = 10, epsilon: float = 0.0, seed: int | None = None
) -> float:
    """``EnvironmentEvaluator`` as a function."""
    return EnvironmentEvaluator(env, n_trials, epsilon, seed)(algo)


def evaluate_transformer_with_environment(
    algo: Any, env: GymEnv, n_trials: int = 10, seed: int | None = None
) -> float:
    """The same for what ``as_stateful_wrapper`` returns."""
    if hasattr(algo, "as_stateful_wrapper"):
        raise ValueError("Pass algo.as_stateful_wrapper(...), not the model itself.")
    evaluator = EnvironmentEvaluator(env, n_trials, seed=seed)
    evaluator._adapter.check_policy(getattr(algo, "algo", None))
    return evaluator._play_with(algo).mean_return
