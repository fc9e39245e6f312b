"""A model that learns values for the policy of another model, and acts by that policy."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Generic

import numpy as np

from d3rl.agent.action_spaces import ActionSpaceMismatchError
from d3rl.agent.config import Config
from d3rl.agent.learnable import LearnableBase
from d3rl.agent.q_learning import Impl
from d3rl.algos import QLearningAlgoBase
from d3rl.constants import ActionSpace
from d3rl.core import configs
from d3rl.core.devices import DeviceArg
from d3rl.core.randomness import RandomStreams
from d3rl.dataset import ReplayBufferBase, TransitionMiniBatch
from d3rl.dataset.masks import or_anything, with_mask
from d3rl.dataset.memo import EpisodeMemo
from d3rl.dataset.pickers import WindowPicker
from d3rl.dataset.samplers.base import FunctionSampler, Sampler
from d3rl.dataset.samplers.steps import POLICY_ACTIONS, transitions
from d3rl.dataset.schema import index_actions
from d3rl.dataset.store import Selection
from d3rl.types import NDArray, Observation, PathLike, Shape

_ROWS_PER_CALL = 256

Batch = TransitionMiniBatch
Policy = QLearningAlgoBase[Any, Any]


class FQEBase(QLearningAlgoBase[Impl, Config], Generic[Impl, Config]):
    """Gives its learner ``extras[POLICY_ACTIONS]``: what ``algo`` predicts in each next state.

    ``algo`` may be a wrapper around a model, since only its public methods are used.
    """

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
        self._algo, self._memo_after = algo, math.inf

    @property
    def algo(self) -> Policy:
        """The model whose policy is evaluated."""
        if self._algo is None:
            raise ValueError(
                "This model's file held no policy: it is d3rlpy's, or the policy was a wrapper. "
                f"Create {type(self).__name__}(algo, config), and call its load_model."
            )
        return self._algo

    def predict(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """Call the evaluated model's ``predict``."""
        return with_mask(self.algo.predict, action_mask)(x)

    def sample_action(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """Call the evaluated model's ``sample_action``."""
        return with_mask(self.algo.sample_action, action_mask)(x)

    def action_probabilities(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """Call the evaluated model's ``action_probabilities``."""
        return self.algo.action_probabilities(x, action_mask)

    def log_prob(
        self, x: Observation, action: NDArray, action_mask: NDArray | None = None
    ) -> NDArray:
        """Call the evaluated model's ``log_prob``."""
        return self.algo.log_prob(x, action, action_mask)

    def save_policy(
        self, fname: PathLike, action_mask: bool | None = None, *, raw_columns: bool | None = None
    ) -> None:
        """Call the evaluated model's ``save_policy``."""
        options = {} if raw_columns is None else {"raw_columns": raw_columns}
        with_mask(self.algo.save_policy, action_mask)(fname, **options)

    def update(self, batch: Batch) -> dict[str, float]:
        """Make one update on a batch of transitions, and return the losses."""
        return super().update(self._with_actions(batch, None))

    def sample_batch(self, dataset: ReplayBufferBase) -> Batch:
        """Return plain transitions, to which ``update`` adds the policy's actions."""
        return transitions(dataset).sample(self.batch_size)

    def sampler_for(self, dataset: ReplayBufferBase) -> Sampler[Batch]:
        logged = transitions(dataset)

        def sample(size: int) -> Batch:
            return self._with_actions(batch := logged.sample(size), self._remembered(batch))

        return FunctionSampler(sample)

    def shapes_for(self, dataset: ReplayBufferBase) -> tuple[Shape, int]:
        shape, size = super().shapes_for(dataset)
        if (
            self.action_type == ActionSpace.DISCRETE
        ):  # these logs may lack the policy's last actions
            size = max(size, getattr(self._algo, "action_size", None) or 0)
        return shape, size

    def prepare_offline(self, dataset: ReplayBufferBase) -> None:
        for policy in self.held_models.values():
            policy.check_training_data(dataset)
        with RandomStreams(self._device, seed=0).use("example"):
            batch = dataset.sample_transition_batch(_ROWS_PER_CALL)
            repeats = np.array_equal(self._next_actions(batch), self._next_actions(batch))
        # Remembering the actions takes a pass over the data, which a shorter run would not repay.
        self._memo_after = dataset.transition_count if repeats and self.held_models else math.inf
        self._memo, self._policy_seen, self._seen_since = EpisodeMemo(), self._policy_version(), 0
        self.take_dataset(dataset)

    def other_differences(self, saved: dict[str, Any]) -> Iterator[str]:
        if "policy" in saved and not self.held_models:
            yield "the evaluated policy is a wrapper here and a model there"
        for name, policy in self.held_models.items():
            theirs, networks = saved.get(name), policy.built_learner.modules.get_torch_modules()
            if (
                theirs is None
                or configs.differences(policy.describe_params()["config"], theirs["config"], False)
                or not all(
                    weights.cpu().equal(theirs["modules"][part][key])
                    for part, network in networks.items()
                    for key, weights in network.state_dict().items()
                )
            ):
                yield "the evaluated policy is another one"

    @property
    def held_models(self) -> dict[str, Policy]:
        """The policy, unless it is a user's wrapper, which has no state that d3rl could save."""
        return (
            {"policy": self.algo} if "model_settings" in getattr(self._algo, "__dict__", ()) else {}
        )

    def _check_policy(self, algo: Policy) -> None:
        acts_on_histories = isinstance(algo, LearnableBase) and not hasattr(algo, "predict_value")
        if acts_on_histories or not hasattr(algo, "get_action_type"):
            raise ValueError(
                f"{type(algo).__name__} is unsupported: {type(self).__name__} evaluates a policy "
                "that acts on the present observation alone, such as IQL's or DQN's."
            )
        if algo.get_action_type() not in (self.action_type, ActionSpace.BOTH):
            raise ActionSpaceMismatchError(
                f"{type(algo).__name__} has {algo.get_action_type().name.lower()} actions. "
                "FQE is for continuous ones, and DiscreteFQE for discrete ones."
            )

    def _with_actions(self, batch: Batch, actions: NDArray | None) -> Batch:
        """Add the policy's next ``actions`` to ``batch``. If they are not known, it is asked."""
        if actions is None:
            with self.engine_state.streams.use("policy"):
                actions = self._next_actions(batch)
        return replace(batch, extras={**batch.extras, POLICY_ACTIONS: np.asarray(actions)})

    def _remembered(self, batch: Batch) -> NDArray | None:
        """Return a deterministic policy's next actions, once the batches add up to the dataset."""
        if self._memo_after == math.inf:
            return None
        if (version := self._policy_version()) != self._policy_seen:
            self._policy_seen, self._seen_since = version, self.grad_step
        if (self.grad_step - self._seen_since) * self.batch_size < self._memo_after:
            return None
        return self._memo.look_up(batch.transitions, version, self._episode_actions)

    def _policy_version(self) -> tuple[int, ...]:
        """Return a value that changes if a callback trains the policy, or loads other weights."""
        policies = self.held_models.values()
        layers = (layer for policy in policies for layer in policy.built_learner.all_layers)
        weights = (p for layer in layers for p in layer._parameters.values() if p is not None)
        return sum(p._version for p in weights), *(policy.grad_step for policy in policies)

    def _episode_actions(self, picker: WindowPicker, steps: Selection) -> NDArray:
        starts = range(0, len(steps.index), _ROWS_PER_CALL)
        chunks = (picker.gather(steps.part(slice(i, i + _ROWS_PER_CALL))) for i in starts)
        return np.concatenate([self._next_actions(chunk) for chunk in chunks])

    def _next_actions(self, batch: Batch) -> NDArray:
        predict = with_mask(self.algo.predict, or_anything(batch.next_action_masks))
        return np.asarray(index_actions(self, predict(batch.next_observations)))
