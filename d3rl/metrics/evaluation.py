"""What running a policy showed."""

from dataclasses import dataclass

import numpy as np

from d3rl.types import NDArray


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The N episodes of ``EnvironmentEvaluator.run``, in the order of their seeds.

    Args:
        rewards: Each episode's rewards, (T,).
        successes: (N,), whether the env told of success at any step of the episode. It is ``None``
            if the env has never said either way.
    """

    rewards: list[NDArray]
    successes: NDArray | None

    @property
    def returns(self) -> NDArray:
        """(N,), not discounted."""
        return np.array([rewards.cumsum()[-1] for rewards in self.rewards])

    @property
    def lengths(self) -> NDArray:
        """(N,), in steps."""
        return np.array([len(rewards) for rewards in self.rewards])

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def success_rate(self) -> float | None:
        return None if self.successes is None else float(self.successes.mean())
