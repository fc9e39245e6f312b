"""Reinforcement Learning with Prior Data (Ball et al., 2023)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos.sac import SACImpl, SACSettings
from d3rl.algos.settings import mlp
from d3rl.constants import ActionSpace
from d3rl.core.rules import Fraction, Multiple
from d3rl.dataset import MixedReplayBuffer, ReplayBufferBase
from d3rl.dataset.mixed import OldAndNew
from d3rl.engine import Batch, Builder, Loss, Plan
from d3rl.functional import soft_value
from d3rl.models import EncoderFactory


@dataclass
class RLPDConfig(SACSettings, type_name="rlpd"):
    """Settings of RLPD, which is online SAC that also replays an offline dataset.

    It makes many critic updates for each environment step, with an ensemble of critics whose layer
    normalisation limits extrapolation.

    ``fit_online(env, dataset)`` treats what ``dataset`` holds at the start as the offline data, and
    appends the new steps to it. A ``MixedReplayBuffer`` is sampled by its own ratio.

    Args:
        offline_ratio: The fraction of each batch that comes from the offline data.
        utd_ratio: The update-to-data ratio: the number of critic updates for each environment step,
            and for each update of the actor.
        n_target_critics: The TD target uses the minimum of this many target critics, chosen at
            random for each batch.
        soft_q_backup: Whether the TD target includes the entropy bonus.
    """

    actor_encoder_factory: EncoderFactory = mlp(xavier=True)
    critic_encoder_factory: EncoderFactory = mlp(use_layer_norm=True, norm_first=True, xavier=True)
    n_critics: Multiple = 10
    offline_ratio: Fraction = 0.5
    utd_ratio: Multiple = 20
    n_target_critics: Multiple = 2
    soft_q_backup: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_target_critics > self.n_critics:
            raise ValueError(f"n_target_critics must be at most n_critics, {self.n_critics}.")

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "RLPD":
        return RLPD(self, device, enable_ddp)


class RLPDImpl(SACImpl[RLPDConfig]):
    """SAC's learner, with the actor and the temperature updated after every round of critics."""

    stacks_critics = True
    entropy_per_dimension = -0.5

    def build(self, make: Builder) -> Plan:
        critics, temperature, actor, targets = super().build(make)
        n = self.config.utd_ratio
        delayed = [replace(phase, every=n, offset=n - 1) for phase in (actor, temperature)]
        return [critics, targets, *delayed]

    @torch.no_grad()
    def next_value(self, b: Batch) -> Tensor:
        """Return the next state's value (B, K) under the lowest of a random subset of critics."""
        c, (actions, log_probs) = self.config, self.policy_next(b).sample_with_log_prob()
        chosen = torch.rand((c.n_critics,), device=actions.device).topk(c.n_target_critics).indices
        next_q = self.targ_q_funcs.estimate_by(chosen, b.next_observations, actions).lowest()
        return soft_value(next_q, log_probs, self.log_temp.value) if c.soft_q_backup else next_q

    def critic_loss(self, b: Batch) -> Loss:
        """Return SAC's TD loss, averaged over the critics instead of summed."""
        return Loss(super().critic_loss(b).value / self.config.n_critics)

    def actor_value(self, b: Batch, actions: Tensor) -> Tensor:
        """Return the mean of the critics' values, (B, 1), where SAC takes the minimum."""
        return self.q_funcs(b.observations, actions).mean(0)


class RLPD(QLearningAlgoBase[RLPDImpl, RLPDConfig]):
    """Reinforcement Learning with Prior Data; see ``RLPDConfig``."""

    learner_class, action_type = RLPDImpl, ActionSpace.CONTINUOUS

    @property
    def updates_per_round(self) -> int:
        return self._config.utd_ratio

    def online_buffer_for(self, buffer: ReplayBufferBase, n_logged: int | None) -> ReplayBufferBase:
        """Return a view of ``buffer`` that samples old and new steps by ``offline_ratio``."""
        if isinstance(buffer, MixedReplayBuffer) or 0 in (buffer.transition_count, n_logged):
            return buffer
        return OldAndNew(buffer, self._config.offline_ratio, n_logged)
