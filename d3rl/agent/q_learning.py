"""The base of models that act on one observation at a time, and can also learn in an env."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from tqdm import trange

from d3rl.agent import checks, lean, online, scaling
from d3rl.agent.compat.overrides import check_overrides
from d3rl.agent.config import Config
from d3rl.agent.densities import raw_log_density
from d3rl.agent.explorers import Explorer
from d3rl.agent.learnable import LearnableBase
from d3rl.agent.table_inputs import TableReader, are_raw_rows
from d3rl.constants import ActionSpace, LoggingStrategy
from d3rl.core import trees
from d3rl.core.auto import Auto, auto
from d3rl.core.notices import warn
from d3rl.core.overrides import is_built_in
from d3rl.core.randomness import RandomStreams
from d3rl.core.rules import COUNT, INDEX, check, whole
from d3rl.dataset import ReplayBufferBase, create_fifo_replay_buffer, raw_inputs
from d3rl.dataset.fingerprints import fingerprints
from d3rl.dataset.masks import FOR_DISCRETE_ONLY, with_mask
from d3rl.dataset.schema import index_actions
from d3rl.dataset.spaces import action_bounds, env_actions, one_copy
from d3rl.engine import journal
from d3rl.engine.actor import Actor, Policy
from d3rl.engine.batches import scale
from d3rl.engine.control import EarlyStopping
from d3rl.engine.feed import Feed
from d3rl.engine.options import Callback, RunOptions
from d3rl.engine.policy_impl import QLearningAlgoImplBase
from d3rl.engine.readings import Metrics
from d3rl.engine.run import Run
from d3rl.engine.steps import Rhythm, Updates, online_steps
from d3rl.functional import if_any_allowed
from d3rl.logging import FileAdapterFactory, LoggerAdapterFactory
from d3rl.types import GymEnv, NDArray, Observation, PathLike, TorchObservation

Impl = TypeVar("Impl", bound=QLearningAlgoImplBase)

_DEFAULT_BUFFER_SIZE = 1_000_000


class QLearningAlgoBase(LearnableBase[Impl, Config], Generic[Impl, Config]):
    """An algorithm that learns from transitions, offline with ``fit`` or with ``fit_online``."""

    default_explorer: Explorer | None = None  # for online methods whose policy has no noise

    # Acting

    def predict(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """Return greedy actions, (B,) or (B, A), for raw observations (B, ...).

        ``action_mask`` (B, A) is true or 1 for the discrete actions that are allowed. An
        action of K discrete parts is a row of (B, K), and A is the number of their combinations.
        """
        impl, schema = self.built_learner, self.data_schema
        is_plain = action_mask is None and not schema.has_masks and not schema.action_parts
        if is_plain and (actions := lean.predict(impl, self._config, x)) is not None:
            return actions
        return self._act(impl.predict_best_action, x, action_mask)

    def sample_action(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """Like ``predict``, but drawn from the policy if it is a stochastic one."""
        return self._act(self.built_learner.sample_action, x, action_mask)

    def predict_value(self, x: Observation, action: NDArray) -> NDArray:
        """Return the critics' mean Q, (B,). With a ``reward_scaler``, it is in the scaled units.

        For a model that was trained on a table, ``x`` may be raw rows as in ``predict_table``, and
        ``action`` then has the table's labels. That holds for the three methods below too.
        """
        x, action, _ = self._from_rows(x, action)
        observations = (interface := self.data_interface).observations(x)
        count, discrete = trees.row_count(observations), self._are_indices(action)
        with torch.no_grad():
            actions = interface.actions(action, count, discrete)
            return interface.raw_values(self.built_learner.predict_value(observations, actions))

    def q_values(self, x: Observation) -> NDArray:
        """Return ``predict_value`` for each discrete action, (B, A)."""
        self._require_discrete("q_values", "predict_value(x, action)")
        with self._inspecting() as impl:
            observations = self.data_interface.observations(self._from_rows(x)[0])
            try:
                return self.data_interface.raw_values(impl.action_values(observations))
            except NotImplementedError as error:
                raise NotImplementedError(
                    f"{type(self).__name__} has no Q function. Use action_probabilities, or fit a "
                    "DiscreteFQE to it."
                ) from error

    def action_probabilities(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        """Return each discrete action's probability, (B, A) float64. A forbidden one has 0.

        A model with no distribution of its own, such as DQN, gives 1 to what ``predict`` picks.
        """
        self._require_discrete("action_probabilities", "log_prob(x, action)")
        x, _, action_mask = self._from_rows(x, None, action_mask)
        return np.asarray(np.exp(self._log_probabilities(x, action_mask)))

    def log_prob(
        self, x: Observation, action: NDArray, action_mask: NDArray | None = None
    ) -> NDArray:
        """Return each action's log-probability, or its log-density in raw units, (B,) float64.

        It is -inf for an action that the policy never takes. A continuous action exactly on a
        bound has a finite one:

        - A Gaussian policy (IQL, AWAC, CRR, BC, a normal ``RandomPolicy``) clamps its samples.
          The density is that before clamping, so its tails lie beyond the bounds, not on them.
        - A squashed Gaussian (SAC, CQL, Cal-QL, BEAR) gives the mean density of the last 1e-5
          before the bound, in scaled units.

        A dimension that the action scaler holds constant is left out.
        """
        x, action, action_mask = self._from_rows(x, action, action_mask)
        if self._are_indices(action):
            each = self._log_probabilities(x, action_mask)
            action = index_actions(self, action)
            indices = raw_inputs.actions(action, len(each), each.shape[1], discrete=True)
            return np.asarray(each[np.arange(len(each)), indices.astype(np.int64)])
        if action_mask is not None:
            raise ValueError(FOR_DISCRETE_ONLY)
        with self._inspecting() as impl:
            observations = self.data_interface.observations(x)
            actions = self.data_interface.actions(action, trees.row_count(observations), False)
            densities = impl.action_log_densities(observations, actions)
        return raw_log_density(densities, actions, self.action_scaler).cpu().double().numpy()

    def save_policy(
        self, fname: PathLike, action_mask: bool | None = None, *, raw_columns: bool | None = None
    ) -> None:
        """Export ``predict``, scalers included: ``.onnx``, ``.pt`` (TorchScript) or ``.pt2``.

        The file takes raw float32 observations (B, ...), one argument for each array, for any B.
        Images must go from 0 to 255 there, whatever ``predict`` accepts.

        With ``action_mask``, which is the default for a model trained with masks, the file takes
        the mask as a last argument, float32 (B, A). It gives -1 for a row that allows nothing.

        If the model was trained on a table, an ONNX file takes that table's raw columns by name and
        gives its labels. With ``raw_columns=False``, it takes encoded observations like the others.
        """
        impl, mask = self.built_learner, self.data_interface.example_mask(action_mask)
        inputs, structure = self.data_interface.example_inputs(
            self.data_interface.observation_shape, "input"
        )

        def policy(*arrays: torch.Tensor) -> torch.Tensor:
            raw = structure.unflatten(arrays[: structure.num_leaves])
            x = scale(self.data_interface.observation_map, raw)
            if not mask:
                return self._exported_actions(x)
            allowed = arrays[-1] > 0
            chosen = with_mask(impl.predict_best_action, allowed)(x)
            return self.data_interface.raw_actions(if_any_allowed(chosen, allowed))

        self.data_interface.export(fname, policy, inputs | mask, raw_columns)

    def copy_policy_from(self, algo: "QLearningAlgoBase[Any, Any]") -> None:
        """Copy the policy and its VAE or flow, into targets too, with the scalers that it needs."""
        scalers = self.model_settings.scaling_for_copy(
            algo.model_settings, "observation_scaler", "action_scaler"
        )
        self._check_vision(algo)
        self.built_learner.copy_policy_from(algo.built_learner)
        self._note_copy(algo, scalers)

    def copy_policy_optim_from(self, algo: "QLearningAlgoBase[Any, Any]") -> None:
        """Copy the moments of the policy's optimiser. The learning rate stays this model's."""
        self.built_learner.copy_policy_optim_from(algo.built_learner)

    def copy_q_function_from(self, algo: "QLearningAlgoBase[Any, Any]") -> None:
        """Copy the critics' weights and buffers, into their targets too, with their scalers."""
        scalers = self.model_settings.scaling_for_copy(
            algo.model_settings, "observation_scaler", "action_scaler", "reward_unit"
        )
        self._check_vision(algo)
        self.built_learner.copy_q_function_from(algo.built_learner)
        self._note_copy(algo, scalers)

    def copy_q_function_optim_from(self, algo: "QLearningAlgoBase[Any, Any]") -> None:
        """Copy the moments of the critics' optimiser. The learning rate stays this model's."""
        self.built_learner.copy_q_function_optim_from(algo.built_learner)

    def reset_optimizer_states(self) -> None:
        """Forget the optimisers' moments, as is usual before fine-tuning."""
        self.built_learner.reset_optimizer_states()
        if self._vision and self._vision.optim:
            self._vision.optim.optim.state.clear()

    # Learning in an env

    def fit_online(
        self,
        env: GymEnv,
        buffer: ReplayBufferBase | None = None,
        explorer: Explorer | None = auto(None),
        n_steps: int = 1000000,
        n_steps_per_epoch: int = 10000,
        update_interval: int = 1,
        n_updates: int = 1,
        update_start_step: int = 0,
        random_steps: int = 0,
        eval_env: GymEnv | None = None,
        eval_epsilon: float = 0.0,
        eval_n_trials: int = 10,
        save_interval: int = 1,
        experiment_name: str | None = None,
        with_timestamp: bool = True,
        logging_steps: int = 500,
        logging_strategy: LoggingStrategy = LoggingStrategy.EPOCH,
        logger_adapter: LoggerAdapterFactory = FileAdapterFactory(),
        show_progress: bool = True,
        callback: Callback | None = None,
        *,
        seed: int | None = None,
        resume: PathLike | None = None,
        keep_best: str | None = None,
        keep_last: int | None = None,
        early_stopping: EarlyStopping | None = None,
    ) -> list[tuple[int, Metrics]]:
        """Train while acting in ``env``. Steps are env steps; other arguments are as in ``fit``.

        Either env may be a vector env. Steps are then counted over all of its copies.

        Args:
            buffer: Receives the steps; by default it holds the last million.
            explorer: Chooses the actions; with ``None``, ``sample_action`` does. That is the
                default, but DQN, Double DQN and NFQ take 10% random actions, and DDPG and TD3 add
                noise of 10% of half the actions' range.
            update_interval: Env steps between rounds of updates.
            n_updates: Updates in each round.
            update_start_step: Env steps before the first round.
            random_steps: Env steps with uniformly random allowed actions, at the start.
            eval_env: An env, which gives the metric ``"evaluation"`` after each epoch, and
                ``"evaluation_success_rate"`` if it reports success. If it is ``env`` itself, the
                running training episode is played to its end first.
            eval_epsilon: The rate of random actions there.
            eval_n_trials: The number of episodes there.
            callback: As in ``fit``, but ``epoch`` is the number of finished epochs.
            seed: As in ``fit``. If it is given, it seeds both envs too.
            resume: As in ``fit``. Pass the buffer as it was at the start of that run: it gets the
                run's steps again. The episode that was running is cut off, and a new one begins.
        """
        interval, n_updates, start, random_steps = map(
            whole, (update_interval, n_updates, update_start_step, random_steps)
        )
        checks.check_env_and_buffer(env, buffer)
        check(COUNT, update_interval=interval, n_updates=n_updates)
        check(INDEX, update_start_step=start, random_steps=random_steps)
        each_step = callback and (lambda algo, _, t: callback(algo, t // n_steps_per_epoch, t))
        name = experiment_name or f"{type(self).__name__}_online"
        renamed = {"callback": each_step, "epoch_callback": None, "experiment_name": name}
        options, state = RunOptions.of(locals() | renamed), self.engine_state
        if resume is not None and state.ranks.size > 1:
            raise ValueError("Only rank 0 keeps its steps, so this run cannot be resumed online.")
        state.streams.reseed(seed)
        evaluators = {}
        if eval_env is not None:
            eval_seed = None if seed is None else state.streams.next_seed("eval_env")
            evaluation = (eval_env, eval_n_trials, eval_epsilon, eval_seed)
            evaluators["evaluation"] = online.OnlineEvaluator(*evaluation)
        if buffer is None:  # a running episode has no returns-to-go yet
            buffer = create_fifo_replay_buffer(
                _DEFAULT_BUFFER_SIZE, env=env, write_at_termination=self.need_returns_to_go
            )
        explorer = self.default_explorer if isinstance(explorer, Auto) else explorer
        rhythm = Rhythm(interval, n_updates * self.updates_per_round, start)
        return self._fit_online(env, buffer, explorer, random_steps, rhythm, options, evaluators)

    def collect(
        self,
        env: GymEnv,
        buffer: ReplayBufferBase | None = None,
        explorer: Explorer | None = None,
        deterministic: bool = False,
        n_steps: int = 1000000,
        show_progress: bool = True,
        *,
        seed: int | None = None,
    ) -> ReplayBufferBase:
        """Act for ``n_steps`` without learning, and return the buffer that holds the steps.

        Actions come from ``predict`` if ``deterministic``, else from ``explorer`` if there is
        one, else from ``sample_action``. ``seed`` decides the env and the exploration. In a
        vector env, the copies take ``n_steps`` together.
        """
        checks.check_env_and_buffer(env, buffer)
        check(INDEX, n_steps=(n_steps := whole(n_steps)))
        streams = RandomStreams(self._device, seed)
        if self._impl is None:
            self.engine_state.streams.reseed(seed)
        if buffer is None:
            buffer = create_fifo_replay_buffer(max(_DEFAULT_BUFFER_SIZE, n_steps), env=env)
        self._take_env(one_copy(env), buffer, learns=False)
        policy = self._behaviour(explorer, deterministic)
        with Actor(env, buffer, policy, streams, n_steps, seed is not None) as actor:
            for _ in trange(1, n_steps + 1, desc="Collecting", disable=not show_progress):
                actor.record_step()
        return buffer

    # What an algorithm may override

    @property
    def updates_per_round(self) -> int:
        """The number of updates that ``n_updates=1`` stands for in ``fit_online``."""
        return 1

    def online_buffer_for(self, buffer: ReplayBufferBase, n_logged: int | None) -> ReplayBufferBase:
        """Return what ``fit_online`` records into and samples from, given the user's ``buffer``.

        If a resumed run's buffer already holds that run's steps, ``n_logged`` is the number of
        offline transitions before them. Otherwise it is ``None``.
        """
        return buffer

    def prepare_online(self, env: GymEnv, buffer: ReplayBufferBase) -> None:
        """Get ready for ``fit_online``: check the env, fit the scalers and build the networks."""
        self._take_env(one_copy(env), buffer, learns=True)

    # The steps of an online run

    def _fit_online(
        self,
        env: GymEnv,
        given: ReplayBufferBase,
        explorer: Explorer | None,
        random_steps: int,
        rhythm: Rhythm,
        options: RunOptions,
        evaluators: dict[str, online.OnlineEvaluator],
    ) -> list[tuple[int, Metrics]]:
        state = self.engine_state

        def prepare() -> None:
            if state.ranks.leads:
                online.check_buffer(run, given)
            self.model_settings.choose_for_run(rhythm.updates_by(options.n_steps))
            self.prepare_online(env, given)
            self.model_settings.choose_no_scalers()
            self._take_up_choices()
            check_overrides(self.built_learner)

        def is_ready() -> bool:
            if has_enough := all(state.ranks.gather(buffer.transition_count > self.batch_size)):
                scaling.fit_to_first_steps(self.model_settings, buffer, state.ranks)
            return has_enough

        with Run(self, options, rhythm) as run:
            run.start(prepare)
            holds_steps = run.progress.step > 0 and journal.is_holder(given, run.resumed)
            buffer = self.online_buffer_for(
                given, run.progress.transition_count if holds_steps else None
            )
            policy, seeds_env = self._behaviour(explorer, False), options.seed is not None
            actor = Actor(
                env, buffer, policy, state.streams, options.n_steps, seeds_env, random_steps
            )
            online.keep_journal(run, actor, given, buffer)
            for evaluator in evaluators.values():
                evaluator.attach(run, actor, env)
            run.begin()
            self.seen_data.add(*state.ranks.gather(fingerprints(buffer.episodes)))
            self.before_first_update(buffer, run.options.show_progress)
            updates: Updates = partial(self._updates, buffer, Feed(state.streams, self._device))
            if explorer is None or is_built_in(explorer):  # a user's own may change the model
                updates = online.with_shortcuts(updates, self.built_learner, run)
            with actor:
                steps = online_steps(actor, updates, rhythm, is_ready, run.progress.step)
                history = list(self._loop(run, steps, evaluators, buffer).epochs())
        self.seen_data.add(*state.ranks.gather(fingerprints(buffer.episodes)))
        if actor.has_masks:
            checks.warn_of_unknown_masks(self, buffer)
        return history

    def _take_env(self, env: GymEnv, buffer: ReplayBufferBase, learns: bool) -> None:
        checks.check_env(self, env, buffer, learns)
        has_logs = learns and buffer.transition_count > 0
        self._choose_scalers(buffer if has_logs else None)
        scaling.fit_to_env(self.model_settings, env, buffer, learns)
        if env_actions(env).space == ActionSpace.CONTINUOUS:
            checks.check_action_range(self, action_bounds(env))
            if learns:
                checks.warn_of_narrow_reach(self, action_bounds(env))
        if learns:
            scaling.heed_features_that_vary(self.model_settings, None)
        if self._impl is None:
            self._build_for_env(env)
        self.data_schema.take_env(env)
        if has_logs:
            self._check_masks(buffer)

    def _behaviour(self, explorer: Explorer | None, deterministic: bool) -> Policy:
        def own(x: Observation, step: int, action_mask: NDArray | None = None) -> NDArray:
            return with_mask(self.predict if deterministic else self.sample_action, action_mask)(x)

        act: Policy = own if explorer is None or deterministic else partial(explorer.sample, self)
        if not self.data_schema.action_parts:
            return act

        def as_logged(x: Observation, step: int, action_mask: NDArray | None = None) -> Any:
            return index_actions(self, with_mask(act, action_mask)(x, step))

        return as_logged

    # Helpers for acting

    def _from_rows(self, x: Any, action: Any = None, mask: Any = None) -> tuple[Any, Any, Any]:
        """Return the observations, the actions and the mask, where ``x`` may be raw rows."""
        if not are_raw_rows(x, self.data_schema):
            return x, action, mask
        _, observations, of_rows = TableReader(self.data_schema).read(x)
        action = None if action is None else self.data_schema.known_table.encode_actions(action)
        return np.asarray(observations), action, of_rows if mask is None else mask

    def _exported_actions(self, x: TorchObservation) -> torch.Tensor:
        return self.data_interface.raw_actions(self.built_learner.predict_best_action(x))

    @torch.no_grad()
    def _act(self, choose: Callable[..., Any], x: Observation, mask: NDArray | None) -> NDArray:
        observations = (interface := self.data_interface).observations(x)
        allowed = interface.mask(mask, trees.row_count(observations))
        return interface.raw_actions(with_mask(choose, allowed)(observations)).cpu().numpy()

    def _check_vision(self, source: "QLearningAlgoBase[Any, Any]") -> None:
        if not (self._vision and source._vision):
            return  # if only one has it, the networks' shapes differ
        ours, theirs = self._vision.state_dict(), source._vision.state_dict()
        self._vision.check(source._vision.backbone.description, theirs)
        is_same = all(torch.equal(ours[key].cpu(), theirs[key].cpu()) for key in ours)
        if self.model_settings.has_learned and not is_same:
            warn("The pretrained encoder is replaced by the one that the copied weights need.")

    def _note_copy(self, algo: "QLearningAlgoBase[Any, Any]", scalers: dict[str, Any]) -> None:
        if self._vision and algo._vision:  # the copied weights were trained on its features
            self._vision.load_state_dict(algo._vision.state_dict())
        self.model_settings.overwrite(**scalers)
        self.model_settings.note_learning()
        ours, theirs = self.seen_data, algo.seen_data
        ours.largest_reward = max(ours.largest_reward, theirs.largest_reward)
        ours.add(theirs.episodes)
        ours.add_series(theirs.series)
        self.data_schema.table = self.data_schema.table or algo.data_schema.table
        self.data_schema.has_masks |= algo.data_schema.has_masks
        self.data_schema.cameras = self.data_schema.cameras or algo.data_schema.cameras

    def _log_probabilities(self, x: Observation, action_mask: NDArray | None) -> NDArray:
        with self._inspecting() as impl:
            observations = self.data_interface.observations(x)
            mask = self.data_interface.mask(action_mask, trees.row_count(observations))
            log_probs = impl.action_log_probs(observations, mask)
        if log_probs is not None:  # normalised again, so that rows sum to 1 in float64 too
            return log_probs.cpu().double().log_softmax(1).numpy()
        greedy = index_actions(self, with_mask(self.predict, action_mask)(x)).reshape(-1, 1)
        return np.where(greedy == np.arange(impl.action_size), 0.0, -np.inf)

    @contextmanager
    def _inspecting(self) -> Iterator[QLearningAlgoImplBase]:
        self.built_learner.set_training(False)
        with torch.no_grad():
            yield self.built_learner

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
