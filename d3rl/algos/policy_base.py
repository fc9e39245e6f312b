"""The part of an algorithm that works on single batches of raw NumPy data."""

from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch

from d3rl import _tree
from d3rl.algos import inputs
from d3rl.algos.impl import QLearningAlgoImplBase
from d3rl.algos.learner import Learner
from d3rl.base import Config, DeviceArg, LearnableBase
from d3rl.constants import ActionSpace
from d3rl.dataset import TransitionMiniBatch
from d3rl.torch_utility import TorchMiniBatch, to_tensors
from d3rl.types import NDArray, Observation, Shape

Impl = TypeVar("Impl", bound=QLearningAlgoImplBase)


class PolicyBase(LearnableBase[Impl, Config], Generic[Impl, Config]):
    """Applies the scalers around ``impl``. ``QLearningAlgoBase`` adds the loops."""

    _learner: ClassVar[type[Learner[Any]]]
    _actions: ClassVar[ActionSpace]

    def __init__(
        self, config: Config, device: DeviceArg, enable_ddp: bool, impl: Impl | None = None
    ) -> None:
        super().__init__(config, device, enable_ddp, impl)
        if config.action_scaler is not None and self.get_action_type() == ActionSpace.DISCRETE:
            raise ValueError("Discrete actions cannot be scaled. Remove the action_scaler.")

    def inner_create_impl(self, observation_shape: Shape, action_size: int) -> None:
        learner: Any = self._learner(self._config, observation_shape, action_size, self._device)
        self._impl = learner

    def get_action_type(self) -> ActionSpace:
        return self._actions

    @property
    def compiled(self) -> bool:
        if isinstance(self._impl, Learner):
            return self._impl.runner.compiled
        return self._impl is None and bool(self._config.compile_graph)

    @property
    def need_returns_to_go(self) -> bool:
        """Whether batches must have their ``returns_to_go``, which cost time."""
        return False

    def predict(self, x: Observation) -> NDArray:
        """Greedy actions, (B,) or (B, A), for raw observations (B, ...)."""
        with torch.no_grad():
            return self._unscaled(self._built.predict_best_action(self._scaled(x)))

    def sample_action(self, x: Observation) -> NDArray:
        """Like ``predict``, but drawn from the policy if it is a stochastic one."""
        with torch.no_grad():
            return self._unscaled(self._built.sample_action(self._scaled(x)))

    def predict_value(self, x: Observation, action: NDArray) -> NDArray:
        """The critics' mean Q, (B,), in the units of the scaled rewards."""
        observations, kind = self._scaled(x), self.get_action_type()
        if kind == ActionSpace.BOTH:
            discrete = np.asarray(action).dtype.kind != "f"
        else:
            discrete = kind == ActionSpace.DISCRETE
        count = len(_tree.leaves(observations)[0])
        checked = inputs.actions(action, count, self._built.action_size, discrete)
        actions = to_tensors(checked, self._device, self.action_scaler)
        with torch.no_grad():
            values = self._built.predict_value(
                observations, actions.long() if discrete else actions
            )
        return values.cpu().numpy()

    def update(self, batch: TransitionMiniBatch) -> dict[str, float]:
        """One update on ``batch``. Returns its losses."""
        impl = self._built
        continuous = self.get_action_type() == ActionSpace.CONTINUOUS
        if continuous and batch.actions.shape[1] != impl.action_size:
            raise ValueError(
                f"The model takes actions (B, {impl.action_size}), not {batch.actions.shape}."
            )
        scalers = (self.observation_scaler, self.action_scaler, self.reward_scaler)
        tensors = TorchMiniBatch.from_batch(
            batch, self.gamma, self.need_returns_to_go, self._device, *scalers
        )
        with self._streams.torch("updates"):
            metrics = impl.update(tensors, self._grad_step)
        self._grad_step += 1
        return {name: float(value) for name, value in metrics.items()}

    def copy_policy_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the policy's weights and buffers, into its target too. Scalers are not copied."""
        self._built.copy_policy_from(algo._built)

    def copy_policy_optim_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the state of the policy's optimiser."""
        self._built.copy_policy_optim_from(algo._built)

    def copy_q_function_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the critics' weights and buffers, into their targets too. Scalers are not copied."""
        self._built.copy_q_function_from(algo._built)

    def copy_q_function_optim_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the state of the critics' optimiser."""
        self._built.copy_q_function_optim_from(algo._built)

    def reset_optimizer_states(self) -> None:
        """Forget the optimisers' moments, as is usual before fine-tuning."""
        self._built.reset_optimizer_states()

    def _scaled(self, x: Observation) -> Any:
        checked = inputs.observations(x, self._built.observation_shape)
        return to_tensors(checked, self._device, self.observation_scaler)

    def _unscaled(self, actions: torch.Tensor) -> NDArray:
        if self.action_scaler is not None:
            actions = self.action_scaler.reverse_transform(actions)
        return actions.cpu().numpy()
