"""Policy Regularization with Dataset Constraint (Ran et al., 2023)."""

from dataclasses import dataclass, replace

import torch

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos.neighbours import NearestActions
from d3rl.algos.td3 import TD3Impl, TD3Settings
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, NonNegative
from d3rl.dataset import ReplayBufferBase
from d3rl.engine import Batch, Loss
from d3rl.engine.modules import evaluating
from d3rl.functional import relative_value
from d3rl.types import GymEnv


@dataclass
class PRDCConfig(TD3Settings, type_name="prdc"):
    """Settings of PRDC, which keeps the actor near the closest state-action pair in the data.

    It is TD3+BC with another target for imitation: the action of the logged pair (beta * s, a) that
    is nearest to (beta * s, pi(s)). A saved model does not contain those pairs, so it needs ``fit``
    or ``build_with_dataset`` before further updates.

    Args:
        alpha: The weight of Q against imitation, after Q is divided by its mean absolute value.
        beta: The weight of states against actions in the distance. A large value gives TD3+BC.
    """

    alpha: NonNegative = 2.5
    beta: NonNegative = 2.0
    update_actor_interval: Count = 2

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "PRDC":
        return PRDC(self, device, enable_ddp)


class PRDCImpl(TD3Impl[PRDCConfig]):
    """TD3's learner, with a search for neighbours before each update of the actor."""

    nearest: NearestActions | None = None

    def before_update(self, batch: Batch, grad_step: int) -> Batch:
        """Add the nearest logged actions to the batch. The search cannot be compiled."""
        if self.nearest is None:
            raise ValueError("PRDC needs logged rows. Call fit or build_with_dataset first.")
        if grad_step % self.delay == 0:
            with torch.no_grad(), evaluating(self.policy):
                actions = self.policy(batch.observations).mode
            nearest = self.nearest(batch.observations, actions)
            batch = replace(batch, extras={**batch.extras, "nearest": nearest})
        return batch

    def actor_loss(self, b: Batch) -> Loss:
        """Return the squared distance to the nearest logged action, minus the weighted value."""
        actions = self.policy(b.observations).mode
        value = relative_value(self.q_funcs.first(b.observations, actions))
        dc_loss = (actions - b.extras["nearest"]).square().mean()
        return Loss(dc_loss - self.config.alpha * value, dc_loss=dc_loss)


class PRDC(QLearningAlgoBase[PRDCImpl, PRDCConfig]):
    """Policy Regularization with Dataset Constraint; see ``PRDCConfig``."""

    learner_class, action_type = PRDCImpl, ActionSpace.CONTINUOUS

    def take_dataset(self, dataset: ReplayBufferBase) -> None:
        """Also make the dataset's transitions the points among which neighbours are found."""
        super().take_dataset(dataset)
        self.built_learner.nearest = NearestActions(dataset, self.data_interface, self._config.beta)

    def prepare_online(self, env: GymEnv, buffer: ReplayBufferBase) -> None:
        """Keep the neighbours of the last ``fit``, or without one take those in ``buffer``."""
        super().prepare_online(env, buffer)
        if self.built_learner.nearest is not None:
            return
        if buffer.transition_count == 0:
            raise ValueError("PRDC needs logged rows. Call fit first, or pass a buffer with some.")
        self.take_dataset(buffer)
