"""Conservative Offline Model-Based policy Optimization (Yu et al., 2021)."""

from dataclasses import dataclass

import torch

from d3rl.agent import DeviceArg
from d3rl.algos.model_based.base import ModelBasedAlgoBase, ModelBasedLearner, ModelBasedSettings
from d3rl.algos.model_based.rollouts import IMAGINED, Termination
from d3rl.algos.settings import mlp
from d3rl.core.rules import (
    Fraction,
    Multiple,
    NonNegative,
)
from d3rl.dynamics import Dynamics
from d3rl.engine import Batch, Builder, Loss, Plan
from d3rl.functional import masked_mean
from d3rl.models import EncoderFactory
from d3rl.models.torch.distributions import proposals


@dataclass
class COMBOConfig(ModelBasedSettings, type_name="combo"):
    """SAC in a learned model, whose critics are pushed down in all states and up on logged steps.

    The settings of the rollouts are described in ``ModelBasedSettings``.

    Args:
        conservative_weight: Of all rows' E[logsumexp Q(s, .)], less the logged rows' E[Q(s, a)].
        n_action_samples: As in ``CQLConfig``.
    """

    actor_encoder_factory: EncoderFactory = mlp(hidden_units=[256] * 3)
    critic_encoder_factory: EncoderFactory = mlp(hidden_units=[256] * 3)
    real_ratio: Fraction = 0.5
    conservative_weight: NonNegative = 0.5
    n_action_samples: Multiple = 10

    def create(
        self,
        device: DeviceArg = False,
        enable_ddp: bool = False,
        *,
        dynamics: Dynamics | None = None,
        termination: Termination | None = None,
    ) -> "COMBO":
        """Make the algorithm. It learns the ``dynamics`` and ``termination`` that are not given."""
        return COMBO(self, device, enable_ddp, dynamics, termination)


class COMBOImpl(ModelBasedLearner[COMBOConfig]):
    def build(self, make: Builder) -> Plan:
        critics, temperature, actor, targets = super().build(make)
        return [actor, temperature, critics, targets]

    def critic_loss(self, b: Batch) -> Loss:
        c = self.config
        with torch.no_grad():
            now, later = self.policy(b.observations), self.policy_next(b)
            next_q = self.next_q(b, later.sample()).lowest()
        q = self.q_funcs.estimate(b.observations, b.actions)
        td_loss = q.loss(self.backup(b, next_q))

        actions, log_probs = proposals(now, later, c.n_action_samples)
        proposed = self.q_funcs(b.observations, actions).view(-1, *actions.shape[:2])
        soft_maximum = (proposed - log_probs[..., 0]).logsumexp(2).sum(0).mean()
        gap = soft_maximum - masked_mean(q.values.sum(0), 1 - b.extras[IMAGINED])
        conservative = c.conservative_weight * gap
        return Loss(td_loss + conservative, conservative_loss=conservative)


class COMBO(ModelBasedAlgoBase[COMBOImpl, COMBOConfig]):
    """Conservative Offline Model-Based policy Optimization; see ``COMBOConfig``."""

    learner_class = COMBOImpl
