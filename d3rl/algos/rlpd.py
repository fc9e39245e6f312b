"""Reinforcement Learning with Prior Data (Ball et al., 2023)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos.sac import SACImpl, SACSettings
from d3rl.algos.settings import mlp
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, Fraction
from d3rl.dataset import MixedReplayBuffer, ReplayBufferBase
from d3rl.dataset.mixed import OldAndNew
from d3rl.engine import Batch, Builder, Loss, Plan
from d3rl.functional import soft_value
from d3rl.models import EncoderFactory


@dataclass
class RLPDConfig(SACSettings, type_name="rlpd"):
    """Online SAC that also replays logs, with many updates of critics that have layer norm.

    ``fit_online(env, dataset)`` takes what ``dataset`` holds at the start as the logs, and adds the
    new steps to it. A ``MixedReplayBuffer`` is sampled by its own ratio.

    Args:
        offline_ratio: The share of each batch that comes from the logs.
        utd_ratio: Updates of the critics for each env step, and for each update of the actor.
        n_target_critics: The target is the minimum of this many, drawn anew for each batch.
        soft_q_backup: Whether the target has the entropy bonus.
    """

    actor_encoder_factory: EncoderFactory = mlp(xavier=True)
    critic_encoder_factory: EncoderFactory = mlp(use_layer_norm=True, norm_first=True, xavier=True)
    n_critics: Count = 10
    offline_ratio: Fraction = 0.5
    utd_ratio: Count = 20
    n_target_critics: Count = 2
    soft_q_backup: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_target_critics > self.n_critics:
            raise ValueError(f"n_target_critics must be at most n_critics, {self.n_critics}.")

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "RLPD":
        return RLPD(self, device, enable_ddp)


class RLPDImpl(SACImpl[RLPDConfig]):
    stacks_critics = True
    entropy_per_dimension = -0.5

    def build(self, make: Builder) -> Plan:
        critics, temperature, actor, targets = super().build(make)
        n = self.config.utd_ratio
        delayed = [replace(phase, every=n, offset=n - 1) for phase in (actor, temperature)]
        return [critics, targets, *delayed]

    @torch.no_grad()
    def next_value(self, b: Batch) -> Tensor:
        c, (actions, log_probs) = self.config, self.policy_next(b).sample_with_log_prob()
        chosen = torch.rand((c.n_critics,), device=actions.device).topk(c.n_target_critics).indices
        next_q = self.targ_q_funcs.estimate_by(chosen, b.next_observations, actions).lowest()
        return soft_value(next_q, log_probs, self.log_temp.value) if c.soft_q_backup else next_q

    def critic_loss(self, b: Batch) -> Loss:
        return Loss(super().critic_loss(b).value / self.config.n_critics)

    def actor_value(self, b: Batch, actions: Tensor) -> Tensor:
        return self.q_funcs(b.observations, actions).mean(0)


class RLPD(QLearningAlgoBase[RLPDImpl, RLPDConfig]):
    """Reinforcement Learning with Prior Data; see ``RLPDConfig``."""

    learner_class, action_type = RLPDImpl, ActionSpace.CONTINUOUS

    @property
    def updates_per_round(self) -> int:
        return self._config.utd_ratio

    def replay_buffer(self, buffer: ReplayBufferBase, n_logged: int | None) -> ReplayBufferBase:
        if isinstance(buffer, MixedReplayBuffer) or 0 in (buffer.transition_count, n_logged):
            return buffer
        return OldAndNew(buffer, self._config.offline_ratio, n_logged)
