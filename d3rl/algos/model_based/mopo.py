"""Model-based Offline Policy Optimization (Yu et al., 2020)."""

from dataclasses import dataclass, replace

from d3rl.agent import DeviceArg
from d3rl.algos.model_based.base import ModelBasedAlgoBase, ModelBasedLearner, ModelBasedSettings
from d3rl.algos.model_based.rollouts import UNCERTAINTY, Termination
from d3rl.core.rules import NonNegative
from d3rl.dynamics import Dynamics
from d3rl.engine import Batch, Loss


@dataclass
class MOPOConfig(ModelBasedSettings, type_name="mopo"):
    """SAC in a learned model, whose rewards are lowered where the model is uncertain.

    The settings of the rollouts are described in ``ModelBasedSettings``.

    Args:
        lam: An imagined step loses lam times its uncertainty, in units of the scaled rewards.
    """

    lam: NonNegative = 1.0

    def create(
        self,
        device: DeviceArg = False,
        enable_ddp: bool = False,
        *,
        dynamics: Dynamics | None = None,
        termination: Termination | None = None,
    ) -> "MOPO":
        """Make the algorithm. It learns the ``dynamics`` and ``termination`` that are not given."""
        return MOPO(self, device, enable_ddp, dynamics, termination)


class MOPOImpl(ModelBasedLearner[MOPOConfig]):
    def critic_loss(self, b: Batch) -> Loss:
        penalties = self.config.lam * b.extras[UNCERTAINTY]
        loss = self.td_loss(replace(b, rewards=b.rewards - penalties), self.next_value(b))
        return Loss(loss.value, penalty=penalties.mean())


class MOPO(ModelBasedAlgoBase[MOPOImpl, MOPOConfig]):
    """Model-based Offline Policy Optimization; see ``MOPOConfig``."""

    learner_class = MOPOImpl
