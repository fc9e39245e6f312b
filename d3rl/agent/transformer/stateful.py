"""Running a transformer in an env, one step at a time."""

from collections import deque
from typing import Any, Protocol

import numpy as np

from d3rl.agent.transformer.inputs import TransformerInput
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.rules import FINITE, POSITIVE, check
from d3rl.dataset.masks import with_mask
from d3rl.dataset.raw_inputs import one_observation
from d3rl.dataset.schema import model_schema
from d3rl.types import NDArray, Observation


class TransformerActionSampler(Protocol):
    """Turns what a transformer predicts, an action (A,) or logits (A,), into an action."""

    def __call__(self, transformer_output: NDArray) -> NDArray | int: ...


class IdentityTransformerActionSampler:
    """Takes the predicted continuous action as it is."""

    def __call__(self, transformer_output: NDArray) -> NDArray | int:
        return transformer_output


class SoftmaxTransformerActionSampler:
    """Draws a discrete action from the softmax of the logits over ``temperature``."""

    def __init__(self, temperature: float = 1.0) -> None:
        check(POSITIVE, temperature=temperature)
        self._temperature = temperature

    def __call__(self, transformer_output: NDArray) -> NDArray | int:
        logits = np.asarray(transformer_output, dtype=np.float64) / self._temperature
        odds = np.exp(logits - logits.max())
        return int(np.random.choice(len(odds), p=odds / odds.sum()))


class GreedyTransformerActionSampler:
    """Takes the discrete action with the highest logit."""

    def __call__(self, transformer_output: NDArray) -> NDArray | int:
        return int(np.argmax(transformer_output))


class StatefulTransformerWrapper:
    """Keeps an episode's steps, and what is left of ``target_return``. Reset it for the next."""

    def __init__(
        self, algo: Any, target_return: float, action_sampler: TransformerActionSampler
    ) -> None:
        check(FINITE, target_return=(target_return := np.asarray(target_return).item()))
        self._algo, self._target_return, self._sampler = algo, target_return, action_sampler
        self.reset()

    @property
    def algo(self) -> Any:
        return self._algo

    def reset(self) -> None:
        """Start a new episode."""
        self._steps: deque[list[Any]] = deque(maxlen=self._algo.config.context_size - 1)
        self._wanted, self._count = float(self._target_return), 0

    def predict(
        self, x: Observation, reward: float, action_mask: NDArray | None = None
    ) -> NDArray | int:
        """Return the action for one raw observation, among those that ``action_mask`` (A,) allows.

        ``reward`` came with the observation, and is 0 at the start.
        """
        impl, reward = self._algo.built_learner, np.asarray(reward, dtype=np.float64).item()
        discrete = self._algo.get_action_type() == ActionSpace.DISCRETE
        seen = one_observation(x, self._algo.observation_shape)
        action = np.zeros(1 if discrete else impl.action_size)
        time = min(self._count + 1, self._algo.config.max_timestep)
        step = [seen, action, [reward], [self._wanted - reward], time]

        columns = (trees.stack(list(column)) for column in zip(*self._steps, step, strict=True))
        chosen = self._sampler(
            with_mask(self._algo.predict, action_mask)(TransformerInput(*columns))
        )
        if np.size(chosen) != action.size:
            raise ValueError(
                f"The action_sampler gave {np.size(chosen)} numbers for an action of {action.size}."
                " For discrete actions use the softmax or the greedy one."
            )
        action[:] = chosen
        if action_mask is not None and not action_mask[int(action[0])]:
            raise ValueError(
                f"The action_sampler chose the forbidden action {chosen}. It must never choose "
                "one whose logit is -inf."
            )
        self._steps.append(step)
        self._wanted, self._count = self._wanted - reward, self._count + 1
        parts = model_schema(self._algo).action_parts
        return parts.decode(action.astype(np.int64))[0] if parts else chosen

    def note_action(self, action: NDArray) -> None:
        """Record that ``action`` (A,) or (1,) was taken in place of the latest prediction."""
        if self._steps:
            self._steps[-1][1][:] = action
