"""The part of an algorithm that works on single batches of raw NumPy data."""

import os
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from d3rl import _tree, export
from d3rl._batches import TorchMiniBatch, returns_to_go, scale, to_tensors, unscale
from d3rl.algos import inputs, preparation, utility
from d3rl.algos.front import AlgoBase
from d3rl.algos.impl import QLearningAlgoImplBase
from d3rl.base import Config
from d3rl.constants import ActionSpace
from d3rl.dataset import ReplayBufferBase, TransitionMiniBatch
from d3rl.dataset.memo import EpisodeMemo
from d3rl.formats.guards import blaming
from d3rl.types import NDArray, Observation, PathLike

Impl = TypeVar("Impl", bound=QLearningAlgoImplBase)

_ROWS_PER_PREDICTION = 1024


class PolicyBase(AlgoBase[Impl, Config], Generic[Impl, Config]):
    """Applies the scalers around ``impl``. ``QLearningAlgoBase`` adds the loops."""

    @property
    def need_returns_to_go(self) -> bool:
        """Whether batches must have their ``returns_to_go``, which cost time."""
        return False

    def predict(self, x: Observation) -> NDArray:
        """Greedy actions, (B,) or (B, A), for raw observations (B, ...)."""
        with torch.no_grad():
            return self._unscaled(self._built.predict_best_action(self._scaled(x)))

    def predict_table(
        self, table: Any, *, decimal: str | None = None, encoding: str | None = None
    ) -> NDArray:
        """For a model trained on a table: each row's action, in that table's own labels.

        ``table`` is as in ``from_table``, and needs only the feature columns. The result is (N,)
        for one action column, else (N, columns). A text file's empty rows are left out.
        """
        from d3rl.formats.table.reader import read_observations

        if self._table is None:
            raise ValueError("This model was not trained on a table. Call predict with arrays.")
        with blaming(table) if isinstance(table, (str, os.PathLike)) else nullcontext():
            x = read_observations(table, self._table, decimal=decimal, encoding=encoding)
        parts = np.split(x, range(_ROWS_PER_PREDICTION, len(x), _ROWS_PER_PREDICTION))
        return self._table.decode(np.concatenate([self.predict(part) for part in parts]))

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
        return self._update(self._to_tensors(batch), batch.actions.shape)

    def save_policy(self, fname: PathLike) -> None:
        """Export ``predict``, scalers included: ``.onnx``, ``.pt`` (TorchScript) or ``.pt2``.

        The file takes raw float32 observations (B, ...), one argument for each array, for any B.
        """
        impl = self._built
        example = export.example(impl.observation_shape, self._device)
        structure = _tree.structure(example)

        def policy(*arrays: torch.Tensor) -> torch.Tensor:
            x = scale(self.observation_scaler, structure.unflatten(arrays))
            return unscale(self.action_scaler, impl.predict_best_action(x))

        arrays = {f"input_{i}": array for i, array in enumerate(_tree.leaves(example))}
        export.save(fname, policy, arrays, impl.modules.get_torch_modules(), self._export_names())

    def copy_policy_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the policy's weights and buffers, into its target too. Scalers are not copied."""
        self._built.copy_policy_from(algo._built)

    def copy_policy_optim_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the moments of the policy's optimiser. The learning rate stays this model's."""
        self._built.copy_policy_optim_from(algo._built)

    def copy_q_function_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the critics' weights and buffers, into their targets too. Scalers are not copied."""
        self._built.copy_q_function_from(algo._built)

    def copy_q_function_optim_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the moments of the critics' optimiser. The learning rate stays this model's."""
        self._built.copy_q_function_optim_from(algo._built)

    def reset_optimizer_states(self) -> None:
        """Forget the optimisers' moments, as is usual before fine-tuning."""
        self._built.reset_optimizer_states()

    def _sample_batch(self, dataset: ReplayBufferBase) -> TransitionMiniBatch:
        return dataset.sample_transition_batch(self.batch_size)

    def _prepare(self, dataset: ReplayBufferBase) -> None:
        utility.build_scalers_with_transition_picker(self, dataset)
        preparation.check_action_range(self, (episode.actions for episode in dataset.episodes))
        self.build_with_dataset(dataset)

    def _to_tensors(self, batch: TransitionMiniBatch) -> TorchMiniBatch:
        scalers = (self.observation_scaler, self.action_scaler, self.reward_scaler)
        tensors = TorchMiniBatch.from_batch(batch, self.gamma, False, self._device, *scalers)
        if not self.need_returns_to_go:
            return tensors
        returns = returns_to_go(batch, self.gamma, self.reward_scaler, self._memo)
        return replace(tensors, returns_to_go=to_tensors(returns, self._device))

    @cached_property
    def _memo(self) -> EpisodeMemo:
        return EpisodeMemo()

    def _scaled(self, x: Observation) -> Any:
        checked = inputs.observations(x, self._built.observation_shape)
        return to_tensors(checked, self._device, self.observation_scaler)

    def _unscaled(self, actions: torch.Tensor) -> NDArray:
        return unscale(self.action_scaler, actions).cpu().numpy()
