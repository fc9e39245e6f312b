"""The base of every model: it builds a learner, trains it on a dataset, and saves it."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch

from d3rl.agent import checkpoints, checks, feeding, files, scaling
from d3rl.agent.compat import overrides
from d3rl.agent.config import SCALERS, Config, LearnableConfig
from d3rl.agent.divergence import ValueWatch
from d3rl.agent.experience import Experience
from d3rl.agent.interface import Interface
from d3rl.agent.settings import Settings
from d3rl.agent.table_actor import TableActor
from d3rl.agent.table_inputs import TableReader
from d3rl.agent.vision.cache import FeatureCache
from d3rl.agent.vision.shared import Vision, pretrained_factory
from d3rl.constants import ActionSpace, LoggingStrategy
from d3rl.core import configs, trees
from d3rl.core.bounds import parse_json
from d3rl.core.devices import DeviceArg, check_available, device_name
from d3rl.core.files import write_bytes
from d3rl.core.notices import warn
from d3rl.core.overrides import is_built_in
from d3rl.core.randomness import RandomStreams
from d3rl.core.ranks import Ranks, own_device
from d3rl.core.rules import ACTION_COUNT
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.action_parts import ActionParts
from d3rl.dataset.action_space import size_fits
from d3rl.dataset.categories import Categories, categories_of
from d3rl.dataset.components import shape_of, signature_of
from d3rl.dataset.fingerprints import fingerprints, landmarks
from d3rl.dataset.mask_checks import check_action_masks
from d3rl.dataset.memo import EpisodeMemo
from d3rl.dataset.pickers import gathers_batches
from d3rl.dataset.samplers.base import Sampler
from d3rl.dataset.samplers.steps import transitions
from d3rl.dataset.schema import Schema
from d3rl.dataset.spaces import env_categories, env_shapes, one_copy, several_parts
from d3rl.engine import BaseLearner, model_file, parallel
from d3rl.engine.batches import TorchBatch
from d3rl.engine.control import EarlyStopping, Interrupts
from d3rl.engine.feed import Feed
from d3rl.engine.impl import ImplBase
from d3rl.engine.learner import is_compiled
from d3rl.engine.loop import Events, Loop, alone
from d3rl.engine.modules import Checkpointer
from d3rl.engine.options import Callback, RunOptions
from d3rl.engine.readings import Metrics
from d3rl.engine.run import Run
from d3rl.engine.runner import Shortcuts
from d3rl.engine.state import TrainingState
from d3rl.engine.steps import Steps, learn, offline_steps
from d3rl.logging import LOG, FileAdapterFactory, LoggerAdapterFactory
from d3rl.metrics import EvaluatorProtocol
from d3rl.models import budget, pretrained
from d3rl.preprocessing import ActionScaler, ObservationScaler, RewardScaler, Scaler
from d3rl.preprocessing.one_hot import network_shape
from d3rl.types import GymEnv, NDArray, PathLike, Shape

Impl = TypeVar("Impl", bound=ImplBase)


class LearnableBase(Generic[Impl, Config]):
    """A model, which joins a learner, a sampler of batches, and an interface to raw data.

    An algorithm sets ``learner_class`` and ``action_type``. One that is written for d3rlpy
    overrides ``inner_create_impl`` and ``get_action_type`` instead.

    Attributes:
        learner_class: The ``Learner`` that has the networks and the losses.
        action_type: The kind of action that the algorithm handles.
        model_settings: The model's own copy of the config, with the choices that ``fit`` has made.
        data_schema: What the columns of the training data meant.
        seen_data: Which episodes the model has learned from.
        engine_state: The number of updates, the random streams and the latest run's progress.
    """

    learner_class: ClassVar[type[BaseLearner[Any]]]
    action_type: ClassVar[ActionSpace]
    batch_type: ClassVar[type[Any]] = object  # a class of batch that only its own sampler makes
    required_extra: ClassVar[str | None] = None  # a column that only its own sampler adds
    encodes_categories: ClassVar[bool] = True  # whether Discrete observations become one-hot
    structural_setting: ClassVar[str | None] = None  # an open one that decides what is built

    def __init__(
        self, config: Config, device: DeviceArg, enable_ddp: bool, impl: Impl | None = None
    ) -> None:
        self._device = own_device(device) if enable_ddp else device_name(device)
        self._enable_ddp, self._impl = enable_ddp, impl
        ranks = Ranks.of_process_group(self._device) if enable_ddp else Ranks()
        self.model_settings = Settings(config, ranks.leads)
        self.engine_state = TrainingState(RandomStreams(self._device, rank=ranks.rank), ranks)
        self.data_schema, self.seen_data = Schema(), Experience()
        self._config, self._returns_memo = self.model_settings.config, EpisodeMemo()
        self._vision: Vision | None = None
        self._loaded_at: int | None = None  # the grad_step at which a file was last loaded
        if impl is not None:  # nothing is known of what these networks have learned
            self.model_settings.is_built = True
            self.model_settings.note_learning()
        self._check_action_scaler()

    # Training

    def fit(
        self,
        dataset: ReplayBufferBase,
        n_steps: int,
        n_steps_per_epoch: int = 10000,
        experiment_name: str | None = None,
        with_timestamp: bool = True,
        logging_steps: int = 500,
        logging_strategy: LoggingStrategy = LoggingStrategy.EPOCH,
        logger_adapter: LoggerAdapterFactory = FileAdapterFactory(),
        show_progress: bool = True,
        save_interval: int = 1,
        evaluators: Mapping[str, EvaluatorProtocol] | None = None,
        callback: Callback | None = None,
        epoch_callback: Callback | None = None,
        *,
        seed: int | None = None,
        resume: PathLike | None = None,
        keep_best: str | None = None,
        keep_last: int | None = None,
        early_stopping: EarlyStopping | None = None,
    ) -> list[tuple[int, Metrics]]:
        """Train on logged data, and return each epoch's number and mean metrics.

        Args:
            dataset: The data. Scalers that are not built are fitted to it.
            n_steps: The number of updates in the whole run, those before a resume included.
            n_steps_per_epoch: Updates between evaluations. The last epoch may be shorter.
            experiment_name: The name of the run's folder; by default the algorithm's.
            with_timestamp: Whether to add the time to that name.
            logging_steps: Updates between log entries, with ``LoggingStrategy.STEPS``.
            logging_strategy: Whether to log by epoch or by ``logging_steps``.
            logger_adapter: Where metrics and checkpoints go.
            show_progress: Whether to draw a progress bar.
            save_interval: Epochs between checkpoints. The last epoch is always saved.
            evaluators: Scores to take after each epoch, by name.
            callback: Called as ``callback(algo, epoch, step)`` after each update.
            epoch_callback: The same after each epoch, before the evaluators.
            seed: Decides the batches, the noise, and the weights if they are not built yet. By
                default it is drawn from torch's generator, which ``d3rl.seed`` sets.
            resume: The folder of a run to go on with, from its latest checkpoint.
            keep_best: A metric whose best epoch is kept as ``best.d3``. Higher is better, unless
                it is written ``"min:NAME"``.
            keep_last: How many periodic checkpoints to keep; by default all.
            early_stopping: When to give up before ``n_steps``.
        """
        arguments = {name: value for name, value in locals().items() if name != "self"}
        return list(self.fitter(**arguments))

    def fitter(
        self,
        dataset: ReplayBufferBase,
        n_steps: int,
        n_steps_per_epoch: int = 10000,
        logging_steps: int = 500,
        logging_strategy: LoggingStrategy = LoggingStrategy.EPOCH,
        experiment_name: str | None = None,
        with_timestamp: bool = True,
        logger_adapter: LoggerAdapterFactory = FileAdapterFactory(),
        show_progress: bool = True,
        save_interval: int = 1,
        evaluators: Mapping[str, EvaluatorProtocol] | None = None,
        callback: Callback | None = None,
        epoch_callback: Callback | None = None,
        *,
        seed: int | None = None,
        resume: PathLike | None = None,
        keep_best: str | None = None,
        keep_last: int | None = None,
        early_stopping: EarlyStopping | None = None,
    ) -> Iterator[tuple[int, Metrics]]:
        """Train like ``fit``, as a generator that yields after each epoch."""
        yield from alone(self._fit(dataset, RunOptions.of(locals()), evaluators or {}))

    def sample_batch(self, dataset: ReplayBufferBase) -> Any:
        """Return what ``update`` takes: ``batch_size`` random rows or windows of raw data."""
        return self.sampler_for(dataset).sample(self.batch_size)

    def update(self, batch: Any) -> dict[str, float]:
        """Make one update on a raw batch, as ``sample_batch`` gives it, and return the losses."""
        state = self.engine_state
        overrides.check_overrides(self.built_learner)
        if not state.averages_gradients:  # in a loop of the user's own
            parallel.follow_leader(self)
        tensors = self._tensors(batch)
        if not self.model_settings.has_learned and state.progress.is_online is None:
            checks.check_action_range(self, [batch.actions])
            self.seen_data.add(self.seen_data.episodes_at_build)
        tuning = self._vision.learning(batch, tensors) if self._vision else nullcontext()
        with state.streams.torch("updates"), tuning:
            metrics = self.built_learner.update(tensors, state.grad_step)
        state.grad_step += 1
        self.model_settings.note_learning()
        return {name: float(value) for name, value in metrics.items()}

    # Acting on raw rows

    def predict_table(
        self, table: Any, *, target_return: float | None = None, **options: Any
    ) -> NDArray:
        """Return each row's action, in the labels or the units of the training table.

        The result is (N,) for one action column, and otherwise (N, columns).

        Args:
            table: What ``from_table`` takes, a list of dicts, or one dict. It needs the feature
                columns, and any mask columns. With the episodes' ids, a policy that remembers sees
                each episode's earlier rows, and their logged actions and rewards.
            target_return: What a transformer aims at. By default it is the best logged return.
            options: ``decimal``, ``encoding``, ``sheet`` and ``dates`` as in ``from_table``, and
                ``unusual``. That says what to do with a number far outside the logs: ``"empty"``
                treats it as an empty cell and warns, ``"keep"`` uses it, and ``"refuse"`` raises.
        """
        aim = {} if target_return is None else {"target_return": target_return}
        return self._actor(self.wrapper_for_rows(False, **aim), options).replay(table)

    def actor(
        self, *, unusual: str = "empty", dates: str | None = None, **playing: Any
    ) -> TableActor:
        """Return a function from the next raw rows of running episodes to their actions.

        ``unusual`` and ``dates`` are as in ``predict_table``. ``playing`` are the arguments of
        ``as_stateful_wrapper``, for a model that has one.
        """
        return self._actor(
            self.wrapper_for_rows(True, **playing), {"unusual": unusual, "dates": dates}
        )

    def encode_table(self, table: Any, **options: Any) -> NDArray:
        """Return raw rows as observations (N, F). The arguments are as in ``predict_table``."""
        return np.asarray(TableReader(self.data_schema, **options).read(table).observations)

    def unusual_rows(self, table: Any, **options: Any) -> dict[str, NDArray]:
        """Return the positions of the rows of which ``predict_table`` would warn, by column."""
        return TableReader(self.data_schema, **options).unusual_rows(table)

    @property
    def action_labels(self) -> list[Any] | None:
        """The training table's label of each discrete action, in the order of the indices."""
        return self.data_schema.known_table.names().get("action_labels")

    def _actor(self, new_wrapper: Callable[[], Any] | None, options: dict[str, Any]) -> TableActor:
        reader = TableReader(self.data_schema, **options)
        return TableActor(self.data_schema, reader, getattr(self, "predict"), new_wrapper)  # noqa: B009

    # Building the networks

    def build_with_dataset(self, dataset: ReplayBufferBase) -> None:
        """Build new networks for what the dataset's picker gives. ``fit`` fits the scalers.

        Earlier networks are discarded, unless they fit the dataset and have just been loaded.
        """
        if not self._is_loaded_for(*self.shapes_for(dataset)):
            self._build_for_dataset(dataset)
        self.take_dataset(dataset)
        self.seen_data.episodes_at_build = fingerprints(dataset.episodes)

    def build_with_env(self, env: GymEnv) -> None:
        """Build new networks for the env's spaces, as ``build_with_dataset`` does."""
        if not self._is_loaded_for(*env_shapes(env)):
            self._build_for_env(env)
        self.data_schema.take_env(env)

    def create_impl(self, observation_shape: Shape, action_size: int) -> None:
        """Build new networks for one observation's shape. Earlier ones are discarded."""
        check_available(self._device)
        if self._is_discrete:
            ACTION_COUNT.check("The number of actions", action_size)
        self._discard_networks()
        self._build_vision(observation_shape)
        shape = network_shape(self.observation_scaler, trees.as_shape(observation_shape))
        shared = pretrained.sharing(self._vision.backbone if self._vision else None)
        with self.engine_state.streams.use("weights"), self._limited(), shared:
            self.inner_create_impl(
                self._vision.feature_shape if self._vision else shape, int(action_size)
            )
        self.model_settings.is_built = True
        if self._fine_tunes and isinstance(self._impl, BaseLearner):
            self._impl.runner.keep_eager()  # a compiled update gives its inputs no gradients
        if self._config.precision != "float32" and not isinstance(self._impl, BaseLearner):
            raise ValueError("precision has no effect on an inner_update of your own. Remove it.")

    def shapes_for(self, dataset: ReplayBufferBase) -> tuple[Shape, int]:
        """Return the observation shape and the action size of networks for ``dataset``."""
        info, signature = dataset.dataset_info, dataset.dataset_info.observation_signature
        if dataset.transition_count:
            with RandomStreams("cpu", seed=0).numpy("example"):
                signature = signature_of(self._example_observation(dataset))
        continuous = info.ambiguous_actions and self.get_action_type() == ActionSpace.CONTINUOUS
        return shape_of(signature), 1 if continuous else info.action_size

    def fit_open_scalers(self, dataset: ReplayBufferBase) -> None:
        """Choose the scalers that were left out, and fit those that have no statistics."""
        fit, seed = partial(self._fit_scaler, dataset=dataset), self.engine_state.streams.seed
        with RandomStreams("cpu", seed).use("scalers"):  # a user's picker may draw
            scaling.heed_features_that_vary(self.model_settings, fit)
            self._choose_scalers(dataset)
            for scaler in self.model_settings.scalers_to_fit(*SCALERS):
                fit(scaler)

    # Saving and loading

    def save(self, fname: PathLike) -> None:
        """Write a ``.d3`` file with all that ``load_learnable`` needs to go on exactly."""
        for model in (self, *self.held_models.values()):
            for advice in configs.unregistered(model.config):
                warn(f"To be able to load this model, {advice}.")
        held = {name: model.checkpoint_state() for name, model in self.held_models.items()}
        model_file.write(fname, self.checkpoint_state() | held)

    def save_model(self, fname: PathLike) -> None:
        """Write the same state with ``torch.save``, as a dict by module name."""
        header, content = self.checkpoint_state(), io.BytesIO()
        del header["modules"]
        tensors = {name: header.pop(name) for name in [*header] if torch.is_tensor(header[name])}
        self.checkpointer().save(content, json.dumps(header), tensors)
        write_bytes(fname, content.getvalue())

    def load_model(self, fname: PathLike) -> None:
        """Take over the state in a file of ``save_model`` or ``save``, d3rl's or d3rlpy's.

        The optimisers' state includes their learning rates; the settings that you have given stay.
        The observation and action scalers come with the weights, which mean nothing without
        them, and so does the ``reward_unit``. A reward scaler comes only if you
        have set none, or the same one, unfitted.
        """
        self.load_checkpoint_state(files.read(fname))

    @classmethod
    def from_json(cls, fname: PathLike, device: DeviceArg = False) -> Any:
        """Return a model with new networks, as a run's params.json describes it."""
        params = parse_json(Path(fname).read_bytes(), str(fname))
        algo = configs.from_choice(params["config"], LearnableConfig).create(device)
        algo.create_impl(params["observation_shape"], params["action_size"])
        return algo

    def describe_params(self) -> dict[str, Any]:
        """Return the shapes and the config as JSON values, as a run's params.json has them."""
        return {
            "observation_shape": trees.as_shape(self.data_interface.observation_shape),
            "action_size": int(self.built_learner.action_size),
            "config": configs.to_choice(self._config),
        }

    def checkpointer(self) -> Checkpointer:
        """Return what saves and loads all networks and optimisers."""
        modules = self.built_learner.modules.create_checkpointer(self._device).modules
        shared = self._vision.parts if self._vision else {}
        return Checkpointer({**modules, **shared}, self._device)

    def checkpoint_state(self) -> dict[str, Any]:
        """Return the model's whole state, as a tree of tensors and JSON values."""
        return checkpoints.state_of(self)

    def load_checkpoint_state(self, saved: dict[str, Any]) -> None:
        """The inverse of ``checkpoint_state``."""
        checkpoints.load_into(self, saved)

    def setting_differences(self, saved: dict[str, Any]) -> Iterable[str]:
        """Describe each setting in which the state ``saved`` differs from this model."""
        return self.model_settings.differences(saved["config"])

    # What an algorithm may override

    def inner_create_impl(self, observation_shape: Shape, action_size: int) -> None:
        """Make the networks, and set ``self._impl``."""
        if not hasattr(self, "learner_class"):
            raise TypeError(f"{type(self).__name__} needs a learner_class or inner_create_impl.")
        impl: Any = self.learner_class(self._config, observation_shape, action_size, self._device)
        self._impl = impl

    def get_action_type(self) -> ActionSpace:
        """Return the kind of action that the algorithm handles."""
        return self.action_type

    def sampler_for(self, dataset: ReplayBufferBase) -> Sampler[Any]:
        """Return the sampler of this algorithm's batches. By default they are transitions."""
        return transitions(dataset)

    def wrapper_for_rows(self, is_live: bool, **options: Any) -> Callable[[], Any] | None:
        """Return a maker of one episode's stateful wrapper, or ``None`` if ``predict`` suffices.

        ``is_live`` is true for ``actor``, and false for ``predict_table``.
        """
        if options:
            raise ValueError(
                f"{type(self).__name__} acts on each row alone, and takes no {min(options)}."
            )
        return None

    def in_own_encoding(self, dataset: ReplayBufferBase) -> ReplayBufferBase:
        """Return a table's dataset in the training table's encoding, and any other as it is."""
        holders = (self, *self.held_models.values())
        table = next(filter(None, (model.data_schema.table for model in holders)), None)
        return dataset.encoded_by(table) if isinstance(dataset, ReplayBufferBase) else dataset

    def check_training_data(self, dataset: ReplayBufferBase) -> None:
        """Raise if the model cannot learn from ``dataset``. Nothing is changed."""
        checks.check_dataset(self, dataset)

    def take_dataset(self, dataset: ReplayBufferBase) -> None:
        """Take what the built networks need from the data of ``fit`` or ``build_with_dataset``."""
        self.data_schema.check_table(dataset.dataset_info)
        self.data_schema.take_dataset(dataset.dataset_info)
        self.data_schema.n_frames = self._frames_in(dataset)

    def prepare_offline(self, dataset: ReplayBufferBase) -> None:
        """Get ready for ``fit``, after the scalers are fitted and the networks are built."""
        checks.check_action_range(self, (episode.actions for episode in dataset.episodes))
        self.take_dataset(dataset)

    def before_first_update(self, dataset: ReplayBufferBase, show_progress: bool) -> None:
        """Do long work before the first update of a run. It comes after every check."""

    def other_differences(self, saved: dict[str, Any]) -> Iterable[str]:
        """Describe why the checkpoint ``saved`` is of another run, although its settings agree."""
        return ()

    @property
    def held_models(self) -> Mapping[str, "LearnableBase[Any, Any]"]:
        """The other models that ``save`` stores in the same file, by name."""
        return {}

    @property
    def need_returns_to_go(self) -> bool:
        """Whether transitions must have their ``returns_to_go``, which cost time."""
        return False

    # The model's parts

    @property
    def built_learner(self) -> Impl:
        """The networks. Unlike ``impl``, it raises if they are not built yet."""
        if self._impl is None:
            raise RuntimeError(
                f"This {type(self).__name__} has no networks yet. "
                "Call fit, build_with_dataset or build_with_env first."
            )
        return self._impl

    @property
    def data_interface(self) -> Interface:
        """The way between raw values and the tensors of the built networks."""
        name, kind = type(self).__name__, self.get_action_type()
        return Interface(
            name, kind, self._config, self.data_schema, self.built_learner, self._vision
        )

    @property
    def needs_rewards(self) -> bool | None:
        """Whether the algorithm learns from rewards, or ``None`` if that is not known."""
        return self.learner_class.needs_rewards if hasattr(self, "learner_class") else None

    @property
    def config(self) -> Config:
        return self._config

    @property
    def compiled(self) -> bool:
        """Whether updates are compiled."""
        return bool(self._config.compile_graph) if self._impl is None else is_compiled(self._impl)

    @property
    def batch_size(self) -> int:
        return self._config.batch_size

    @property
    def gamma(self) -> float:
        return self._config.gamma

    @property
    def observation_scaler(self) -> ObservationScaler | None:
        return self._config.observation_scaler or None

    @property
    def action_scaler(self) -> ActionScaler | None:
        return self._config.action_scaler or None

    @property
    def reward_scaler(self) -> RewardScaler | None:
        return self._config.reward_scaler or None

    @property
    def impl(self) -> Impl | None:
        """The networks; ``None`` until they are built."""
        return self._impl

    @property
    def observation_shape(self) -> Shape | None:
        return None if self._impl is None else self.data_interface.observation_shape

    @property
    def action_size(self) -> int | None:
        return None if self._impl is None else self._impl.action_size

    @property
    def grad_step(self) -> int:
        """The number of updates so far."""
        return self.engine_state.grad_step

    def set_grad_step(self, grad_step: int) -> None:
        self.engine_state.grad_step = int(grad_step)

    _grad_step = grad_step.setter(set_grad_step)  # type: ignore[attr-defined]  # d3rlpy's name

    @property
    def log_dir(self) -> Path | None:
        """The folder of the latest run, if it logged to files."""
        return self.engine_state.log_dir

    @property
    def _is_discrete(self) -> bool:
        return self.get_action_type() == ActionSpace.DISCRETE

    # The steps of an offline run

    def _fit(
        self,
        dataset: ReplayBufferBase,
        options: RunOptions,
        evaluators: Mapping[str, Any],
        interrupts: Interrupts | None = None,
    ) -> Events:
        if odd := [name for name, score in evaluators.items() if not callable(score)]:
            raise ValueError(f"The evaluator {odd[0]!r} must be a function of (algo, dataset).")
        given, dataset = dataset, self.in_own_encoding(dataset)
        checks.check_evaluators_follow(evaluators, given, dataset)
        state, prints = self.engine_state, cache(lambda: fingerprints(dataset.episodes))
        with state.ranks.failing_together():
            self.check_training_data(dataset)

        features = cache(lambda: self._cached_features(dataset, options.show_progress))

        def prepare() -> None:
            if state.ranks.leads:
                if run.progress.step == 0:
                    state.streams.reseed(options.seed)
                checks.note_dataset(run.progress, dataset, prints())
            self._set_up(dataset, options.n_steps)
            for evaluator in evaluators.values():
                getattr(evaluator, "check_algo", lambda _: None)(self)
            if self._vision and self.model_settings.may_choose_scalers:
                with RandomStreams("cpu", seed=0).use("example"):
                    sampler = features().serve(self.sampler_for(dataset))
                    self._vision.fit(sampler.sample(max(self.batch_size, 64)).observations)

        with Run(self, options) as run:
            run.start(prepare)
            run.begin()
            if options.n_steps:
                self.seen_data.add(*state.ranks.gather(prints()))
                marks = [mark for episode in dataset.episodes for mark in landmarks(episode)]
                self.seen_data.add_series(*state.ranks.gather(np.array(marks, np.int64)))
            self.before_first_update(dataset, run.options.show_progress)
            n_rows = (options.n_steps - run.progress.step) * self.batch_size
            feed = Feed(state.streams, self._device, n_rows)
            updates = partial(self._updates, dataset, feed, features=features())
            steps = offline_steps(updates, run.options, run.progress.step)
            loop = self._loop(run, steps, evaluators, dataset)
            loop.interrupts = interrupts or loop.interrupts
            yield from loop.events()

    def _set_up(self, dataset: ReplayBufferBase, n_updates: int) -> None:
        self.check_training_data(dataset)  # again, against a checkpoint that was just loaded
        has_masks = self._check_masks(dataset)
        self.model_settings.choose_for_run(n_updates)
        self.fit_open_scalers(dataset)
        self.model_settings.choose_no_scalers()
        if self._impl is None:
            self._build_for_dataset(dataset)
        self._take_up_choices()
        self.prepare_offline(dataset)
        if has_masks:
            self.data_interface.require_learning_with_masks()
            checks.warn_of_unknown_masks(self, dataset)
        overrides.check_overrides(self.built_learner)

    def _loop(
        self, run: Run, steps: Steps, evaluators: Mapping[str, Any], dataset: ReplayBufferBase
    ) -> Loop:
        watch = ValueWatch(self.built_learner, self.seen_data, self.engine_state, dataset)
        parts = (run.options, run.recorder, steps, evaluators, dataset, run.rare_metrics)
        return Loop(self, *parts, find_runaway=watch)

    def _updates(
        self,
        dataset: ReplayBufferBase,
        feed: Feed,
        count: int,
        shortcuts: Shortcuts | None = None,
        features: FeatureCache | None = None,
    ) -> Steps:
        """Make ``count`` updates on batches of ``dataset``, with no other code between them."""
        if overrides.overrides_update(self) or self._fine_tunes:
            return overrides.call_update(self, dataset, count)
        learner: Any = self.built_learner
        sampler = (features or FeatureCache()).serve(self.sampler_for(dataset))
        sampler = feeding.for_updates(sampler, self.data_interface)
        self.model_settings.note_learning()
        batches = feed.batches(sampler, self._tensors, count, self.batch_size)
        return learn(learner, batches, self.engine_state, count, shortcuts)

    @property
    def _fine_tunes(self) -> bool:
        return self._vision is not None and self._vision.optim is not None

    def _cached_features(self, dataset: ReplayBufferBase, show_progress: bool) -> FeatureCache:
        features = FeatureCache()
        if self._vision and not self._fine_tunes and not overrides.overrides_update(self):
            features.fill(self._vision.backbone, self.sampler_for(dataset), show_progress)
        return features

    def _tensors(self, batch: Any) -> TorchBatch:
        extra = self.required_extra
        if not isinstance(batch, self.batch_type) or (extra and extra not in batch.extras):
            raise ValueError(f"{type(self).__name__} learns from what its sample_batch gives.")
        memo = self._returns_memo if self.need_returns_to_go else None
        return self.data_interface.tensors(batch, memo)

    def _is_loaded_for(self, observation_shape: Shape, action_size: int) -> bool:
        return (
            self._loaded_at == self.grad_step
            and trees.as_shape(observation_shape) == trees.as_shape(self.observation_shape)
            and size_fits(action_size, self.built_learner.action_size, self._is_discrete)
        )

    def _build_for_dataset(self, dataset: ReplayBufferBase) -> None:
        info, picker = dataset.dataset_info, dataset.transition_picker
        # A user's picker or slicer may turn the categories into something else.
        is_raw = gathers_batches(picker) and is_built_in(dataset.trajectory_slicer)
        categories = categories_of(info) if is_raw else None
        self._build(*self.shapes_for(dataset), categories, ActionParts.stored_in(info.metadata))

    def _build_for_env(self, env: GymEnv) -> None:
        parts = several_parts(one_copy(env).action_space)
        self._build(*env_shapes(env), env_categories(env), parts)

    def _build(
        self,
        shape: Shape,
        action_size: int,
        categories: Categories | None,
        parts: ActionParts | None,
    ) -> None:
        self._discard_networks()
        if self.encodes_categories:
            scaling.choose_one_hot(self.model_settings, categories, shape)
        self.create_impl(shape, action_size)
        self.data_schema.action_parts = parts

    def _build_vision(self, observation_shape: Shape, description: Any = None) -> None:
        """Load the pretrained model, or build it by its ``description`` for a file to fill."""
        shape = network_shape(self.observation_scaler, trees.as_shape(observation_shape))
        if not (factory := pretrained_factory(self._config)):
            self._vision = None
        elif self._vision is None or self._vision.shape != shape:
            with RandomStreams("cpu", seed=0).torch("weights"):
                self._vision = Vision(factory, shape, self._device, description)

    def _check_action_scaler(self) -> None:
        if self._config.action_scaler and self._is_discrete:
            raise ValueError("Discrete actions cannot be scaled. Remove the action_scaler.")

    def _discard_networks(self) -> None:
        if self._impl is None:
            return
        state, settings = self.engine_state, self.model_settings
        if settings.has_learned:
            LOG.warning("The trained networks are replaced by new ones")
        settings.choices.forget()
        self._impl = self._vision = self._loaded_at = None
        settings.has_learned = False
        self.engine_state = TrainingState(state.streams, state.ranks, log_dir=state.log_dir)
        self.data_schema, self.seen_data = Schema(), Experience()

    def _suit_networks_to(self, scaler: ObservationScaler | None) -> None:
        """Build the networks again if ``scaler`` gives them inputs of another width."""
        if (shape := self.observation_shape) is None:
            return
        if network_shape(scaler, shape) != network_shape(self.observation_scaler, shape):
            action_size = self.built_learner.action_size
            self._discard_networks()
            self.model_settings.overwrite(observation_scaler=scaler)
            self.create_impl(shape, action_size)

    def _limited(self, stored: Any = None) -> AbstractContextManager[None]:
        """Return the limits on building the networks. A user's own code may allocate anything."""
        is_ours = all(map(is_built_in, (self, *configs.parts(self._config))))
        return budget.limited(stored) if is_ours else nullcontext()

    def _take_up_choices(self) -> None:
        if isinstance(self._impl, BaseLearner):
            self._impl.runner.take_up_choices()

    def _choose_scalers(self, data: ReplayBufferBase | None) -> None:
        is_continuous = self.get_action_type() == ActionSpace.CONTINUOUS
        unit = None if data is None else partial(self._reward_unit_for, data)
        scaling.choose_scalers(self.model_settings, is_continuous, unit)

    def _check_masks(self, dataset: ReplayBufferBase) -> bool:
        """Return whether the dataset has action masks. If so, they must reach its batches."""
        if not check_action_masks(dataset, self.action_size or self.shapes_for(dataset)[1]):
            return False
        with RandomStreams("cpu", seed=0).numpy("example"):
            if self._example_masks(dataset) is None:
                raise ValueError(
                    f"The episodes have action masks, but {type(dataset).__name__} leaves them out "
                    "of its batches. Have it sample with the built-in pickers and slicers."
                )
        return True

    # How the model reads a dataset. A transformer uses the slicer where these use the picker.

    def _frames_in(self, dataset: ReplayBufferBase) -> int:
        return getattr(dataset.transition_picker, "n_frames", 1)

    def _example_observation(self, dataset: ReplayBufferBase) -> Any:
        return trees.as_arrays(dataset.sample_transition().observation)

    def _example_masks(self, dataset: ReplayBufferBase) -> NDArray | None:
        return dataset.sample_transition_batch(1).action_masks

    def _fit_scaler(self, scaler: Scaler, dataset: ReplayBufferBase) -> None:
        scaling.fit_to_transitions(scaler, dataset)

    def _reward_unit_for(self, dataset: ReplayBufferBase) -> float:
        if self.needs_rewards is False:
            return 1.0
        widest = getattr(self, "learner_class", BaseLearner).widest_values
        return scaling.reward_unit_of(dataset, self.gamma, widest)
