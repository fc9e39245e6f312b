"""Runs a stateful wrapper, such as a transformer's or FlowBC's, in each copy of an env."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from d3rl.dataset.masks import takes, with_mask
from d3rl.envs.adapter import EnvAdapter

# Takes the latest reward of each copy that must act, or ``None`` at the start of an episode, and
# returns the actions of those copies.
Act = Callable[[dict[int, float | None]], dict[int, Any]]


def is_wrapper(policy: Any) -> bool:
    """Return whether ``policy`` has the ``predict`` and ``reset`` methods of a stateful wrapper."""
    return all(hasattr(policy, name) for name in ("predict", "reset"))


def needs_target_return(algo: Any) -> bool:
    """Return whether ``algo``'s stateful wrapper takes a target return, as a transformer's does."""
    return hasattr(algo, "as_stateful_wrapper") and takes(algo.as_stateful_wrapper, "target_return")


def by_copy(wrapper: Any, adapter: EnvAdapter) -> Act:
    """Return a function that chooses actions with a separate clone of ``wrapper`` for each copy."""
    algo = getattr(wrapper, "algo", None)
    # Each copy needs its own history, but they all share the model.
    wrappers = [wrapper, *(deepcopy(wrapper, {id(algo): algo}) for _ in range(1, adapter.n_copies))]

    def act(copy: int, reward: float | None) -> Any:
        if reward is None:
            wrappers[copy].reset()
        observation, mask = adapter.sights[copy]
        return with_mask(wrappers[copy].predict, mask)(observation, reward or 0.0)

    return lambda rewards: {copy: act(copy, reward) for copy, reward in rewards.items()}
