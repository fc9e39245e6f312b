"""Noticing that the critics' values have run away, long before they stop being finite."""

import math
from typing import Any

import numpy as np
import torch

from d3rl.algos.learner import Planned
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.pickers import picked_values
from d3rl.engine.batches import TorchMiniBatch, TorchTrajectoryMiniBatch, scale

# How many times the largest possible return a mean value may be. Cautious methods push values far
# down on purpose.
_HIGHEST, _LOWEST = 5, -100
_UPDATES_TO_SETTLE = 100  # random weights may start out far off, on inputs that are not scaled


class ValueWatch:
    """Compares the critics' values on the latest batch with what ``dataset``'s rewards allow."""

    def __init__(self, algo: Any, dataset: ReplayBufferBase) -> None:
        self._algo, self._dataset = algo, dataset

    def __call__(self) -> str | None:
        """Return what is wrong with the values, or ``None``."""
        impl = self._algo.impl
        if not isinstance(impl, Planned) or not hasattr(impl, "q_funcs"):
            return None
        batch = impl.runner.take_last_batch()
        if isinstance(batch, TorchTrajectoryMiniBatch):
            batch = batch.to_transition_batch()[0]
        if not isinstance(batch, TorchMiniBatch) or self._algo.grad_step < _UPDATES_TO_SETTLE:
            return None
        impl._set_training(False)
        with torch.no_grad():
            value = impl.q_funcs(batch.observations, batch.actions).mean().item()
        if self._allows(value):
            return None
        self._read_rewards()  # this takes a pass over the data, so it is done only in doubt
        if self._allows(value):
            return None
        unit, bound = self._algo.config.reward_unit, self._algo._largest_reward * self._horizon
        return (
            f"the critics' mean value is {value * unit:.3g}, where the rewards allow no return "
            f"beyond ±{bound * unit:.3g}"
        )

    def _allows(self, value: float) -> bool:
        bound = (self._algo._largest_reward + self._entropy_bonus) * self._horizon
        return not (value > _HIGHEST * bound or value < _LOWEST * bound)

    @property
    def _entropy_bonus(self) -> float:
        """The most that SAC and its variants add to a reward, at their highest temperature."""
        impl = self._algo.impl
        if (temperature := getattr(impl, "temperature", None)) is None:
            return 0.0
        first = getattr(self._algo.config, "initial_temperature", 0)
        return float(max(temperature.item(), first) * impl.action_size)

    @property
    def _horizon(self) -> float:
        """The most that the discounts of one episode can add up to."""
        if self._algo.gamma < 1:
            return float(1 / (1 - self._algo.gamma))
        episodes = self._dataset.episodes
        return max((e.size() if e.terminated else math.inf for e in episodes), default=math.inf)

    def _read_rewards(self) -> None:
        """The model keeps the largest, since its values outlast the data that taught them."""
        algo, dataset, scaler = self._algo, self._dataset, self._algo.config._reward_map
        for episode in dataset.episodes:
            for rewards in picked_values(dataset.transition_picker, episode, "reward"):
                scaled = scale(scaler, torch.tensor(np.asarray(rewards, np.float32)))
                algo._largest_reward = max(algo._largest_reward, scaled.abs().max().item())
