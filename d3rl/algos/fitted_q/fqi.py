"""Fitted Q-iteration (Ernst et al., 2005), by ridge regression on random features."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from d3rl.agent import DeviceArg, LearnableConfig, QLearningAlgoBase
from d3rl.algos.fitted_q.iteration import Iteration, Logged
from d3rl.algos.fitted_q.policy import LARGEST_INPUT, ContinuousPolicy, DiscretePolicy, FittedPolicy
from d3rl.algos.fitted_q.remembering import Remembering
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.rules import COUNT, Fraction, NonNegative, Size, one_of, up_to
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.flat_steps import Steps
from d3rl.dataset.masks import ACTION_MASK
from d3rl.dataset.pickers import gathers_batches
from d3rl.dataset.store import ColumnStore
from d3rl.engine import Builder, GreedyLearner, Plan
from d3rl.engine.batches import to_tensors
from d3rl.engine.policy_impl import QLearningAlgoImplBase
from d3rl.models.torch.encoders import flat
from d3rl.types import GymEnv, TorchObservation

_MOST_NUMBERS, _MOST_ACTIONS = 4096, 512
_ROWS_AT_ONCE = 8192


@dataclass
class FQISettings(LearnableConfig):
    """The settings of fitted Q-iteration. ``FQIConfig`` describes them."""

    batch_size: Size = 1
    gamma: Fraction = 0.97
    caution: NonNegative = 0.3
    trace_decay: Fraction = 0.0
    history: Annotated[str, one_of("none", "critic", "policy")] = "none"
    n_features: Annotated[int, up_to(2048, COUNT)] = 150
    n_iterations: Annotated[int, up_to(10_000, COUNT)] = 40
    n_draws: Annotated[int, up_to(100, COUNT)] = 2


@dataclass
class FQIConfig(FQISettings, type_name="fqi"):
    """Settings of fitted Q-iteration, which suits small and noisy logs of vectors.

    It regresses Q(s, a) on r + gamma * Q(s', pi(s')) in closed form, and chooses the ridge
    penalties from the data. The policy maximises Q + caution * sigma * log b(a|s) among the actions
    that the logs cover, where b is the logged behaviour and sigma is the spread of the advantages.
    ``fit`` solves all of this before its first update, so ``n_steps=1`` is enough.

    Args:
        caution: How strongly the policy prefers what the logs usually do.
        trace_decay: The lambda of Q(lambda). Near 1, the targets look many steps ahead. That is
            noisier, but less biased where a row is not the whole state.
        history: Who sees running averages of the episode's earlier rows and actions: ``"none"``,
            only the ``"critic"``, or the ``"policy"`` too, which then has a memory.
        n_features: The number of random ReLUs.
        n_iterations: Bellman backups for each draw of the features.
        n_draws: Draws of the features. Each is aimed at the inputs that mattered in the last.
    """

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "FQI":
        return (RememberingFQI if self.history == "policy" else FQI)(self, device, enable_ddp)


@dataclass
class DiscreteFQIConfig(FQISettings, type_name="discrete_fqi"):
    """Settings of fitted Q-iteration for discrete actions. ``FQIConfig`` describes them."""

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DiscreteFQI":
        kind = RememberingDiscreteFQI if self.history == "policy" else DiscreteFQI
        return kind(self, device, enable_ddp)


class FQIImpl(GreedyLearner[FQISettings]):
    """A policy that is solved for in one piece, so an update has nothing left to do."""

    policy_class: ClassVar[Callable[..., FittedPolicy]] = ContinuousPolicy
    needs_next_masks = False

    def build(self, make: Builder) -> Plan:
        c, size = self.config, sum(map(math.prod, trees.flatten_shape(self.observation_shape)[0]))
        if size > _MOST_NUMBERS or self.action_size > _MOST_ACTIONS:
            raise ValueError(
                f"Fitted Q-iteration takes observations of up to {_MOST_NUMBERS:,} numbers and up "
                f"to {_MOST_ACTIONS} actions, not {size:,} and {self.action_size:,}. Use IQL."
            )
        sizes = size, self.action_size, c.n_features
        self.policy = type(self).policy_class(*sizes, c.history == "policy").to(self.device)
        return []

    def states(self, x: TorchObservation) -> Tensor:
        states: Tensor = self.policy.states(self.policy.rows(flat(x)))
        return states

    def inner_predict_best_action(
        self, x: TorchObservation, action_mask: Tensor | None = None
    ) -> Tensor:
        actions: Tensor = self.policy(self.states(x), action_mask)
        return actions

    def inner_predict_value(self, x: TorchObservation, action: Tensor) -> Tensor:
        values: Tensor = self.policy.q(self.states(x), action)
        return values


class DiscreteFQIImpl(FQIImpl):
    """The same for discrete actions."""

    policy_class = DiscretePolicy

    def action_values(self, x: TorchObservation) -> Tensor:
        return QLearningAlgoImplBase.action_values(self, x)  # it has no ``q_funcs``


class _FQIBase(QLearningAlgoBase[FQIImpl, FQISettings]):
    def check_training_data(self, dataset: ReplayBufferBase) -> None:
        super().check_training_data(dataset)
        if not gathers_batches(dataset.transition_picker):
            raise ValueError("Fitted Q-iteration reads whole episodes. Use a built-in picker.")

    def before_first_update(self, dataset: ReplayBufferBase, show_progress: bool) -> None:
        """Solve for the policy, on the CPU. An earlier solution is replaced."""
        policy = copy.deepcopy(self.built_learner.policy).cpu()
        with torch.no_grad(), self.engine_state.streams.torch("solution"):
            Iteration(policy, self._logged(dataset, policy), self._config).run()
        self.built_learner.policy.load_state_dict(policy.state_dict())
        self.model_settings.note_learning()

    def prepare_online(self, env: GymEnv, buffer: ReplayBufferBase) -> None:
        raise ValueError("Fitted Q-iteration learns from fixed logs. Use collect, and then fit.")

    def _logged(self, dataset: ReplayBufferBase, policy: FittedPolicy) -> Logged:
        c, store = self._config, ColumnStore.of(dataset.stored_episodes())
        steps, n_frames = Steps(store.spans.live("length").astype(int)), self.data_schema.n_frames
        everything = store.select(steps.episode, steps.t)

        def observed(rows: Any) -> Tensor:
            frames = everything.part(rows).frames(steps.t[rows], n_frames)
            return flat(to_tensors(frames, "cpu", c.observation_scaler))

        count = len(steps.t)
        sample = observed(torch.randperm(count)[:_ROWS_AT_ONCE].sort()[0].numpy())
        if sample.abs().median(0)[0].max() > LARGEST_INPUT:
            raise ValueError(
                "Fitted Q-iteration needs standardised observations. Leave out observation_scaler."
            )
        policy.fit_rows(sample)
        chunks = np.split(np.arange(count), range(_ROWS_AT_ONCE, count, _ROWS_AT_ONCE))
        masks = None
        if ACTION_MASK in everything.columns["extras"]:
            masks = torch.tensor(everything.take_extra(ACTION_MASK, steps.t) != 0)
        return Logged(
            steps,
            rows=torch.cat([policy.rows(observed(chunk)) for chunk in chunks]),
            actions=to_tensors(everything.take("actions", steps.t), "cpu", c.action_scaler),
            rewards=to_tensors(everything.take("rewards", steps.t), "cpu", c.reward_map)[:, 0],
            terminals=torch.tensor(store.spans.live("terminated")[steps.episode] & ~steps.goes_on),
            masks=masks,
        )


class FQI(_FQIBase):
    """Fitted Q-iteration for continuous actions; see ``FQIConfig``."""

    learner_class, action_type = FQIImpl, ActionSpace.CONTINUOUS


class DiscreteFQI(_FQIBase):
    """Fitted Q-iteration for discrete actions; see ``DiscreteFQIConfig``."""

    learner_class, action_type = DiscreteFQIImpl, ActionSpace.DISCRETE


class RememberingFQI(Remembering, FQI):
    """What ``FQIConfig(history="policy")`` creates."""


class RememberingDiscreteFQI(Remembering, DiscreteFQI):
    """What ``DiscreteFQIConfig(history="policy")`` creates."""
