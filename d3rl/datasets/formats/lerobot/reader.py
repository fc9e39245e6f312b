"""Reading a LeRobot dataset as episodes: the role of each feature, and how episodes end."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.rules import COUNT, check, one_of, optional
from d3rl.dataset import Episode, EpisodeBase, validation
from d3rl.dataset.cameras import IMAGE_SIZE, as_sides
from d3rl.dataset.components import extras_of
from d3rl.dataset.final_rewards import Rewards
from d3rl.dataset.spelling import option
from d3rl.datasets.formats import episode_ids, flaws, guards
from d3rl.datasets.formats.endings import EndOptions, FlagOption, may_be_a_flag
from d3rl.datasets.formats.interface import Log, Request
from d3rl.datasets.formats.lerobot.frames import Frames, report_left_out
from d3rl.datasets.formats.lerobot.meta import INFO, UNNAMED_INDEX, Feature, Meta
from d3rl.types import NDArray

Names = str | Sequence[str] | None

REWARD = "next.reward"
DONE, TRUNCATED = "next.done", "next.truncated"
TERMINATED, SUCCESS = "next.terminated", "next.success"
# These features follow from the episodes' boundaries and endings, so they do not become extras.
IMPLIED = ("index", "episode_index", "frame_index", DONE, TRUNCATED, TERMINATED)
OBSERVATION = re.compile(r"observations?(\..*)?", re.DOTALL)
ACTION = re.compile(r"actions?([._].*)?", re.DOTALL)
# d3rl stores the action space under this key of the feature ``action``, since LeRobot has no field
# for it.
OWN_KEY = "d3rl"
OWN_IDS = "meta/d3rl_episode_ids.json"


def read(
    path: Path,
    request: Request,
    *,
    observations: Names = None,
    action: Names = None,
    reward: str | None = None,
    terminal: FlagOption = None,
    timeout: FlagOption = None,
    ending: str | None = None,
    action_space: ActionSpace | str | None = None,
    image_size: int | Sequence[int] | None = None,
) -> Log:
    """Read the dataset's episodes. docs/lerobot.md gives the options' defaults in full.

    Args:
        observations: The features to observe; by default ``observation.*``.
        action: The features that are concatenated into the action; by default ``action``.
        reward: The feature with the reward; by default ``next.reward``.
        terminal: The flag that marks terminals, or ``False`` if there is none.
        timeout: The flag that marks timeouts, or ``False`` if there is none.
        ending: ``"terminal"`` or ``"timeout"``, to say how all episodes end.
        action_space: ``"continuous"`` or ``"discrete"``.
        image_size: The size to resize cameras to, as one side or as ``(height, width)``.
    """
    end_options = EndOptions(terminal, timeout, ending)
    check(optional(IMAGE_SIZE), image_size=image_size)
    size: Any = image_size and tuple(map(int, as_sides(image_size)))
    frames = Frames(meta := Meta(path))
    chosen = meta.chosen(request.episodes)
    first = frames.first_readable(chosen, request.flaws)
    given = {"observations": observations, "action": action, "reward": reward}
    roles = _assign(frames, first, given, request)
    features = list({f.name: f for group in vars(roles).values() for f in group}.values())
    present = frames.with_files(chosen, features, request.flaws)
    terminated = _terminated(frames, present, first, roles, end_options, request)
    ids = guards.read_json(path / OWN_IDS) if (path / OWN_IDS).is_file() else {}

    def episode(number: int) -> EpisodeBase:
        values = frames.read(number, features, image_size=size)
        found = _episode(values, roles, terminated[number], episode_ids.restored(ids, number))
        return flaws.checked(found, request.check)

    def blocks() -> Iterator[list[EpisodeBase]]:
        for i, (_, sound) in enumerate(request.flaws.sift(present, episode)):
            if i == 0 and not request.stream:
                arrays = trees.leaves((sound.observations, sound.actions, extras_of(sound)))
                n_rows = sum(meta.lengths[number] for number in terminated)
                guards.check_memory([n_rows], sum(a[:1].nbytes for a in arrays), "the data")
            yield [sound]

    spaces = _action_space(roles.action, action_space)
    return Log(blocks(), *spaces, bool(roles.reward), {"lerobot": _facts(meta, roles)})


@dataclass(frozen=True)
class _Roles:
    observations: list[Feature]
    action: list[Feature]
    reward: list[Feature]
    extras: list[Feature]


def as_names(names: Names) -> list[str]:
    """Return an option that is one name, several names or ``None`` as a list."""
    return [names] if isinstance(names, str) else list(names or ())


def _assign(frames: Frames, episode: int, given: Mapping[str, Names], request: Request) -> _Roles:
    """Give each feature its role, from the options in ``given`` or else from the feature's name.

    A warning lists the features that are left out. ``episode`` is the episode whose data file is
    checked for the columns.
    """
    meta = frames.meta
    obstacles = frames.obstacles(episode, allow_text=False)
    usable = {name: f for name, f in meta.features.items() if name not in obstacles}
    numeric = [name for name, feature in usable.items() if feature.is_numeric]

    def pick(role: str, default: list[str], allowed: list[str]) -> list[Feature]:
        for name in (names := as_names(given[role]) or default):
            if name not in allowed:
                why = obstacles.get(name, "a camera" if name in usable else "not a feature")
                raise ValueError(f"{name!r} cannot be the {role}: it is {why}. Try {allowed}.")
        if not names and role != "reward":
            unusable = "".join(f" {name} is {why}." for name, why in obstacles.items())
            raise ValueError(
                f"no feature looks like the {role}.{unusable} Pass {option(role)} from {allowed}."
            )
        return [usable[name] for name in names]

    seen = [name for name in usable if OBSERVATION.fullmatch(name)]
    seen = seen or [name for name, f in usable.items() if f.is_camera or name == "state"]
    acted = [name for name in numeric if ACTION.fullmatch(name)]
    plain = [name for name in ("action", "actions") if name in meta.features][:1]
    roles = _Roles(
        pick("observations", seen, list(usable)),
        pick("action", plain or acted, numeric),
        pick("reward", [REWARD] if REWARD in numeric else [], numeric),
        extras=[],
    )
    for feature in roles.reward:
        if math.prod(feature.shape) != 1 or len(roles.reward) > 1:
            raise ValueError(f"a reward is one number, but {feature.name} is not.")

    taken = {f.name for f in (*roles.observations, *roles.action, *roles.reward)} | {*IMPLIED}
    if given["observations"]:  # do not warn of observations that the user chose to leave out
        taken |= {n for n, f in meta.features.items() if f.is_camera or OBSERVATION.fullmatch(n)}
    roles.extras.extend(usable[name] for name in numeric if name not in taken)
    lost = {n: obstacles.get(n, "a camera outside observation.*") for n in meta.features}
    lost |= {n: "not in info.json" for n in frames.data_file(episode).columns if n not in lost}
    kept = {*taken, *numeric, UNNAMED_INDEX}
    report_left_out(meta, {name: why for name, why in lost.items() if name not in kept})
    others = [name for name in acted if name not in taken]
    if others and not given["action"] and OWN_KEY not in roles.action[0].declared:
        request.ask(
            f"{', '.join(others)} may be part of the action too. To learn all of it, pass "
            f"{option('action', [*plain, *others])}. Otherwise pass {option('action', plain)}."
        )
    return roles


def _episode(values: Mapping[str, NDArray], roles: _Roles, terminated: bool, id: str) -> Episode:
    def matrix(feature: Feature) -> NDArray:
        return values[feature.name].reshape(len(values[feature.name]), -1)

    actions = np.concatenate(list(map(matrix, roles.action)), axis=1)
    seen = {feature.name: values[feature.name] for feature in roles.observations}
    return Episode(
        {name: rows[:, None] if rows.ndim == 1 else rows for name, rows in seen.items()},
        actions.astype(np.int64) if actions.dtype == bool else actions,
        matrix(roles.reward[0]) if roles.reward else np.zeros((len(actions), 1), np.float32),
        terminated,
        extras={feature.name: values[feature.name] for feature in roles.extras},
        id=id,
    )


def _terminated(
    frames: Frames,
    numbers: Sequence[int],
    first: int,
    roles: _Roles,
    options: EndOptions,
    request: Request,
) -> dict[int, bool]:
    """Return whether each readable episode terminated, from its last row's flags.

    ``first`` is the episode whose data file is checked for the columns.
    """
    # If d3rl wrote the dataset, any flags but next.done and next.truncated are just extras.
    is_ours = OWN_KEY in roles.action[0].declared
    flags = [
        feature
        for name, feature in frames.meta.features.items()
        if (name == SUCCESS or may_be_a_flag(name, options))
        and (name in (DONE, TRUNCATED, options.terminal, options.timeout) or not is_ours)
        and feature.is_numeric
        and math.prod(feature.shape) == 1
        and name in frames.data_file(first).columns
    ]
    wanted = list({feature.name: feature for feature in (*flags, *roles.reward)}.values())

    def read(number: int) -> dict[str, NDArray]:
        values = frames.read(number, wanted)
        for feature in roles.reward if request.check else ():
            validation.check_finite({"rewards": values[feature.name]})
        return values

    sound = dict(request.flaws.sift(numbers, read))
    episodes = sound.values()
    last_rows = {f.name: np.ravel([values[f.name][-1] for values in episodes]) for f in flags}
    rewards = None
    for feature in roles.reward:
        rewards = Rewards.of_episodes(values[feature.name] for values in episodes)
    success = last_rows[SUCCESS] != 0 if SUCCESS in last_rows else None
    terminated = options.terminated(request, last_rows, rewards, len(sound), success)
    return dict(zip(sound, terminated.tolist(), strict=True))


def _action_space(
    features: list[Feature], stated: ActionSpace | str | None
) -> tuple[ActionSpace | None, int | None]:
    """Return the action space and its size. ``None`` leaves either to be inferred from the data."""
    spaces = {space.name.lower(): space for space in (ActionSpace.CONTINUOUS, ActionSpace.DISCRETE)}
    if stated is not None:
        name = stated.name.lower() if isinstance(stated, ActionSpace) else stated
        one_of(*spaces).check("action_space", name)
        return spaces[name], None
    if len(features) == 1 and isinstance(own := features[0].declared.get(OWN_KEY), dict):
        optional(one_of(*spaces)).check(f"action_space in {INFO}", own.get("action_space"))
        optional(COUNT).check(f"action_size in {INFO}", own.get("action_size"))
        return spaces.get(own.get("action_space", "")), own.get("action_size")
    return ActionSpace.CONTINUOUS if any(feature.is_float for feature in features) else None, None


def _facts(meta: Meta, roles: _Roles) -> dict[str, Any]:
    """Return the metadata to keep with the dataset, which the writer and ``inspect`` use."""

    def names(feature: Feature) -> list[str]:
        return feature.names or [f"{feature.name}[{i}]" for i in range(math.prod(feature.shape))]

    is_named = any(feature.names for feature in roles.action)
    return {
        "codebase_version": meta.version,
        "robot_type": meta.info.get("robot_type"),
        "fps": meta.fps,
        "tasks": meta.tasks,
        "names": {f.name: f.names for f in (*roles.observations, *roles.extras) if f.names},
        "action_features": [feature.name for feature in roles.action],
        "action_names": [name for f in roles.action for name in names(f)] if is_named else None,
    }
