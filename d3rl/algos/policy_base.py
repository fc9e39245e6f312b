"""The part of an algorithm that works on single batches of raw NumPy data."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from d3rl import export
from d3rl.algos import lean
from d3rl.algos.densities import raw_log_density
from d3rl.algos.front import AlgoBase
from d3rl.algos.impl import QLearningAlgoImplBase
from d3rl.base import Config, is_unfitted
from d3rl.constants import ActionSpace
from d3rl.core import configs, trees
from d3rl.core.notices import warn
from d3rl.core.overrides import is_built_in, is_stock
from d3rl.dataset import ReplayBufferBase, TransitionMiniBatch, raw_inputs
from d3rl.dataset.cameras import check_levels
from d3rl.dataset.fingerprints import merged
from d3rl.dataset.masks import ACTION_MASK, FOR_DISCRETE_ONLY, with_mask
from d3rl.dataset.memo import EpisodeMemo
from d3rl.datasets.formats.guards import blaming
from d3rl.engine.batches import TorchMiniBatch, returns_to_go, scale, to_tensors, unscale
from d3rl.functional import if_any_allowed
from d3rl.preprocessing.base import BuiltInScaler
from d3rl.types import NDArray, Observation, PathLike, TorchObservation

Impl = TypeVar("Impl", bound=QLearningAlgoImplBase)

_ROWS_PER_PREDICTION = 1024
_LARGEST_LEAN_INPUT = np.float32(1e18)  # NumPy would warn of an overflow, and torch does not


class PolicyBase(AlgoBase[Impl, Config], Generic[Impl, Config]):
    """Applies the scalers around ``impl``. ``QLearningAlgoBase`` adds the loops."""

    @property
    def need_returns_to_go(self) -> bool:
        """Whether batches must have their ``returns_to_go``, which cost time."""
        return False

    def predict(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """Greedy actions, (B,) or (B, A), for raw observations (B, ...).

        ``action_mask`` (B, A) is true or 1 for the discrete actions that are allowed.
        """
        if action_mask is None and (actions := self._predict_one(x)) is not None:
            return actions
        return self._act(self._built.predict_best_action, x, action_mask)

    def predict_table(
        self, table: Any, *, decimal: str | None = None, encoding: str | None = None
    ) -> NDArray:
        """For a model trained on a table: each row's action, in that table's own labels.

        ``table`` is as in ``from_table``, and needs only the feature columns, and the mask
        columns if the training table had any. The result is (N,) for one action column, else
        (N, columns). A text file's empty rows are left out.
        """
        from d3rl.datasets.formats.table.reader import read_inputs

        if self._table is None:
            raise ValueError("This model was not trained on a table. Call predict with arrays.")
        with blaming(table) if isinstance(table, (str, os.PathLike)) else nullcontext():
            x, masks = read_inputs(table, self._table, decimal=decimal, encoding=encoding)
        parts = (slice(i, i + _ROWS_PER_PREDICTION) for i in range(0, len(x), _ROWS_PER_PREDICTION))
        actions = [with_mask(self.predict, trees.take(masks, rows))(x[rows]) for rows in parts]
        return self._table.decode(np.concatenate(actions))

    def sample_action(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """Like ``predict``, but drawn from the policy if it is a stochastic one."""
        return self._act(self._built.sample_action, x, action_mask)

    def predict_value(self, x: Observation, action: NDArray) -> NDArray:
        """The critics' mean Q, (B,). With a ``reward_scaler``, it is in the scaled units."""
        observations, discrete = self._scaled(x), self._are_indices(action)
        checked = raw_inputs.actions(
            action, trees.row_count(observations), self._built.action_size, discrete
        )
        actions = to_tensors(checked, self._device, self.action_scaler)
        with torch.no_grad():
            values = self._built.predict_value(
                observations, actions.long() if discrete else actions
            )
        return self._in_reward_units(values)

    def q_values(self, x: Observation) -> NDArray:
        """``predict_value`` for each discrete action, (B, A)."""
        self._require_discrete("q_values", "predict_value(x, action)")
        with self._inspecting() as impl:
            observations = self._scaled(x)
            try:
                return self._in_reward_units(impl._q_values(observations))
            except NotImplementedError as error:
                raise NotImplementedError(
                    f"{type(self).__name__} has no Q function. Use action_probabilities, or fit a "
                    "DiscreteFQE to it."
                ) from error

    def action_probabilities(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """The policy's chance of each discrete action, (B, A) float64; 0 for a forbidden one.

        A model with no distribution of its own, such as DQN, gives 1 to what ``predict`` picks.
        """
        self._require_discrete("action_probabilities", "log_prob(x, action)")
        return np.asarray(np.exp(self._log_probabilities(x, action_mask)))

    def log_prob(
        self, x: Observation, action: NDArray, action_mask: NDArray | None = None
    ) -> NDArray:
        """The log of each action's probability, or of its density in raw units. (B,) float64.

        It is -inf for an action that the policy never takes. A continuous action exactly on a
        bound has a finite one:

        - A Gaussian policy (IQL, AWAC, CRR, BC, a normal ``RandomPolicy``) clamps its samples.
          The density is that before clamping, so its tails lie beyond the bounds, not on them.
        - A squashed Gaussian (SAC, CQL, Cal-QL, BEAR) gives the mean density of the last 1e-5
          before the bound, in scaled units.

        A dimension that the action scaler holds constant is left out.
        """
        if self._are_indices(action):
            each = self._log_probabilities(x, action_mask)
            indices = raw_inputs.actions(action, len(each), each.shape[1], discrete=True)
            return np.asarray(each[np.arange(len(each)), indices.astype(np.int64)])
        if action_mask is not None:
            raise ValueError(FOR_DISCRETE_ONLY)
        with self._inspecting() as impl:
            observations = self._scaled(x)
            checked = raw_inputs.actions(
                action, trees.row_count(observations), impl.action_size, discrete=False
            )
            actions = to_tensors(checked, self._device, self.action_scaler)
            densities = impl._log_densities(observations, actions)
        return raw_log_density(densities, actions, self.action_scaler).cpu().double().numpy()

    def update(self, batch: TransitionMiniBatch) -> dict[str, float]:
        """One update on ``batch``. Returns its losses."""
        return self._update(batch)

    def save_policy(self, fname: PathLike, action_mask: bool | None = None) -> None:
        """Export ``predict``, scalers included: ``.onnx``, ``.pt`` (TorchScript) or ``.pt2``.

        The file takes raw float32 observations (B, ...), one argument for each array, for any B.
        Cameras go from 0 to 255 there, whatever ``predict`` accepts.
        With ``action_mask``, the default for a model trained with masks, it takes a last one,
        float32 (B, A). It gives -1 for a row that allows nothing.
        """
        impl = self._built
        example = export.example(impl.observation_shape, self._device)
        structure, mask = trees.structure(example), self._exported_mask(action_mask)

        def policy(*arrays: torch.Tensor) -> torch.Tensor:
            x = scale(self.observation_scaler, structure.unflatten(arrays[: structure.num_leaves]))
            if not mask:
                return self._exported_actions(x)
            allowed = arrays[-1] > 0
            return if_any_allowed(with_mask(impl.predict_best_action, allowed)(x), allowed)

        arrays = {f"input_{i}": array for i, array in enumerate(trees.leaves(example))} | mask
        export.save(fname, policy, arrays, impl.modules.get_torch_modules(), self._export_names())

    def copy_policy_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the policy and its VAE or flow, into targets too, with the scalers that it needs."""
        scaling = self._scaling_for(algo, "observation_scaler", "action_scaler")
        self._built.copy_policy_from(algo._built)
        self._note_training_of(algo, scaling)

    def copy_policy_optim_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the moments of the policy's optimiser. The learning rate stays this model's."""
        self._built.copy_policy_optim_from(algo._built)

    def copy_q_function_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the critics' weights and buffers, into their targets too, with their scalers."""
        scaling = self._scaling_for(algo, "observation_scaler", "action_scaler", "reward_unit")
        self._built.copy_q_function_from(algo._built)
        self._note_training_of(algo, scaling)

    def copy_q_function_optim_from(self, algo: "PolicyBase[Any, Any]") -> None:
        """Copy the moments of the critics' optimiser. The learning rate stays this model's."""
        self._built.copy_q_function_optim_from(algo._built)

    def reset_optimizer_states(self) -> None:
        """Forget the optimisers' moments, as is usual before fine-tuning."""
        self._built.reset_optimizer_states()

    def _exported_actions(self, x: TorchObservation) -> torch.Tensor:
        return unscale(self.action_scaler, self._built.predict_best_action(x))

    def _in_reward_units(self, values: torch.Tensor) -> NDArray:
        return (values * float(self._config.reward_unit)).cpu().numpy()

    def _scaling_for(self, algo: "PolicyBase[Any, Any]", *names: str) -> dict[str, Any]:
        """Return the settings of ``algo`` that its copied weights need here.

        A scaler that the user has given with its statistics stays, and so does an explicit None.
        """
        scaling = {}
        for name in names:
            theirs, ours = getattr(algo.config, name), getattr(self._config, name)
            if name == "reward_unit":
                scaling[name] = 1.0 if self.reward_scaler else float(theirs)
            elif name in self._choices or (is_unfitted(ours) and theirs):
                if self._has_learned and configs.to_choice(ours) != configs.to_choice(theirs):
                    warn(f"The {name} is replaced by the one that the copied weights need.")
                scaling[name] = theirs
            elif ours is None and theirs:
                warn(f"The copied weights were trained with an {name}, but here it is None.")
        return scaling

    def _note_training_of(self, algo: "PolicyBase[Any, Any]", scaling: dict[str, Any]) -> None:
        self._replace_settings(**scaling)
        self._note_learning()
        self._largest_reward = max(self._largest_reward, algo._largest_reward)
        self._seen_episodes = merged(self._seen_episodes, algo._seen_episodes)
        self._trained_with_masks |= algo._trained_with_masks
        self._cameras = self._cameras or algo._cameras

    def sample_batch(self, dataset: ReplayBufferBase) -> TransitionMiniBatch:
        return dataset.sample_transition_batch(self.batch_size)

    def _example_masks(self, dataset: ReplayBufferBase) -> NDArray | None:
        return dataset.sample_transition_batch(1).action_masks

    @property
    def _samples_transitions(self) -> bool:
        if self._trained_with_masks:  # it has to point out that they are missing
            return False
        return is_stock(self, PolicyBase, "sample_batch", "_to_tensors")

    def _check_batch(self, batch: TransitionMiniBatch) -> None:
        if batch.action_masks is None and ACTION_MASK in batch.extras:
            raise ValueError("Give a batch its masks as action_masks= and next_action_masks=.")
        check_levels(batch.observations, self._cameras, "batch")
        self._note_masks(batch.action_masks, batch.actions)
        super()._check_batch(batch)

    def _to_tensors(self, batch: TransitionMiniBatch) -> TorchMiniBatch:
        scalers = (self.observation_scaler, self.action_scaler, self._config._reward_map)
        tensors = TorchMiniBatch.from_batch(batch, self.gamma, False, self._device, *scalers)
        if not self.need_returns_to_go:
            return tensors
        returns = returns_to_go(batch, self.gamma, self._config._reward_map, self._memo)
        return replace(tensors, returns_to_go=to_tensors(returns, self._device))

    @cached_property
    def _memo(self) -> EpisodeMemo:
        return EpisodeMemo()

    def _scaled(self, x: Observation) -> Any:
        return to_tensors(self._checked(x), self._device, self.observation_scaler)

    def _predict_one(self, x: Observation) -> NDArray | None:
        """``None`` unless ``x`` is one sound vector, and ``lean`` knows the networks."""
        impl = self._built
        observation_scaler, action_scaler = self.observation_scaler, self.action_scaler
        if not (
            type(x) is np.ndarray
            and x.ndim == 2
            and x.shape == (1, *impl.observation_shape)
            and x.dtype.kind == "f"
            and (network := impl._greedy_network()) is not None
            and not self._trained_with_masks
            and _is_quick(observation_scaler)
            and _is_quick(action_scaler)
            and np.maximum.reduce(abs(x), None) <= _LARGEST_LEAN_INPUT
        ):
            return None
        row = x.astype(np.float32, copy=False)
        if observation_scaler is not None:
            row = observation_scaler.transform_numpy(row)
        actions = lean.best_action(network, row)
        if actions is None or action_scaler is None:
            return actions
        return np.asarray(action_scaler.reverse_transform_numpy(actions))

    def _act(
        self, choose: Callable[..., torch.Tensor], x: Observation, action_mask: NDArray | None
    ) -> NDArray:
        with torch.no_grad():
            observations = self._scaled(x)
            mask = self._mask(action_mask, trees.row_count(observations))
            actions = with_mask(choose, mask)(observations)
            return unscale(self.action_scaler, actions).cpu().numpy()

    def _log_probabilities(self, x: Observation, action_mask: NDArray | None) -> NDArray:
        with self._inspecting() as impl:
            observations = self._scaled(x)
            mask = self._mask(action_mask, trees.row_count(observations))
            log_probs = impl._log_probs(observations, mask)
        if log_probs is not None:  # normalised again, so that rows sum to 1 in float64 too
            return log_probs.cpu().double().log_softmax(1).numpy()
        greedy = with_mask(self.predict, action_mask)(x).reshape(-1, 1)
        return np.where(greedy == np.arange(impl.action_size), 0.0, -np.inf)

    @contextmanager
    def _inspecting(self) -> Iterator[QLearningAlgoImplBase]:
        self._built._set_training(False)
        with torch.no_grad():
            yield self._built

    def _are_indices(self, action: NDArray) -> bool:
        if (kind := self.get_action_type()) == ActionSpace.BOTH:
            return np.asarray(action).dtype.kind != "f"
        return kind == ActionSpace.DISCRETE

    def _require_discrete(self, method: str, instead: str) -> None:
        if self.get_action_type() == ActionSpace.CONTINUOUS:
            raise NotImplementedError(
                f"{method} lists discrete actions, and those of {type(self).__name__} are "
                f"continuous. Use {instead}."
            )


def _is_quick(scaler: object) -> bool:
    """A user's own scaler need not work on arrays."""
    return scaler is None or (isinstance(scaler, BuiltInScaler) and is_built_in(scaler))
