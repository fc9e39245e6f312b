"""Noticing that the critics' values have run away, long before they stop being finite."""

import math
from typing import Any

import numpy as np
import torch

from d3rl.agent.experience import Experience
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.pickers import picked_values
from d3rl.engine.batches import TorchMiniBatch, TorchTrajectoryMiniBatch, scale
from d3rl.engine.state import TrainingState
from d3rl.models.torch.critics import Critics
from d3rl.models.torch.stacked import StackedCritics

# How many times the largest possible return a mean value may be. Cautious methods push values far
# down on purpose.
_HIGHEST, _LOWEST = 5, -100
_UPDATES_TO_SETTLE = 100  # random weights may start out far off, on inputs that are not scaled


class ValueWatch:
    """Compares the critics' values on the latest batch with what ``dataset``'s rewards allow."""

    def __init__(
        self, impl: Any, experience: Experience, state: TrainingState, dataset: ReplayBufferBase
    ) -> None:
        self._impl, self._experience, self._state, self._dataset = impl, experience, state, dataset

    def __call__(self) -> str | None:
        """Return what is wrong with the values, or ``None``."""
        impl = self._impl
        has_critics = isinstance(getattr(impl, "q_funcs", None), (Critics, StackedCritics))
        if not (has_critics and hasattr(impl, "runner")):
            return None
        batch = impl.runner.take_last_batch()
        if isinstance(batch, TorchTrajectoryMiniBatch):
            batch = batch.to_transition_batch()[0]
        if not isinstance(batch, TorchMiniBatch) or self._state.grad_step < _UPDATES_TO_SETTLE:
            return None
        impl.set_training(False)
        with torch.no_grad():
            value = impl.q_funcs(batch.observations, batch.actions).mean().item()
        if self._allows(value):
            return None
        self._read_rewards()  # this takes a pass over the data, so it is done only in doubt
        if self._allows(value):
            return None
        unit, bound = impl.config.reward_unit, self._experience.largest_reward * self._horizon
        return (
            f"the critics' mean value is {value * unit:.3g}, where the rewards allow no return "
            f"beyond ±{bound * unit:.3g}"
        )

    def _allows(self, value: float) -> bool:
        bound = (self._experience.largest_reward + self._entropy_bonus) * self._horizon
        return not (value > _HIGHEST * bound or value < _LOWEST * bound)

    @property
    def _entropy_bonus(self) -> float:
        """The most that SAC and its variants add to a reward, at their highest temperature."""
        if (temperature := getattr(self._impl, "temperature", None)) is None:
            return 0.0
        first = getattr(self._impl.config, "initial_temperature", 0)
        return float(max(torch.as_tensor(temperature).max().item(), first) * self._impl.action_size)

    @property
    def _horizon(self) -> float:
        """The most that the discounts of one episode can add up to."""
        if self._impl.config.gamma < 1:
            return float(1 / (1 - self._impl.config.gamma))
        episodes = self._dataset.episodes
        return max((e.size() if e.terminated else math.inf for e in episodes), default=math.inf)

    def _read_rewards(self) -> None:
        """Note the largest reward. The model keeps it, since values outlast their data."""
        known, dataset, scaler = self._experience, self._dataset, self._impl.config.reward_map
        for episode in dataset.episodes:
            for rewards in picked_values(dataset.transition_picker, episode, "reward"):
                scaled = scale(scaler, torch.tensor(np.asarray(rewards, np.float32)))
                known.largest_reward = max(known.largest_reward, scaled.abs().max().item())
