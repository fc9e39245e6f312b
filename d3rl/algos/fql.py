"""Flow Q-Learning (Park et al., 2025), and Q-chunking (Li et al., 2025) with its policy."""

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
from d3rl.core.rules import Count, Fraction, NonNegative, one_of
from d3rl.engine import Batch, Builder, GreedyLearner, Loss, Minimize, Plan, Together, Track
from d3rl.functional import flow_matching_errors, follow_flow, relative_value
from d3rl.models import EncoderFactory
from d3rl.models.torch.distributions import off_the_bounds
from d3rl.types import TorchObservation

_NETWORK = {"hidden_units": [512] * 4, "activation": "gelu", "xavier": True}


@dataclass
class FQLConfig(ActorCriticSettings, type_name="fql"):
    """A flow clones the logs, and a one-step policy maximises Q while it stays near that flow.

    Args:
        actor_encoder_factory: For the flow and for the one-step policy, which each get their own.
        tau: How far the target critics move towards the critics in each update.
        alpha: The weight of the distillation, which keeps the policy near the flow.
        normalize_q: Whether Q is divided by its mean size, which frees ``alpha`` of its scale.
        q_aggregation: The ``"mean"`` or the ``"min"`` of the target critics.
        flow_steps: Euler steps from noise to the flow's action.
        chunk_size: L. Above 1, the networks work on L actions at once; see ``ChunkedFQL``.
    """

    actor_encoder_factory: EncoderFactory = mlp(**_NETWORK)
    critic_encoder_factory: EncoderFactory = mlp(**_NETWORK, use_layer_norm=True)
    tau: Fraction = defaults.sync_rate()
    n_critics: Count = 2
    alpha: NonNegative = 10.0
    normalize_q: bool = False
    q_aggregation: Annotated[str, one_of("mean", "min")] = "mean"
    flow_steps: Count = 10
    chunk_size: Count = 1

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "FQL":
        return (FQL if self.chunk_size == 1 else ChunkedFQL)(self, device, enable_ddp)


class FQLImpl(GreedyLearner[FQLConfig]):
    """Here an action is a whole chunk, (B, L * A)."""

    policy_parts = ("flow",)
    widest_values = 1000  # beside smaller values, the default alpha leaves little but cloning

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
        like, size = trees.leaves(x)[0], self.config.chunk_size * self.action_size
        return torch.randn((like.shape[0], size), device=like.device)

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        actions: Tensor = self.policy(x, self.noise(x))
        return actions.clamp(-1.0, 1.0)

    def critic_loss(self, b: Batch) -> Loss:
        c = self.config
        with torch.no_grad():
            next_q = self.next_q(b, self.inner_predict_best_action(b.next_observations))
        value = next_q.lowest() if c.q_aggregation == "min" else next_q.atoms.mean(0)[:, 0]
        # A chunk that a timeout cuts short has no target. One that terminates has its whole return.
        is_whole = (b.intervals >= c.chunk_size) | (b.terminals > 0)
        q = self.q_funcs.estimate(b.observations, off_the_bounds(b.actions))
        return Loss(q.loss(self.backup(b, value), weights=is_whole) / c.n_critics)

    def actor_loss(self, b: Batch) -> Loss:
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
    """What ``FQLConfig`` creates with a ``chunk_size`` above 1."""
