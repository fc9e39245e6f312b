"""Calibrated Q-Learning (Nakamoto et al., 2023)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from d3rl.agent import DeviceArg
from d3rl.algos.cql import CQL, CQLConfig, CQLImpl
from d3rl.engine import Batch


@dataclass
class CalQLConfig(CQLConfig, type_name="cal_ql"):
    """CQL that pushes the policy's values down only as far as the logged return from the state.

    That keeps Q at the right scale for fine-tuning online. The settings are ``CQLConfig``'s.
    """

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "CalQL":
        return CalQL(self, device, enable_ddp)


class CalQLImpl(CQLImpl):
    def candidate_values(self, b: Batch, actions: Tensor) -> Tensor:
        n = self.config.n_action_samples
        of_policy, of_uniform = super().candidate_values(b, actions).tensor_split([2 * n], dim=2)
        return torch.cat([of_policy.maximum(b.returns_to_go), of_uniform], dim=2)


class CalQL(CQL):
    """Calibrated Q-Learning; see ``CalQLConfig``."""

    learner_class = CalQLImpl

    @property
    def need_returns_to_go(self) -> bool:
        return True
