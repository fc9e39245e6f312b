"""SAC-N and Ensemble-Diversified Actor-Critic (An et al., 2021)."""

from dataclasses import dataclass
from typing import TypeVar

import torch

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos.sac import SACImpl, SACSettings
from d3rl.algos.settings import mlp
from d3rl.constants import ActionSpace
from d3rl.core.rules import Multiple, NonNegative
from d3rl.engine import Batch, Builder, Loss, Plan
from d3rl.functional import alignment, temperature_loss
from d3rl.models import EncoderFactory


@dataclass
class SACNConfig(SACSettings, type_name="sac_n"):
    """Settings of SAC-N, which is SAC with the minimum of many critics.

    The critics disagree about actions outside the data, so their minimum is low there, and the
    actor avoids those actions.

    Args:
        n_critics: More critics make the policy more cautious. The paper uses from 10 to 500.
    """

    actor_encoder_factory: EncoderFactory = mlp(hidden_units=[256] * 3)
    critic_encoder_factory: EncoderFactory = mlp(hidden_units=[256] * 3)
    n_critics: Multiple = 10

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "SACN":
        return SACN(self, device, enable_ddp)


@dataclass
class EDACConfig(SACNConfig, type_name="edac"):
    """Settings of EDAC, a variant of SAC-N that needs fewer critics.

    It penalises the cosine similarity between the critics' gradients with respect to the action, so
    that the critics disagree more as an action leaves the data.

    Args:
        eta: The weight of that penalty in the critics' loss.
    """

    eta: NonNegative = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_critics < 2:
            raise ValueError("EDAC compares its critics, so n_critics must be at least 2.")

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "EDAC":
        return EDAC(self, device, enable_ddp)


Settings = TypeVar("Settings", bound=SACNConfig)


class SACNImpl(SACImpl[Settings]):
    """SAC's learner, with stacked critics that are updated after the actor."""

    stacks_critics, log_std_range = True, (-5, 2)

    def build(self, make: Builder) -> Plan:
        critics, temperature, actor, targets = super().build(make)
        return [temperature, actor, critics, targets]

    def temp_loss(self, b: Batch) -> Loss:
        """Return SAC's loss in terms of the log-temperature, on a sample of its own."""
        log_probs = self.policy_now(b).sample_with_log_prob().log_probs
        return Loss(temperature_loss(self.log_temp.log_value, log_probs, -self.action_size))


class EDACImpl(SACNImpl[EDACConfig]):
    """SAC-N's learner, with the penalty on the similarity of the critics' gradients."""

    def critic_loss(self, b: Batch) -> Loss:
        target = self.backup(b, self.next_value(b))
        # Each critic gets its own copy of the actions, so that one backward pass gives N gradients.
        actions = b.actions.repeat(self.config.n_critics, 1, 1).requires_grad_()
        q = self.q_funcs.estimate_each(b.observations, actions)
        (slopes,) = torch.autograd.grad(q.values.sum(), actions, create_graph=True)
        td_loss, diversity = q.loss(target), alignment(slopes)
        return Loss(
            td_loss + self.config.eta * diversity, td_loss=td_loss, diversity_loss=diversity
        )


class SACN(QLearningAlgoBase[SACNImpl[SACNConfig], SACNConfig]):
    """SAC with N critics; see ``SACNConfig``."""

    learner_class, action_type = SACNImpl, ActionSpace.CONTINUOUS


class EDAC(SACN):
    """Ensemble-Diversified Actor-Critic; see ``EDACConfig``."""

    learner_class = EDACImpl
