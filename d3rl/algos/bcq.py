"""Batch-Constrained Q-learning (Fujimoto et al., 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos.vae import VAESettings, WithVAE
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.rules import (
    Count,
    Fraction,
    Index,
    Multiple,
    NonNegative,
)
from d3rl.engine import Batch, Builder, GreedyLearner, Loss, Minimize, Plan, Track
from d3rl.functional import best_of
from d3rl.models.torch.policies import Perturbation
from d3rl.types import TorchObservation


@dataclass
class BCQConfig(VAESettings, type_name="bcq"):
    """Settings of BCQ, which only considers actions that are close to the logged ones.

    A VAE learns the distribution of the logged actions. To act, BCQ samples candidates from the
    VAE, lets the actor perturb each a little, and takes the candidate with the highest Q. So
    ``predict`` is random.

    Args:
        update_actor_interval: The number of critic updates for each update of the actor and the
            target networks.
        lam: The TD target uses lam * min Q' + (1 - lam) * max Q' over the target critics.
        n_action_samples: The number of candidates, in ``predict`` and in the TD target.
        action_flexibility: The most that the actor may change each dimension of an action.
        rl_start_step: The number of updates at the start that train only the VAE.
        beta: The weight of the KL term in the VAE's loss.
    """

    update_actor_interval: Count = 1
    lam: Fraction = 0.75
    n_action_samples: Multiple = 100
    action_flexibility: NonNegative = 0.05
    rl_start_step: Index = 0
    beta: NonNegative = 0.5

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "BCQ":
        return BCQ(self, device, enable_ddp)


class BCQImpl(WithVAE[BCQConfig], GreedyLearner[BCQConfig]):
    """BCQ's networks and losses. Its ``policy`` is the perturbation network."""

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.build_vae(make)
        self.policy = make.perturbation(c.actor_encoder_factory)
        self.targ_policy = make.target(self.policy)
        self.build_actor_critic(make, self.policy)
        start, delay = c.rl_start_step, c.update_actor_interval
        return [
            Minimize(self.vae_loss, self.vae_optim),
            Minimize(self.critic_loss, self.critic_optim, start=start),
            Minimize(self.actor_loss, self.actor_optim, self.q_funcs, start=start, every=delay),
            Track(self.targ_q_funcs, self.q_funcs, c.tau, start=start, every=delay),
            Track(self.targ_policy, self.policy, c.tau, start=start, every=delay),
        ]

    def propose(self, x: TorchObservation, actor: Perturbation, count: int) -> Tensor:
        """Return ``count`` actions (B, count, A) from the VAE, each perturbed by ``actor``."""
        with torch.no_grad():
            plausible = self.decode(x, self.prior(trees.leaves(x)[0].shape[0], count))
        return actor.apply_to(x, plausible, self.config.action_flexibility)

    def vae_loss(self, b: Batch) -> Loss:
        return self.vae_error(b, self.config.beta)

    def critic_loss(self, b: Batch) -> Loss:
        """Regress Q(s, a) on the TD target of the best candidate action in the next state."""
        c = self.config
        with torch.no_grad():
            actions = self.propose(b.next_observations, self.targ_policy, c.n_action_samples)
            each = self.next_q(b, actions).blend(c.lam)
            each = each.unflatten(0, (-1, c.n_action_samples))
        return self.td_loss(b, best_of(each, each))

    def actor_loss(self, b: Batch) -> Loss:
        """Train the perturbation to maximise the first critic's value."""
        actions = self.propose(b.observations, self.policy, 1)
        return Loss(-self.q_funcs.first(b.observations, actions).mean())

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        actions = self.propose(x, self.policy, self.config.n_action_samples)
        return best_of(actions, self.q_funcs.first(x, actions))


class BCQ(QLearningAlgoBase[BCQImpl, BCQConfig]):
    """Batch-Constrained Q-learning; see ``BCQConfig``."""

    learner_class, action_type = BCQImpl, ActionSpace.CONTINUOUS
