"""``EnvConfig``, which names an env and its dataset, and the table of the built-in robots."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from d3rl.core.rules import (
    INDEX,
    MULTIPLE,
    Rule,
    check,
    one_of,
    optional,
)
from d3rl.dataset.cameras import IMAGE_SIZE, as_sides
from d3rl.dataset.validation import FLAG
from d3rl.types import PathLike

IMAGE, STATE, SCENE = "observation.image", "observation.state", "observation.environment_state"

_NAME = Rule("a robot's name or a gymnasium id", lambda name: isinstance(name, str) and bool(name))


class Robot(NamedTuple):
    """The facts about a robot that training needs, so that it can run without the simulator.

    Attributes:
        datasets: The id of each task's dataset on the Hugging Face hub. The first task is the
            default.
        camera: The observation key of the image.
        camera_size: The height and width of the images in the datasets.
        state_size: The length of ``observation.state``.
        scene_size: The length of ``observation.environment_state``, or ``None`` if the simulator
            does not provide it.
        action_size: The length of an action.
        max_steps: The time limit of an episode.
        fps: The frame rate, which the env reports as ``render_fps``.
        ranges: The bounds of the features whose elements all share one range.
        dataset_without_pixels: The dataset for ``from_pixels=False``, if it is a different one.
    """

    datasets: dict[str, str]
    camera: str
    camera_size: tuple[int, int]
    state_size: int
    scene_size: int | None
    action_size: int
    max_steps: int
    fps: int
    ranges: dict[str, tuple[float, float]]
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
    """Describes an env and its dataset, for ``make_env`` and ``make_offline_buffer``.

    Args:
        name: ``"pusht"``, ``"aloha"``, ``"xarm"`` (or ``"simxarm"``), or a gymnasium id.
        task: ALOHA has ``"insertion"``, the default, and ``"transfer_cube"``; xArm has ``"lift"``.
        from_pixels: Whether observations include a camera image. The default is true for robots.
        pixels_only: Whether observations consist of the image alone.
        image_size: The side of a square image, or (height, width). A robot's default is the size in
            its datasets.
        seed: The seed of the first reset and of the action space. Copy i of a vector env gets
            ``seed + i``.
        num_envs: The number of copies. If it is above 1, ``make_env`` returns a vector env.
        dataset: A path or id for ``d3rl.datasets.load``. The default is the robot's dataset on the
            Hugging Face hub.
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
        check(MULTIPLE, num_envs=self.num_envs)
        if (named := self.name.partition(":"))[0] in ROBOTS and named[1]:
            raise ValueError(f"Pass name={named[0]!r} and task={named[2]!r} separately.")
        robot = ROBOTS.get(_ALIASES.get(self.name, self.name))
        has_no_pixels = self.from_pixels is not None and not self.from_pixels
        if self.pixels_only and has_no_pixels:
            raise ValueError("pixels_only leaves the observation empty unless from_pixels is True.")
        if robot is None and self.task is not None:
            raise ValueError(
                f"Only the robots {', '.join(ROBOTS)} have a task, and {self.name!r} is not one."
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
    """Return ``cfg`` as an ``EnvConfig`` with every default filled in.

    An ``image_size`` becomes the pair (height, width).
    """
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
    """Return the shape of each observation key of a robot, given its resolved config."""
    robot = ROBOTS[config.name]
    if not config.from_pixels:
        return {SCENE: (robot.scene_size or 0,), STATE: (robot.state_size,)}
    camera = {robot.camera: (3, *as_sides(config.image_size))}
    return camera if config.pixels_only else camera | {STATE: (robot.state_size,)}


def _as_config(cfg: ConfigLike) -> EnvConfig:
    if isinstance(cfg, EnvConfig):
        return cfg
    known = [field.name for field in fields(EnvConfig)]
    if not isinstance(cfg, Mapping):  # a name, or an object such as an argparse namespace
        attributes = {name: getattr(cfg, name) for name in known if hasattr(cfg, name)}
        return EnvConfig(**attributes or {"name": cfg})
    if unknown := [key for key in cfg if key not in known]:
        raise ValueError(f"EnvConfig has no setting {unknown[0]!r}. It has: {', '.join(known)}.")
    settings: dict[str, Any] = {"name": None, **cfg}
    return EnvConfig(**settings)
