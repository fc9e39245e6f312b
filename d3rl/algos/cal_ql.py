"""Calibrated Q-Learning (Nakamoto et al., 2023)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from d3rl.agent import DeviceArg
from d3rl.algos.cql import CQL, CQLConfig, CQLImpl
from d3rl.engine import Batch


@dataclass
class CalQLConfig(CQLConfig, type_name="cal_ql"):
    """Settings of Cal-QL, a variant of CQL for fine-tuning online. They are ``CQLConfig``'s.

    The conservative penalty pushes the values of the policy's actions down only as far as the
    logged return from that state. Q therefore keeps the scale of real returns.
    """

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "CalQL":
        return CalQL(self, device, enable_ddp)


class CalQLImpl(CQLImpl):
    """CQL's learner, with a lower bound on the values that the penalty sees."""

    def candidate_values(self, b: Batch, actions: Tensor) -> Tensor:
        """Return CQL's values, with those of the policy's actions at least the return-to-go."""
        n = self.config.n_action_samples
        of_policy, of_uniform = super().candidate_values(b, actions).tensor_split([2 * n], dim=2)
        return torch.cat([of_policy.maximum(b.returns_to_go), of_uniform], dim=2)


class CalQL(CQL):
    """Calibrated Q-Learning; see ``CalQLConfig``."""

    learner_class = CalQLImpl

    @property
    def need_returns_to_go(self) -> bool:
        return True
