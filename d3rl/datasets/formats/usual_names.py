"""The names under which programs and people store the parts of a log."""

import re
from collections.abc import Collection

from d3rl.dataset.end_flags import words_of

USUAL = {
    "episode": ["episode", "episode_id", "episode_index", "trajectory", "trajectory_id", "eps_id"],
    "step": ["step", "t", "timestep", "step_index", "frame_index"],
    "action": ["action", "actions", "act", "acts"],
    "reward": ["reward", "rewards", "rew", "rews"],
    "propensity": ["propensity", "action_prob"],
    "action_mask": ["action_mask"],
}
_WHOLE_OBSERVATION = ["observations", "observation", "obs", "states", "state"]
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
    # Beside any other column, such as cases, new_cases means something else.
    return [f"next_{name}", f"{name}_next", *[f"new_{name}"] * (name in _WHOLE_OBSERVATION)]


def main_arrays(names: Collection[str]) -> dict[str, str]:
    """Return which of ``names`` stands for each of D4RL's arrays, such as ``observations``."""
    usual = {
        "observations": _WHOLE_OBSERVATION,
        "actions": ["actions", *USUAL["action"]],
        "rewards": ["rewards", *USUAL["reward"]],
    }
    found = {role: next((n for n in usual[role] if n in names), "") for role in usual}
    following = next_names(found["observations"]) if found["observations"] else []
    found["next_observations"] = next((name for name in following if name in names), "")
    return {role: name for role, name in found.items() if name}
