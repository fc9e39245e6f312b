"""What Q-learning algorithms and transformers share: a learner, and the run on a dataset."""

import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Generic

import numpy as np
import torch

from d3rl import export
from d3rl.algos import defaults, parallel, preparation
from d3rl.algos.divergence import ValueWatch
from d3rl.algos.learner import Planned
from d3rl.base import RAW, SCALERS, Config, DeviceArg, Impl, LearnableBase
from d3rl.constants import ActionSpace
from d3rl.core import configs
from d3rl.core.notices import warn
from d3rl.core.overrides import is_built_in, is_built_in_method, is_stock
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.fingerprints import fingerprints, merged
from d3rl.dataset.masks import ACTION_MASK, FOR_DISCRETE_ONLY, as_mask, check_allowed
from d3rl.dataset.pickers import picked_values
from d3rl.engine.batches import TorchBatch
from d3rl.engine.compat.d3rlpy_hooks import check_overrides
from d3rl.engine.loop import Loop, Progress, Schedule
from d3rl.engine.readings import Metrics, Unread
from d3rl.engine.recorder import Recorder, run_name
from d3rl.engine.runner import Shortcuts
from d3rl.engine.steps import offline_steps
from d3rl.logging import LoggerAdapterFactory
from d3rl.metrics import EvaluatorProtocol
from d3rl.preprocessing import Scaler
from d3rl.types import NDArray, PathLike, Shape

# From about here, the time saved on the steps pays for compiling them.
_UPDATES_WORTH_COMPILING = 30_000


class AlgoBase(LearnableBase[Impl, Config], Generic[Impl, Config]):
    """A built-in algorithm names its ``_learner`` and the ``_actions`` that it handles."""

    _learner: ClassVar[type[Planned[Any]]]
    _actions: ClassVar[ActionSpace]

    def __init__(
        self, config: Config, device: DeviceArg, enable_ddp: bool, impl: Impl | None = None
    ) -> None:
        super().__init__(config, device, enable_ddp, impl)
        if config.action_scaler and self.get_action_type() == ActionSpace.DISCRETE:
            raise ValueError("Discrete actions cannot be scaled. Remove the action_scaler.")
        self._warned_of_masks = False

    def inner_create_impl(self, observation_shape: Shape, action_size: int) -> None:
        learner: Any = self._learner(self._config, observation_shape, action_size, self._device)
        self._impl = learner

    def create_impl(self, observation_shape: Shape, action_size: int) -> None:
        super().create_impl(observation_shape, action_size)
        if self._config.precision != "float32" and not isinstance(self._impl, Planned):
            raise ValueError("precision has no effect on an inner_update of your own. Remove it.")

    def _choose(self, **values: Any) -> dict[str, Any]:
        chosen = super()._choose(**values)
        if isinstance(self._impl, Planned) and not values.keys() & RAW:
            self._impl.runner.take_up_choices()
        return chosen

    def get_action_type(self) -> ActionSpace:
        return self._actions

    @property
    def compiled(self) -> bool:
        if isinstance(self._impl, Planned):
            return self._impl.runner.compiled
        return self._impl is None and bool(self._config.compile_graph)

    @property
    def _needs_rewards(self) -> bool | None:
        return self._learner.needs_rewards if hasattr(self, "_learner") else None

    @abstractmethod
    def sample_batch(self, dataset: ReplayBufferBase) -> Any:
        """What ``update`` takes: ``batch_size`` random rows or windows of raw data."""

    @abstractmethod
    def _example_masks(self, dataset: ReplayBufferBase) -> NDArray | None:
        """The action masks of a small batch."""

    def _check_episodes(self, dataset: ReplayBufferBase) -> None:
        """Refuse episodes that are too short or too long for these settings."""

    def _prepare(self, dataset: ReplayBufferBase) -> None:
        """Check the fitted scalers against the data, and build the networks."""
        preparation.check_action_range(self, (episode.actions for episode in dataset.episodes))
        self._take_dataset(dataset)

    def _fit_scaler(self, scaler: Scaler, dataset: ReplayBufferBase) -> None:
        scaler.fit_with_transition_picker(dataset.episodes, dataset.transition_picker)

    def _reward_unit_for(self, dataset: ReplayBufferBase) -> float:
        if self._needs_rewards is False:
            return 1.0
        picked = (
            [*picked_values(dataset.transition_picker, e, "reward")] for e in dataset.episodes
        )
        episodes = (np.concatenate(chunks).ravel() for chunks in picked if chunks)
        widest = getattr(self, "_learner", Planned).widest_values
        return defaults.unit_of_returns(episodes, self.gamma, widest)

    def _note_episodes(self, prints: NDArray) -> None:
        """Remember the fingerprints of episodes that any rank trains on."""
        for theirs in self._ranks.gather(prints):
            self._seen_episodes = merged(self._seen_episodes, theirs)

    def _warm_up(self, dataset: ReplayBufferBase, show_progress: bool) -> None:
        """Long work before the first update. It comes after every check."""

    def _require_own_batch(self, is_own: bool) -> None:
        if not is_own:
            raise ValueError(f"{type(self).__name__} learns from what its sample_batch gives.")

    def _mask(self, action_mask: Any, *rows: int) -> torch.Tensor | None:
        """A user's mask as checked booleans (*rows, A) on the device."""
        if action_mask is None:
            self._warn_of_missing_mask()
            return None
        self._require_discrete_for_masks()
        mask = as_mask(action_mask, (*rows, self._built.action_size))
        return torch.from_numpy(mask).to(self._device)

    def _require_discrete_for_masks(self) -> None:
        if self.get_action_type() == ActionSpace.CONTINUOUS:
            raise ValueError(FOR_DISCRETE_ONLY)

    def _require_learning_with_masks(self) -> None:
        self._require_discrete_for_masks()
        if not self._built._obeys_masks:
            raise ValueError(
                f"There are action masks, but {type(self._built).__name__} would ignore them. "
                "Give its inner_predict_best_action a parameter action_mask=None and use the "
                "batch's masks in its losses, or take the masks out of the data."
            )

    def _note_masks(self, masks: NDArray | None, actions: NDArray) -> None:
        """Check the masks (B, A) of the ``actions`` (B, 1) that an update is about to learn."""
        if masks is None:
            self._warn_of_missing_mask()
            return
        self._require_learning_with_masks()
        name = "The batch's action mask"
        check_allowed(as_mask(masks, (len(actions), self._built.action_size), name), actions, name)
        self._trained_with_masks = True

    def _exported_mask(self, wanted: bool | None) -> dict[str, torch.Tensor]:
        """An example of an exported file's last input, if it is to have one."""
        if not isinstance(wanted, bool | None):
            raise ValueError(f"action_mask must be True, False or None, but it is {wanted!r}.")
        if not (self._trained_with_masks if wanted is None else wanted):
            return {}
        self._require_discrete_for_masks()
        return {ACTION_MASK: export.example((self._built.action_size,), self._device).round()}

    def _warn_of_missing_mask(self) -> None:
        if self._trained_with_masks and not self._warned_of_masks:
            warn(
                f"This {type(self).__name__} was trained with action masks, and now has none, so "
                "it may choose actions that it has learned nothing about. Pass action_mask=, or "
                "give the data or the env its masks. To allow every action, pass ones."
            )
            self._warned_of_masks = True

    def _check_batch(self, batch: Any) -> None:
        size, shape = self._built.action_size, batch.actions.shape
        if self.get_action_type() == ActionSpace.CONTINUOUS and shape[-1] != size:
            raise ValueError(f"The model takes actions (..., {size}), not {tuple(shape)}.")

    @abstractmethod
    def _to_tensors(self, batch: Any) -> TorchBatch: ...

    def _update(self, batch: Any) -> dict[str, float]:
        self._check_batch(batch)
        if not self._follows_leader:  # in a loop of the user's own
            parallel.follow_leader(self)
        impl: Any = self._built
        is_first_of_own_loop = not self._has_learned and self._progress.is_online is None
        if is_first_of_own_loop:
            preparation.check_action_range(self, [batch.actions])
            self._seen_episodes = merged(self._seen_episodes, self._episodes_at_build)
        if isinstance(impl, Planned):
            check_overrides(impl)
        tensors = self._to_tensors(batch)
        with self._streams.torch("updates"):
            metrics = impl.update(tensors, self._grad_step)
        self._count_update()
        return {name: float(value) for name, value in metrics.items()}

    def _launch(self, batch: TorchBatch, shortcuts: Shortcuts) -> Unread:
        """What remains of ``_update`` if all is built in."""
        impl: Any = self._built
        with self._streams.torch("updates"):
            metrics: Unread = impl.runner.launch(batch, self._grad_step, shortcuts)
        self._count_update()
        return metrics

    def _count_update(self) -> None:
        self._grad_step += 1
        if not self._has_learned:
            self._note_learning()

    def _is_all_built_in(self) -> bool:
        """Whether an update is the learner's plan and no more, with no code of the user's."""
        impl: Any = self._impl
        scalers = [getattr(self, name) for name in SCALERS if getattr(self, name) is not None]
        methods = (self, "update"), (self, "sample_batch"), (impl, "update")
        return (
            is_stock(impl, Planned, "inner_update")  # type: ignore[type-abstract]
            and all(map(is_built_in, (self, impl, *chain(*map(configs.parts, scalers)))))
            and all(is_built_in_method(getattr(owner, name)) for owner, name in methods)
            and impl.runner.is_all_built_in()
        )

    @property
    def _samples_transitions(self) -> bool:
        """Whether its batches are the picker's, with each row prepared by itself."""
        return False

    def _fit(
        self,
        dataset: ReplayBufferBase,
        schedule: Schedule,
        evaluators: Mapping[str, EvaluatorProtocol],
        experiment_name: str | None,
        with_timestamp: bool,
        logger: LoggerAdapterFactory,
        seed: int | None,
        resume: PathLike | None,
    ) -> Iterator[tuple[int, Metrics]]:
        def begin() -> Progress:
            preparation.check_dataset(self, dataset)
            progress = preparation.take_up(
                self, folder, cleanup, schedule.n_steps, seed, is_online=False
            )
            if progress.step == 0:
                self._streams.reseed(seed)
            preparation.note_dataset(progress, dataset, prints())
            return progress

        def build() -> None:
            preparation.check_dataset(self, dataset)  # against a model that was just loaded
            masked = preparation.check_masks(self, dataset)
            self._check_episodes(dataset)
            defaults.choose_for_run(self, schedule.n_steps)
            preparation.fit_scalers(self, dataset)
            self._choose_no_scalers()
            self._prepare(dataset)
            if masked:
                self._require_learning_with_masks()
                preparation.warn_of_unknown_masks(self, dataset)
            for evaluator in evaluators.values():
                getattr(evaluator, "_check_algo", lambda _: None)(self)

        if odd := [name for name, score in evaluators.items() if not callable(score)]:
            raise ValueError(f"The evaluator {odd[0]!r} must be a function of (algo, dataset).")
        prints = cache(lambda: fingerprints(dataset.episodes))
        folder, schedule = self._folder_to_resume(resume), parallel.agreed(schedule, self._ranks)
        with ExitStack() as cleanup:
            progress = parallel.prepare(self, begin, build)
            name = run_name(experiment_name or type(self).__name__, with_timestamp)
            recorder = Recorder(self, logger, name, schedule.n_steps_per_epoch, folder)
            cleanup.callback(recorder.close)
            loop = self._begin(dataset, schedule, recorder, progress, updates_by=lambda step: step)
            if schedule.n_steps:
                self._note_episodes(prints())
            self._warm_up(dataset, schedule.show_progress)
            scores = {name: partial(score, self, dataset) for name, score in evaluators.items()}
            steps = offline_steps(self, dataset, self._streams, schedule, progress.step)
            yield from loop(lambda _: next(steps), scores).epochs()

    def _folder_to_resume(self, resume: PathLike | None) -> Path | None:
        if not isinstance(resume, str | os.PathLike | None):
            raise ValueError(f"resume takes a run's folder, its log_dir, but it is {resume!r}.")
        return Path(resume) if resume is not None and self._ranks.leads else None

    def _begin(
        self,
        dataset: ReplayBufferBase,
        schedule: Schedule,
        recorder: Recorder,
        progress: Progress,
        updates_by: Callable[[int], int],
        rare_metrics: Collection[str] = (),
    ) -> Callable[..., Loop]:
        """Open the run. The result needs only its step and its evaluators.

        ``updates_by`` gives the number of updates that the run has made after a step.
        """
        if recorder.folder is None and (schedule.keep_best or schedule.keep_last):
            raise ValueError("keep_best and keep_last need a FileAdapterFactory as logger_adapter.")
        if isinstance(self._impl, Planned):
            check_overrides(self._impl)
            runner, n_updates = self._impl.runner, updates_by(schedule.n_steps)
            n_left = n_updates - updates_by(progress.step)
            if self._config.compile_graph is None:
                worth_it = progress.compiled or n_updates >= _UPDATES_WORTH_COMPILING
                wanted = worth_it and runner.is_all_built_in()
                runner.request_compilation(all(self._ranks.gather(wanted)))
            if n_left > 0 and (missed := runner.late_losses(self._grad_step + n_left - 1)):
                warn(
                    f"This run ends within the warm-up of {max(missed.values())} updates, before "
                    "the policy learns from rewards. Train for longer, or shorten the warm-up."
                )
            rare_metrics = [*rare_metrics, *runner.rare_losses(self._grad_step)]
        if progress.step and progress.compiled != self.compiled:
            warn("Only one part of this run is compiled, so it will differ by rounding.")
        self._progress, self._log_dir = progress, self._ranks.share(recorder.folder)
        recorder.begin(self._params(), progress.step)
        watches: dict[str, Any] = {
            "rare_metrics": rare_metrics,
            "find_runaway": ValueWatch(self, dataset),
        }
        return partial(Loop, self, schedule, recorder, progress, self._streams, **watches)
