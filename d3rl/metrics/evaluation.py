"""The results of running a policy in an environment."""

from dataclasses import dataclass

import numpy as np

from d3rl.types import NDArray


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The N episodes of ``EnvironmentEvaluator.run``, in the order of their seeds.

    Attributes:
        rewards: One array (T,) for each episode, with the reward of each step.
        successes: Whether the env reported success at any step of each episode, (N,). It is
            ``None`` if the env has never reported either success or failure.
        tasks: The task of each episode, (N,), if a goal-conditioned model ran in an env with tasks.
    """

    rewards: list[NDArray]
    successes: NDArray | None
    tasks: NDArray | None = None

    @property
    def returns(self) -> NDArray:
        """The undiscounted return of each episode, (N,)."""
        return np.array([rewards.cumsum()[-1] for rewards in self.rewards])

    @property
    def lengths(self) -> NDArray:
        """The number of steps of each episode, (N,)."""
        return np.array([len(rewards) for rewards in self.rewards])

    @property
    def mean_return(self) -> float:
        """The mean of ``returns``."""
        return float(self.returns.mean())

    @property
    def success_rate(self) -> float | None:
        """The fraction of successful episodes, or ``None`` if the env does not report success."""
        return None if self.successes is None else float(self.successes.mean())

    @property
    def success_by_task(self) -> dict[int, float]:
        """The success rate of each task, by its id. It is empty if there are no tasks."""
        if self.successes is None or self.tasks is None:
            return {}
        successes, tasks = self.successes, self.tasks
        return {task: float(successes[tasks == task].mean()) for task in sorted({*tasks.tolist()})}
