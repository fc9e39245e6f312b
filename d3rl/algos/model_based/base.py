"""What MOPO and COMBO share: the dynamics model, and the imagined part of each batch."""

import copy
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NoReturn, TypeVar

import torch
from torch import Tensor, nn

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos.model_based import rollouts
from d3rl.algos.model_based.rollouts import IMAGINED, Steps, Termination
from d3rl.algos.sac import SACImpl, SACSettings
from d3rl.constants import ActionSpace
from d3rl.core.notices import warn
from d3rl.core.randomness import RandomStreams
from d3rl.core.rules import (
    Count,
    Fraction,
    Multiple,
    NonNegative,
    Size,
)
from d3rl.dataset import ReplayBufferBase, TransitionMiniBatch
from d3rl.dataset.fingerprints import checksum, fingerprints
from d3rl.dataset.samplers.base import Sampler
from d3rl.dataset.samplers.steps import transitions
from d3rl.dynamics import Dynamics, DynamicsConfig
from d3rl.dynamics.ensemble import Ensemble
from d3rl.dynamics.rows import state_size
from d3rl.engine import Batch, Builder, Plan
from d3rl.engine.batches import to_tensors, unscale
from d3rl.types import GymEnv, NDArray, Observation


@dataclass
class ModelBasedSettings(SACSettings):
    """SAC's settings, and those of the rollouts.

    Args:
        dynamics: The model of the env, which ``fit`` trains first.
        real_ratio: The share of each batch that is logged; at least one row is.
        rollout_length: Steps in the model from each logged state.
        n_rollouts: How many start in each round.
        rollout_interval: Updates between rounds.
        n_kept_rounds: The imagined rows of a batch come from this many of the latest rounds.
    """

    actor_learning_rate: NonNegative = 1e-4
    temp_learning_rate: NonNegative = 1e-4
    dynamics: DynamicsConfig = field(default_factory=DynamicsConfig)
    real_ratio: Fraction = 0.05
    rollout_length: Multiple = 5
    n_rollouts: Size = 50_000
    rollout_interval: Count = 1000
    n_kept_rounds: Multiple = 5


Config = TypeVar("Config", bound=ModelBasedSettings)


class ModelBasedLearner(SACImpl[Config]):
    """SAC that keeps the policy of each round, so that a checkpoint needs to hold no rollouts."""

    log_std_range = (-5, 2)

    def build(self, make: Builder) -> Plan:
        c, plan = self.config, super().build(make)
        ensemble = Ensemble(c.dynamics, state_size(self.observation_shape), self.action_size)
        self.dynamics = ensemble.to(self.device).requires_grad_(False)
        self.past_policies = nn.ModuleList(make.target(self.policy) for _ in range(c.n_kept_rounds))
        return plan

    def policy_of(self, round_: int) -> nn.Module:
        return self.past_policies[round_ % len(self.past_policies)]

    def begin_round(self, round_: int) -> None:
        self.policy_of(round_).load_state_dict(self.policy.state_dict())

    def after_update(self, batch: Batch, grad_step: int) -> dict[str, float]:
        round_, into_it = divmod(grad_step + 1, self.config.rollout_interval)
        if into_it == 0:
            self.begin_round(round_)
        return {}


class _Borrowed(Dynamics):
    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "This model belongs to its algorithm, which keeps it as it is. Train another with "
            "DynamicsConfig().create().fit(dataset), and pass that as create(dynamics=...)."
        )


Impl = TypeVar("Impl", bound=ModelBasedLearner[Any])


class ModelBasedAlgoBase(QLearningAlgoBase[Impl, Config], Generic[Impl, Config]):
    """A model whose first ``fit`` trains its dynamics, unless they were given.

    ``termination`` is the user's rule, or ``None`` for the learned one. No file holds code, so set
    it again before you train a loaded model.
    """

    action_type, required_extra = ActionSpace.CONTINUOUS, IMAGINED
    encodes_categories = False  # imagined observations lie between them

    def __init__(
        self,
        config: Config,
        device: DeviceArg,
        enable_ddp: bool,
        dynamics: Dynamics | None = None,
        termination: Termination | None = None,
    ) -> None:
        if not isinstance(dynamics, Dynamics | None):
            raise ValueError("create takes a trained Dynamics. Its settings go into the config.")
        super().__init__(config, device, enable_ddp)
        self._rounds: dict[int, Steps] = {}
        self.termination = termination
        self._given = copy.deepcopy(dynamics)
        if dynamics is not None:
            dynamics.ensemble  # noqa: B018 (refuses one that is not)
            self._config.dynamics = dynamics.config

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rounds": {}}

    @property
    def termination(self) -> Termination | None:
        return self._termination

    @termination.setter
    def termination(self, rule: Termination | None) -> None:
        if not (rule is None or callable(rule)):
            raise ValueError("termination is a function of observations, actions and next ones.")
        self._termination, self._lacks_its_rule, self._rounds = rule, False, {}

    @property
    def dynamics(self) -> Dynamics:
        """The trained model, which can predict, be scored and be saved by itself."""
        impl = self.built_learner
        if not impl.dynamics.is_fitted:
            raise RuntimeError("The dynamics are not trained yet. Call fit; n_steps may be 0.")
        model = _Borrowed(self._config.dynamics, self._device)
        return model.take(impl.dynamics, impl.observation_shape, impl.action_size)

    def inner_create_impl(self, observation_shape: Any, action_size: int) -> None:
        if self._given is not None:
            self._given.check_shapes(observation_shape, action_size)
        super().inner_create_impl(observation_shape, action_size)
        if self._given is not None:
            self.built_learner.dynamics.load_state_dict(self._given.ensemble.state_dict())
        self._rounds = {}

    def sampler_for(self, dataset: ReplayBufferBase) -> Sampler[TransitionMiniBatch]:
        kept = partial(self._kept_rounds, dataset)
        return rollouts.MixedSampler(transitions(dataset), kept, self._config.real_ratio)

    def prepare_offline(self, dataset: ReplayBufferBase) -> None:
        super().prepare_offline(dataset)
        self._try_rule(dataset)

    def prepare_online(self, env: GymEnv, buffer: ReplayBufferBase) -> None:
        super().prepare_online(env, buffer)
        if not (self.built_learner.dynamics.is_fitted or buffer.transition_count):
            raise ValueError("The dynamics need logs. Call fit first, or pass a buffer with some.")
        self._try_rule(buffer)

    def before_first_update(self, dataset: ReplayBufferBase, show_progress: bool) -> None:
        self._rounds = {}
        state, ensemble = self.engine_state, self.built_learner.dynamics
        if ensemble.is_fitted:
            return
        model, seed = (
            self._config.dynamics.create(self._device),
            state.streams.next_seed("dynamics"),
        )
        # The name keeps the checkpoint of an earlier attempt apart, if anything has changed since.
        inputs = (seed, model.config, checksum(fingerprints(dataset.episodes)))
        name = f"dynamics-{zlib.crc32(repr(inputs).encode()):08x}"
        with state.ranks.failing_together(), state.ranks.waiting_patiently():
            if state.ranks.leads:
                folder = state.log_dir and state.log_dir / name
                model.fit(dataset, seed=seed, show_progress=show_progress, resume=folder)
                ensemble.load_state_dict(model.ensemble.state_dict())
        state.ranks.share_tensors(list(ensemble.state_dict().values()))

    def _try_rule(self, dataset: ReplayBufferBase) -> None:
        self._check_rule()
        if self._termination is not None and dataset.transition_count:
            with RandomStreams("cpu", seed=0).numpy("example"):
                b = dataset.sample_transition_batch(self._config.n_rollouts)
            rollouts.ends_by(self._termination, b.observations, b.actions, b.next_observations)

    def _kept_rounds(self, dataset: ReplayBufferBase) -> list[Steps]:
        if self.grad_step == 0:  # the policy may have been replaced since it was built
            self.built_learner.begin_round(0)
        latest = self.grad_step // self._config.rollout_interval
        wanted = range(max(latest + 1 - self._config.n_kept_rounds, 0), latest + 1)
        self._rounds = {r: self._rounds.get(r) or self._imagine(dataset, r) for r in wanted}
        return list(self._rounds.values())

    def _imagine(self, dataset: ReplayBufferBase, round_: int) -> Steps:
        """Return a round's rollouts. A resumed run gets the same from the seed and that policy."""
        self._check_rule()
        c, model, policy = self._config, self.dynamics, self.built_learner.policy_of(round_).eval()

        def act(x: Observation) -> NDArray:
            actions: Tensor = policy(to_tensors(x, self._device, self.observation_scaler)).sample()
            return unscale(self.action_scaler, actions).cpu().numpy()

        streams = self.engine_state.streams
        of_round = RandomStreams(self._device, streams.seed, streams.rank).use(f"round {round_}")
        with of_round, torch.no_grad():
            starts = dataset.sample_transition_batch(c.n_rollouts).observations
            steps = rollouts.imagine(model, act, starts, c.rollout_length, self._termination)
        if len(steps.actions) == 0:
            raise ValueError(
                "Every rollout flies far off the data at once. The dynamics model was trained on "
                "other data, or too little: check dynamics.score(dataset)."
            )
        is_endless = self._termination and round_ == 0 and not steps.terminals.any()
        if is_endless and self.built_learner.dynamics.can_terminate:
            warn(
                "Logged episodes terminate, but by the termination rule no rollout does. Check "
                "the rule, and give the episodes final observations, so that the model sees the "
                "states that end them. Or leave the rule out, and it is learned."
            )
        return steps

    def _check_rule(self) -> None:
        if self._lacks_its_rule:
            raise ValueError(
                "This model was trained with a termination rule, which no file holds. "
                "Set algo.termination to it again, or to None for the learned one."
            )

    def checkpoint_state(self) -> dict[str, Any]:
        has_rule = self._termination is not None or self._lacks_its_rule
        return super().checkpoint_state() | {"own_termination": has_rule}

    def other_differences(self, saved: dict[str, Any]) -> Iterator[str]:
        if self._termination is not None and not saved.get("own_termination"):
            yield "there is a termination rule here and none there"
        ours = self._given.ensemble if self._given else self._impl and self._impl.dynamics
        if ours and ours.is_fitted:
            theirs = saved["modules"]["dynamics"]
            if not all(torch.equal(w.cpu(), theirs[name]) for name, w in ours.state_dict().items()):
                yield "the dynamics model is another one"

    def load_checkpoint_state(self, saved: dict[str, Any]) -> None:
        super().load_checkpoint_state(saved)
        self._lacks_its_rule = saved.get("own_termination", False) and self._termination is None
        self._rounds = {}
