"""A model that learns values for the policy of another model, and acts by that policy."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Generic

import numpy as np

from d3rl.algos import QLearningAlgoBase, preparation, utility
from d3rl.algos.policy_base import Impl
from d3rl.base import Config, DeviceArg
from d3rl.constants import ActionSpace
from d3rl.core import configs
from d3rl.core.randomness import RandomStreams
from d3rl.dataset import ReplayBufferBase, TransitionMiniBatch
from d3rl.dataset.masks import or_anything, with_mask
from d3rl.dataset.memo import EpisodeMemo
from d3rl.dataset.pickers import WindowPicker
from d3rl.dataset.store import Selection
from d3rl.engine.batches import TorchMiniBatch, to_tensors
from d3rl.types import NDArray, Observation, PathLike, Shape

POLICY_ACTIONS = "policy_next_actions"

_ROWS_PER_CALL = 256

Policy = QLearningAlgoBase[Any, Any]


class FQEBase(QLearningAlgoBase[Impl, Config], Generic[Impl, Config]):
    """Gives its learner ``extras[POLICY_ACTIONS]``: what ``algo`` predicts in each next state."""

    def __init__(
        self,
        algo: Policy | None,
        config: Config,
        device: DeviceArg = False,
        enable_ddp: bool = False,
        impl: Impl | None = None,
    ) -> None:
        super().__init__(config, device, enable_ddp, impl)
        if algo is not None:
            self._check_policy(algo)
        self._algo, self._repeatable = algo, False

    @property
    def algo(self) -> Policy:
        """The model whose policy is evaluated."""
        if self._algo is None:
            raise ValueError(
                "This model's file did not hold its policy, as d3rlpy's do not. "
                f"Create {type(self).__name__}(algo, config), and call its load_model."
            )
        return self._algo

    def predict(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """The evaluated model's ``predict``."""
        return with_mask(self.algo.predict, action_mask)(x)

    def sample_action(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """The evaluated model's ``sample_action``."""
        return with_mask(self.algo.sample_action, action_mask)(x)

    def action_probabilities(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """The evaluated model's ``action_probabilities``."""
        return self.algo.action_probabilities(x, action_mask)

    def log_prob(
        self, x: Observation, action: NDArray, action_mask: NDArray | None = None
    ) -> NDArray:
        """The evaluated model's ``log_prob``."""
        return self.algo.log_prob(x, action, action_mask)

    def save_policy(self, fname: PathLike, action_mask: bool | None = None) -> None:
        """The evaluated model's ``save_policy``."""
        with_mask(self.algo.save_policy, action_mask)(fname)

    def _check_policy(self, algo: Policy) -> None:
        if not isinstance(algo, QLearningAlgoBase):
            raise ValueError(
                f"{type(algo).__name__} is unsupported: {type(self).__name__} evaluates a policy "
                "that acts on the present observation alone, such as IQL's or DQN's."
            )
        if algo.get_action_type() not in (self._actions, ActionSpace.BOTH):
            raise utility.ActionSpaceMismatchError(
                f"{type(algo).__name__} has {algo.get_action_type().name.lower()} actions. "
                "FQE is for continuous ones, and DiscreteFQE for discrete ones."
            )

    def _shapes_of_dataset(self, dataset: ReplayBufferBase) -> tuple[Shape, int]:
        shape, size = super()._shapes_of_dataset(dataset)
        if self._algo is not None and self._actions == ActionSpace.DISCRETE:
            size = max(size, self._algo.action_size or 0)  # these logs may lack its last actions
        return shape, size

    def _prepare(self, dataset: ReplayBufferBase) -> None:
        preparation.check_dataset(self.algo, dataset)
        with RandomStreams(self._device, seed=0).use("example"):
            batch = dataset.sample_transition_batch(_ROWS_PER_CALL)
            self._repeatable = np.array_equal(self._next_actions(batch), self._next_actions(batch))
        self._memo, self._policy_seen, self._seen_since = EpisodeMemo(), self._policy_version(), 0
        self._take_dataset(dataset)

    def sample_batch(self, dataset: ReplayBufferBase) -> TransitionMiniBatch:
        """Once the batches add up to the dataset, a policy that draws nothing is remembered.

        That takes a pass over every episode, which a shorter run would not win back.
        """
        batch = super().sample_batch(dataset)
        if not self._repeatable:
            return batch
        if (version := self._policy_version()) != self._policy_seen:
            self._policy_seen, self._seen_since = version, self.grad_step
        if (self.grad_step - self._seen_since) * self.batch_size < dataset.transition_count:
            return batch
        known = self._memo.look_up(batch.transitions, version, self._episode_actions)
        return (
            batch
            if known is None
            else replace(batch, extras={**batch.extras, POLICY_ACTIONS: known})
        )

    def _policy_version(self) -> tuple[int, int]:
        """It changes if a callback trains the policy, or loads other weights into it."""
        layers = self.algo._built._all_layers
        weights = (p for layer in layers for p in layer._parameters.values() if p is not None)
        return self.algo.grad_step, sum(p._version for p in weights)

    def _episode_actions(self, picker: WindowPicker, steps: Selection) -> NDArray:
        starts = range(0, len(steps.index), _ROWS_PER_CALL)
        chunks = (picker.gather(steps.part(slice(i, i + _ROWS_PER_CALL))) for i in starts)
        return np.concatenate([self._next_actions(chunk) for chunk in chunks])

    def _next_actions(self, batch: TransitionMiniBatch) -> NDArray:
        predict = with_mask(self.algo.predict, or_anything(batch.next_action_masks))
        return predict(batch.next_observations)

    def _to_tensors(self, batch: TransitionMiniBatch) -> TorchMiniBatch:
        raw = batch.extras.get(POLICY_ACTIONS)
        if raw is None:
            with self._streams.use("policy"):
                raw = self._next_actions(batch)
        actions = to_tensors(raw.reshape(len(raw), -1), self._device, self.action_scaler)
        tensors = super()._to_tensors(batch)
        return replace(tensors, extras={**tensors.extras, POLICY_ACTIONS: actions})

    def _contents(self) -> dict[str, Any]:
        policy = {} if self._algo is None else {"policy": self._algo._contents()}
        return super()._contents() | policy

    def _other_differences(self, saved: dict[str, Any]) -> Iterator[str]:
        ours, theirs = self.algo._params()["config"], saved["policy"]
        networks = self.algo._built.modules.get_torch_modules()
        if configs.differences(ours, theirs["config"], False) or not all(
            weights.cpu().equal(theirs["modules"][name][key])
            for name, network in networks.items()
            for key, weights in network.state_dict().items()
        ):
            yield "the evaluated policy is another one"
