"""The base of transformer models, which take raw NumPy data."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from d3rl import export
from d3rl.agent.learnable import LearnableBase
from d3rl.agent.transformer.impl import Config, TransformerAlgoImplBase
from d3rl.agent.transformer.inputs import TransformerInput, as_window
from d3rl.agent.transformer.stateful import (
    GreedyTransformerActionSampler,
    IdentityTransformerActionSampler,
    SoftmaxTransformerActionSampler,
    StatefulTransformerWrapper,
    TransformerActionSampler,
)
from d3rl.constants import LoggingStrategy
from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.dataset import ReplayBufferBase, TrajectoryMiniBatch, raw_inputs
from d3rl.dataset.samplers.base import Sampler
from d3rl.dataset.samplers.steps import windows
from d3rl.engine.batches import TorchBatch, to_tensors, unscale
from d3rl.engine.control import EarlyStopping
from d3rl.engine.loop import alone
from d3rl.engine.options import Callback, RunOptions
from d3rl.engine.readings import Metrics
from d3rl.functional import forbid, if_any_allowed
from d3rl.logging import FileAdapterFactory, LoggerAdapterFactory
from d3rl.metrics import EnvironmentEvaluator, EvaluatorProtocol
from d3rl.models.torch.transformers import last_timestep
from d3rl.preprocessing import ClipRewardScaler, Scaler
from d3rl.types import GymEnv, NDArray, PathLike

Impl = TypeVar("Impl", bound=TransformerAlgoImplBase)


class TransformerAlgoBase(LearnableBase[Impl, Config], Generic[Impl, Config]):
    """An algorithm that learns from windows of steps."""

    def fit(  # type: ignore[override]  # d3rlpy orders these arguments differently
        self,
        dataset: ReplayBufferBase,
        n_steps: int,
        n_steps_per_epoch: int = 10000,
        experiment_name: str | None = None,
        with_timestamp: bool = True,
        logger_adapter: LoggerAdapterFactory = FileAdapterFactory(),
        show_progress: bool = True,
        eval_env: GymEnv | None = None,
        eval_target_return: float | None = None,
        eval_action_sampler: TransformerActionSampler | None = None,
        save_interval: int = 1,
        callback: Callback | None = None,
        *,
        evaluators: Mapping[str, EvaluatorProtocol] | None = None,
        epoch_callback: Callback | None = None,
        logging_steps: int = 500,
        logging_strategy: LoggingStrategy = LoggingStrategy.EPOCH,
        seed: int | None = None,
        resume: PathLike | None = None,
        keep_best: str | None = None,
        keep_last: int | None = None,
        early_stopping: EarlyStopping | None = None,
    ) -> list[tuple[int, Metrics]]:
        """Train on the dataset's trajectory slicer, as ``QLearningAlgoBase.fit`` on its picker.

        Args:
            eval_env: An env, which gives the metric ``"environment"`` after each epoch.
            eval_target_return: The return to ask for there.
            eval_action_sampler: As in ``as_stateful_wrapper``.
        """
        options = RunOptions.of(locals())
        scores = dict(evaluators or {})
        if eval_env is not None:
            if eval_target_return is None:
                raise ValueError("eval_env needs eval_target_return, the return to ask for.")
            scores["environment"] = EnvironmentEvaluator(
                eval_env, target_return=eval_target_return, action_sampler=eval_action_sampler
            )
        return list(alone(self._fit(dataset, options, scores)))

    def predict(self, inpt: TransformerInput, action_mask: NDArray | None = None) -> NDArray:
        """Return the last step's raw action (A,), or for discrete actions its logits (A,).

        Where that step's ``action_mask`` (A,) is false or 0, the logit is -inf.
        """
        if not isinstance(inpt, TransformerInput):
            raise ValueError(
                "A transformer predicts from a TransformerInput. "
                "To act step by step, use as_stateful_wrapper(target_return)."
            )
        impl = self.built_learner
        x = self.data_interface.checked(inpt.observations)
        length = trees.row_count(x)
        taken, parts = inpt.actions, self.data_schema.action_parts
        if parts and np.shape(taken)[1:] == (len(parts.sizes),):  # the last one is a placeholder
            taken = np.append(parts.indices(taken[:-1]), 0)
        actions = raw_inputs.actions(taken, length, impl.action_size, self._is_discrete)
        rewards, returns, times = (
            raw_inputs.rows(getattr(inpt, name), name, length)
            for name in ("rewards", "returns_to_go", "timesteps")
        )
        if length == 0 or times.min() < 0:
            raise ValueError("The input needs at least one step, and timesteps from 0 up.")
        self._check_time(times.max(), "The input")
        arrays = (x, actions.reshape(length, -1), rewards, returns, times[:, 0])
        with torch.no_grad():
            output = self._predict(*to_tensors(arrays, self._device))
        return forbid(output, self.data_interface.mask(action_mask)).cpu().numpy()

    def as_stateful_wrapper(
        self, target_return: float, action_sampler: TransformerActionSampler | None = None
    ) -> StatefulTransformerWrapper:
        """Return a policy that aims at ``target_return``, in raw reward units.

        By default, discrete actions are drawn from the softmax of the logits.
        """
        default: Any = (
            SoftmaxTransformerActionSampler
            if self._is_discrete
            else IdentityTransformerActionSampler
        )
        return StatefulTransformerWrapper(self, target_return, action_sampler or default())

    def save_policy(
        self, fname: PathLike, action_mask: bool | None = None, *, raw_columns: bool | None = None
    ) -> None:
        """Export ``predict``, scalers included: ``.onnx``, ``.pt`` (TorchScript) or ``.pt2``.

        The file takes L raw steps, for any L: each array of the observations (L, ...), actions
        (L, A) and returns-to-go (L, 1) as float32, and int64 timesteps (L,). It gives one action,
        (A,) or the greedy index. With ``action_mask``, the default for a model trained with masks,
        it takes a last input, float32 (L, A), and gives -1 if the last row allows nothing.
        Actions of K discrete parts go in as (L, K), and come out as (K,).
        ``raw_columns`` is as in ``QLearningAlgoBase.save_policy``.
        """
        impl, mask = self.built_learner, self.data_interface.example_mask(action_mask)
        inputs, structure = self.data_interface.example_inputs(
            self.data_interface.observation_shape, "observation"
        )

        def policy(*arrays: torch.Tensor) -> torch.Tensor:
            *parts, actions, returns, times = arrays[:-1] if mask else arrays
            rewards = torch.zeros_like(returns)
            if action_parts:  # the last action is a placeholder, which may lie outside the space
                actions = action_parts.encode(actions).clip(0, impl.action_size - 1)[:, None]
            output = self._predict(structure.unflatten(parts), actions, rewards, returns, times)
            if mask:
                allowed = arrays[-1][-1] > 0
                output = if_any_allowed(forbid(output, allowed).argmax(0), allowed)
            elif self._is_discrete:
                output = output.argmax(0)
            return action_parts.decode(output) if action_parts else output

        action_parts = self.data_schema.action_parts
        actions = 0 * export.example((1 if self._is_discrete else impl.action_size,), self._device)
        inputs |= {
            "action": action_parts.decode(actions[:, 0].long()).float()
            if action_parts
            else actions,
            "return_to_go": export.example((1,), self._device),
            "timestep": torch.ones_like(export.example((), self._device), dtype=torch.long),
        }
        self.data_interface.export(fname, policy, inputs | mask, raw_columns)

    def sampler_for(self, dataset: ReplayBufferBase) -> Sampler[TrajectoryMiniBatch]:
        return windows(dataset, self._config.context_size)

    def wrapper_for_rows(self, is_live: bool, **options: Any) -> Callable[[], Any]:
        greedy = GreedyTransformerActionSampler() if self._is_discrete else None
        defaults: Any = {"target_return": self.data_schema.best_return, "action_sampler": greedy}
        return partial(self.as_stateful_wrapper, **defaults | options)

    def take_dataset(self, dataset: ReplayBufferBase) -> None:
        super().take_dataset(dataset)
        if (schema := self.data_schema).table:
            known = [] if schema.best_return is None else [schema.best_return]
            schema.best_return = max(known + [e.compute_return() for e in dataset.episodes])

    def check_training_data(self, dataset: ReplayBufferBase) -> None:
        super().check_training_data(dataset)
        self._check_time(max(e.transition_count for e in dataset.episodes), "The longest episode")

    def prepare_offline(self, dataset: ReplayBufferBase) -> None:
        if isinstance(self.reward_scaler, ClipRewardScaler):
            warn(
                "A transformer scales a return-to-go as if it were one reward, so "
                "ClipRewardScaler clips whole returns. Clip the rewards in the dataset instead."
            )
        super().prepare_offline(dataset)

    def _predict(self, *steps: Any) -> torch.Tensor:
        window = as_window(self.data_interface, self._config.context_size, *steps)
        return unscale(self.action_scaler, self.built_learner.predict(window)[None])[0]

    def _tensors(self, batch: TrajectoryMiniBatch) -> TorchBatch:
        self._check_time(batch.timesteps.max(), "The batch")
        return super()._tensors(batch)

    def _frames_in(self, dataset: ReplayBufferBase) -> int:
        return getattr(dataset.trajectory_slicer, "n_frames", 1)

    def _example_observation(self, dataset: ReplayBufferBase) -> Any:
        return trees.take(trees.as_arrays(dataset.sample_trajectory(1).observations), 0)

    def _example_masks(self, dataset: ReplayBufferBase) -> NDArray | None:
        return dataset.sample_trajectory_batch(1, 1).action_masks

    def _fit_scaler(self, scaler: Scaler, dataset: ReplayBufferBase) -> None:
        scaler.fit_with_trajectory_slicer(dataset.episodes, dataset.trajectory_slicer)

    def _reward_unit_for(self, dataset: ReplayBufferBase) -> float:
        """Returns-to-go are inputs, so the unit brings the logged ones to about [-1, 1]."""
        return max((abs(e.compute_return()) for e in dataset.episodes), default=0) or 1.0

    def _check_time(self, latest: float | np.number[Any], what: str) -> None:
        if latest > last_timestep(self._config.max_timestep):
            raise ValueError(
                f"{what} reaches timestep {int(latest)}, but max_timestep is "
                f"{self._config.max_timestep}. Create the model with max_timestep={int(latest)}."
            )
