"""What a model remembers of the data that it has learned from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from d3rl.dataset.fingerprints import merged
from d3rl.types import NDArray


@dataclass
class Experience:
    """An evaluation leaves out the ``episodes``, and training watches the ``largest_reward``.

    Attributes:
        episodes: The fingerprints of the episodes that the weights were trained on.
        episodes_at_build: Those of ``build_with_dataset``, which a loop of ``update`` will see.
        series: The ``landmarks`` of the series among them, which other logs may overlap.
        largest_reward: The largest absolute scaled reward, as far as the rewards have been read.
    """

    episodes: NDArray = field(default_factory=partial(np.empty, 0, np.int64))
    episodes_at_build: NDArray = field(default_factory=partial(np.empty, 0, np.int64))
    series: NDArray = field(default_factory=partial(np.empty, 0, np.int64))
    largest_reward: float = 1.0

    def add(self, *fingerprints: NDArray) -> None:
        for some in fingerprints:
            self.episodes = merged(self.episodes, some)

    def add_series(self, *landmarks: NDArray) -> None:
        self.series = np.unique(np.concatenate([self.series, *landmarks]))

    def state_dict(self) -> dict[str, Any]:
        seen = {
            "seen_episodes": torch.tensor(self.episodes),
            "seen_series": torch.tensor(self.series),
        }
        return {"largest_reward": self.largest_reward} | seen

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.largest_reward = saved.get("largest_reward", 1.0)
        self.episodes = np.asarray(saved.get("seen_episodes", ()), np.int64)
        self.series = np.asarray(saved.get("seen_series", ()), np.int64)
