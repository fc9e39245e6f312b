"""Which part of an observation is the state, and which a goal.

A goal is a whole observation. The exception is the dict of gymnasium's goal envs, which has the
part that counts under ``achieved_goal``, and the goal of the moment under ``desired_goal``.
The functions here take trees of arrays, of tensors or of shapes.
"""

from collections.abc import Mapping
from typing import Any

ACHIEVED_GOAL, DESIRED_GOAL = "achieved_goal", "desired_goal"


def names_its_goal(observation: Any) -> bool:
    """Return whether ``observation`` has a part of its own that goals refer to."""
    return isinstance(observation, Mapping) and ACHIEVED_GOAL in observation


def shows_desired_goal(observation: Any) -> bool:
    """Return whether ``observation`` also has the goal that is being pursued."""
    return names_its_goal(observation) and DESIRED_GOAL in observation


def state_of(observation: Any) -> Any:
    """Return ``observation`` without the goal that was pursued when it was logged."""
    if not names_its_goal(observation):
        return observation
    return {key: part for key, part in observation.items() if key != DESIRED_GOAL}


def goal_of(observation: Any) -> Any:
    """Return the goal that ``observation`` has reached."""
    return observation[ACHIEVED_GOAL] if names_its_goal(observation) else observation


def reaching(observation: Any, goal: Any) -> Any:
    """Return an observation that has reached ``goal``. Its other parts are ``observation``'s."""
    return {**observation, ACHIEVED_GOAL: goal} if names_its_goal(observation) else goal
