"""What a config names: a robot or a gymnasium id, what it shows, and its dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from d3rl.core.rules import COUNT, INDEX, Rule, check, one_of, optional
from d3rl.dataset.cameras import IMAGE_SIZE, as_sides
from d3rl.dataset.validation import FLAG
from d3rl.types import PathLike

IMAGE, STATE, SCENE = "observation.image", "observation.state", "observation.environment_state"

_NAME = Rule("a robot's name or a gymnasium id", lambda name: isinstance(name, str) and bool(name))


class Robot(NamedTuple):
    """What is known without the simulator, so that training does not need it."""

    datasets: dict[str, str]  # by task; the first is the default
    camera: str
    camera_size: tuple[int, int]  # that of the datasets
    state_size: int
    scene_size: int | None
    action_size: int
    max_steps: int
    fps: int
    ranges: dict[str, tuple[float, float]]  # of the features that have one for all their values
    dataset_without_pixels: str | None = None


ROBOTS = {
    "pusht": Robot(
        {"pusht": "lerobot/pusht"},
        camera=IMAGE,
        camera_size=(96, 96),
        state_size=2,
        scene_size=16,
        action_size=2,
        max_steps=300,
        fps=10,
        ranges={"action": (0, 512), STATE: (0, 512)},
        dataset_without_pixels="lerobot/pusht_keypoints",
    ),
    "aloha": Robot(
        {
            "insertion": "lerobot/aloha_sim_insertion_human",
            "transfer_cube": "lerobot/aloha_sim_transfer_cube_human",
        },
        camera="observation.images.top",
        camera_size=(480, 640),
        state_size=14,
        scene_size=None,
        action_size=14,
        max_steps=400,
        fps=50,
        ranges={},
    ),
    "xarm": Robot(
        {"lift": "lerobot/xarm_lift_medium"},
        camera=IMAGE,
        camera_size=(84, 84),
        state_size=4,
        scene_size=24,
        action_size=4,
        max_steps=200,
        fps=15,
        ranges={"action": (-1, 1)},
    ),
}
_ALIASES = {"simxarm": "xarm"}


@dataclass(frozen=True)
class EnvConfig:
    """An env and its dataset, for ``make_env`` and ``make_offline_buffer``.

    Args:
        name: ``"pusht"``, ``"aloha"``, ``"xarm"`` (or ``"simxarm"``), or a gymnasium id.
        task: ALOHA has ``"insertion"``, the default, and ``"transfer_cube"``; xArm has ``"lift"``.
        from_pixels: Whether observations have a camera. By default a robot's do.
        pixels_only: Whether they have nothing else.
        image_size: A side or (height, width); by default that of the robot's datasets.
        seed: For the first reset and the action space. Further copies count up from it.
        num_envs: Above 1, ``make_env`` gives a vector env.
        dataset: A path or id for ``d3rl.datasets.load``; by default the robot's on the hub.
    """

    name: str
    task: str | None = None
    from_pixels: bool | None = None
    pixels_only: bool = False
    image_size: int | tuple[int, int] | None = None
    seed: int | None = None
    num_envs: int = 1
    dataset: PathLike | None = None

    def __post_init__(self) -> None:
        check(_NAME, name=self.name)
        check(optional(FLAG), from_pixels=self.from_pixels, pixels_only=self.pixels_only)
        check(optional(IMAGE_SIZE), image_size=self.image_size)
        check(optional(INDEX), seed=self.seed)
        check(COUNT, num_envs=self.num_envs)
        if (named := self.name.partition(":"))[0] in ROBOTS and named[1]:
            raise ValueError(f"Give the name {named[0]!r} and the task {named[2]!r} apart.")
        robot = ROBOTS.get(_ALIASES.get(self.name, self.name))
        has_no_pixels = self.from_pixels is not None and not self.from_pixels
        if self.pixels_only and has_no_pixels:
            raise ValueError("pixels_only leaves nothing to see unless from_pixels is True.")
        if robot is None and self.task is not None:
            raise ValueError(
                f"Only the robots {', '.join(ROBOTS)} have a task, and {self.name!r} is none."
            )
        if robot is not None:
            optional(one_of(*robot.datasets)).check(f"The task of {self.name}", self.task)
            if has_no_pixels and robot.scene_size is None:
                raise ValueError(
                    f"The simulator of {self.name} shows its objects only through the camera. "
                    "Set from_pixels=True, which gives the joints too."
                )


ConfigLike = EnvConfig | Mapping[str, Any] | str


def resolve(cfg: ConfigLike) -> EnvConfig:
    """With every default filled in, and ``image_size`` as a pair."""
    config = _as_config(cfg)
    name = _ALIASES.get(config.name, config.name)
    robot, size = ROBOTS.get(name), config.image_size and as_sides(config.image_size)
    pixels = config.from_pixels
    if pixels is None:
        pixels = robot is not None or bool(config.pixels_only)
    config = replace(config, name=name, from_pixels=pixels, image_size=size)
    if robot is None:
        return config
    task = config.task or next(iter(robot.datasets))
    dataset = config.dataset or (not pixels and robot.dataset_without_pixels)
    size = size or robot.camera_size
    return replace(config, task=task, image_size=size, dataset=dataset or robot.datasets[task])


def robot_shapes(config: EnvConfig) -> dict[str, tuple[int, ...]]:
    """The shape of each feature that the robot of a resolved config shows."""
    robot = ROBOTS[config.name]
    if not config.from_pixels:
        return {SCENE: (robot.scene_size or 0,), STATE: (robot.state_size,)}
    camera = {robot.camera: (3, *as_sides(config.image_size))}
    return camera if config.pixels_only else camera | {STATE: (robot.state_size,)}


def _as_config(cfg: ConfigLike) -> EnvConfig:
    if isinstance(cfg, EnvConfig):
        return cfg
    known = [field.name for field in fields(EnvConfig)]
    if not isinstance(cfg, Mapping):  # a name, or an object such as argparse's, which may hold more
        attributes = {name: getattr(cfg, name) for name in known if hasattr(cfg, name)}
        return EnvConfig(**attributes or {"name": cfg})
    if unknown := [key for key in cfg if key not in known]:
        raise ValueError(f"EnvConfig has no setting {unknown[0]!r}. It has: {', '.join(known)}.")
    settings: dict[str, Any] = {"name": None, **cfg}
    return EnvConfig(**settings)
