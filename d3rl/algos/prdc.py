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
    """TD3+BC that imitates the action of the logged row nearest to (beta * s, pi(s)).

    The rows are no part of a saved model: ``fit`` or ``build_with_dataset`` gives them to it.

    Args:
        alpha: The weight of Q, once divided by its mean size, against imitation.
        beta: The weight of states against actions in the distance. A large one gives TD3+BC.
    """

    alpha: NonNegative = 2.5
    beta: NonNegative = 2.0
    update_actor_interval: Count = 2

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "PRDC":
        return PRDC(self, device, enable_ddp)


class PRDCImpl(TD3Impl[PRDCConfig]):
    nearest: NearestActions | None = None

    def before_update(self, batch: Batch, grad_step: int) -> Batch:
        if self.nearest is None:
            raise ValueError("PRDC needs logged rows. Call fit or build_with_dataset first.")
        if grad_step % self.delay == 0:
            with torch.no_grad(), evaluating(self.policy):
                actions = self.policy(batch.observations).mode
            nearest = self.nearest(batch.observations, actions)
            batch = replace(batch, extras={**batch.extras, "nearest": nearest})
        return batch

    def actor_loss(self, b: Batch) -> Loss:
        actions = self.policy(b.observations).mode
        value = relative_value(self.q_funcs.first(b.observations, actions))
        dc_loss = (actions - b.extras["nearest"]).square().mean()
        return Loss(dc_loss - self.config.alpha * value, dc_loss=dc_loss)


class PRDC(QLearningAlgoBase[PRDCImpl, PRDCConfig]):
    """Policy Regularization with Dataset Constraint; see ``PRDCConfig``."""

    learner_class, action_type = PRDCImpl, ActionSpace.CONTINUOUS

    def take_dataset(self, dataset: ReplayBufferBase) -> None:
        """Also take the dataset's rows as the neighbours."""
        super().take_dataset(dataset)
        self.learner.nearest = NearestActions(dataset, self._config, self._config.beta)

    def prepare_online(self, env: GymEnv, buffer: ReplayBufferBase) -> None:
        """The neighbours stay those of the last ``fit``; without one they are the buffer's."""
        super().prepare_online(env, buffer)
        if self.learner.nearest is not None:
            return
        if buffer.transition_count == 0:
            raise ValueError("PRDC needs logged rows. Call fit first, or pass a buffer with some.")
        self.take_dataset(buffer)
