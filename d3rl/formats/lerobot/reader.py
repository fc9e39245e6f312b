"""From frames to episodes: which features are what, and how an episode ends."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from d3rl._notices import warn
from d3rl._rules import COUNT, check, one_of, optional
from d3rl.constants import ActionSpace
from d3rl.dataset import Episode
from d3rl.dataset.cameras import IMAGE_SIZE, as_sides
from d3rl.formats import guards
from d3rl.formats.interface import Log, Request
from d3rl.formats.lerobot.frames import Frames, report_left_out
from d3rl.formats.lerobot.meta import INFO, UNNAMED_INDEX, Feature, Meta
from d3rl.types import NDArray

Names = str | Sequence[str] | None

REWARD = "next.reward"
DONE, TRUNCATED = "next.done", "next.truncated"
TERMINATED, SUCCESS = "next.terminated", "next.success"
# What the episodes themselves express.
IMPLIED = ("index", "episode_index", "frame_index", DONE, TRUNCATED, TERMINATED)
OBSERVATION = re.compile(r"observations?(\..*)?", re.DOTALL)
ACTION = re.compile(r"actions?([._].*)?", re.DOTALL)
# Under this key of the feature ``action``, d3rl writes what the format has no word for.
OWN_KEY = "d3rl"


def read(
    path: Path,
    request: Request,
    *,
    observations: Names = None,
    action: Names = None,
    reward: str | None = None,
    ending: str | None = None,
    action_space: ActionSpace | str | None = None,
    image_size: int | Sequence[int] | None = None,
) -> Log:
    """docs/lerobot.md describes the options."""
    check(optional(one_of("terminal", "timeout")), ending=ending)
    check(optional(IMAGE_SIZE), image_size=image_size)
    size: Any = image_size and tuple(map(int, as_sides(image_size)))
    frames = Frames(meta := Meta(path))
    chosen = meta.chosen(request.episodes)
    roles = _assign(frames, chosen[0], observations, action, reward)
    features = list({f.name: f for group in vars(roles).values() for f in group}.values())
    frames.check_files(chosen, features)
    if roles.reward and not roles.flags and ending is None:
        warn(
            f"{path} has no {DONE}, so each episode ends in a terminal. "
            "If they were cut off, pass ending='timeout'."
        )

    def blocks() -> Iterator[list[Episode]]:
        for number in chosen:
            values = frames.read(number, features, image_size=size)
            if number == chosen[0] and not request.stream:
                row_bytes = sum(column[:1].nbytes for column in values.values())
                guards.check_memory([sum(meta.lengths[n] for n in chosen)], row_bytes, "the data")
            yield [_episode(values, roles, ending)]

    spaces = _action_space(roles.action, action_space)
    return Log(blocks(), *spaces, bool(roles.reward), {"lerobot": _facts(meta, roles)})


@dataclass(frozen=True)
class _Roles:
    observations: list[Feature]
    action: list[Feature]
    reward: list[Feature]
    flags: list[Feature]
    extras: list[Feature]


def as_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _assign(
    frames: Frames, episode: int, observations: Names, action: Names, reward: Names
) -> _Roles:
    meta = frames.meta
    obstacles = {
        name: why
        for name, feature in meta.features.items()
        if (why := "text" if feature.dtype == "string" else frames.obstacle(feature, episode))
    }
    usable = {name: f for name, f in meta.features.items() if name not in obstacles}
    numeric = [name for name, feature in usable.items() if feature.is_numeric]

    def pick(option: str, given: Names, default: list[str], allowed: list[str]) -> list[Feature]:
        for name in (names := as_names(given) or default):
            if name not in allowed:
                why = obstacles.get(name, "a camera" if name in usable else "no feature")
                raise ValueError(f"{name!r} cannot be the {option}: it is {why}. Try {allowed}.")
        if not names and option != "reward":
            unusable = "".join(f" {name} is {why}." for name, why in obstacles.items())
            raise ValueError(
                f"no feature looks like the {option}.{unusable} Pass {option}= from {allowed}."
            )
        return [usable[name] for name in names]

    seen = [name for name in usable if OBSERVATION.fullmatch(name)]
    seen = seen or [name for name, f in usable.items() if f.is_camera or name == "state"]
    acted = [name for name in numeric if ACTION.fullmatch(name)]
    plain = [name for name in ("action", "actions") if name in meta.features][:1]
    flags = [name for name in (DONE, TRUNCATED, TERMINATED, SUCCESS) if name in numeric]
    roles = _Roles(
        pick("observations", observations, seen, list(usable)),
        pick("action", action, plain or acted, numeric),
        pick("reward", reward, [REWARD] if REWARD in numeric else [], numeric),
        [usable[name] for name in flags],
        extras=[],
    )
    for feature in (*roles.reward, *roles.flags):
        if math.prod(feature.shape) != 1 or len(roles.reward) > 1:
            raise ValueError(f"a reward or end flag is one number, but {feature.name} is not.")

    taken = {f.name for f in (*roles.observations, *roles.action, *roles.reward)} | {*IMPLIED}
    if observations:  # what the user passed over needs no notice
        taken |= {n for n, f in meta.features.items() if f.is_camera or OBSERVATION.fullmatch(n)}
    roles.extras.extend(usable[name] for name in numeric if name not in taken)
    lost = {n: obstacles.get(n, "a camera outside observation.*") for n in meta.features}
    lost |= {n: "not in info.json" for n in frames.data_file(episode).columns if n not in lost}
    kept = {*taken, *numeric, UNNAMED_INDEX}
    report_left_out(meta, {name: why for name, why in lost.items() if name not in kept})
    others = [name for name in acted if name not in taken]
    if others and not action and OWN_KEY not in roles.action[0].declared:
        warn(
            f"{meta.root}: the action leaves out {', '.join(others)}, kept among the extras. "
            f"To learn them too, pass action={[*plain, *others]}."
        )
    return roles


def _episode(values: Mapping[str, NDArray], roles: _Roles, ending: str | None) -> Episode:
    def matrix(feature: Feature) -> NDArray:
        return values[feature.name].reshape(len(values[feature.name]), -1)

    actions = np.concatenate(list(map(matrix, roles.action)), axis=1)
    flags = {feature.name: bool(matrix(feature)[-1, 0]) for feature in roles.flags}
    return Episode(
        {
            f.name: matrix(f) if values[f.name].ndim == 1 else values[f.name]
            for f in roles.observations
        },
        actions.astype(np.int64) if actions.dtype == bool else actions,
        matrix(roles.reward[0]) if roles.reward else np.zeros((len(actions), 1), np.float32),
        ending == "terminal" if ending else _is_terminal(flags),
        extras={feature.name: values[feature.name] for feature in roles.extras},
    )


def _is_terminal(last: Mapping[str, bool]) -> bool:
    """``next.done`` is true at a time limit too, so a more exact flag overrules it."""
    if TERMINATED in last:
        return last[TERMINATED]
    by_itself = not last[TRUNCATED] if TRUNCATED in last else last.get(SUCCESS, True)
    return by_itself and last.get(DONE, True)


def _action_space(
    features: list[Feature], stated: ActionSpace | str | None
) -> tuple[ActionSpace | None, int | None]:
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
