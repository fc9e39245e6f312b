"""Contrastive reinforcement learning (Eysenbach et al., 2022)."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import softplus

from d3rl.agent import DeviceArg
from d3rl.agent.goals.base import GoalAlgoBase
from d3rl.agent.goals.learner import GoalMix
from d3rl.algos.goals.shared import GoalCriticLearner, GoalCriticSettings
from d3rl.core.rules import NonNegative, Size
from d3rl.engine import Builder, Loss, Minimize, Plan, Together
from d3rl.engine.batches import TorchGoals


@dataclass
class CRLConfig(GoalCriticSettings, type_name="crl"):
    """Settings of CRL, whose critics learn to tell a step's own future from other steps' futures.

    A critic is Q(s, a, g) = phi(s, a) . psi(g) / sqrt(D). It is the logit of a classifier, and so
    estimates the log of how much likelier (s, a) makes a later visit to g. Nothing is bootstrapped.

    Args:
        latent_size: D, the number of outputs of phi and of psi.
    """

    value_goals: GoalMix = field(default_factory=lambda: [0.0, 1.0, 0.0])
    alpha: NonNegative = 0.1
    latent_size: Size = 512

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "CRL":
        return CRL(self, device, enable_ddp)


class CRLImpl(GoalCriticLearner[CRLConfig]):
    """CRL's two critics and its policy. For weighted imitation there is a V of the same form."""

    def build(self, make: Builder) -> Plan:
        c, s, a, g = self.config, self.state_shape, (self.action_size,), self.goal_shape
        self.phi = make.twins(c.value_encoder_factory, (s, a), c.latent_size)
        self.psi = make.twins(c.value_encoder_factory, (g,), c.latent_size)
        self.policy = self.make_policy(make, g)
        self.critic_optim = self.make_optimizer(make, self.phi, self.psi)
        self.actor_optim = self.make_optimizer(make, self.policy)
        losses = [
            Minimize(self.critic_loss, self.critic_optim),
            Minimize(self.actor_loss, self.actor_optim, judge=self.phi),
        ]
        if self.imitates_by_weight:
            self.value_phi = make.joint(c.value_encoder_factory, (s,), c.latent_size)
            self.value_psi = make.joint(c.value_encoder_factory, (g,), c.latent_size)
            self.value_optim = self.make_optimizer(make, self.value_phi, self.value_psi)
            losses.append(Minimize(self.value_loss, self.value_optim))
        return [Together(losses)]

    def critic_loss(self, b: TorchGoals) -> Loss:
        phi = self.phi(b.observations, self.as_input(b.actions))
        return contrastive_loss(phi, self.psi(b.value_goals))

    def value_loss(self, b: TorchGoals) -> Loss:
        return contrastive_loss(self.value_phi(b.observations), self.value_psi(b.value_goals))

    def actor_q(self, b: TorchGoals, actions: Tensor) -> Tensor:
        with torch.no_grad():
            psi = self.psi(b.actor_goals)
        return similarity(self.phi(b.observations, actions), psi).amin(0)

    def actor_v(self, b: TorchGoals) -> Tensor:
        return similarity(self.value_phi(b.observations), self.value_psi(b.actor_goals))


class CRL(GoalAlgoBase[CRLImpl, CRLConfig]):
    """Contrastive reinforcement learning; see ``CRLConfig``."""

    learner_class = CRLImpl


def similarity(phi: Tensor, psi: Tensor) -> Tensor:
    """Return the logit of each row with its own goal. (..., B, D), (..., B, D) -> (..., B, 1)."""
    return (phi * psi).sum(-1, keepdim=True) / math.sqrt(phi.shape[-1])


def contrastive_loss(phi: Tensor, psi: Tensor) -> Loss:
    """Return the binary cross-entropy of all B * B pairs. Only a row's own goal is a true one."""
    logits = phi @ psi.mT / math.sqrt(phi.shape[-1])
    # A false pair costs softplus(logit), and a true one that much minus its logit.
    return Loss(softplus(logits).mean() - similarity(phi, psi).mean() / phi.shape[-2])
