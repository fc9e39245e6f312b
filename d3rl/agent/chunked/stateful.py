"""Running a policy that plans chunks in an env, one step at a time."""

from collections import deque
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.core.rules import COUNT, NON_NEGATIVE, check, optional
from d3rl.dataset.raw_inputs import one_observation
from d3rl.types import NDArray, Observation


class StatefulChunkWrapper:
    """Keeps an episode's latest observations and planned actions. Reset it for the next."""

    def __init__(self, algo: Any, replan_every: int | None, smoothing: float | None) -> None:
        self._history_size = getattr(algo.config, "history_size", 1)
        check(optional(COUNT), replan_every=replan_every)
        check(optional(NON_NEGATIVE), smoothing=smoothing)
        size = algo.config.chunk_size
        self._algo, self._smoothing = algo, smoothing
        self._replan_every = replan_every or ((size + 1) // 2 if smoothing is None else 1)
        if self._replan_every > size:
            raise ValueError(
                f"replan_every is {replan_every}, but a chunk has only {size} actions."
            )
        self.reset()

    @property
    def algo(self) -> Any:
        return self._algo

    def reset(self) -> None:
        """Start a new episode."""
        self._history: deque[Any] = deque(maxlen=self._history_size)
        self._plans: list[NDArray] = []  # what is left of each chunk, oldest first
        self._count = 0

    def predict(self, x: Observation, reward: float = 0.0) -> NDArray:
        """Return the raw action (A,) for one raw observation. ``reward`` is ignored."""
        one = trees.take(
            one_observation(x, self._algo.data_interface.observation_shape), np.newaxis
        )
        seen, size = self._algo.data_interface.checked(one), self._history_size
        self._history.extend([seen] * (1 if self._history else size))
        if self._count % self._replan_every == 0:
            given = seen if size == 1 else trees.apply(lambda *x: np.stack(x, 1), *self._history)
            kept = [] if self._smoothing is None else self._plans
            self._plans = [*kept, self._algo.predict_chunk(given)[0]]

        weights = np.exp(-(self._smoothing or 0) * np.arange(len(self._plans)))
        action = np.average([plan[0] for plan in self._plans], axis=0, weights=weights)
        self._plans = [plan[1:] for plan in self._plans if len(plan) > 1]
        self._count += 1
        return np.asarray(action, np.float32)

    def note_action(self, action: NDArray) -> None:
        """Do nothing, since the plan does not depend on the actions that were taken."""
