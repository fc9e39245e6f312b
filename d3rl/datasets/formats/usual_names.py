"""The names under which programs and people store the parts of a log."""

import re
from collections.abc import Collection

from d3rl.dataset.end_flags import words_of

USUAL = {
    "episode": ["episode", "episode_id", "episode_index", "trajectory", "trajectory_id"],
    "step": ["step", "t", "timestep", "step_index", "frame_index"],
    "action": ["action", "actions"],
    "reward": ["reward", "rewards"],
    "propensity": ["propensity"],
    "action_mask": ["action_mask"],
}
# These two patterns are matched against ``words_of(name)``.
_OBSERVATION = re.compile(r"(obs|observations?|states?|features?)\d*( .*)?")
_AFTERWARDS = re.compile(r"\b(next|new|after|post|prime|final|end|tp1)\b")


def is_observation(name: str, names: Collection[str]) -> bool:
    """Return whether ``name`` means an observation, in a log that also has the ``names``."""
    # If the log has obs but not obs1, then obs2 is the next observation and not a feature.
    stem = name.removesuffix("2")
    is_second = stem != name and stem in names and f"{stem}1" not in names
    words = words_of(name)
    return bool(_OBSERVATION.fullmatch(words)) and not (_AFTERWARDS.search(words) or is_second)


def next_names(name: str) -> list[str]:
    """Return the usual names of the next value of the observation ``name``."""
    return [f"next_{name}", f"{name}_next"]
