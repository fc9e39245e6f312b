"""The settings that every algorithm has."""

import weakref
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Any, ClassVar, TypeVar

from d3rl.core import configs
from d3rl.core.auto import Choices, auto
from d3rl.core.configs import Serializable
from d3rl.core.devices import DeviceArg
from d3rl.core.rules import (
    Fraction,
    Positive,
    Size,
    one_of,
)
from d3rl.preprocessing import ActionScaler, MultiplyRewardScaler, ObservationScaler, RewardScaler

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
        precision: ``"bf16"`` runs the matrix multiplications of wide layers in bfloat16 during
            training. The weights and ``predict`` stay float32.
        reward_unit: Without a ``reward_scaler``, training divides rewards by this, and
            ``predict_value`` multiplies by it again. It is chosen only if you set neither.
    """

    __slots__ = ("_followers",)  # the settings of its models; a slot is not copied or saved

    # The fields that reproduce a bug of d3rlpy's. They are loaded with the weights that need them.
    d3rlpy_flags: ClassVar[tuple[str, ...]] = ()

    batch_size: Size = 256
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
        for settings in getattr(self, "_followers", ()):
            settings.follow(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> Any:
        """Make the algorithm. ``device`` is a torch device, a GPU's number, or True for GPU 0.

        With ``enable_ddp``, it trains together with the other processes of ``d3rl.distributed``.
        """
        raise NotImplementedError(f"{type(self).__name__} must define create().")

    def with_d3rlpy_defaults(self: "Config") -> "Config":
        """Return a copy with a fixed value for each setting that ``fit`` would choose.

        The values are d3rlpy's, and mostly the papers': no scalers, and schedules for long runs.
        """
        return replace(self, **{k: v.fallback for k, v in Choices(self).undecided.items()})

    def create_for(self, saved: dict[str, Any], device: DeviceArg) -> Any:
        """Return the new model into which ``load_learnable`` loads the state ``saved``."""
        return self.create(device)

    def _add_follower(self, settings: object) -> None:
        if not hasattr(self, "_followers"):
            object.__setattr__(self, "_followers", weakref.WeakSet())
        self._followers.add(settings)  # type: ignore[attr-defined]

    @property
    def reward_map(self) -> RewardScaler | None:
        """What training applies to rewards: the user's scaler, or a division by the unit."""
        if self.reward_scaler or self.reward_unit == 1:
            return self.reward_scaler or None
        return _division_by(self.reward_unit)


def register_learnable(cls: type[LearnableConfig]) -> None:
    """Let ``load_learnable`` open models whose config is a ``cls``."""
    configs.register(cls)


Config = TypeVar("Config", bound=LearnableConfig)


@lru_cache
def _division_by(unit: float) -> RewardScaler:
    return MultiplyRewardScaler(1 / unit)
