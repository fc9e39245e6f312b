"""What every model has: a config, networks that are built on demand, and files."""

import copy
import io
import json
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, TypeVar

import numpy as np
import torch

from d3rl.constants import ActionSpace
from d3rl.core import configs, trees
from d3rl.core.auto import AUTO, Auto, Choices, auto
from d3rl.core.configs import Serializable
from d3rl.core.devices import DeviceArg, check_available, device_name
from d3rl.core.files import write_bytes
from d3rl.core.notices import warn
from d3rl.core.randomness import RandomStreams
from d3rl.core.ranks import Ranks
from d3rl.core.rules import Count, Fraction, Positive, one_of
from d3rl.dataset import ReplayBufferBase, raw_inputs
from d3rl.dataset.action_space import size_fits
from d3rl.dataset.cameras import cameras_of, dataset_cameras, with_levels
from d3rl.dataset.components import shape_of, signature_of
from d3rl.dataset.fingerprints import fingerprints
from d3rl.dataset.spaces import env_actions, observation_bounds
from d3rl.dataset.table_schema import TableSchema, check_same, schema_of
from d3rl.engine import model_file, torch_file
from d3rl.engine.compat import d3rlpy_model
from d3rl.engine.impl import ImplBase
from d3rl.engine.loop import Progress
from d3rl.engine.modules import Checkpointer
from d3rl.logging import LOG
from d3rl.preprocessing import (
    ActionScaler,
    MultiplyRewardScaler,
    ObservationScaler,
    RewardScaler,
    Scaler,
)
from d3rl.types import GymEnv, NDArray, Observation, PathLike, Shape

__all__ = [
    "DeviceArg",
    "ImplBase",
    "LearnableBase",
    "LearnableConfig",
    "load_learnable",
    "register_learnable",
]

SCALERS: dict[str, type[Any]] = {
    "observation_scaler": ObservationScaler,
    "action_scaler": ActionScaler,
    "reward_scaler": RewardScaler,
}
# The settings that come between raw values and the networks, with the values that change nothing.
RAW: dict[str, Any] = dict.fromkeys(SCALERS) | {"reward_unit": 1.0}


@dataclass
class LearnableConfig(Serializable, kind="learnable"):
    """The settings that every algorithm has.

    A setting whose default is ``"auto"`` is chosen by ``fit``, from the data or the length of the
    run, and stored in the model. Any value that you give, ``None`` included, is used as it is.

    Args:
        batch_size: Rows in each update.
        gamma: The discount factor.
        observation_scaler: Applied to observations, in training and prediction. By default it is
            an ``AutoObservationScaler``.
        action_scaler: Maps continuous actions to [-1, 1] and back. By default it is a
            ``MinMaxActionScaler``.
        reward_scaler: Applied to each step's reward. Values are then in the scaled units.
        compile_graph: Whether to compile the update. ``None`` compiles for long runs.
        precision: ``"bf16"`` trains with the products of wide layers in bfloat16. The weights and
            ``predict`` stay float32.
        reward_unit: Without a ``reward_scaler``, training divides rewards by this, and
            ``predict_value`` multiplies by it again. It is chosen only if you set neither.
    """

    __slots__ = ("_models",)  # those that it has created; a slot is not copied or saved

    # Flags that keep a fault of d3rlpy's. They are loaded with the weights, which depend on them.
    _d3rlpy_flags: ClassVar[tuple[str, ...]] = ()

    batch_size: Count = 256
    gamma: Fraction = 0.99
    observation_scaler: ObservationScaler | None = auto(None)
    action_scaler: ActionScaler | None = auto(None)
    reward_scaler: RewardScaler | None = auto(None)
    compile_graph: bool | None = None
    precision: Annotated[str, one_of("float32", "bf16")] = field(default="float32", kw_only=True)
    reward_unit: Positive = field(default=auto(1.0), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reward_scaler and self.reward_unit != 1:  # as in a changed copy of a model's config
            self.reward_unit = 1.0

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        for model in getattr(self, "_models", ()):
            model._follow(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def create(
        self, device: DeviceArg = False, enable_ddp: bool = False
    ) -> "LearnableBase[Any, Any]":
        """Make the algorithm. ``device`` is a torch device, a GPU's number, or True for GPU 0.

        With ``enable_ddp``, it trains together with the other processes of ``d3rl.distributed``.
        """
        raise NotImplementedError(f"{type(self).__name__} must define create().")

    def with_d3rlpy_defaults(self: "Config") -> "Config":
        """Return a copy with a fixed value for each setting that ``fit`` would choose.

        The values are d3rlpy's, and mostly the papers': no scalers, and schedules for long runs.
        """
        return replace(self, **{k: v.fallback for k, v in Choices(self).undecided.items()})

    def _create_for(self, saved: dict[str, Any], device: DeviceArg) -> "LearnableBase[Any, Any]":
        """The model into which ``saved`` is about to be loaded."""
        return self.create(device)

    def _copy_for(self: "Config", model: "LearnableBase[Any, Any]") -> "Config":
        """Return a model's own copy. The model is told of later changes to this config."""
        if not hasattr(self, "_models"):
            object.__setattr__(self, "_models", weakref.WeakSet())
        self._models.add(model)  # type: ignore[attr-defined]
        own = copy.copy(self)
        vars(own).update({name: _unshared(getattr(self, name)) for name in SCALERS})
        return own

    @property
    def _reward_map(self) -> RewardScaler | None:
        """What training applies to rewards: the user's scaler, or a division by the unit."""
        if self.reward_scaler or self.reward_unit == 1:
            return self.reward_scaler or None
        return _division_by(self.reward_unit)


def register_learnable(cls: type[LearnableConfig]) -> None:
    """Let ``load_learnable`` open models whose config is a ``cls``."""
    configs.register(cls)


Impl = TypeVar("Impl", bound=ImplBase)
Config = TypeVar("Config", bound=LearnableConfig)


class LearnableBase(ABC, Generic[Impl, Config]):
    """A model. It keeps its own copy of ``config``, and of each scaler that is not yet fitted.

    A later change to the original reaches that copy until the networks are built. After that the
    scalers follow until the model has learned, a setting that ``fit`` would choose until it is
    chosen, and ``batch_size`` always.
    """

    @property
    def _needs_rewards(self) -> bool | None:
        """``None`` if that is not known."""
        return None

    def __init__(
        self, config: Config, device: DeviceArg, enable_ddp: bool, impl: Impl | None = None
    ) -> None:
        self._config = config._copy_for(self)
        self._choices = Choices(self._config)
        self._device, self._enable_ddp, self._impl = device_name(device), enable_ddp, impl
        self._ranks = Ranks.of_process_group(self._device) if enable_ddp else Ranks()
        self._streams = RandomStreams(self._device, rank=self._ranks.rank)
        self._log_dir: Path | None = None
        self._forget_training()
        if impl is not None:  # nothing is known of what these networks have learned
            self._note_learning()

    def _forget_training(self) -> None:
        self._grad_step = 0
        self._has_learned = False  # by updates, or by taking another model's weights
        self._loaded_at: int | None = None  # the grad_step at which a file was last loaded
        self._follows_leader = False
        self._progress = Progress()
        self._table: TableSchema | None = None
        self._trained_with_masks = False
        self._cameras: tuple[str, ...] = ()  # the keys that were uint8 levels in training
        self._seen_episodes: NDArray = np.empty(0, np.int64)  # their fingerprints
        self._episodes_at_build = self._seen_episodes  # what a loop of ``update`` will train on
        self._largest_reward = 1.0  # in size and scaled, as far as the rewards have been read

    @abstractmethod
    def inner_create_impl(self, observation_shape: Shape, action_size: int) -> None:
        """Make the networks, and set ``self._impl``."""

    @abstractmethod
    def get_action_type(self) -> ActionSpace:
        """The kind of action that the algorithm handles."""

    def create_impl(self, observation_shape: Shape, action_size: int) -> None:
        """Build new networks for one observation's shape. Earlier ones are discarded."""
        check_available(self._device)
        if self._impl is not None:
            if self._has_learned:
                LOG.warning("The trained networks are replaced by new ones")
            self._choices.forget()
            self._forget_training()
        with self._streams.use("weights"):
            self.inner_create_impl(trees.as_shape(observation_shape), int(action_size))

    def build_with_dataset(self, dataset: ReplayBufferBase) -> None:
        """Build new networks for what the dataset's picker gives. ``fit`` fits the scalers.

        Earlier networks are discarded, unless they fit the dataset and have just been loaded.
        """
        self._build_anew(*self._shapes_of_dataset(dataset))
        self._take_dataset(dataset)
        self._episodes_at_build = fingerprints(dataset.episodes)

    def build_with_env(self, env: GymEnv) -> None:
        """Build new networks for the env's spaces, as ``build_with_dataset`` does."""
        self._build_anew(*self._shapes_of_env(env))
        self._take_env(env)

    def save(self, fname: PathLike) -> None:
        """Write a ``.d3`` file with all that ``load_learnable`` needs to go on exactly."""
        model_file.write(fname, self._contents())

    def save_model(self, fname: PathLike) -> None:
        """Write the same state with ``torch.save``, as a dict by module name."""
        content = io.BytesIO()
        self._checkpointer().save(content, json.dumps(self._header()), self._tensors())
        write_bytes(fname, content.getvalue())

    def load_model(self, fname: PathLike) -> None:
        """Take over the state in a file of ``save_model`` or ``save``, d3rl's or d3rlpy's.

        The optimisers' state includes their learning rates; the settings that you have given stay.
        The observation and action scalers come with the weights, which mean nothing without
        them, and so does the ``reward_unit``. A reward scaler comes only if you
        have set none, or the same one, unfitted.
        """
        self._adopt(_read(fname))

    @property
    def config(self) -> Config:
        return self._config

    @property
    def compiled(self) -> bool:
        """Whether updates are compiled."""
        return False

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
        return None if self._impl is None else self._impl.observation_shape

    @property
    def action_size(self) -> int | None:
        return None if self._impl is None else self._impl.action_size

    @property
    def grad_step(self) -> int:
        """The number of updates so far."""
        return self._grad_step

    def set_grad_step(self, grad_step: int) -> None:
        self._grad_step = int(grad_step)

    @property
    def log_dir(self) -> Path | None:
        """The folder of the latest run, if it logged to files."""
        return self._log_dir

    @property
    def _built(self) -> Impl:
        if self._impl is None:
            raise RuntimeError(
                f"This {type(self).__name__} has no networks yet. "
                "Call fit, build_with_dataset or build_with_env first."
            )
        return self._impl

    def _build_anew(self, observation_shape: Shape, action_size: int) -> None:
        is_as_loaded = self._impl is not None and self._loaded_at == self._grad_step
        if not (
            is_as_loaded
            and trees.as_shape(observation_shape) == trees.as_shape(self._built.observation_shape)
            and size_fits(action_size, self._built.action_size, self._is_discrete)
        ):
            self.create_impl(observation_shape, action_size)

    @property
    def _is_discrete(self) -> bool:
        return self.get_action_type() == ActionSpace.DISCRETE

    def _take_dataset(self, dataset: ReplayBufferBase) -> None:
        """Build the networks unless they exist, and note how the dataset describes its columns."""
        table = schema_of(dataset.dataset_info.metadata)
        check_same(self._table, table, "The model")
        if self._impl is None:
            self.create_impl(*self._shapes_of_dataset(dataset))
        self._cameras = self._cameras or dataset_cameras(dataset.dataset_info)
        self._table = self._table or table
        if self._table and table and table.masks:
            self._table = replace(self._table, masks=table.masks)

    def _take_env(self, env: GymEnv) -> None:
        """Build the networks unless they exist, and note which observations are cameras."""
        if self._impl is None:
            self.create_impl(*self._shapes_of_env(env))
        self._cameras = self._cameras or cameras_of(signature_of(observation_bounds(env).low))

    def _follow(self, name: str, value: Any) -> None:
        """Take over a change to the config that created this model, if it can still apply."""
        is_in_time = self._impl is None or (name in SCALERS and not self._has_learned)
        if is_in_time or name in self._choices.undecided or name == "batch_size":
            setattr(self._config, name, _unshared(value))

    def _choose(self, **values: Any) -> dict[str, Any]:
        """Set those of ``values`` that the user has left to d3rl, and return them."""
        return self._choices.choose(**values)

    def _choose_no_scalers(self) -> None:
        """Settle the scalers that have not been chosen: the networks work on raw values."""
        self._choose(**{name: RAW[name] for name in self._choices.undecided.keys() & RAW})

    def _note_learning(self) -> None:
        """From now on the weights depend on the scalers as they are."""
        self._has_learned = True
        self._choose_no_scalers()

    def _replace_settings(self, **values: Any) -> None:
        """Set them all. Those that were d3rl's to choose remain so."""
        self._choices.choose(**values)
        vars(self._config).update(values)

    def _checked(self, x: Observation, leading_axes: int = 1) -> Any:
        """``x`` as finite raw arrays (B, ...), or for 2 ``leading_axes`` (B, H, ...).

        Cameras that a transform has brought within [0, 1] get their levels back, since the
        scalers and the networks were trained on those.
        """
        arrays = raw_inputs.observations(x, self._built.observation_shape, leading_axes)
        return with_levels(arrays, self._cameras)

    def _shapes_of_dataset(self, dataset: ReplayBufferBase) -> tuple[Shape, int]:
        info, signature = dataset.dataset_info, dataset.dataset_info.observation_signature
        if dataset.transition_count:
            with RandomStreams("cpu", seed=0).numpy("example"):
                signature = signature_of(self._example_observation(dataset))
        continuous = info.ambiguous_actions and self.get_action_type() == ActionSpace.CONTINUOUS
        return shape_of(signature), 1 if continuous else info.action_size

    def _example_observation(self, dataset: ReplayBufferBase) -> Any:
        return trees.as_arrays(dataset.sample_transition().observation)

    def _shapes_of_env(self, env: GymEnv) -> tuple[Shape, int]:
        return shape_of(signature_of(observation_bounds(env).low)), env_actions(env).size

    def _checkpointer(self) -> Checkpointer:
        return self._built.modules.create_checkpointer(self._device)

    def _params(self) -> dict[str, Any]:
        """The contents of params.json."""
        return {
            "observation_shape": trees.as_shape(self._built.observation_shape),
            "action_size": int(self._built.action_size),
            "config": configs.to_choice(self._config),
        }

    def _export_names(self) -> dict[str, str]:
        names = self._table.names() if self._table else {}
        return {key: json.dumps(values) for key, values in names.items()}

    def _header(self) -> dict[str, Any]:
        return self._params() | {
            "grad_step": self._grad_step,
            "random": {"seed": self._streams.seed, "counts": self._streams.counts},
            "run": asdict(self._progress),
            "table": self._table and self._table.to_json(),
            "action_masks": self._trained_with_masks,
            "cameras": self._cameras,
            "has_learned": self._has_learned,
            "largest_reward": self._largest_reward,
        }

    def _tensors(self) -> dict[str, torch.Tensor]:
        """The part of the state that is too large for the JSON header."""
        return {"seen_episodes": torch.tensor(self._seen_episodes)}

    def _contents(self) -> dict[str, Any]:
        """All that a ``.d3`` file holds."""
        for advice in configs.unregistered(self._config):
            warn(f"To be able to load this model, {advice}.")
        return self._header() | self._tensors() | {"modules": self._checkpointer().state_dict()}

    def _other_differences(self, saved: dict[str, Any]) -> Iterable[str]:
        """Why ``saved`` is not of this run, although its config is the same."""
        return ()

    def _adopt(self, saved: dict[str, Any]) -> None:
        """``saved`` has ``modules``, and may have a ``config`` and the state of a run."""
        described = "config" in saved
        if described:
            scaling = self._scaling_of(saved["config"]["params"])
            self._choose(**self._choices.stored_values(saved["config"]["params"]))
        else:  # d3rlpy's bare weights, which had no scaler that the user does not give here
            scaling = {name: value for name, value in RAW.items() if name in self._choices}
        if self._impl is None and described:
            self._streams.seed = 0  # loading draws nothing from the caller's generator
            self.create_impl(saved["observation_shape"], saved["action_size"])
        self._built._take_state(saved, self._config)
        self._replace_settings(**scaling)
        self._has_learned = saved.get("has_learned", True)
        if self._has_learned:
            self._choose_no_scalers()
        self._largest_reward = saved.get("largest_reward", 1.0)
        self._seen_episodes = np.asarray(saved.get("seen_episodes", ()), np.int64)
        if "run" in saved:
            self._table = TableSchema.from_json(saved.get("table"))
            self._trained_with_masks = saved.get("action_masks", False)
            self._cameras = tuple(saved.get("cameras", self._cameras))
            self._grad_step, self._progress = saved["grad_step"], Progress(**saved["run"])
            self._streams.seed = saved["random"]["seed"]
            self._streams.counts = saved["random"]["counts"]
        self._loaded_at = self._grad_step

    def _scaling_of(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Return the settings that must change here for weights whose config was ``stored``."""
        scaling: dict[str, Any] = {}
        for name, family in SCALERS.items():
            ours, choice = getattr(self, name), stored[name]
            if choice == AUTO:  # those weights have learned nothing yet
                continue
            mine = configs.to_choice(ours)
            is_ours = not configs.differences(mine, choice, unset_matches=is_unfitted(ours))
            is_open = name in self._choices
            if not is_open and (choice == mine or (name == "reward_scaler" and not is_ours)):
                continue
            if choice["type"] == "none":
                if not is_open:
                    raise ValueError(f"The weights were trained with no {name}. Remove it here.")
                scaling[name] = None
            elif is_ours:  # its class need not be registered
                scaling[name] = type(ours).deserialize_from_dict(choice["params"])
            else:
                if ours is not None and not is_open:
                    warn(f"The {name} is replaced by the one that the weights were trained with.")
                scaling[name] = configs.from_choice(choice, family)
        if (unit := stored.get("reward_unit", 1.0)) == AUTO:
            return scaling
        has_scaler = scaling.get("reward_scaler", self.reward_scaler)
        return scaling | {"reward_unit": 1.0 if has_scaler else unit}


def is_unfitted(scaler: Any) -> bool:
    return not isinstance(scaler, Auto | None) and not scaler.built


@lru_cache
def _division_by(unit: float) -> RewardScaler:
    return MultiplyRewardScaler(1 / unit)


def _unshared(value: Any) -> Any:
    """Return a copy of a scaler that is yet to be fitted, and anything else as it is."""
    return copy.deepcopy(value) if isinstance(value, Scaler) and not value.built else value


def load_learnable(fname: PathLike, device: DeviceArg = None) -> Any:
    """Open a file that ``save`` or ``fit`` wrote, in d3rl or in d3rlpy. No code in it can run."""
    saved = _read(fname)
    if "config" not in saved:
        raise ValueError(
            f"{fname} holds only weights, as save_model writes them. "
            "Create and build the algorithm, then call its load_model."
        )
    return restore(saved, device)


def restore(saved: dict[str, Any], device: DeviceArg) -> Any:
    algo = configs.from_choice(saved["config"], LearnableConfig)._create_for(saved, device)
    algo._adopt(saved)
    return algo


def _read(path: PathLike) -> dict[str, Any]:
    with Path(path).open("rb") as file:
        start = file.read(9)
    if not model_file.recognises(start):
        for kind in (torch_file, d3rlpy_model):
            if start.startswith(kind.MAGIC):
                return dict(kind.read(Path(path).read_bytes(), path))
    saved = model_file.read(path)
    if "dynamics" in saved:
        raise ValueError(f"{path} holds a dynamics model, not a policy. Use d3rl.dynamics.load.")
    return saved
