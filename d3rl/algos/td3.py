"""Twin Delayed DDPG (Fujimoto et al., 2018)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.agent.explorers import RelativeNormalNoise
from d3rl.algos.ddpg import DDPGImpl, DDPGSettings
from d3rl.constants import ActionSpace
from d3rl.core.rules import (
    Count,
    Limit,
    Multiple,
    NonNegative,
)
from d3rl.engine import Batch
from d3rl.functional import smooth_actions


@dataclass
class TD3Settings(DDPGSettings):
    """The settings that TD3 shares with its variants."""

    n_critics: Multiple = 2
    target_smoothing_sigma: NonNegative = 0.2
    target_smoothing_clip: Limit = 0.5

    if TYPE_CHECKING:  # each variant declares this field itself, as its last one
        update_actor_interval: int = 2


@dataclass
class TD3Config(TD3Settings, type_name="td3"):
    """Settings of TD3, which is DDPG with two critics, a noisy next action and a delayed actor.

    Args:
        tau: The fraction by which the target networks move towards their sources in each update of
            the actor.
        target_smoothing_sigma: The standard deviation of the noise on the next action.
        target_smoothing_clip: The noise is clipped to plus or minus this value.
        update_actor_interval: The number of critic updates for each update of the actor and the
            target networks.
    """

    update_actor_interval: Count = 2

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "TD3":
        return TD3(self, device, enable_ddp)


Settings = TypeVar("Settings", bound=TD3Settings)


class TD3Impl(DDPGImpl[Settings]):
    """DDPG's learner, with delayed updates of the actor and target policy smoothing."""

    @property
    def delay(self) -> int:
        return self.config.update_actor_interval

    def next_actions(self, b: Batch) -> Tensor:
        """Return the target policy's actions (B, A) in the next states, plus clipped noise."""
        c, greedy = self.config, super().next_actions(b)
        return smooth_actions(greedy, c.target_smoothing_sigma, c.target_smoothing_clip)


class TD3(QLearningAlgoBase[TD3Impl[TD3Config], TD3Config]):
    """Twin Delayed DDPG; see ``TD3Config``."""

    learner_class, action_type = TD3Impl, ActionSpace.CONTINUOUS
    default_explorer = RelativeNormalNoise(std=0.1)
