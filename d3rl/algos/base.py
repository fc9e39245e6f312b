"""``fit_online`` and ``collect``: thin fronts on the engine's loop."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Generic

from tqdm import trange

from d3rl.algos import defaults, parallel, preparation
from d3rl.algos.explorers import Explorer
from d3rl.algos.offline import OfflineBase
from d3rl.algos.policy_base import Impl, PolicyBase
from d3rl.base import Config
from d3rl.constants import LoggingStrategy
from d3rl.core.auto import Auto, auto
from d3rl.core.randomness import RandomStreams
from d3rl.core.rules import COUNT, INDEX, check, whole
from d3rl.dataset import ReplayBufferBase, create_fifo_replay_buffer
from d3rl.dataset.fingerprints import fingerprints
from d3rl.dataset.masks import with_mask
from d3rl.dataset.spaces import one_copy
from d3rl.engine import journal
from d3rl.engine.actor import Actor, Policy
from d3rl.engine.control import EarlyStopping
from d3rl.engine.loop import Callback, Progress, Schedule
from d3rl.engine.readings import Metrics
from d3rl.engine.recorder import Recorder, run_name
from d3rl.engine.steps import OnlineStep
from d3rl.logging import FileAdapterFactory, LoggerAdapterFactory
from d3rl.metrics import EnvironmentEvaluator
from d3rl.types import GymEnv, NDArray, Observation, PathLike

_DEFAULT_BUFFER_SIZE = 1_000_000


class QLearningAlgoBase(PolicyBase[Impl, Config], OfflineBase[Impl, Config], Generic[Impl, Config]):
    """An algorithm that learns from transitions."""

    _default_explorer: Explorer | None = None  # for online methods whose policy has no noise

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
            eval_env: A second env, which gives the metric ``"evaluation"`` after each epoch,
                and ``"evaluation_success_rate"`` if it tells of success.
            eval_epsilon: The rate of random actions there.
            eval_n_trials: The number of episodes there.
            callback: As in ``fit``, but ``epoch`` is the number of finished epochs.
            seed: As in ``fit``. If it is given, it seeds both envs too.
            resume: As in ``fit``. Pass the buffer as it was at the start of that run: it gets the
                run's steps again. The episode that was running is cut off, and a new one begins.
        """
        update_interval, n_updates, update_start_step, random_steps = map(
            whole, (update_interval, n_updates, update_start_step, random_steps)
        )
        preparation.check_env_and_buffer(env, buffer)
        check(COUNT, update_interval=update_interval, n_updates=n_updates)
        check(INDEX, update_start_step=update_start_step, random_steps=random_steps)
        if eval_env is not None and _innermost(eval_env) is _innermost(env):
            raise ValueError(
                "Evaluating in env would disturb its episodes. Make a second eval_env."
            )
        each_step = callback and (lambda algo, _, t: callback(algo, t // n_steps_per_epoch, t))
        schedule = Schedule.of(locals() | {"callback": each_step, "epoch_callback": None})
        self._streams.reseed(seed)
        scores: dict[str, Callable[[], float]] = {}
        if eval_env is not None:
            eval_seed = None if seed is None else self._streams.next_seed("eval_env")
            evaluator = EnvironmentEvaluator(eval_env, eval_n_trials, eval_epsilon, eval_seed)
            scores["evaluation"] = partial(evaluator, self)
        rhythm = (update_interval, n_updates * self._updates_per_round, update_start_step)
        folder = self._folder_to_resume(resume)
        schedule = parallel.agreed(schedule, self._ranks, *rhythm)
        if resume is not None and self._ranks.size > 1:
            raise ValueError("Only rank 0 keeps its steps, so this run cannot be resumed online.")
        given = buffer
        if given is None:
            given = create_fifo_replay_buffer(
                _DEFAULT_BUFFER_SIZE,
                env=env,
                write_at_termination=self.need_returns_to_go,  # a running episode has none yet
            )

        def begin() -> Progress:
            progress = preparation.take_up(
                self, folder, cleanup, schedule.n_steps, seed, is_online=True
            )
            if progress.step == 0:
                progress.transition_count = given.transition_count
                progress.last_transition = journal.checksum_of_newest(given.buffer.episodes)
            return progress

        def updates_by(step: int) -> int:
            n_rounds = step // update_interval - update_start_step // update_interval
            return int(max(n_rounds, 0) * rhythm[1])

        def build() -> None:
            defaults.choose_for_run(self, updates_by(schedule.n_steps))
            self._prepare_online(env, given)
            self._choose_no_scalers()

        with ExitStack() as cleanup:
            progress = parallel.prepare(self, begin, build)
            goes_on = folder is not None and progress.step > 0
            holds_steps = goes_on and journal.is_holder(given, folder)
            if refill := goes_on and not holds_steps:
                journal.check_unchanged(given, progress.transition_count, progress.last_transition)
            buffer = self._replay(given, progress.transition_count if holds_steps else None)
            name = run_name(experiment_name or f"{type(self).__name__}_online", with_timestamp)
            recorder = Recorder(self, logger_adapter, name, n_steps_per_epoch, folder)
            cleanup.callback(recorder.close)
            explorer = self._default_explorer if isinstance(explorer, Auto) else explorer
            policy = self._behaviour(explorer, deterministic=False)
            actor = Actor(
                env, buffer, policy, self._streams, schedule.n_steps, seed is not None, random_steps
            )
            if recorder.folder is not None:
                recorder.journal = journal.Journal(recorder.folder, buffer, progress.step)
                actor.keep_journal(recorder.journal, progress.step, refill)
                journal.note_holder(given, recorder.folder)

            loop = self._begin(buffer, schedule, recorder, progress, updates_by, ["rollout_return"])
            self._note_episodes(fingerprints(buffer.episodes))
            self._warm_up(buffer, schedule.show_progress)
            with actor:
                choose = partial(defaults.choose_scaler_from_first_steps, self, buffer)
                step = OnlineStep(self, actor, buffer, self._streams, *rhythm, choose)
                history = list(loop(step, scores).epochs())
        self._note_episodes(fingerprints(buffer.episodes))
        if actor.has_masks:
            preparation.warn_of_unknown_masks(self, buffer)
        return history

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
        preparation.check_env_and_buffer(env, buffer)
        check(INDEX, n_steps=(n_steps := whole(n_steps)))
        streams = RandomStreams(self._device, seed)
        if self._impl is None:
            self._streams.reseed(seed)
        if buffer is None:
            buffer = create_fifo_replay_buffer(max(_DEFAULT_BUFFER_SIZE, n_steps), env=env)
        preparation.for_env(self, one_copy(env), buffer, learns=False)
        policy = self._behaviour(explorer, deterministic)
        with Actor(env, buffer, policy, streams, n_steps, seed is not None) as actor:
            for _ in trange(1, n_steps + 1, desc="Collecting", disable=not show_progress):
                actor.record_step()
        return buffer

    @property
    def _updates_per_round(self) -> int:
        """What ``n_updates=1`` means."""
        return 1

    def _replay(self, buffer: ReplayBufferBase, n_logged: int | None) -> ReplayBufferBase:
        """What ``fit_online`` records into and samples from, given the user's buffer.

        ``n_logged`` is given if that holds steps of this run already, after so many others.
        """
        return buffer

    def _prepare_online(self, env: GymEnv, buffer: ReplayBufferBase) -> None:
        preparation.for_env(self, one_copy(env), buffer, learns=True)

    def _behaviour(self, explorer: Explorer | None, deterministic: bool) -> Policy:
        if explorer is not None and not deterministic:
            return partial(explorer.sample, self)

        def act(x: Observation, step: int, action_mask: NDArray | None = None) -> NDArray:
            return with_mask(self.predict if deterministic else self.sample_action, action_mask)(x)

        return act


def _innermost(env: GymEnv) -> object:
    return getattr(env, "unwrapped", env)
