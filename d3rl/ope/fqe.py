"""Fitted Q Evaluation (Le et al., 2019)."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import torch

from d3rl.agent.files import restore
from d3rl.algos import defaults
from d3rl.algos.settings import CriticSettings
from d3rl.constants import ActionSpace
from d3rl.core.devices import DeviceArg
from d3rl.core.rules import Count, NonNegative, Size
from d3rl.dataset.samplers.steps import POLICY_ACTIONS
from d3rl.engine import Batch, Builder, GreedyLearner, Loss, Minimize, Plan, Track
from d3rl.functional import TD_LOSSES
from d3rl.ope.fqe_base import FQEBase


@dataclass
class FQEConfig(CriticSettings, type_name="fqe"):
    """Learn the Q of another model's ``predict``, by regressing on r + gamma * Q'(s', pi(s')).

    The scalers here are the critics' own; the policy always sees raw data through its own.
    Values are in the units of the scaled rewards.

    Args:
        n_critics: The lowest one bootstraps, so more than one biases the estimate downwards.
        target_update_interval: Updates between copies of Q into its target Q'.
        td_loss: For ``DiscreteFQE``, as in ``DQNConfig``. ``FQE`` always squares its errors.
    """

    batch_size: Size = 100
    learning_rate: NonNegative = defaults.learning_rate(1e-4)
    target_update_interval: Count = defaults.sync_interval(100)

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> NoReturn:
        raise NotImplementedError("Write FQE(algo, config), or DiscreteFQE(algo, config).")

    def create_for(self, saved: dict[str, Any], device: DeviceArg) -> "FQE":
        if "policy" in saved:
            algo = restore(saved["policy"], device)
            kind = DiscreteFQE if algo.get_action_type() == ActionSpace.DISCRETE else FQE
            return kind(algo, self, device)
        # d3rlpy saves neither the policy nor the kind of action, but the weights fit only one.
        with suppress(ValueError):
            discrete = DiscreteFQE(None, self, device)
            discrete.load_checkpoint_state(saved)
            return discrete
        return FQE(None, self, device)


class FQEImpl(GreedyLearner[FQEConfig]):
    discrete: ClassVar[bool] = False

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.q_funcs = make.critics(c.encoder_factory, c.q_func_factory, c.n_critics, self.discrete)
        self.targ_q_funcs = make.target(self.q_funcs)
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.q_funcs)
        return [
            Minimize(self.loss, self.optim),
            Track(self.targ_q_funcs, self.q_funcs, every=c.target_update_interval),
        ]

    def loss(self, b: Batch) -> Loss:
        with torch.no_grad():
            next_q = self.targ_q_funcs.estimate(b.next_observations, b.extras[POLICY_ACTIONS])
            target = self.backup(b, next_q.lowest())
        q = self.q_funcs.estimate(b.observations, b.actions)
        penalty = TD_LOSSES[self.config.td_loss] if self.discrete else torch.square
        return Loss(q.loss(target, penalty, b.td_weights))


class DiscreteFQEImpl(FQEImpl):
    discrete = obeys_masks = True


class FQE(FQEBase[FQEImpl, FQEConfig]):
    """Evaluates ``algo``, which has continuous actions; see ``FQEConfig``."""

    learner_class, action_type = FQEImpl, ActionSpace.CONTINUOUS


class DiscreteFQE(FQE):
    """Evaluates ``algo``, which has discrete actions; see ``FQEConfig``."""

    learner_class, action_type = DiscreteFQEImpl, ActionSpace.DISCRETE
