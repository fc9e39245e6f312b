"""Flow Q-Learning (Park et al., 2025), and Q-chunking (Li et al., 2025) on top of it."""

from dataclasses import dataclass, replace
from typing import Annotated

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.agent.chunked.q_learning import ChunkedQLearningBase
from d3rl.algos import defaults
from d3rl.algos.settings import ActorCriticSettings, mlp
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.rules import (
    Fraction,
    Multiple,
    NonNegative,
    one_of,
)
from d3rl.engine import Batch, Builder, GreedyLearner, Loss, Minimize, Plan, Together, Track
from d3rl.functional import flow_matching_errors, follow_flow, relative_value
from d3rl.models import EncoderFactory
from d3rl.models.torch.distributions import off_the_bounds
from d3rl.types import TorchObservation

_NETWORK = {"hidden_units": [512] * 4, "activation": "gelu", "xavier": True}


@dataclass
class FQLConfig(ActorCriticSettings, type_name="fql"):
    """Settings of FQL, which maximises Q while it stays near a flow model of the logged actions.

    The flow is trained by behaviour cloning alone. A second network, the one-step policy, maps
    noise straight to an action. It minimises -Q plus alpha times its squared distance from the
    action that the flow makes of the same noise.

    Args:
        actor_encoder_factory: Makes one encoder for the flow, and another for the one-step policy.
        tau: The fraction by which the target critics move towards the critics in each update.
        alpha: The weight of the distillation loss, which keeps the policy near the flow.
        normalize_q: Whether the actor's loss divides Q by its mean absolute value, so that
            ``alpha`` does not depend on the scale of the rewards.
        q_aggregation: Whether the TD target uses the ``"mean"`` or the ``"min"`` of the target
            critics.
        flow_steps: The number of Euler steps from noise to the flow's action.
        chunk_size: The number L of consecutive actions that the networks treat as one. Above 1,
            ``create`` returns a ``ChunkedFQL``.
    """

    actor_encoder_factory: EncoderFactory = mlp(**_NETWORK)
    critic_encoder_factory: EncoderFactory = mlp(**_NETWORK, use_layer_norm=True)
    tau: Fraction = defaults.sync_rate()
    n_critics: Multiple = 2
    alpha: NonNegative = 10.0
    normalize_q: bool = False
    q_aggregation: Annotated[str, one_of("mean", "min")] = "mean"
    flow_steps: Multiple = 10
    chunk_size: Multiple = 1

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "FQL":
        return (FQL if self.chunk_size == 1 else ChunkedFQL)(self, device, enable_ddp)


class FQLImpl(GreedyLearner[FQLConfig]):
    """FQL's networks and losses. An action here is a whole flattened chunk, (B, L * A)."""

    policy_parts = ("flow",)
    widest_values = 1000  # with smaller values, the default alpha reduces FQL to cloning

    def build(self, make: Builder) -> Plan:
        c = self.config
        make = replace(make, action_size=c.chunk_size * self.action_size)
        self.policy = make.decoder(c.actor_encoder_factory, make.action_size)
        self.flow = make.flow(c.actor_encoder_factory)
        self.build_actor_critic(make, self.policy, self.flow)
        phases = [
            Minimize(self.critic_loss, self.critic_optim),
            Minimize(self.actor_loss, self.actor_optim, judge=self.q_funcs),
            Track(self.targ_q_funcs, self.q_funcs, c.tau),
        ]
        return [Together(phases)]

    def noise(self, x: TorchObservation) -> Tensor:
        """Return standard normal noise (B, L * A), one row for each observation."""
        like, size = trees.leaves(x)[0], self.config.chunk_size * self.action_size
        return torch.randn((like.shape[0], size), device=like.device)

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        actions: Tensor = self.policy(x, self.noise(x))
        return actions.clamp(-1.0, 1.0)

    def critic_loss(self, b: Batch) -> Loss:
        """Regress Q on the TD target of the one-step policy, averaged over the critics."""
        c = self.config
        with torch.no_grad():
            next_q = self.next_q(b, self.inner_predict_best_action(b.next_observations))
        value = next_q.lowest() if c.q_aggregation == "min" else next_q.atoms.mean(0)[:, 0]
        # A chunk that a timeout cuts short has no valid target. A chunk that terminates early has.
        is_whole = (b.intervals >= c.chunk_size) | (b.terminals > 0)
        q = self.q_funcs.estimate(b.observations, off_the_bounds(b.actions))
        return Loss(q.loss(self.backup(b, value), weights=is_whole) / c.n_critics)

    def actor_loss(self, b: Batch) -> Loss:
        """Return the flow's matching loss, plus the one-step policy's distillation and Q losses."""
        c, x, velocity = self.config, b.observations, self.flow(b.observations)
        step = torch.arange(b.actions.shape[1], device=b.actions.device) // self.action_size
        errors = flow_matching_errors(velocity, off_the_bounds(b.actions))
        flow_loss = (errors * (step < b.intervals)).mean()

        noise = self.noise(x)
        with torch.no_grad():
            cloned = follow_flow(velocity, noise, c.flow_steps).clamp(-1.0, 1.0)
        actions = self.policy(x, noise)
        distill_loss = (actions - cloned).square().mean()
        q = self.q_funcs(x, actions.clamp(-1.0, 1.0)).mean(0)
        q_loss = -relative_value(q) if c.normalize_q else -q.mean()
        total = flow_loss + c.alpha * distill_loss + q_loss
        return Loss(total, flow_loss=flow_loss, distill_loss=distill_loss, q_loss=q_loss)


class FQL(QLearningAlgoBase[FQLImpl, FQLConfig]):
    """Flow Q-Learning; see ``FQLConfig``. ``predict`` draws new noise on each call."""

    learner_class, action_type = FQLImpl, ActionSpace.CONTINUOUS


class ChunkedFQL(ChunkedQLearningBase[FQLImpl, FQLConfig], FQL):
    """FQL on chunks of actions. ``FQLConfig`` creates it if ``chunk_size`` is above 1."""
